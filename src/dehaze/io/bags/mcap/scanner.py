"""A single pass over an MCAP file that locates its messages and skips corrupt byte ranges."""

import zlib
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from mcap.opcode import Opcode

from dehaze.io.bags.mcap import parsing
from dehaze.io.bags.mcap.parsing import (
    CORRUPTION_ERRORS,
    MAGIC,
    MAX_HEADER_BYTES,
    MESSAGE_HEADER,
    RECORD_PREFIX,
)

_DECLARATION_OPCODES = Opcode.SCHEMA, Opcode.CHANNEL
_AUXILIARY_OPCODES = Opcode.ATTACHMENT, Opcode.METADATA
_FOOTER_BYTES = 29
_CRC_BYTES = 4
_MIN_CHUNK_BYTES = 80
_MAX_SPAN_BYTES = 1 << 20
_MAX_SUMMARY_BYTES = 1 << 30
# If copies of a declaration differ, a checksummed one is preferred, and then the most frequent.
_CHECKSUMMED_WEIGHT = 1 << 20
_DEFAULT_WEIGHT = 1


class MessageSpan(NamedTuple):
    """The byte range of a chunk, or of consecutive messages outside chunks."""

    start: int
    end: int
    first_ns: int
    last_ns: int
    channel_ids: frozenset[int]
    """Empty if the chunk index does not list them."""


@dataclass
class CorruptRange:
    """A byte range that cannot be parsed."""

    start: int
    end: int
    previous_log_ns: int | None
    """The log time of the last valid message before the range."""
    is_one_chunk: bool
    indexed_count: int = 0
    """The message count of the range's last chunk, if the message index after it is intact."""


class McapScanner:
    """The structure of an MCAP file. The constructor scans the file.

    Args:
        path: The MCAP file.
        trust_summary: Skip the chunks that a valid summary lists, and do not scan a file that has
            no closing magic.
    """

    def __init__(self, path: Path, trust_summary: bool) -> None:
        self.profile = "ros2"
        self.spans: list[MessageSpan] = []
        self.auxiliary_ranges: list[tuple[int, int, int]] = []
        """The opcode, body start and body end of each attachment and metadata record."""
        self.gaps: list[CorruptRange] = []
        self.message_counts: Counter[int] = Counter()
        """Keyed by channel id."""
        self.start_ns = 2**64
        self.end_ns = 0
        self.data_bytes = 0
        self.summary_statistics: Any = None
        self.is_finished = False
        self.has_structural_errors = False
        """Whether there is corruption that loses no message, but that other readers may reject."""
        # For each opcode and id, the weight of each distinct record body.
        self._declaration_weights: dict[tuple[int, int], Counter[bytes]] = defaultdict(Counter)
        self._chunk_indexes: dict[int, Any] = {}
        self._is_chunked = False
        self._has_data_end = False
        # Bytes from this offset on were skipped on the basis of an unverified length field.
        self._verified_end = 0
        # The expected end of the message index records after the last valid chunk.
        self._index_end = 0
        self._last_log_ns: int | None = None
        with path.open("rb", buffering=0) as file:
            self._descriptor = file.fileno()
            self.size = path.stat().st_size
            self._read_summary(trust_summary)
            if self.is_finished or not trust_summary:
                self._scan_records()

    def get_declarations(self, opcode: int) -> dict[int, Any]:
        """Map ids to records, for an `opcode` of `Opcode.SCHEMA` or `Opcode.CHANNEL`."""
        return {
            record_id: parsing.parse_record_body(opcode, weights.most_common(1)[0][0])[0]
            for (record_opcode, record_id), weights in self._declaration_weights.items()
            if record_opcode == opcode
        }

    def _read_bytes(self, offset: int, size: int) -> bytes:
        return parsing.read_at(self._descriptor, offset, min(size, self.size - offset))

    def _add_declaration(self, opcode: int, body: bytes | memoryview, weight: int) -> None:
        record, parsed_size = parsing.parse_record_body(opcode, body)
        self._declaration_weights[opcode, record.id][bytes(body[:parsed_size])] += weight

    def _read_summary(self, trust_summary: bool) -> None:
        footer_end = self.size - len(MAGIC)
        footer_start = footer_end - _FOOTER_BYTES
        if footer_start < len(MAGIC) or self._read_bytes(footer_end, len(MAGIC)) != MAGIC:
            return
        self.is_finished = True
        try:
            footer_data = memoryview(self._read_bytes(footer_start, _FOOTER_BYTES))
            [(opcode, body)] = parsing.split_records(footer_data)
            footer = parsing.parse_record_body(Opcode.FOOTER, body)[0]
            start = footer.summary_start or footer_start
            if opcode != Opcode.FOOTER or not 0 <= footer_start - start < _MAX_SUMMARY_BYTES:
                raise ValueError("the footer is corrupt")
            summary = memoryview(self._read_bytes(start, footer_end - _CRC_BYTES - start))
            if footer.summary_crc not in (0, zlib.crc32(summary)):
                raise ValueError("the summary fails its checksum")
            weight = _CHECKSUMMED_WEIGHT if footer.summary_crc else _DEFAULT_WEIGHT
            for opcode, body in parsing.split_records(summary[: footer_start - start]):
                if opcode in _DECLARATION_OPCODES:
                    self._add_declaration(opcode, body, weight)
                elif opcode == Opcode.STATISTICS:
                    self.summary_statistics = parsing.parse_record_body(opcode, body)[0]
                elif opcode == Opcode.CHUNK_INDEX and trust_summary:
                    chunk_index = parsing.parse_record_body(opcode, body)[0]
                    self._chunk_indexes[chunk_index.chunk_start_offset] = chunk_index
        except CORRUPTION_ERRORS:
            self.has_structural_errors = True
            self.summary_statistics = None
        if not self._is_summary_complete():
            self._chunk_indexes.clear()

    def _is_summary_complete(self) -> bool:
        """Whether the summary has message counts, channels and schemas, which are all optional."""
        if not self.summary_statistics:
            return False
        counts = self.summary_statistics.channel_message_counts
        channels = self.get_declarations(Opcode.CHANNEL)
        schema_ids = {0, *self.get_declarations(Opcode.SCHEMA)}
        return (
            sum(counts.values()) == self.summary_statistics.message_count
            and counts.keys() <= channels.keys()
            and {channel.schema_id for channel in channels.values()} <= schema_ids
        )

    def _scan_records(self) -> None:
        self.has_structural_errors |= self._read_bytes(0, len(MAGIC)) != MAGIC
        offset = self._verified_end = len(MAGIC)
        end = self.size - len(MAGIC) if self.is_finished else self.size
        while offset < end:
            try:
                offset = self._scan_record(offset)
            except CORRUPTION_ERRORS:
                offset = self._skip_corruption(offset)
        if self._chunk_indexes:
            statistics = self.summary_statistics
            self.message_counts = Counter(statistics.channel_message_counts)
            self.start_ns = statistics.message_start_time
            self.end_ns = statistics.message_end_time

    def _scan_record(self, offset: int) -> int:
        """Scan the record at `offset`, and return the offset of the next record."""
        if chunk_index := self._chunk_indexes.get(offset):
            end = offset + chunk_index.chunk_length
            channel_ids = frozenset(chunk_index.message_index_offsets)
            times_ns = chunk_index.message_start_time, chunk_index.message_end_time
            self.spans.append(MessageSpan(offset, end, *times_ns, channel_ids))
            self._is_chunked = True
            self._verified_end = self._index_end = end
            return int(end + chunk_index.message_index_length)
        header = self._read_bytes(offset, MAX_HEADER_BYTES)
        opcode, length = RECORD_PREFIX.unpack_from(header)
        body_start = offset + RECORD_PREFIX.size
        end = body_start + length
        chunk_header = parsing.parse_chunk_header(header)
        self._is_chunked |= chunk_header is not None
        if end > self.size:
            raise EOFError
        may_be_index = opcode == Opcode.MESSAGE_INDEX or offset < self._index_end
        if chunk_header:
            self._scan_chunk(offset, chunk_header)
            self.has_structural_errors |= opcode != Opcode.CHUNK
        elif may_be_index and (indexed_count := parsing.count_indexed_messages(header)):
            self.has_structural_errors |= opcode != Opcode.MESSAGE_INDEX
            self._verified_end = end
            if self.gaps and self._index_end <= min(self.gaps[-1].end, offset):
                self.gaps[-1].indexed_count += indexed_count
        elif opcode in (0, Opcode.CHUNK) or (offset == len(MAGIC) and opcode != Opcode.HEADER):
            raise ValueError
        elif opcode == Opcode.MESSAGE:
            self._scan_message(offset, end, header[RECORD_PREFIX.size : end - offset])
        else:
            self._scan_other_record(opcode, body_start, end)
        return int(end)

    def _scan_chunk(self, offset: int, header: parsing.ChunkHeader) -> None:
        data = parsing.read_chunk_data(self._read_bytes(offset, header.end), header)
        records = list(parsing.split_records(data))
        message_headers = [
            MESSAGE_HEADER.unpack_from(body) for opcode, body in records if opcode == Opcode.MESSAGE
        ]
        weight = _CHECKSUMMED_WEIGHT if header.crc else _DEFAULT_WEIGHT
        for opcode, body in records:
            if opcode in _DECLARATION_OPCODES:
                self._add_declaration(opcode, body, weight)
        counts = Counter(channel_id for channel_id, _, _, _ in message_headers)
        log_times_ns = [log_ns for _, _, log_ns, _ in message_headers]
        end = offset + header.end
        if log_times_ns:
            first_ns = min(log_times_ns)
            self.spans.append(
                MessageSpan(offset, end, first_ns, max(log_times_ns), frozenset(counts))
            )
            self._update_statistics(counts, first_ns, max(log_times_ns), len(data))
        self._verified_end = offset + header.data_end
        self._index_end = end + parsing.compute_index_size(len(counts), len(log_times_ns))

    def _update_statistics(
        self, counts: Counter[int], first_ns: int, last_ns: int, size_bytes: int
    ) -> None:
        self.message_counts.update(counts)
        self.start_ns = min(self.start_ns, first_ns)
        self.end_ns = max(self.end_ns, last_ns)
        self._last_log_ns = last_ns
        self.data_bytes += size_bytes + parsing.compute_index_size(0, counts.total())

    def _is_plausible_record_start(self, offset: int) -> bool:
        """Whether `offset` has a non-zero opcode and a length under 2**40, or is the file's end."""
        prefix = self._read_bytes(offset, RECORD_PREFIX.size)
        return len(prefix) < RECORD_PREFIX.size or (prefix[0] != 0 and not any(prefix[6:]))

    def _scan_message(self, offset: int, end: int, body: bytes) -> None:
        """Scan an unchunked message. It has no CRC, so the next record validates its length."""
        channel_id, _, log_ns, _ = MESSAGE_HEADER.unpack_from(body)
        channel_bodies = self._declaration_weights.get((Opcode.CHANNEL, channel_id), ())
        # In a chunked file, this may be part of a corrupt chunk, or a channel with a wrong opcode.
        is_spurious = self._is_chunked and (
            self.gaps or any(channel_body.startswith(body) for channel_body in channel_bodies)
        )
        if is_spurious or not self._is_plausible_record_start(end):
            raise ValueError
        span = MessageSpan(offset, end, log_ns, log_ns, frozenset([channel_id]))
        last = self.spans[-1] if self.spans else span
        if last.end == offset and end - last.start <= _MAX_SPAN_BYTES and offset > self._index_end:
            channel_ids = last.channel_ids | span.channel_ids
            times_ns = min(last.first_ns, log_ns), max(last.last_ns, log_ns)
            self.spans[-1] = MessageSpan(last.start, end, *times_ns, channel_ids)
        else:
            self.spans.append(span)
        self._update_statistics(Counter([channel_id]), log_ns, log_ns, end - offset)
        self._verified_end = offset + RECORD_PREFIX.size

    def _scan_other_record(self, opcode: int, start: int, end: int) -> None:
        record, parsed_end = parsing.parse_record(opcode, self._read_bytes, start, end)
        # Unparsed bytes come from a later format version, or from a corrupt length field.
        may_hide_chunk = parsed_end < end and not self._has_data_end
        if may_hide_chunk and self._find_next_chunk(parsed_end, end) is not None:
            raise ValueError
        if opcode in _DECLARATION_OPCODES:
            body = self._read_bytes(start, parsed_end - start)
            self._add_declaration(opcode, body, _DEFAULT_WEIGHT)
        elif opcode in _AUXILIARY_OPCODES:
            self.auxiliary_ranges.append((opcode, start, end))
            self.data_bytes += end - start
        elif opcode == Opcode.HEADER and start == len(MAGIC) + RECORD_PREFIX.size:
            self.profile = record.profile
        self._has_data_end |= opcode == Opcode.DATA_END
        self._verified_end = parsed_end

    def _find_next_chunk(self, start: int, end: int) -> int | None:
        """Find the first chunk or message index in [start, end). Both have redundant lengths."""
        opcodes = bytes([Opcode.CHUNK, Opcode.MESSAGE_INDEX])
        for offset in parsing.find_record_offsets(self._read_bytes, start, end, opcodes):
            header = self._read_bytes(offset, MAX_HEADER_BYTES)
            is_chunk = header[0] == Opcode.CHUNK
            parse = parsing.parse_chunk_header if is_chunk else parsing.count_indexed_messages
            if parse(header):
                return offset
        return None

    def _find_next_message(self, start: int) -> int | None:
        """Find the next message that has a declared channel and is followed by a record."""
        opcodes = bytes([Opcode.MESSAGE])
        for offset in parsing.find_record_offsets(self._read_bytes, start, self.size, opcodes):
            with suppress(*CORRUPTION_ERRORS):
                header = self._read_bytes(offset, MAX_HEADER_BYTES)
                record_size = RECORD_PREFIX.size + RECORD_PREFIX.unpack_from(header)[1]
                channel_id = MESSAGE_HEADER.unpack_from(header[:record_size], RECORD_PREFIX.size)[0]
                is_declared = (Opcode.CHANNEL, channel_id) in self._declaration_weights
                end = offset + record_size
                if (
                    (is_declared or not self.message_counts)
                    and end <= self.size
                    and self._is_plausible_record_start(end)
                ):
                    return offset
        return None

    def _skip_corruption(self, offset: int) -> int:
        """Record the corruption detected at `offset`, and return the offset to resume at."""
        chunk_header = parsing.parse_chunk_header(self._read_bytes(offset, MAX_HEADER_BYTES))
        limit = min(offset + chunk_header.end, self.size) if chunk_header else self.size
        next_offset = None
        if self._is_chunked or not self.message_counts:
            # A corrupt length field may have skipped the start of a valid chunk.
            if self._verified_end < offset and (
                skipped_offset := self._find_next_chunk(self._verified_end, offset)
            ):
                self.has_structural_errors = True
                self._verified_end = skipped_offset + 1
                return skipped_offset
            next_offset = self._find_next_chunk(offset + 1, limit)
        if next_offset is None and not (self._is_chunked or self._has_data_end):
            next_offset = self._find_next_message(offset + 1)
        end = limit if next_offset is None else next_offset
        self._verified_end = end + 1
        is_too_small = self._is_chunked and end - offset < _MIN_CHUNK_BYTES and end < self.size
        is_in_summary = self._has_data_end and not (chunk_header or next_offset)
        if self.gaps and self.gaps[-1].end == offset:
            self.gaps[-1].end = end
            self.gaps[-1].is_one_chunk = False
        elif is_too_small or end <= self._index_end or is_in_summary:
            self.has_structural_errors = True
        else:
            is_one_chunk = bool(chunk_header) and end == limit
            self.gaps.append(CorruptRange(offset, end, self._last_log_ns, is_one_chunk))
        return end
