"""The MCAP writer for recordings, bag copies and recovered files."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from mcap import records
from mcap.data_stream import RecordBuilder
from mcap.writer import CompressionType, Writer

from dehaze import __version__
from dehaze.io.bags.records import Channel, MessageStatistics, Record

CHUNK_BYTES = 1 << 20
_MESSAGE_OVERHEAD_BYTES = 31
# Disables the library's own chunk limit, so that only `flush` ends a chunk.
_UNLIMITED_CHUNK_BYTES = 2**62


class McapWriter:
    """Write an uncompressed MCAP file. Call `finish` to complete it, and always call `close`.

    Args:
        path: The file to create. It must not exist.
        profile: The profile in the MCAP header.
        checksums: Whether to compute CRCs.
    """

    def __init__(self, path: Path, profile: str = "ros2", checksums: bool = True) -> None:
        self.path = path
        self.statistics = MessageStatistics()
        self.payload_bytes = 0
        self._file = path.open("xb")
        # zstd reduces camera frames by only a sixth, for several times the CPU time.
        self._writer = Writer(
            self._file, _UNLIMITED_CHUNK_BYTES, CompressionType.NONE, enable_crcs=checksums
        )
        self._writer.start(profile, f"dehaze {__version__}")
        self._schema_ids: dict[tuple[str, str, bytes], int] = {("", "", b""): 0}
        self._channel_ids: dict[Channel, int] = {}
        self._declarations: list[records.McapRecord] = []
        self._chunk_bytes = 0
        self._chunks_since_registration = 0

    def register_channel(self, channel: Channel) -> int:
        """Return the id of `channel`, declaring it if new. `write` calls this itself."""
        if channel in self._channel_ids:
            return self._channel_ids[channel]
        schema_id = self._register_schema(
            channel.type, channel.definition_encoding, channel.definition
        )
        properties = dict(channel.properties)
        channel_id = self._writer.register_channel(
            channel.topic, channel.encoding, schema_id, properties
        )
        self._declarations.append(
            records.Channel(channel_id, channel.topic, channel.encoding, properties, schema_id)
        )
        self._channel_ids[channel] = channel_id
        self._chunks_since_registration = 0
        self.statistics.message_counts[channel] = 0
        return channel_id

    def _register_schema(self, name: str, encoding: str, definition: bytes) -> int:
        key = name, encoding, definition
        if key not in self._schema_ids:
            schema_id = self._writer.register_schema(name, encoding, definition)
            self._schema_ids[key] = schema_id
            self._declarations.append(records.Schema(schema_id, definition, encoding, name))
        return self._schema_ids[key]

    def write(self, record: Record) -> None:
        publish_ns = record.log_ns if record.publish_ns is None else record.publish_ns
        payload: Any = record.payload
        channel_id = self.register_channel(record.channel)
        self._writer.add_message(channel_id, record.log_ns, payload, publish_ns, record.sequence)
        self.statistics.extend_time_range(record.log_ns)
        self.statistics.message_counts[record.channel] += 1
        self.payload_bytes += len(payload)
        self._chunk_bytes += len(payload) + _MESSAGE_OVERHEAD_BYTES
        if self._chunk_bytes > CHUNK_BYTES:
            self.flush()

    def add_auxiliary_record(self, record: records.Attachment | records.Metadata) -> None:
        if isinstance(record, records.Metadata):
            self._writer.add_metadata(record.name, record.metadata)
        else:
            self._writer.add_attachment(**vars(record))

    def flush(self) -> None:
        """End the current chunk and write it to the operating system, without an fsync."""
        self._writer.flush()
        if not self._chunk_bytes:
            return
        self._chunk_bytes = 0
        self._chunks_since_registration += 1
        # Repeat the declarations after 1, 2, 4, 8... chunks, so that the channels can be recovered
        # if the chunk that first declared them is corrupt.
        if self._chunks_since_registration.bit_count() == 1:
            builder = RecordBuilder()
            for declaration in self._declarations:
                declaration.write(builder)
            self._file.write(builder.end())
            self._file.flush()

    def finish(self) -> None:
        """Write the summary and the footer, and close the file."""
        self._writer.finish()
        self._file.close()

    def close(self) -> None:
        # Closing retries a buffered write whose failure has already been raised.
        with suppress(OSError):
            self._file.close()
