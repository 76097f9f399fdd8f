"""Recovery of one MCAP file: a report of its data loss, and a copy of its valid records."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from dehaze.io.bags.mcap.channel_recovery import count_gap_messages, recover_channels
from dehaze.io.bags.mcap.scanner import CorruptRange, McapScanner
from dehaze.io.bags.mcap.writer import McapWriter
from dehaze.io.bags.metadata import fsync_path, is_embedded_bag_metadata

_MAX_REPORTED_GAPS = 10


class McapRecovery:
    """The recoverable data of an MCAP file. The constructor verifies every record.

    Args:
        path: The file, which is never modified.
        siblings: Other splits of the same bag, which may declare channels that `path` has lost.
    """

    def __init__(self, path: Path, siblings: Sequence[Path] = ()) -> None:
        self.path = path
        self._scanner = scanner = McapScanner(path, trust_summary=False)
        self._file, self._warnings = recover_channels(path, scanner, siblings)
        self.statistics = self._file.statistics
        self.estimated_bytes = scanner.data_bytes
        """The approximate size of the recovered file."""
        self._lost_count: int | None = None
        """None if the file has no statistics record to compare with."""
        if summary := scanner.summary_statistics:
            recovered_count = self.statistics.message_counts.total()
            self._lost_count = max(0, summary.message_count - recovered_count)
        self.is_intact = scanner.is_finished and not (
            scanner.has_structural_errors or scanner.gaps or self._warnings or self._lost_count
        )
        self.has_gaps = bool(scanner.gaps)
        self.has_data_loss = bool(self._lost_count) or (
            self._lost_count is None and not all(map(self._is_truncated_tail, scanner.gaps))
        )
        """Whether more was lost than the truncated last record that any crash leaves."""

    def _is_truncated_tail(self, gap: CorruptRange) -> bool:
        return gap.end == self._scanner.size and not self._scanner.is_finished

    def _describe_gap(self, gap: CorruptRange) -> str:
        if gap.indexed_count and gap.is_one_chunk and not self._scanner.has_structural_errors:
            loss = f"{gap.indexed_count} messages"
        elif min_count := gap.indexed_count or count_gap_messages(self.path, gap):
            loss = f"at least {min_count} messages"
        else:
            loss = "an unknown number of messages"
        if self._is_truncated_tail(gap):
            return f"the last {gap.end - gap.start:,} bytes were unfinished: lost {loss}"
        position = "at the start"
        if gap.previous_log_ns is not None:
            elapsed_s = (gap.previous_log_ns - self.statistics.start_ns) / 1e9
            position = f"{elapsed_s:.1f} s into the file"
        return f"{gap.end - gap.start:,} corrupt bytes {position}: lost {loss}"

    def format_report(self) -> list[str]:
        """Return a title line, followed by an indented line for each gap and each warning."""
        gaps = [] if self._lost_count == 0 else self._scanner.gaps
        lines = [self._describe_gap(gap) for gap in gaps[:_MAX_REPORTED_GAPS]]
        if omitted := gaps[_MAX_REPORTED_GAPS:]:
            omitted_bytes = sum(gap.end - gap.start for gap in omitted)
            lines.append(
                f"{len(omitted)} more gaps of {omitted_bytes:,} bytes: "
                f"lost at least {sum(gap.indexed_count for gap in omitted)} messages"
            )
        if self._lost_count == 0 and self.has_gaps:
            lines.append("the corrupt bytes held no messages, but may have held an attachment")
        loss = f", {self._lost_count} lost" if self._lost_count else ""
        title = f"{self.path.name}: {self.statistics.message_counts.total()} messages saved{loss}"
        return [title, *(f"  {line}" for line in (*lines, *self._warnings))]

    def write(self, target: Path) -> None:
        """Write the valid records to the new file `target`, and fsync it."""
        with closing(McapWriter(target, self._file.profile)) as writer:
            for channel in self.statistics.message_counts:
                writer.register_channel(channel)
            for auxiliary_record in self._file.read_auxiliary_records():
                if not is_embedded_bag_metadata(auxiliary_record):
                    writer.add_auxiliary_record(auxiliary_record)
            for record in self._file.read_in_file_order():
                writer.write(record)
            writer.finish()
        fsync_path(target)
