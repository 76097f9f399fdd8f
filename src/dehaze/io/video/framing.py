"""Detecting a video that ends inside one of its container's records.

FFmpeg drops or shortens such a record without an error, and a live recording declares no duration
to compare with. Most containers are a sequence of length-prefixed records, so one scanner follows
them all, given a function that reads a record's length from its header.
"""

import re
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dehaze.io.video.nut import NutParser

_MAX_HEADER_BYTES = 512
_HEAD_BYTES = 1 << 16
_TS_PACKET_BYTES = 188
_TS_STRIDES = 188, 192, 204
_MATROSKA_SEGMENT = bytes.fromhex("18538067")
_MATROSKA_CLUSTER = bytes.fromhex("1f43b675")
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_ASF_BROADCAST = 1
_ASF_DATA_HEADER_BYTES = 50
_ASF_PACKET_START = 0x82
_MXF_KEY_PREFIX = bytes.fromhex("060e2b34")
_Y4M_FRAME_HEADER_BYTES = len("FRAME\n")
_JPEG_END = b"\xff\xd9"
_MPEG_START_CODE = b"\0\0\1"
_MPEG_PACK = 0xBA
_MPEG_END = 0xB9

# Each parser takes a zero-padded header. It returns the offset of the next header relative to this
# one, or 0 if the bytes are not a header.


def _parse_matroska_element(header: bytes) -> int:
    id_bytes = 9 - header[0].bit_length()
    if id_bytes > 4:
        return 0
    size_bytes = 9 - header[id_bytes].bit_length()
    header_bytes = id_bytes + size_bytes
    unknown_size = (1 << 7 * size_bytes) - 1
    size = int.from_bytes(header[id_bytes:header_bytes], "big") & unknown_size
    if size == unknown_size:  # A live recording: continue with the element's children.
        return header_bytes if header.startswith((_MATROSKA_SEGMENT, _MATROSKA_CLUSTER)) else 0
    # Other bytes than a block, a small element or a four-byte master element are trailing data.
    is_known = header[0] in b"\xa0\xa3\xec\xe7\xab\xa7\xbf" or id_bytes == 4
    return header_bytes + size if is_known else 0


def _parse_mp4_box(header: bytes) -> int:
    size, box_type, large_size = struct.unpack_from(">I4sQ", header)
    # Cameras append proprietary trailers, which are not boxes.
    return int(large_size if size == 1 else size) * bool(re.fullmatch(b"[a-z]{4}", box_type))


def _parse_avi_chunk(header: bytes) -> int:
    chunk_id, size = struct.unpack_from("<4sI", header)
    if chunk_id in (b"RIFF", b"LIST"):
        return 12
    is_known = re.fullmatch(rb"\d\d[a-z]{2}|ix\d\d|avih|str.|vprp|indx|dmlh|JUNK|I...", chunk_id)
    return int(8 + size + size % 2) if is_known else 0


def _parse_flv_tag(header: bytes) -> int:
    if header.startswith(b"FLV"):
        return int.from_bytes(header[5:9], "big") + 4
    return 15 + int.from_bytes(header[1:4], "big") if header[0] in (8, 9, 18) else 0


def _parse_ogg_page(header: bytes) -> int:
    segment_count = header[26]
    return (27 + segment_count + sum(header[27 : 27 + segment_count])) * header.startswith(b"OggS")


def _parse_ivf_frame(header: bytes) -> int:
    return 32 if header.startswith(b"DKIF") else 12 + int.from_bytes(header[:4], "little")


def _parse_mxf_packet(header: bytes) -> int:
    size_bytes = header[16] & 0x7F if header[16] & 0x80 else 0
    size = int.from_bytes(header[17 : 17 + size_bytes], "big") if size_bytes else header[16]
    return (17 + size_bytes + size) * header.startswith(_MXF_KEY_PREFIX)


def _parse_mpeg_packet(header: bytes) -> int:
    if not header.startswith(_MPEG_START_CODE) or header[3] < _MPEG_END:
        # Video CDs and some recorders put other bytes between packs.
        return max(0, header.find(_MPEG_START_CODE + bytes([_MPEG_PACK])))
    if header[3] == _MPEG_PACK:
        return 14 + (header[13] & 7) if header[4] >> 6 == 1 else 12
    return 4 if header[3] == _MPEG_END else 6 + int.from_bytes(header[4:6], "big")


_PARSERS: dict[str, Callable[[bytes], int]] = {
    "matroska": _parse_matroska_element,
    "mov": _parse_mp4_box,
    "avi": _parse_avi_chunk,
    "flv": _parse_flv_tag,
    "ogg": _parse_ogg_page,
    "ivf": _parse_ivf_frame,
    "mxf": _parse_mxf_packet,
    "mpeg": _parse_mpeg_packet,
}


def _has_partial_ts_packet(head: bytes, size: int) -> bool:
    for stride in _TS_STRIDES:
        for offset in range(min(stride, len(head))):
            if set(head[offset::stride][:16]) == {0x47}:
                return (size - offset) % stride not in (0, _TS_PACKET_BYTES)
    return False


class FramingScanner:
    """Follows the record headers of one input, which is either a file or a pipe."""

    def __init__(self) -> None:
        self._format = ""
        self._parser: Callable[[bytes], int] | None = None
        self._head = b""
        self._size = 0
        self._next_offset: int | None = 0
        """Offset of the next header, or None if the records cannot be followed."""
        self._buffer = b""
        """The bytes from `_next_offset` to `_size`."""

    def set_format(self, format_name: str) -> None:
        """Select the parser by FFmpeg's name for the demuxer."""
        self._format = format_name.partition(",")[0]
        stateful_parsers: dict[str, Callable[[bytes], int]] = {
            "nut": NutParser(),
            "asf": self._parse_asf_object,
        }
        self._parser = (_PARSERS | stateful_parsers).get(self._format)
        if not self._parser:
            self._next_offset = None

    def wrap_reader(self, reader: Any) -> "FramingScanner":
        """Return a file object that scans the bytes of `reader` as they are read."""
        self._reader = reader
        return self

    def read(self, size: int) -> bytes:
        chunk: bytes = self._reader.read(size)
        self._feed_chunk(chunk)
        return chunk

    def scan_file(self, path: Path) -> None:
        """Read the headers of a regular file, seeking over the payloads."""
        file_size = path.stat().st_size
        with path.open("rb") as file:
            self._feed_chunk(file.read(_HEAD_BYTES))
            while self._next_offset is not None and self._size < file_size:
                self._size = file.seek(min(max(self._size, self._next_offset), file_size))
                chunk = file.read(_HEAD_BYTES)
                if not chunk:
                    break
                self._feed_chunk(chunk)
        self._size = file_size

    def is_truncated(self, last_packet: Any) -> bool:
        """Whether the input, which has been scanned to its end, ends inside a record.

        Args:
            last_packet: The last video packet that FFmpeg returned, for formats without lengths.
        """
        if self._format in ("mjpeg", "mpjpeg"):
            return _JPEG_END not in bytes(last_packet)
        if self._format == "yuv4mpegpipe":
            return bool(self._size > last_packet.pos + last_packet.size + _Y4M_FRAME_HEADER_BYTES)
        if self._format == "mpegts":
            return _has_partial_ts_packet(self._head, self._size)
        self._parse_headers(min_bytes=1)
        # Some AVI writers omit the padding byte of the last chunk.
        return (self._next_offset or 0) > self._size + (self._format == "avi")

    def _parse_asf_object(self, header: bytes) -> int:
        properties = self._head.partition(_ASF_FILE_PROPERTIES)[2].ljust(80, b"\0")
        file_size, flags, packet_bytes = struct.unpack_from("<24xQ40xII", properties)
        if self._next_offset:
            return int(packet_bytes) if header[0] == _ASF_PACKET_START else 0
        if flags & _ASF_BROADCAST:  # It declares no file size, but its packets have a fixed size.
            return int.from_bytes(header[16:24], "little") + _ASF_DATA_HEADER_BYTES
        return int(file_size)

    def _feed_chunk(self, chunk: bytes) -> None:
        self._head += chunk[: _HEAD_BYTES - len(self._head)]
        if self._next_offset is not None:
            self._buffer += chunk[max(0, self._next_offset - self._size) :]
        self._size += len(chunk)
        self._parse_headers(min_bytes=_MAX_HEADER_BYTES)

    def _parse_headers(self, min_bytes: int) -> None:
        if not self._parser:
            return
        index = 0
        while self._next_offset is not None and len(self._buffer) - index >= min_bytes:
            header = self._buffer[index : index + _MAX_HEADER_BYTES]
            length = self._parser(header.ljust(_MAX_HEADER_BYTES, b"\0"))
            self._next_offset = self._next_offset + length if length else None
            index += length
        self._buffer = self._buffer[index:]
