"""Parsers for the MCAP binary format (https://mcap.dev/spec) that detect corruption.

The mcap library's readers stop at the first error, copy each message, and load an unindexed file
into memory. Its record classes are still used for every record type except chunks and messages.
"""

import io
import os
import re
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple, cast

import lz4.frame  # type: ignore[import-untyped]
import zstandard
from mcap import records
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode

MAGIC = b"\x89MCAP0\r\n"
RECORD_PREFIX = struct.Struct("<BQ")
"""The opcode and body length at the start of every record."""
MESSAGE_HEADER = struct.Struct("<HIQQ")
"""A message's channel id, sequence number, log time and publish time."""
MAX_HEADER_BYTES = 72
"""Enough bytes for the header of a chunk, a message index or a message."""
CORRUPTION_ERRORS = McapError, EOFError, ValueError, RuntimeError, struct.error, zstandard.ZstdError
"""The exceptions that parsers and decompressors raise on corrupt input."""
ReadAt = Callable[[int, int], bytes]
"""A function from an offset and a size to the bytes in that range."""

_CHUNK_HEADER = struct.Struct("<BQQQQII")
_INDEX_HEADER = struct.Struct("<BQHI")
_INDEX_ENTRY_BYTES = 16
_MAX_PADDING_BYTES = 255
_BLOCK_BYTES = 1 << 17
_RECORD_CLASSES: dict[int, Any] = {
    Opcode.HEADER: records.Header,
    Opcode.FOOTER: records.Footer,
    Opcode.SCHEMA: records.Schema,
    Opcode.CHANNEL: records.Channel,
    Opcode.ATTACHMENT: records.Attachment,
    Opcode.METADATA: records.Metadata,
    Opcode.CHUNK_INDEX: records.ChunkIndex,
    Opcode.STATISTICS: records.Statistics,
    Opcode.DATA_END: records.DataEnd,
}


def read_at(descriptor: int, offset: int, size: int) -> bytes:
    """Read `size` bytes at `offset`, or up to end of file. One `pread` returns at most 2 GB."""
    data = b""
    while size > 0 and (block := os.pread(descriptor, size, offset + len(data))):
        data += block
        size -= len(block)
    return data


class ChunkHeader(NamedTuple):
    """The header of a chunk record. Offsets are relative to the start of the record."""

    data_start: int
    data_end: int
    end: int
    compression: bytes
    uncompressed_size: int
    crc: int


def parse_chunk_header(data: bytes | memoryview) -> ChunkHeader | None:
    """Parse the chunk header at the start of `data`, or return None if there is none.

    A chunk is identified by the consistency of its length fields, so that it is found even if its
    opcode is corrupt.
    """
    if len(data) < _CHUNK_HEADER.size:
        return None
    _, record_length, _, _, uncompressed_size, crc, name_length = _CHUNK_HEADER.unpack_from(data)
    data_start = _CHUNK_HEADER.size + name_length + 8
    if data_start > min(len(data), MAX_HEADER_BYTES):
        return None
    compression = bytes(data[_CHUNK_HEADER.size : data_start - 8])
    stored_size = int.from_bytes(data[data_start - 8 : data_start], "little")
    data_end = data_start + stored_size
    end = RECORD_PREFIX.size + record_length
    is_consistent = compression.isalnum() if compression else stored_size == uncompressed_size
    if not (is_consistent and 0 <= end - data_end <= _MAX_PADDING_BYTES):
        return None
    if not stored_size and data[0] != Opcode.CHUNK:
        return None
    return ChunkHeader(data_start, data_end, end, compression, uncompressed_size, crc)


def count_indexed_messages(data: bytes) -> int:
    """Count the entries of the message index at the start of `data`; 0 if its lengths disagree."""
    if len(data) < _INDEX_HEADER.size:
        return 0
    _, record_length, _, entry_bytes = _INDEX_HEADER.unpack_from(data)
    is_consistent = (
        RECORD_PREFIX.size + record_length == _INDEX_HEADER.size + entry_bytes
        and not entry_bytes % _INDEX_ENTRY_BYTES
    )
    return int(entry_bytes) // _INDEX_ENTRY_BYTES if is_consistent else 0


def compute_index_size(channel_count: int, message_count: int) -> int:
    """Return the size in bytes of the message index records that follow a chunk."""
    return channel_count * _INDEX_HEADER.size + message_count * _INDEX_ENTRY_BYTES


def decompress_blocks(compressed: bytes | memoryview, compression: bytes) -> Iterator[bytes]:
    """Decompress incrementally, so that the blocks before a corrupt one are still returned.

    Raises:
        ValueError: `compression` is neither b"zstd" nor b"lz4".
    """
    source = io.BytesIO(compressed)
    if compression == b"zstd":
        stream: Any = zstandard.ZstdDecompressor().stream_reader(source, read_across_frames=True)
    elif compression == b"lz4":
        stream = lz4.frame.open(source)
    else:
        raise ValueError(f"a chunk is compressed with {compression.decode()}, not zstd or lz4")
    return iter(lambda: stream.read(_BLOCK_BYTES), b"")


def read_chunk_data(record: bytes, header: ChunkHeader) -> memoryview:
    """Decompress and verify the data of a chunk.

    Args:
        record: The complete chunk record, from its opcode.
        header: The parsed header of `record`.

    Returns:
        The serialised records inside the chunk. Uncompressed data is a view of `record`.

    Raises:
        ValueError: The size or the CRC differs from the one in `header`.
    """
    data = memoryview(record)[header.data_start : header.data_end]
    if header.compression:
        decompressed = bytearray()
        for block in decompress_blocks(data, header.compression):
            decompressed += block
            if len(decompressed) > header.uncompressed_size:
                break
        data = memoryview(decompressed).toreadonly()
    if len(data) != header.uncompressed_size or (header.crc and zlib.crc32(data) != header.crc):
        raise ValueError("a chunk fails its checksum")
    return data


def split_records(data: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Yield the opcode and body of each record in `data`; raise EOFError at a truncated one."""
    offset = 0
    while offset < len(data):
        opcode, length = RECORD_PREFIX.unpack_from(data, offset)
        offset += RECORD_PREFIX.size + length
        if not opcode or offset > len(data):
            raise EOFError("a record is truncated")
        yield opcode, data[offset - length : offset]


class _BoundedStream:
    """A byte range that raises EOFError on a short read, which the mcap library would accept."""

    def __init__(self, read: ReadAt, start: int, end: int) -> None:
        self._read = read
        self._end = end
        self.offset = start
        self.crc = 0
        self.previous_crc = 0
        """The CRC of all bytes before the last read."""

    def read(self, size: int) -> bytes:
        if size > self._end - self.offset:
            raise EOFError("a record is truncated")
        data = self._read(self.offset, size)
        self.offset += size
        self.previous_crc = self.crc
        self.crc = zlib.crc32(data, self.crc)
        return data


def parse_record(opcode: int, read: ReadAt, start: int, end: int) -> tuple[Any, int]:
    """Parse a record other than a chunk or a message.

    Args:
        opcode: The record type.
        read: Reads a range of the file or buffer.
        start: The offset of the record's body.
        end: The offset after the record's body.

    Returns:
        The mcap library's record, or None for an unused record type, and the offset after its last
        known field.

    Raises:
        EOFError: A field extends past `end`.
        ValueError: An attachment fails its checksum.
    """
    if opcode not in _RECORD_CLASSES:
        return None, start
    stream = _BoundedStream(read, start, end)
    record = _RECORD_CLASSES[opcode].read(ReadDataStream(cast(IO[bytes], stream)))
    if opcode == Opcode.ATTACHMENT:
        crc = int.from_bytes(read(stream.offset - 4, 4), "little")
        if crc not in (0, stream.previous_crc):
            raise ValueError("an attachment fails its checksum")
    return record, stream.offset


def parse_record_body(opcode: int, body: bytes | memoryview) -> tuple[Any, int]:
    """Call `parse_record` on a body that is in memory."""
    return parse_record(opcode, lambda start, size: bytes(body[start : start + size]), 0, len(body))


def find_record_offsets(read: ReadAt, start: int, end: int, opcodes: bytes) -> Iterator[int]:
    """Yield each offset in [start, end) with one of `opcodes` followed by a length under 4 GB."""
    pattern = re.compile(b"[" + re.escape(opcodes) + rb"](?=.{4}\0{4})", re.DOTALL)
    for block_start in range(start, end, _BLOCK_BYTES):
        block_size = min(_BLOCK_BYTES, end - block_start)
        for match in pattern.finditer(read(block_start, block_size + RECORD_PREFIX.size - 1)):
            yield block_start + match.start()
