"""Defaults and ranges of the dehazer's settings.

Launch files and `dehaze --help` import this module, so it must not import NumPy.
"""

DEFAULT_MODEL = "pipe"
AUTO_MODEL = "auto"
"""The node's default, which `model_selection` resolves."""
DEFAULT_BACKEND = "auto"

DEFAULT_STRENGTH = 1.0
STRENGTH_RANGE = 0.0, 1.0

DEFAULT_ENHANCEMENT_MODE = "inspect"
DEFAULT_NODE_ENHANCEMENT_MODE = "detect"
ENHANCEMENT_MODES = "inspect", "natural", "detect"

DEFAULT_DETECT_THRESHOLD = 0.35
DETECT_THRESHOLD_RANGE = 0.0, 1.0

DEFAULT_BRIGHTNESS = 1.0
BRIGHTNESS_RANGE = 0.25, 4.0
