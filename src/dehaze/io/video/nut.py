"""Record lengths in NUT, whose frame headers are coded with a table in its main header."""

import io
from typing import NamedTuple

_FILE_ID = b"nut/multimedia container\0"
_MAIN_START_CODE = bytes.fromhex("4e4d7a561f5f04ad")
_START_CODE_PREFIX = ord("N")
_CHECKSUM_BYTES = 4
# A longer packet has a header checksum, and a longer frame has no elided bytes.
_MAX_SHORT_BYTES = 4096
_CODED_PTS = 1 << 3
_STREAM_ID = 1 << 4
_SIZE_MSB = 1 << 5
_CHECKSUM = 1 << 6
_RESERVED = 1 << 7
_HEADER_INDEX = 1 << 10
_MATCH_TIME = 1 << 11
_CODED_FLAGS = 1 << 12
_INVALID = 1 << 13


class _FrameCode(NamedTuple):
    flags: int
    size_multiplier: int = 0
    size: int = 0
    reserved_count: int = 0
    header_index: int = 0


class _VarintReader(io.BytesIO):
    def read_varint(self) -> int:
        value = 0
        while byte := self.read(1):
            value = value << 7 | byte[0] & 0x7F
            if byte[0] < 0x80:
                return value
        raise EOFError

    def read_varints(self, count: int) -> list[int]:
        return [self.read_varint() for _ in range(count)]


class NutParser:
    """A header parser for `FramingScanner`."""

    def __init__(self) -> None:
        self._frame_codes: list[_FrameCode] = []
        self._elided_bytes = [0]

    def __call__(self, header: bytes) -> int:
        if not self._frame_codes and header.startswith(_FILE_ID):
            return len(_FILE_ID)
        reader = _VarintReader(header)
        try:
            if header[0] != _START_CODE_PREFIX:
                return self._parse_frame(reader)
            start_code = reader.read(8)
            size = reader.read_varint()
            end = reader.tell() + size + _CHECKSUM_BYTES * (size > _MAX_SHORT_BYTES)
            if start_code == _MAIN_START_CODE and not self._frame_codes:
                self._parse_main_header(reader, end - _CHECKSUM_BYTES)
        except (EOFError, IndexError):
            return 0
        return end

    def _parse_main_header(self, reader: _VarintReader, end: int) -> None:
        version = reader.read_varint()
        reader.read_varints(2 + (version > 3))  # Minor version, stream count, maximum distance.
        reader.read_varints(2 * reader.read_varint())  # Time bases.
        codes = self._frame_codes
        multiplier = 1
        header_index = 0
        while len(codes) < 256:
            flags = reader.read_varint()
            fields = dict(enumerate(reader.read_varints(reader.read_varint())))
            multiplier = fields.get(1, multiplier)
            header_index = fields.get(7, header_index)
            first_size = fields.get(3, 0)
            count = min(256, fields.get(5, multiplier - first_size))
            for size in range(first_size, first_size + count):
                if len(codes) == _START_CODE_PREFIX:
                    codes.append(_FrameCode(_INVALID))
                codes.append(_FrameCode(flags, multiplier, size, fields.get(4, 0), header_index))
        for _ in range(reader.read_varint() if reader.tell() < end else 0):
            self._elided_bytes.append(len(reader.read(reader.read_varint())))

    def _parse_frame(self, reader: _VarintReader) -> int:
        flags, multiplier, size, reserved_count, header_index = self._frame_codes[reader.read(1)[0]]
        if flags & _INVALID:
            return 0
        if flags & _CODED_FLAGS:
            flags ^= reader.read_varint()
        reader.read_varints(bool(flags & _STREAM_ID) + bool(flags & _CODED_PTS))
        if flags & _SIZE_MSB:
            size += multiplier * reader.read_varint()
        reader.read_varints(bool(flags & _MATCH_TIME))
        if flags & _HEADER_INDEX:
            header_index = reader.read_varint()
        reader.read_varints(reader.read_varint() if flags & _RESERVED else reserved_count)
        if size <= _MAX_SHORT_BYTES:
            size = max(0, size - self._elided_bytes[header_index])
        return reader.tell() + _CHECKSUM_BYTES * bool(flags & _CHECKSUM) + size
