"""Detection of a Jetson or an NVIDIA GPU, without loading any GPU library."""

import platform
from pathlib import Path

TEGRA_RELEASE = Path("/etc/nv_tegra_release")
# The device files of NVIDIA's driver, natively and under WSL.
_GPU_DEVICES = Path("/dev/nvidiactl"), Path("/dev/dxg")


def is_jetson() -> bool:
    """Also check the kernel's release, since a container may lack `TEGRA_RELEASE`."""
    return TEGRA_RELEASE.exists() or "tegra" in platform.release()


def has_gpu() -> bool:
    return is_jetson() or any(device.exists() for device in _GPU_DEVICES)
