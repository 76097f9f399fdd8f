"""The settings and state that all inputs of one `dehaze run` share."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import cv2
from rich.markup import escape
from rich.progress import Progress, TaskID

from dehaze import __version__
from dehaze.errors import DehazeError
from dehaze.io.journal import compute_digest
from dehaze.io.time_range import FULL_RANGE, TimeRange
from dehaze.offline.escaping import escape_unprintable
from dehaze.offline.haze_log import HazeLog
from dehaze.pipeline.dehazer import Dehazer
from dehaze.pipeline.result import DehazeResult

# A `cv2.error` that wraps `std::bad_alloc` has no code.
_OUT_OF_MEMORY_CODES = cv2.Error.StsNoMem, None


class IncompleteError(DehazeError):
    """Outputs were written, but they cover only part of the input."""


class TopicSelection(NamedTuple):
    """The bag topics given as `--image` and `--depth`. None selects automatically."""

    image: str | None = None
    depth: str | None = None

    @property
    def journal_key(self) -> str:
        """The form stored in journals. If it changed, a resumed run would redo every bag."""
        return f"Topics(image={self.image!r}, depth={self.depth!r})"


@dataclass(frozen=True)
class OfflineJob:
    """The dehazer, options, progress display and haze log of one run."""

    dehazer: Dehazer
    progress: Progress
    side_by_side: bool = False
    overwrite: bool = False
    check_depth: bool = True
    haze_log: HazeLog = field(default_factory=HazeLog)
    time_range: TimeRange = FULL_RANGE
    quality: int | None = None
    """Of lossy outputs, from 1 to 100. None selects each format's default."""
    _logged_messages: set[str] = field(default_factory=set)
    _digests: dict[Path, str] = field(default_factory=dict)

    @property
    def crf(self) -> int | None:
        """`quality` as a video encoder's constant rate factor, from 51 down to 11."""
        return round(51 - 0.4 * self.quality) if self.quality else None

    @property
    def provenance(self) -> str:
        """The result of `get_provenance` for a video, which every setting affects."""
        return self.get_provenance(has_timeline=True, is_lossy=True)

    def get_provenance(self, has_timeline: bool, is_lossy: bool) -> str:
        """Describe each setting that affects an output, in ASCII, for its metadata and the journal.

        Optional settings are omitted when unset, so that the journals of earlier releases match.

        Args:
            has_timeline: Whether the input is a video or a bag, to which `time_range` applies.
            is_lossy: Whether the output has a format to which `quality` applies.
        """
        is_trimmed = has_timeline and self.time_range != FULL_RANGE
        dehazer, card = self.dehazer, self.dehazer.card
        name = card.name.encode("ascii", "backslashreplace").decode()
        return (
            f"dehaze {__version__}, model {escape_unprintable(name)} (sha256 {card.sha256[:16]}), "
            f"look {dehazer.look}, strength {dehazer.strength:.10g}, "
            f"brightness {dehazer.brightness:.10g}"
            + (", side by side" if self.side_by_side else "")
            + ("" if self.check_depth else ", depth unchecked")
            + f", detect threshold {dehazer.detect_threshold:.10g}" * (dehazer.look == "detect")
            + (f", {self.time_range}" if is_trimmed else "")
            + (f", quality {self.quality}" if is_lossy and self.quality else "")
        )

    def get_source_time_s(self, stamp_ns: int) -> float:
        """Convert a video frame's stamp, which counts from `time_range`, to the source's time."""
        return (stamp_ns + round(self.time_range.start_s * 1e9)) / 1e9

    def record_haze_level(self, source: Path, time_s: float, result: DehazeResult) -> None:
        """Call this for every frame, with its time from the start of `source`."""
        if result.haze_level is not None:
            self.haze_log.record_level(source, time_s, result.haze_level)

    @contextmanager
    def show_progress(self, description: str, total: int | None) -> Iterator[TaskID]:
        """Yield the task of a progress bar, which is removed on exit."""
        task = self.progress.add_task(escape(escape_unprintable(description)), total=total)
        try:
            yield task
        finally:
            self.progress.remove_task(task)

    def log(self, message: str) -> None:
        # After SIGHUP, writes to the terminal fail, and the outputs must still be saved.
        with suppress(OSError):
            self.progress.console.out(escape_unprintable(message), highlight=False)

    def log_once(self, message: str) -> None:
        if message not in self._logged_messages:
            self._logged_messages.add(message)
            self.log(message)

    def hash_input(self, source: Path) -> str:
        """Return the digest of `source`, which is computed once per run."""
        if source not in self._digests:
            self._digests[source] = compute_digest(source)
        return self._digests[source]


@contextmanager
def translate_memory_errors(source: Path) -> Iterator[None]:
    """Turn an allocation failure into a DehazeError about `source`, so that a batch continues."""
    try:
        yield
    except (MemoryError, cv2.error) as error:
        code = getattr(error, "code", None)
        if isinstance(error, cv2.error) and code not in _OUT_OF_MEMORY_CODES:
            raise
        raise DehazeError(
            f"{source} needs more memory than is free: downscale it, or close other programs"
        ) from None
