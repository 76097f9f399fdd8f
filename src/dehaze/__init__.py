"""Real-time fog removal for sewer crawlers and power-line drones."""

import os
from typing import TYPE_CHECKING, Any

from dehaze.errors import DehazeError

if TYPE_CHECKING:
    from dehaze.pipeline.dehazer import Dehazer

__all__ = ["DehazeError", "Dehazer"]
__version__ = "0.3.0"

# ONNX Runtime sends telemetry to Microsoft unless this is set before it is imported, and its API
# cannot disable that. Every entry point of the package imports this module first.
os.environ["ORT_DISABLE_TELEMETRY"] = os.environ.get("ORT_DISABLE_TELEMETRY") or "1"


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `dehaze --help` does not wait for NumPy and OpenCV.
    if name == "Dehazer":
        from dehaze.pipeline.dehazer import Dehazer

        return Dehazer
    raise AttributeError(f"module 'dehaze' has no attribute {name!r}")
