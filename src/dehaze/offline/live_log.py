"""Writing of `--log` for live video, whose log cannot be recreated and so is never journalled."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

from dehaze.errors import DehazeError
from dehaze.io.replacement import check_replaceable
from dehaze.io.video.live.locations import is_url
from dehaze.offline.job import OfflineJob
from dehaze.pipeline.result import DehazeResult
from dehaze.storage import create_staging_directory, find_unused_name, write_atomically


def check_live_log(job: OfflineJob, log_path: Path) -> None:
    """Raise DehazeError or OSError unless `log_path` can be written at the end of the run."""
    if job.dehazer.card.head != "maps":
        raise DehazeError(f"the model {job.dehazer.card.name} gives no haze level for --log")
    if log_path.suffix.lower() != ".csv":
        raise DehazeError(f"{log_path} is not a name for the log: end it in .csv")
    check_replaceable(log_path, job.overwrite)
    with create_staging_directory(log_path.parent):
        pass


@contextmanager
def write_live_log_on_exit(
    job: OfflineJob, source_name: str, log_path: Path | None
) -> Iterator[Callable[[float, DehazeResult], None]]:
    """Yield a function that records a frame's time and result, and save the levels on any exit.

    Args:
        job: The run, whose `haze_log` collects the levels.
        source_name: The input's path, or its URL without secrets.
        log_path: A path that passed `check_live_log`, or None to only collect the levels.
    """
    # `Path` would remove a slash from a URL, and the log only formats it as text.
    source = cast(Path, source_name) if is_url(source_name) else Path(source_name)
    try:
        yield lambda time_s, result: job.record_haze_level(source, time_s, result)
    finally:
        levels = job.haze_log.pop_levels(source)
        job.haze_log.add_source(source, levels, is_image=False)
        if log_path and levels:
            with write_atomically(_select_log_path(job, log_path)) as file:
                job.haze_log.write_csv(file)


def _select_log_path(job: OfflineJob, log_path: Path) -> Path:
    if job.overwrite or not log_path.exists():
        return log_path
    stem = find_unused_name(log_path.stem, lambda stem: log_path.with_stem(stem).exists())
    job.log(f"{log_path} was created during the run, so the log is {log_path.with_stem(stem)}")
    return log_path.with_stem(stem)
