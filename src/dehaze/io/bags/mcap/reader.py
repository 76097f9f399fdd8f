"""An MCAP reader that supports every layout of the format, in bounded memory."""

import functools
import heapq
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from mcap.opcode import Opcode

from dehaze.errors import DehazeError
from dehaze.io.bags.mcap import parsing
from dehaze.io.bags.mcap.scanner import McapScanner, MessageSpan
from dehaze.io.bags.qos import normalize_qos
from dehaze.io.bags.records import ALL_TIMES_NS, QOS_KEY, Channel, MessageStatistics, Record

_READ_AHEAD_NS = 5 * 10**9
_MIN_CACHED_SPANS = 4


def convert_channel(channel: Any, schema: Any) -> Channel:
    """Convert the mcap library's channel and schema records. `schema` may be None."""
    message_type, definition, definition_encoding = (
        (schema.name, schema.data, schema.encoding) if schema else ("", b"", "")
    )
    properties = dict(channel.metadata)
    # A value that does not parse as QoS is writer-specific, and is preserved unchanged.
    with suppress(DehazeError, KeyError, TypeError, ValueError):
        properties[QOS_KEY] = normalize_qos(properties[QOS_KEY])
    return Channel(
        channel.topic,
        message_type,
        definition,
        tuple(properties.items()),
        channel.message_encoding,
        definition_encoding,
    )


def get_declared_channels(scanner: McapScanner) -> dict[int, Channel]:
    """Map ids to channels, omitting those whose schema is missing."""
    schemas = {0: None} | scanner.get_declarations(Opcode.SCHEMA)
    return {
        channel_id: convert_channel(channel, schemas[channel.schema_id])
        for channel_id, channel in sorted(scanner.get_declarations(Opcode.CHANNEL).items())
        if channel.schema_id in schemas
    }


class McapFile:
    """One .mcap file. Use `open`, except to read a corrupt file during recovery.

    Args:
        path: The file.
        scanner: The completed scan of `path`.
        channels: The readable channels, keyed by id.
    """

    def __init__(self, path: Path, scanner: McapScanner, channels: dict[int, Channel]) -> None:
        self.path = path
        self.scanner = scanner
        self.channels = channels
        self.profile = scanner.profile
        counts: Counter[Channel] = Counter()
        for channel_id, channel in channels.items():
            counts[channel] += scanner.message_counts[channel_id]
        start_ns = min(scanner.start_ns, scanner.end_ns)
        self.statistics = MessageStatistics(counts, start_ns, scanner.end_ns)

    @classmethod
    def open(cls, path: Path) -> "McapFile":
        """Open an intact file. Indexed chunks are verified later, when they are read.

        Raises:
            EOFError: The file is truncated.
            ValueError: The scan found corruption, or messages on an undeclared channel.
        """
        scanner = McapScanner(path, trust_summary=True)
        channels = get_declared_channels(scanner)
        if not scanner.is_finished:
            raise EOFError("the MCAP footer is missing")
        if scanner.gaps or scanner.message_counts.keys() - channels.keys():
            raise ValueError("it contains corrupt records")
        return cls(path, scanner, channels)

    def has_checksums(self) -> bool:
        """Whether the first span is a chunk with a CRC."""
        if not self.scanner.spans:
            return False
        offset = self.scanner.spans[0].start
        with self.path.open("rb", buffering=0) as file:
            data = parsing.read_at(file.fileno(), offset, parsing.MAX_HEADER_BYTES)
        header = parsing.parse_chunk_header(data)
        return bool(header and header.crc)

    def _load_span(
        self, descriptor: int, span: MessageSpan, requested: dict[int, Channel]
    ) -> list[Record]:
        span_data = parsing.read_at(descriptor, span.start, span.end - span.start)
        header = parsing.parse_chunk_header(span_data)
        if span_data[0] == Opcode.CHUNK and not header:
            raise ValueError(f"the chunk header at offset {span.start} is corrupt")
        data = parsing.read_chunk_data(span_data, header) if header else memoryview(span_data)
        records = []
        for opcode, body in parsing.split_records(data):
            if opcode == Opcode.MESSAGE:
                channel_id, sequence, log_ns, publish_ns = parsing.MESSAGE_HEADER.unpack_from(body)
                if channel_id in requested:
                    channel = requested[channel_id]
                    payload = body[parsing.MESSAGE_HEADER.size :]
                    records.append(Record(channel, log_ns, payload, publish_ns, sequence))
        return records

    def _select_spans(self, requested: dict[int, Channel]) -> list[MessageSpan]:
        return [
            span
            for span in self.scanner.spans
            if not span.channel_ids or not span.channel_ids.isdisjoint(requested)
        ]

    def read_in_file_order(self, channel_ids: Collection[int] | None = None) -> Iterator[Record]:
        """Yield the records of `channel_ids` (default: all), with one chunk in memory at a time."""
        if channel_ids is None:
            channel_ids = self.channels.keys()
        requested = {channel_id: self.channels[channel_id] for channel_id in channel_ids}
        with self.path.open("rb", buffering=0) as file:
            for span in self._select_spans(requested):
                yield from self._load_span(file.fileno(), span, requested)

    def read_records(
        self, channels: Collection[Channel], times_ns: range = ALL_TIMES_NS
    ) -> Iterator[Record]:
        """Yield the records of `channels` by log time, even if chunks overlap or are unordered."""
        requested = {key: channel for key, channel in self.channels.items() if channel in channels}
        # A k-way merge. Each entry is the log time of a span's next record, the span, and the index
        # of that record.
        heap = [
            (span.first_ns, span, 0)
            for span in self._select_spans(requested)
            if span.last_ns >= times_ns.start and span.first_ns < times_ns.stop
        ]
        heapq.heapify(heap)
        cache: dict[int, list[Record]] = {}
        with self.path.open("rb", buffering=0) as file:
            while heap:
                current_ns, span, index = heapq.heappop(heap)
                records = cache.pop(span.start, None) or sorted(
                    self._load_span(file.fileno(), span, requested),
                    key=lambda record: record.log_ns,
                )
                if index < len(records) and records[index].log_ns <= current_ns:
                    if records[index].log_ns in times_ns:
                        yield records[index]
                    index += 1
                if index < len(records):
                    next_ns = records[index].log_ns
                    heapq.heappush(heap, (next_ns, span, index))
                    # Without this limit, one topic on another clock keeps every chunk cached.
                    if len(cache) < _MIN_CACHED_SPANS or next_ns - current_ns < _READ_AHEAD_NS:
                        cache[span.start] = records

    def read_auxiliary_records(self) -> Iterator[Any]:
        """Yield the attachments and metadata, as the mcap library's records."""
        with self.path.open("rb", buffering=0) as file:
            read = functools.partial(parsing.read_at, file.fileno())
            for opcode, start, end in self.scanner.auxiliary_ranges:
                yield parsing.parse_record(opcode, read, start, end)[0]
