"""Decoding of the colour topic, split between the receiver thread and the dehazing thread."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from dehaze.errors import BadFrameError
from dehaze.imaging.arrays import Array
from dehaze.imaging.bit_depth import BitDepthNormalizer
from dehaze.io.ros_messages import cdr
from dehaze.io.ros_messages.encodings import get_video_codec, read_full_precision_color
from dehaze.io.ros_messages.video_decoder import CompressedVideoDecoder


class PendingFrame(NamedTuple):
    """A frame that can be dropped without affecting later ones."""

    message: cdr.Image | cdr.CompressedImage
    read_pixels: Callable[[], Array]
    """Returns RGB in uint8 or full-range uint16. May raise `BadFrameError`."""
    arrived_ns: int


class MissingKeyframeError(BadFrameError):
    """An H.264 or H.265 message refers to frames that were not received."""


class ColorDecoder:
    """Decodes H.264 and H.265 at once, since frames refer to earlier ones, and defers the rest."""

    def __init__(self) -> None:
        self.normalizer = BitDepthNormalizer()
        self.video_decoder = CompressedVideoDecoder()

    def decode_message(
        self, serialized: bytes, is_compressed: bool, arrived_ns: int
    ) -> list[PendingFrame]:
        """Return the frames that a serialised Image or CompressedImage completes.

        Raises:
            MissingKeyframeError: The video decoder is waiting for a keyframe.
            BadFrameError: The message is truncated, or its video data is corrupt.
        """
        message = cdr.read_image(serialized, is_compressed)
        if isinstance(message, cdr.Image) or not get_video_codec(message.format):
            read_pixels = functools.partial(read_full_precision_color, message, self.normalizer)
            return [PendingFrame(message, read_pixels, arrived_ns)]
        decoder = self.video_decoder
        skipped_count = decoder.skipped_count
        frames = decoder.decode(message)
        if not frames and (decoder.skipped_count > skipped_count or not decoder.is_synchronized):
            raise MissingKeyframeError(
                f"waiting for a keyframe: the {message.format[:60]} stream was joined between "
                "two, or a message was lost"
            )
        return [
            PendingFrame(
                cdr.CompressedImage(frame.header, message.format, b""), frame.to_rgb, arrived_ns
            )
            for frame in frames
        ]
