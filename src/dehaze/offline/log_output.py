"""Writing of `--log`, without replacing the log of other inputs."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dehaze.errors import DehazeError
from dehaze.io.discovery import MediaFile, get_file_id
from dehaze.io.journal import Journal, compute_readable_digests
from dehaze.io.replacement import OutputExistsError, OutputGroup
from dehaze.io.video.pipes import is_pipe
from dehaze.offline.haze_log import HazeLog
from dehaze.offline.job import IncompleteError, OfflineJob
from dehaze.offline.output_paths import check_not_input, map_output_paths
from dehaze.storage import create_staging_directory, find_unused_name, write_atomically


def _identify_inputs(job: OfflineJob, sources: list[Path]) -> set[str]:
    """Return a digest of each readable source's path and content, since the log depends on both."""

    def hash_source(source: Path) -> str:
        key = ascii((str(source), job.hash_input(source)))
        return hashlib.sha256(key.encode()).hexdigest()[:32]

    return compute_readable_digests(sources, hash_source)


def _rebuild_log(job: OfflineJob, files: list[MediaFile], output: Path | None) -> HazeLog:
    """Return the levels that the journal of `output` stores for these same inputs."""
    haze_log = HazeLog()
    if output is None:
        return haze_log
    journal = Journal(output)
    for source, target in map_output_paths(output, files).items():
        entry = journal.find_entry(target)
        if entry and entry.input_ids <= compute_readable_digests([source], job.hash_input):
            haze_log.add_source(source, entry.haze_levels, is_image=False)
    return haze_log


@contextmanager
def write_log_on_exit(
    job: OfflineJob, log: Path, files: list[MediaFile], output: Path | None
) -> Iterator[None]:
    """Validate `log` before processing, and write it afterwards.

    Args:
        job: The run, whose `haze_log` collects the levels.
        log: The path given as `--log`.
        files: The run's inputs.
        output: The run's output file or directory, or None for a scan.

    Raises:
        DehazeError: `log` is not a valid name, or an existing file that must not be replaced.
    """
    if job.dehazer.card.head != "maps":
        raise DehazeError(f"the model {job.dehazer.card.name} gives no haze level for --log")
    sources = [file.path for file in files]
    check_not_input(log, set(map(get_file_id, sources)))
    if log.suffix.lower() != ".csv" or (output and log.resolve() == output.resolve()):
        raise DehazeError(f"{log} is not a name for the log: give it its own, ending in .csv")
    group = OutputGroup([log], job.overwrite)
    try:
        group.check_replaceable(_identify_inputs(job, sources if log.is_file() else []))
    except OutputExistsError:
        # Releases up to 0.2.3 did not journal the log, but did journal the levels in it.
        rebuilt_log = _rebuild_log(job, files, output)
        if not (log.is_file() and rebuilt_log.covers_file(log)):
            raise
        with group.stage_outputs(_identify_inputs(job, rebuilt_log.sources)) as directory:
            (directory / log.name).write_bytes(log.read_bytes())
    with create_staging_directory(log.parent):
        pass  # An unwritable directory fails here, before processing.
    is_live = any(map(is_pipe, sources))
    try:
        yield
    except BaseException as error:
        if job.haze_log.sources and (is_live or isinstance(error, IncompleteError)):
            try:
                _write_log(job, group, is_live)
            except OutputExistsError:
                job.log(f"{log} is kept unchanged, since this run did not finish all of its files")
        raise
    _write_log(job, group, is_live)


def _write_log(job: OfflineJob, group: OutputGroup, is_live: bool) -> None:
    (log,) = group.targets
    if is_live:
        # A pipe has no digest, so its log is not journalled, and no later run can replace it.
        if not group.is_replaceable(()):
            log = log.with_stem(
                find_unused_name(log.stem, lambda stem: log.with_stem(stem).exists())
            )
            job.log(f"{group.targets[0]} was created during the run, so the log is {log}")
        with write_atomically(log) as file:
            job.haze_log.write_csv(file)
        return
    with group.stage_outputs(_identify_inputs(job, job.haze_log.sources)) as directory:
        job.haze_log.write_csv(directory / log.name)
