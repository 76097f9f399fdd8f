"""The progress display that several commands share."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress


def create_progress() -> "Progress":
    """Create transient progress bars, which are disabled unless stdout is a terminal."""
    from rich.progress import Progress

    return Progress(transient=True, disable=not sys.stdout.isatty())
