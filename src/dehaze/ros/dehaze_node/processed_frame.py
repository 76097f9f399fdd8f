"""A frame with its haze estimate, whose images are rendered only for a subscriber."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from dehaze.imaging.arrays import Array
from dehaze.imaging.bit_depth import reduce_to_uint8
from dehaze.io.ros_messages import cdr
from dehaze.pipeline.result import DehazeResult


@dataclass
class ProcessedFrame:
    header: cdr.Header
    hazy: Array
    """The input in uint8 or full-range uint16."""
    result: DehazeResult | None
    """None if the input is passed through, because the node is disabled or inference failed."""
    on_render_error: Callable[[Exception], None]
    _dehazed: Array | None = field(default=None, init=False)

    def _render_image(self, render: Callable[[DehazeResult], Array]) -> Array:
        if self.result:
            try:
                return reduce_to_uint8(render(self.result))
            except Exception as error:  # After any failure, the operator still needs an image.
                self.result = None
                self.on_render_error(error)
        return reduce_to_uint8(self.hazy)

    def get_dehazed(self) -> Array:
        """Get the output in uint8. The first call renders it."""
        if self._dehazed is None:
            self._dehazed = self._render_image(lambda result: result.image)
        return self._dehazed

    def create_preview(self) -> Array:
        """Render the input beside the operator's image, in uint8."""
        preview = self._render_image(DehazeResult.create_preview)
        return np.hstack([reduce_to_uint8(self.hazy), preview])

    def is_unchanged(self) -> bool | None:
        """Return whether the output equals the input, or None if it was not rendered."""
        if self._dehazed is None:
            return None
        return np.array_equal(self._dehazed, reduce_to_uint8(self.hazy))
