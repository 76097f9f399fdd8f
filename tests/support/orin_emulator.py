"""An Orin under qemu-user: an aarch64 Python, the robot's wheels, and an Orin's system files."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

PROJECT_DIRECTORY = Path(__file__).parents[2]
QEMU = "qemu-aarch64-static"
# The AGX Orin's default 30 W mode.
CORE_COUNT = 12
ONLINE_CORE_COUNT = 8
CLUSTER_SIZE = 4
CORTEX_A78AE = {
    "Features": "fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp asimdrdm lrcpc asimddp",
    "CPU implementer": "0x41",
    "CPU architecture": "8",
    "CPU variant": "0x0",
    "CPU part": "0xd42",
    "CPU revision": "1",
}


def generate_system_files():
    """Yield each file's path and text. qemu presents these to the guest instead of the host's."""
    yield "etc/nv_tegra_release", "# R36 (release), REVISION: 4.3"
    cpu_fields = "".join(f"{name}\t: {value}\n" for name, value in CORTEX_A78AE.items())
    yield (
        "proc/cpuinfo",
        "\n".join(f"processor\t: {n}\n{cpu_fields}" for n in range(ONLINE_CORE_COUNT)),
    )
    cpus = "sys/devices/system/cpu"
    yield f"{cpus}/kernel_max", "255"
    for name, count in (
        ("possible", CORE_COUNT),
        ("present", CORE_COUNT),
        ("online", ONLINE_CORE_COUNT),
    ):
        yield f"{cpus}/{name}", f"0-{count - 1}"
    for core in range(CORE_COUNT):
        # An offline core has frequency files but no topology files, which aborts ONNX Runtime.
        yield f"{cpus}/cpu{core}/cpufreq/cpuinfo_min_freq", "115200"
        yield f"{cpus}/cpu{core}/cpufreq/cpuinfo_max_freq", "2201600"
    for core in range(ONLINE_CORE_COUNT):
        cluster, core_index = divmod(core, CLUSTER_SIZE)
        topology = f"{cpus}/cpu{core}/topology"
        first_core = core - core_index
        yield f"{topology}/physical_package_id", str(cluster)
        yield f"{topology}/core_id", str(core_index)
        yield f"{topology}/thread_siblings_list", str(core)
        yield f"{topology}/core_siblings_list", f"{first_core}-{first_core + CLUSTER_SIZE - 1}"


class EmulatedOrin:
    """`python` is a wrapper script for the emulated Python, and is `sys.executable` inside it."""

    def __init__(self, directory, python_version):
        for program in QEMU, "micromamba":
            assert shutil.which(program), f"install {program}: see CONTRIBUTING.md"
        self._version = python_version
        self.python = directory / "python"
        self._wheels = directory / "wheels"
        prefix = directory / "prefix"
        create = "micromamba", "create", "--quiet", "--yes", "--platform", "linux-aarch64"
        packages = f"python={python_version}", "sysroot_linux-aarch64>=2.34", "libstdcxx"
        subprocess.run([*create, "-c", "conda-forge", "-p", prefix, *packages], check=True)

        root = prefix / "aarch64-conda-linux-gnu" / "sysroot"
        for name, text in generate_system_files():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(f"{text}\n")
        command = [QEMU, "-cpu", "cortex-a76", "-L", root, "-0", self.python]
        command += ["-E", f"PYTHONHOME={prefix}", "-E", f"LD_LIBRARY_PATH={prefix}/lib"]
        command.append(prefix / "bin" / f"python{python_version}")
        self.python.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
        self.python.chmod(0o755)

        # The OpenCV wheel substitutes for Ubuntu's package, which a robot uses.
        requirements = "-r", "ros2_ws/requirements.txt", "-c", "locks/system-ros.txt"
        self.install_packages(self._wheels, *requirements, "opencv-python-headless")

    def install_packages(self, directory, *requirements):
        platform = "--python-version", self._version, "--python-platform", "aarch64-manylinux_2_34"
        install = os.environ.get("UV", "uv"), "pip", "install", "--quiet", "--only-binary", ":all:"
        subprocess.run(
            [*install, *platform, "--target", directory, *requirements],
            check=True,
            cwd=PROJECT_DIRECTORY,
        )

    def run(self, *arguments, prepend_path=()):
        path = os.pathsep.join(map(str, [*prepend_path, PROJECT_DIRECTORY / "src", self._wheels]))
        return subprocess.run(
            [self.python, *arguments],
            env={"PATH": os.environ["PATH"], "HOME": self.python.parent, "PYTHONPATH": path},
            cwd=self.python.parent,
            capture_output=True,
            text=True,
        )
