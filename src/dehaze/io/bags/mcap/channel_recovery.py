"""Recovery of channels whose schema or channel record is in a corrupt range of an MCAP file."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from mcap.opcode import Opcode

from dehaze.errors import BadFrameError
from dehaze.io.bags import serialization
from dehaze.io.bags.mcap import parsing
from dehaze.io.bags.mcap.reader import McapFile, convert_channel, get_declared_channels
from dehaze.io.bags.mcap.scanner import CorruptRange, McapScanner
from dehaze.io.bags.records import (
    CAMERA_INFO,
    CDR,
    COMPRESSED_IMAGE,
    IMAGE,
    POINT_CLOUD,
    ROS1,
    TF_MESSAGE,
    Channel,
)

_MAX_SEARCH_BYTES = 128 << 20
_FRAME_MAGICS = {b"zstd": b"\x28\xb5\x2f\xfd", b"lz4": b"\x04\x22\x4d\x18"}
_UNKNOWN_TYPE = "unknown/msg/Unknown"
_CANDIDATE_TYPES = IMAGE, COMPRESSED_IMAGE, CAMERA_INFO, POINT_CLOUD, TF_MESSAGE
_Signature = tuple[str, ...]


def _read_gap_data(path: Path, gap: CorruptRange) -> bytes:
    """Read the serialised records in `gap`, decompressed as far as possible."""
    with path.open("rb", buffering=0) as file:
        size = min(gap.end - gap.start, _MAX_SEARCH_BYTES)
        data = parsing.read_at(file.fileno(), gap.start, size)
    for compression, magic in _FRAME_MAGICS.items():
        if (start := data.find(magic, 0, parsing.MAX_HEADER_BYTES)) >= 0:
            decompressed = bytearray()
            with suppress(*parsing.CORRUPTION_ERRORS):
                for block in parsing.decompress_blocks(data[start:], compression):
                    decompressed += block
                    if len(decompressed) > _MAX_SEARCH_BYTES:
                        break
            return bytes(decompressed)
    header = parsing.parse_chunk_header(data)
    return data[header.data_start : header.data_end] if header else data


def count_gap_messages(path: Path, gap: CorruptRange) -> int:
    """Count the message records in `gap` that still parse: a lower bound on the number lost."""
    message_count = 0
    with suppress(*parsing.CORRUPTION_ERRORS):
        for opcode, _ in parsing.split_records(memoryview(_read_gap_data(path, gap))):
            message_count += opcode == Opcode.MESSAGE
    return message_count


def _is_printable(*values: str) -> bool:
    return all("".join(value.split()).isprintable() for value in values)


def _find_declarations(data: bytes) -> Iterator[tuple[int, Any]]:
    """Yield the opcode and record of each well-formed schema or channel with printable fields."""

    def read_range(start: int, size: int) -> bytes:
        return data[start : start + size]

    view = memoryview(data)
    opcodes = bytes([Opcode.SCHEMA, Opcode.CHANNEL])
    for offset in parsing.find_record_offsets(read_range, 0, len(data), opcodes):
        with suppress(*parsing.CORRUPTION_ERRORS):
            opcode, body = next(parsing.split_records(view[offset:]))
            record, parsed_size = parsing.parse_record_body(opcode, body)
            if opcode == Opcode.SCHEMA:
                fields = [record.name, record.encoding, record.data.decode()]
            else:
                fields = [record.topic, record.message_encoding, *sum(record.metadata.items(), ())]
            if parsed_size == len(body) and fields[0] and fields[1] and _is_printable(*fields):
                yield opcode, record


def _compute_signature(file: McapFile, channel_id: int) -> _Signature:
    """Return the type, frame_id and image encoding that a channel's first message decodes with."""
    record = next(file.read_in_file_order([channel_id]))
    encoding = record.channel.encoding
    for message_type in _CANDIDATE_TYPES if encoding in serialization.ENCODINGS else ():
        with suppress(BadFrameError):
            message = serialization.deserialize_message(record.payload, message_type, encoding)
            frame_id = message.header.frame_id if message_type != TF_MESSAGE else ""
            image_encoding = getattr(message, "encoding", getattr(message, "format", ""))
            return message_type, frame_id, image_encoding
    return (_UNKNOWN_TYPE,)


def _read_sibling_signatures(siblings: Sequence[Path]) -> dict[Channel, _Signature]:
    """Map each non-empty channel of the first intact file in `siblings` to its signature."""
    for path in siblings:
        with suppress(*parsing.CORRUPTION_ERRORS, StopIteration):
            file = McapFile.open(path)
            return {
                file.channels[channel_id]: _compute_signature(file, channel_id)
                for channel_id in +file.scanner.message_counts
            }
    return {}


def _infer_channel(
    path: Path,
    scanner: McapScanner,
    channel_id: int,
    channel_record: Any,
    candidates: dict[Channel, _Signature],
) -> Channel:
    """Infer a channel from its first message.

    Args:
        path: The corrupt file.
        scanner: The completed scan of `path`.
        channel_id: The channel to infer.
        channel_record: Its MCAP channel record if only the schema is lost, else None.
        candidates: Channels of other splits. A unique match, by topic if `channel_record` is given
            and otherwise by signature, is returned unchanged.
    """
    encoding = ROS1 if scanner.profile == ROS1 else CDR
    channel = Channel(f"/recovered/channel_{channel_id}", _UNKNOWN_TYPE, encoding=encoding)
    if channel_record:
        channel = convert_channel(channel_record, None)._replace(
            type=_UNKNOWN_TYPE, definition_encoding=channel.definition_encoding
        )
    signature = _compute_signature(McapFile(path, scanner, {channel_id: channel}), channel_id)
    if channel_record:
        matches = [candidate for candidate in candidates if candidate.topic == channel.topic]
    else:
        matches = [candidate for candidate in candidates if candidates[candidate] == signature]
    if len(matches) == 1:
        return matches[0]
    message_type = signature[0]
    if message_type == _UNKNOWN_TYPE:
        return channel
    standard = serialization.create_standard_channel(channel.topic, message_type, channel.encoding)
    return standard.replace_properties(**dict(channel.properties))


def recover_channels(
    path: Path, scanner: McapScanner, siblings: Sequence[Path]
) -> tuple[McapFile, list[str]]:
    """Assign a channel to every valid message of a possibly corrupt file.

    Args:
        path: The MCAP file.
        scanner: The completed scan of `path`.
        siblings: Other splits of the same bag, which may declare the missing channels.

    Returns:
        The readable file, and a warning for each channel that is unverified or inferred.
    """
    channels = get_declared_channels(scanner)
    undeclared_ids = sorted(scanner.message_counts.keys() - channels.keys())
    schemas = scanner.get_declarations(Opcode.SCHEMA)
    channel_records = scanner.get_declarations(Opcode.CHANNEL)
    warnings = []

    def has_declarations(channel_id: int) -> bool:
        record = channel_records.get(channel_id)
        return record is not None and record.schema_id in (0, *schemas)

    for gap in scanner.gaps:
        if all(map(has_declarations, undeclared_ids)):
            break
        for opcode, record in _find_declarations(_read_gap_data(path, gap)):
            (schemas if opcode == Opcode.SCHEMA else channel_records).setdefault(record.id, record)
    for channel_id in filter(has_declarations, undeclared_ids):
        record = channel_records[channel_id]
        channel = channels[channel_id] = convert_channel(record, schemas.get(record.schema_id))
        warnings.append(
            f"the topic name {channel.topic} and its type {channel.type} were read from a corrupt "
            "chunk, and may be wrong"
        )
    missing_ids = [channel_id for channel_id in undeclared_ids if channel_id not in channels]
    signatures = _read_sibling_signatures(siblings) if missing_ids else {}
    for channel_id in missing_ids:
        used_topics = {channel.topic for channel in channels.values()}
        candidates = {
            candidate: signature
            for candidate, signature in signatures.items()
            if candidate.topic not in used_topics
        }
        record = channel_records.get(channel_id)
        channel = _infer_channel(path, scanner, channel_id, record, candidates)
        channels[channel_id] = channel
        type_text = "is unknown" if channel.type == _UNKNOWN_TYPE else f"looks like {channel.type}"
        warnings.append(
            f"a topic's description was lost: its {scanner.message_counts[channel_id]} messages "
            f"were assigned to {channel.topic}, and their type {type_text}"
        )
    return McapFile(path, scanner, channels), warnings
