# Each target does all of its own set-up.
ifdef ROS_DISTRO
# ROS's own Python. Asked from outside the checkout, where pyenv does not see .python-version.
PYTHON ?= $(shell cd / && python3 -c 'import sys; print(sys.executable)')
else
# ONNX Runtime and rclpy have no build for a newer Python than the one in .python-version.
PYTHON ?= $(or $(shell command -v python$(file < .python-version)),python3)
endif
# The ROS wheels crash beside a system ROS, so a sourced ROS gets a venv of its own.
VENV ?= .venv$(if $(ROS_DISTRO),-$(ROS_DISTRO))
LOCK ?= locks/$(if $(ROS_DISTRO),system-ros,no-ros).txt
# Arguments for pytest, such as a folder.
TESTS ?=
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check $(if $(LOCK),-c $(LOCK))
PIP_BUILDING = $(PIP) $(if $(LOCK),--build-constraint $(LOCK))
UV := .venv-uv/bin/uv

ifdef ROS_DISTRO
VENV_OPTIONS := --system-site-packages
# The system's OpenCV stays, and so does the NumPy that it was built against.
PIP += -c ros2_ws/constraints.txt
RUN_PACKAGES := -r ros2_ws/requirements.txt scikit-image
TEST_PACKAGES = $$($(BIN)/python -c "import importlib.metadata as m; \
	print(*(r.split(';')[0].replace(' ', '') for r in m.requires('dehaze') \
	if r.split()[-1][1:-1] in ('train', 'dev')))")
# uv would not see the system's packages.
BEFORE_TESTS := $(VENV)/.run
INSTALL_FOR_TESTS = $(PIP_BUILDING)
else
RUN_PACKAGES := -e '.[ros,eval]'
TEST_PACKAGES := -e '.[ros,eval,train,dev]'
# pip takes minutes to unpack torch.
BEFORE_TESTS := $(UV)
INSTALL_FOR_TESTS = $(UV) pip install --quiet --python $(BIN)/python $(if $(LOCK),-c $(LOCK) -b $(LOCK))
endif

export HF_HUB_DISABLE_TELEMETRY := 1
export ORT_DISABLE_TELEMETRY := 1
# uv compiles nothing, so each process of the tests would compile torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-newest test-arm lint lock clean

# `make demo VIDEO=survey.mp4 MODEL=aerial`. The values reach the command through the environment,
# so that neither make nor the shell interprets their quotes and dollar signs, or prints a password.
unexport VIDEO MODEL
export DEMO_VIDEO := $(value VIDEO)
export DEMO_MODEL := $(value MODEL)
demo: $(VENV)/.run
	$(BIN)/dehaze demo $${DEMO_VIDEO:+--video env:DEMO_VIDEO} $${DEMO_MODEL:+--model "$$DEMO_MODEL"}

# One worker more than 2 cores, since the tests of nodes and streams mostly wait.
test: lint
	tests/isolated $(BIN)/python -m pytest -n 3 --dist worksteal $(TESTS)

test-slow: $(VENV)/.test
	tests/isolated $(BIN)/python -m pytest -m slow --timeout 3000 $(TESTS)

# Without the lock, in a new venv: the newest releases that the package's ranges allow.
test-newest:
	rm -rf .venv-newest
	$(MAKE) test VENV=.venv-newest LOCK=

# Needs qemu-aarch64-static and micromamba.
test-arm: $(VENV)/.test $(UV)
	UV=$(abspath $(UV)) $(BIN)/python -m pytest --timeout 3000 tests/arm/on_an_orin.py $(TESTS)

lint: $(VENV)/.test
	$(BIN)/python -m ruff check .
	$(BIN)/python -m ruff format --check .
	$(BIN)/python -m mypy
	$(BIN)/lint-imports

# Each lock serves every Python and platform. A system ROS needs its own: before Lyrical, NumPy 1.
COMPILE := $(UV) pip compile --quiet --upgrade --universal --python-version 3.10 --no-annotate \
	--custom-compile-command 'make lock' setup.py locks/tools.in --extra train --extra dev
lock: $(UV)
	$(COMPILE) --extra ros -c locks/no-ros.in -o locks/no-ros.txt
	$(COMPILE) --extra jetson -c ros2_ws/constraints.txt --no-emit-package opencv-python-headless \
		-o locks/system-ros.txt

$(UV):
	$(PYTHON) -m venv .venv-uv
	touch .venv-uv/COLCON_IGNORE
	.venv-uv/bin/python -m pip install --quiet --disable-pip-version-check 'uv>=0.14,<0.15'

$(BIN)/python:
	$(PYTHON) -m venv $(VENV_OPTIONS) $(VENV)
	touch $(VENV)/COLCON_IGNORE

# pip comes first, since Ubuntu 22.04's lets the system's packages into a build, which then fails.
$(VENV)/.run: setup.py ros2_ws/requirements.txt ros2_ws/libraries.txt $(LOCK) | $(BIN)/python
	$(PIP) --upgrade pip
	$(PIP_BUILDING) $(RUN_PACKAGES)
ifdef ROS_DISTRO
	$(PIP_BUILDING) --no-deps -e .
endif
	touch $@

$(VENV)/.test: setup.py ros2_ws/requirements.txt ros2_ws/libraries.txt $(LOCK) locks/tools.in | $(BIN)/python $(BEFORE_TESTS)
	$(INSTALL_FOR_TESTS) $(TEST_PACKAGES) -r locks/tools.in
	touch $@

clean:
	rm -rf $(VENV) .venv-newest .venv-uv build demo src/*.egg-info
	rm -rf ros2_ws/build ros2_ws/install ros2_ws/log
