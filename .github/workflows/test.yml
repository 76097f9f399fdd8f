name: test

on:
  push:
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        distro: [humble, jazzy]
    runs-on: ubuntu-latest
    timeout-minutes: 40
    container:
      image: ros:${{ matrix.distro }}-ros-base
      # Each process takes 16 MB of shared memory, and Docker's default is 64.
      options: --shm-size=1g
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - name: Install the system's packages
        run: |
          apt-get update
          apt-get install -y --no-install-recommends python3-venv python3-opencv \
            ros-${{ matrix.distro }}-cv-bridge ros-${{ matrix.distro }}-sensor-msgs-py
      - name: Test
        run: |
          source /opt/ros/${{ matrix.distro }}/setup.bash
          make test
