"""One recording: a bounded queue, and the thread that writes it to a bag."""

import queue
import shlex
import threading
from collections import Counter
from pathlib import Path

from dehaze.io.bags.live_writer import FLUSH_INTERVAL_S, BagLimits, LiveBagWriter, LowDiskSpaceError
from dehaze.io.bags.records import MB, Record
from dehaze.ros.recorder.keyframe_filter import KeyframeRecordFilter
from dehaze.ros.recorder.settings import RecorderSettings

# Python's memory overhead for a queued record, so that the limit also bounds tiny messages.
_RECORD_OVERHEAD_BYTES = 200


class RecordingSession:
    """Each record passed to `put` is written, counted as dropped, or rejected by the filter.

    Args:
        path: The bag directory to create.
        settings: The limits of the queue, the files and the disk.
        keyframe_filter: If set, only the records that it selects are written.

    Raises:
        DehazeError: `path` exists, or the disk has too little free space.
    """

    def __init__(
        self,
        path: Path,
        settings: RecorderSettings,
        keyframe_filter: KeyframeRecordFilter | None = None,
    ) -> None:
        self.path = path
        self.keyframe_filter = keyframe_filter
        self.written_counts: Counter[str] = Counter()
        self.dropped_counts: Counter[str] = Counter()
        self.lost_counts: Counter[str] = Counter()
        """Messages that were published but not received. They are also reported as dropped."""
        self.written_bytes = 0
        self.queued_bytes = 0
        self.failure = ""
        """The error that stopped the writer thread, if any."""
        self._max_queued_bytes = settings.queue_mb * MB
        limits = BagLimits(settings.split_mb, settings.split_s, settings.min_free_mb)
        self._writer = LiveBagWriter(path, limits)
        self._queue: queue.SimpleQueue[Record | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._run, name="record", daemon=True)
        self._thread.start()

    def put(self, record: Record) -> bool:
        """Enqueue `record` without blocking. Return False if the queue was full."""
        size_bytes = len(record.payload) + _RECORD_OVERHEAD_BYTES
        with self._lock:
            fits = not self.queued_bytes or self.queued_bytes + size_bytes <= self._max_queued_bytes
            if fits:
                self.queued_bytes += size_bytes
                self._queue.put(record)
        if not fits:
            self.count_dropped(record.channel.topic)
        return fits

    def count_dropped(self, topic: str) -> None:
        with self._lock:
            self.dropped_counts[topic] += 1

    def get_totals(self) -> tuple[int, int]:
        """Get the number of written messages, and the number of dropped or lost ones."""
        with self._lock:
            dropped_count = self.dropped_counts.total() + self.lost_counts.total()
            return self.written_counts.total(), dropped_count

    def close(self) -> None:
        """Write the queued records, and finish the bag."""
        self._queue.put(None)
        self._thread.join()
        while not self._queue.empty():
            if record := self._queue.get():
                self.count_dropped(record.channel.topic)
        self.queued_bytes = 0

    def format_summary(self) -> str:
        written, dropped = self.get_totals()
        lines = [
            f"{self.path}: {written} messages, {self.written_bytes / MB:.1f} MB, {dropped} dropped"
        ]
        missing_counts = self.dropped_counts + self.lost_counts
        lines += [
            f"  {topic}: {self.written_counts[topic]} written, {missing_counts[topic]} dropped"
            for topic in sorted(self.written_counts | missing_counts)
        ]
        if self.keyframe_filter:
            counts = self.keyframe_filter.counts
            lines.append(
                f"  keyframes: {counts['blurred']} blurred and {counts['repeated']} repeated "
                f"frames skipped, {counts['unreadable']} unreadable frames recorded"
            )
        return "\n".join(lines)

    def _run(self) -> None:
        try:
            try:
                self._drain_queue()
            except LowDiskSpaceError as error:
                self.failure = str(error)
            self._writer.finish()
        except Exception as error:  # The operator must be told of any error that ends recording.
            self.failure = (
                f"writing failed ({error}): fix the cause, then run "
                f"`dehaze recover {shlex.quote(str(self.path))}`"
            )
        finally:
            self._writer.close()

    def _drain_queue(self) -> None:
        keyframe_filter = self.keyframe_filter
        while True:
            self._writer.flush_if_due()
            try:
                record = self._queue.get(timeout=FLUSH_INTERVAL_S / 2)
            except queue.Empty:
                continue
            if record is None:
                break
            with self._lock:
                self.queued_bytes -= len(record.payload) + _RECORD_OVERHEAD_BYTES
            records = keyframe_filter.select_records(record) if keyframe_filter else [record]
            self._write_records(records)
        if keyframe_filter:
            self._write_records(keyframe_filter.pop_due_depth())

    def _write_records(self, records: list[Record]) -> None:
        """Write and remove each of `records`. After an error, the rest are counted as dropped."""
        try:
            while records:
                self._writer.write(records[0])
                record = records.pop(0)
                with self._lock:
                    self.written_counts[record.channel.topic] += 1
                    self.written_bytes += len(record.payload)
        finally:
            for record in records:
                self.count_dropped(record.channel.topic)
