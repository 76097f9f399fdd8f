"""The haze level of each image and each second of video, for `--log` and the summary."""

import csv
import io
import itertools
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from dehaze.errors import DehazeError
from dehaze.offline.escaping import escape_unprintable

DEFAULT_HAZE_THRESHOLD = 0.8
_CSV_HEADER = "file,time_s,haze_level\r\n"


class _SourceLevels(NamedTuple):
    source: Path
    levels: str
    is_image: bool


def _format_path_cell(path: Path) -> str:
    """Prefix `./` to a path that a spreadsheet could parse as a formula, a number or a date."""
    name = escape_unprintable(str(path))
    is_plain_text = name[0].isalpha() or (name[0].isdigit() and path.suffix[1:2].isalpha())
    return name if is_plain_text or name[0] in "/._" else f"./{name}"


def _parse_levels(levels: str) -> Iterator[tuple[int, float]]:
    for pair in levels.split():
        second, level = pair.split(":")
        yield int(second), float(level)


class HazeLog:
    """Averages haze levels by input and by second.

    An input's levels are serialised as space-separated `second:level` pairs, as in the journal.

    Args:
        threshold: The lowest haze level that `format_foggy_segments` reports.

    Raises:
        DehazeError: `threshold` is not in (0, 1].
    """

    def __init__(self, threshold: float = DEFAULT_HAZE_THRESHOLD) -> None:
        if not 0 < threshold <= 1:
            raise DehazeError(f"--too-foggy must be above 0 and at most 1, not {threshold}")
        self._threshold = threshold
        # The sum and count of levels, by source and by second.
        self._pending: dict[Path, dict[int, tuple[float, int]]] = {}
        self._finished: list[_SourceLevels] = []

    def record_level(self, source: Path, time_s: float, level: float) -> None:
        """Accumulate the level of the frame at `time_s` from the start of `source`."""
        sums = self._pending.setdefault(source, {})
        second = max(0, int(time_s))
        total, count = sums.get(second, (0.0, 0))
        sums[second] = total + level, count + 1

    def pop_levels(self, source: Path) -> str:
        """Remove the accumulated levels of `source`, and return their serialised means."""
        sums = sorted(self._pending.pop(source, {}).items())
        return " ".join(f"{second}:{total / count:.3f}" for second, (total, count) in sums)

    def add_source(self, source: Path, levels: str, is_image: bool) -> None:
        """Append a finished input, with `levels` from `pop_levels` or from the journal."""
        self._finished.append(_SourceLevels(source, levels, is_image))

    @property
    def sources(self) -> list[Path]:
        """The inputs that have at least one level."""
        return [source for source, levels, _ in self._finished if levels]

    def format_foggy_segments(self) -> list[str]:
        """Return summary lines for the images and time ranges that reach the threshold."""
        lines = []
        for source, levels, is_image in self._finished:
            segments = []
            groups = itertools.groupby(_parse_levels(levels), lambda row: row[1] >= self._threshold)
            for is_foggy, rows in groups:
                if is_foggy:
                    seconds = [second for second, _ in rows]
                    start, end = timedelta(seconds=seconds[0]), timedelta(seconds=seconds[-1] + 1)
                    segments.append(f"{start} to {end}")
            if segments:
                lines.append(f"  {source}" if is_image else f"  {source}: {', '.join(segments)}")
        title = f"Too foggy to code (haze level {self._threshold:g} or more), so survey again:"
        return [title, *lines] if lines else []

    def write_csv(self, path: Path) -> None:
        with path.open("w", encoding="utf-8", newline="") as file:
            file.writelines(self._format_csv_lines())

    def _format_csv_lines(self) -> Iterator[str]:
        yield _CSV_HEADER
        for source, levels, _ in self._finished:
            name = _format_path_cell(source)
            buffer = io.StringIO()
            writer = csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC)
            writer.writerows((name, *row) for row in _parse_levels(levels))
            yield from buffer.getvalue().splitlines(keepends=True)

    def covers_file(self, path: Path) -> bool:
        """Whether every line of the existing log `path` is also a line of this log."""
        lines = set(self._format_csv_lines())
        with path.open(encoding="utf-8", errors="replace", newline="") as file:
            has_header = file.readline(len(_CSV_HEADER)) == _CSV_HEADER
            return has_header and all(line in lines for line in file)
