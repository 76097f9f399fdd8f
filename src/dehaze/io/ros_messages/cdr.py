"""CDR serialisation of image messages, with zero-copy reads.

rclpy's own conversion copies a frame several times, and on Humble validates every byte in Python.
"""

import struct
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dehaze.errors import BadFrameError
from dehaze.imaging.arrays import Array

_LITTLE_ENDIAN_ENCAPSULATION = b"\0\1\0\0"
_ENCAPSULATION_BYTES = len(_LITTLE_ENDIAN_ENCAPSULATION)


class Header(NamedTuple):
    sec: int
    nanosec: int
    frame_id: str

    @property
    def stamp_ns(self) -> int:
        return self.sec * 10**9 + self.nanosec


@dataclass
class Image:
    header: Header
    height: int
    width: int
    encoding: str
    is_bigendian: int
    step: int
    data: Any


@dataclass
class CompressedImage:
    header: Header
    format: str
    data: Any


def _get_byte_order(message: bytes) -> str:
    return "<" if message[1:2] == b"\1" else ">"


class _CdrReader:
    def __init__(self, message: bytes) -> None:
        self._byte_order = _get_byte_order(message)
        self._body = memoryview(message)[_ENCAPSULATION_BYTES:]
        self._offset = 0

    def read_bytes(self, size: int) -> memoryview:
        self._offset += size
        if self._offset > len(self._body):
            raise BadFrameError("the message is truncated")
        return self._body[self._offset - size : self._offset]

    def read_int32(self, format_code: str = "I") -> int:
        self._offset += -self._offset % 4
        return int(struct.unpack(self._byte_order + format_code, self.read_bytes(4))[0])

    def read_sequence(self) -> memoryview:
        return self.read_bytes(self.read_int32())

    def read_string(self) -> str:
        return str(self.read_sequence()[:-1], "utf-8", "replace")

    def read_header(self) -> Header:
        return Header(self.read_int32("i"), self.read_int32(), self.read_string())


def read_header(message: bytes) -> Header:
    """Deserialise the header at the start of `message`; raise BadFrameError if truncated."""
    return _CdrReader(message).read_header()


def read_image(message: bytes, compressed: bool = False) -> Image | CompressedImage:
    """Deserialise an image message without copying its pixels.

    Args:
        message: The CDR bytes, including the encapsulation header.
        compressed: Whether the type is sensor_msgs/CompressedImage instead of sensor_msgs/Image.

    Returns:
        The message, whose `data` is a view of `message`.

    Raises:
        BadFrameError: `message` is truncated.
    """
    reader = _CdrReader(message)
    if compressed:
        return CompressedImage(reader.read_header(), reader.read_string(), reader.read_sequence())
    return Image(
        reader.read_header(),
        reader.read_int32(),
        reader.read_int32(),
        reader.read_string(),
        reader.read_bytes(1)[0],
        reader.read_int32(),
        reader.read_sequence(),
    )


def _pack_string(text: str) -> bytes:
    data = text.encode() + b"\0"
    return struct.pack("<I", len(data)) + data


def _pad_to_alignment(data: bytes) -> bytes:
    return data + bytes(-len(data) % 4)


def _pack_header(header: Header) -> bytes:
    return (
        _LITTLE_ENDIAN_ENCAPSULATION
        + struct.pack("<iI", header.sec, header.nanosec)
        + _pad_to_alignment(_pack_string(header.frame_id))
    )


def write_image(header: Header, pixels: Array, encoding: str = "rgb8") -> bytes:
    """Serialise a sensor_msgs/Image. `pixels` must already have the layout of `encoding`."""
    height, width = pixels.shape[:2]
    # The trailing zero byte is `is_bigendian`.
    fields = struct.pack("<II", height, width) + _pad_to_alignment(_pack_string(encoding) + b"\0")
    sizes = struct.pack("<II", pixels.nbytes // height, pixels.nbytes)
    return b"".join((_pack_header(header), fields, sizes, np.ascontiguousarray(pixels).data))


def write_compressed(header: Header, image_format: str, payload: bytes) -> bytes:
    """Serialise a sensor_msgs/CompressedImage whose `format` is `image_format`."""
    format_field = _pad_to_alignment(_pack_string(image_format))
    return b"".join((_pack_header(header), format_field, struct.pack("<I", len(payload)), payload))


def replace_stamp(message: bytes, header: Header) -> bytes:
    """Copy a serialised `message` that starts with a header, replacing only its stamp."""
    stamp = struct.pack(_get_byte_order(message) + "iI", header.sec, header.nanosec)
    remainder = memoryview(message)[_ENCAPSULATION_BYTES + len(stamp) :]
    return b"".join((message[:_ENCAPSULATION_BYTES], stamp, remainder))
