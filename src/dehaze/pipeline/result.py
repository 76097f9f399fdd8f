"""The result of dehazing one frame."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, field

from dehaze.imaging.arrays import Array
from dehaze.pipeline.depth.validation import DepthRejection


class VisibilityLoss(enum.Enum):
    """The reason why no scene is visible. The value is the message for the user."""

    WHITE_OUT = "the camera is blind: the fog is opaque, or the lens is misted or covered"
    DARK = "the camera is blind: it is dark, or the lens is covered"


@dataclass
class DehazeResult:
    render: Callable[[], Array | None]
    """Applies the affine maps at full size, on any thread. `image` calls it once and caches it."""
    transmission: Array | None = None
    """The fraction of the scene's light that reaches the camera, at the model's input size."""
    haze_level: float | None = None
    """From 0 in clear air to 1 in a white-out. None from a model with the rgb head."""
    visibility_loss: VisibilityLoss | None = None
    used_depth: bool = False
    depth_rejection: DepthRejection | None = None
    render_preview: Callable[[], Array | None] | None = None
    """Like `render`, for the operator's image. None if that is `image`."""
    _image: Array | None = field(default=None, init=False, repr=False)

    # Before Python 3.12, `cached_property` has one lock for all instances, which blocks threads.
    @property
    def image(self) -> Array:
        """The dehazed frame, with the shape, dtype and channel order of the input."""
        if self._image is None:
            self._image = self.render()
        assert self._image is not None
        return self._image

    def create_preview(self) -> Array:
        """Return the operator's image: `inspect` from the same estimate if the mode is `detect`."""
        preview = self.render_preview() if self.render_preview else None
        return self.image if preview is None else preview
