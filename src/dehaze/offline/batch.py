"""Resumable dehazing of many files into a directory: a rerun processes only what is missing."""

import errno
import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path

from dehaze.errors import DehazeError
from dehaze.io.discovery import MediaFile, MediaType, ScanResult, get_file_id
from dehaze.io.images.files import DEPTH_SUFFIXES, list_files
from dehaze.io.images.image_file import is_lossy_format
from dehaze.io.journal import Journal, JournalEntry, compute_digest
from dehaze.io.replacement import check_replaceable, publish_outputs
from dehaze.offline.image import DepthFileIndex, dehaze_image
from dehaze.offline.job import IncompleteError, OfflineJob, TopicSelection, translate_memory_errors
from dehaze.offline.output_paths import check_not_input, map_output_paths
from dehaze.offline.parallel import submit_images
from dehaze.storage import (
    JOURNAL_NAME,
    PARTIAL_PREFIX,
    create_staging_directory,
    reserve_staging_path,
)


def _lock_file(descriptor: int, operation: int) -> None:
    try:
        fcntl.flock(descriptor, operation)
    except OSError as error:
        # Some network file systems do not support locks.
        if error.errno not in (errno.ENOLCK, errno.ENOTSUP, errno.ENOSYS):
            raise


def uses_quality(job: OfflineJob, file: MediaFile, target: Path, topics: TopicSelection) -> bool:
    """Whether `job.quality` is set, and affects the output `target` of `file`."""
    if not job.quality:
        return False
    if file.media_type is MediaType.BAG:
        from dehaze.offline.bag import has_compressed_camera

        return has_compressed_camera(job, file.path, topics)
    return file.media_type is MediaType.VIDEO or is_lossy_format(target)


class _BatchProcessor:
    """Brings the output of each file up to date, and counts the outcomes."""

    def __init__(
        self,
        job: OfflineJob,
        files: list[MediaFile],
        output_directory: Path,
        depth_directory: Path | None,
        topics: TopicSelection,
    ) -> None:
        self._job = job
        self._output_directory = output_directory
        self._depth_files = DepthFileIndex(job, depth_directory)
        self._topics = topics
        self._targets = map_output_paths(output_directory, files)
        self._journal = Journal(output_directory)
        depth_paths = (
            list_files(depth_directory, DEPTH_SUFFIXES, recursive=True) if depth_directory else []
        )
        self._input_file_ids = set(map(get_file_id, [*self._targets, *depth_paths]))
        self.written_count = 0
        self.up_to_date_count = 0
        self.failed_count = 0

    @contextmanager
    def lock_output_directory(self) -> Iterator[None]:
        """Hold a shared lock. If no other run holds one, first remove stale partial files."""
        self._output_directory.mkdir(parents=True, exist_ok=True)
        with self._journal.path.open("a+") as lock:
            with suppress(BlockingIOError):
                _lock_file(lock.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._remove_partial_files()
            _lock_file(lock.fileno(), fcntl.LOCK_SH)
            yield

    def _remove_partial_files(self) -> None:
        """Remove the files that a killed run was writing."""
        locations = {(target.parent, target.suffix) for target in self._targets.values()}
        for directory, suffix in locations:
            for path in directory.glob(f"{PARTIAL_PREFIX}*"):
                if path.suffix == suffix and path.is_file():
                    path.unlink(missing_ok=True)

    def update_output(self, file: MediaFile) -> tuple[JournalEntry, bool]:
        """Dehaze `file`, unless the journal shows that its output is up to date.

        Returns:
            The output's journal entry, and whether this call wrote the output.

        Raises:
            DehazeError: `file` is invalid, or its existing output must not be replaced.
        """
        source, target = file.path, self._targets[file.path]
        is_bag = file.media_type is MediaType.BAG
        if not (source.is_file() or (source.is_dir() and is_bag)):
            raise DehazeError(f"{source} is a broken link, or not a regular file")
        check_not_input(target, self._input_file_ids)
        depth_path = self._depth_files.find_depth_file(file)
        extra_key = (
            self._topics.journal_key if is_bag else depth_path and compute_digest(depth_path)
        )
        is_lossy = uses_quality(self._job, file, target, self._topics)
        provenance = self._job.get_provenance(file.media_type is not MediaType.IMAGE, is_lossy)
        origin = f"{self._job.hash_input(source)} {provenance} {extra_key}"
        entry = JournalEntry(origin, os.path.abspath(source))
        previous_entry = self._journal.find_entry(target)
        if previous_entry and previous_entry.origin == origin:
            return previous_entry, False
        if is_bag and target.exists() and not previous_entry:
            raise DehazeError(f"{target} exists, and is not an unchanged output of dehaze: move it")
        check_replaceable(target, self._job.overwrite, previous_entry, entry.input_ids)
        staging = (
            create_staging_directory(target.parent) if is_bag else reserve_staging_path(target)
        )
        try:
            with translate_memory_errors(source), staging as staged:
                if is_bag:
                    staged /= target.name
                    input_error = self._write_bag(source, target, staged)
                else:
                    input_error = self._write_file(file, target, staged, depth_path)
                haze_levels = self._job.haze_log.pop_levels(source)
                entry = entry._replace(haze_levels=haze_levels, error=input_error)
                publish_outputs(self._journal, {target: staged}, entry, self._job.overwrite)
            return entry, True
        except DehazeError as error:
            is_stale = previous_entry and target.exists()
            warning = f"; {target} is still an earlier run's" if is_stale else ""
            raise DehazeError(f"{error}{warning}") from error

    def _write_file(
        self, file: MediaFile, target: Path, staged: Path, depth_path: Path | None
    ) -> str:
        """Dehaze an image or a video. Return an error message if the output is incomplete."""
        if file.media_type is MediaType.IMAGE:
            dehaze_image(self._job, file.path, target, staged, depth_path)
            return ""
        from dehaze.offline.video import dehaze_video

        return dehaze_video(self._job, file.path, target, staged)[1]

    def _write_bag(self, source: Path, target: Path, staged: Path) -> str:
        """Dehaze a bag. Return an error message if the output is incomplete."""
        from dehaze.offline.bag import dehaze_bag

        try:
            self._job.log(dehaze_bag(self._job, source, target, *self._topics, staged))
        except DehazeError as error:
            if not staged.exists():
                raise
            return str(error)
        return ""

    def collect_result(
        self, file: MediaFile, get_result: Callable[[], tuple[JournalEntry, bool]]
    ) -> None:
        """Count and log the outcome of `get_result`, which runs or awaits `update_output(file)`."""
        try:
            entry, is_written = get_result()
            is_image = file.media_type is MediaType.IMAGE
            self._job.haze_log.add_source(file.path, entry.haze_levels, is_image)
            message = entry.error
        except DehazeError as error:
            message = str(error)
        except OSError as error:
            # On a full disk, every later file would fail too.
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            message = f"{file.path}: {error}"
        if message:
            self._job.log(message)
            self.failed_count += 1
        elif is_written:
            self.written_count += 1
        else:
            self.up_to_date_count += 1


def check_batch_paths(inputs: list[Path], output: Path, depth: Path | None) -> None:
    """Raise DehazeError unless `output` and `depth` can be the directories of a batch."""
    check_not_input(output, set(map(get_file_id, [*inputs, *filter(None, [depth])])))
    if output.exists() and not output.is_dir():
        raise DehazeError(f"{output} is not a directory, as the output of several files must be")
    if depth and not depth.is_dir():
        raise DehazeError(f"{depth} is not a directory: --depth must contain a file for each image")


def _is_in_subdirectory(file: MediaFile, directory: Path) -> bool:
    """Whether `directory` is a parent of `file` strictly below the input that contains it."""
    parents = file.path.parents[: len(file.relative_path.parts) - 1]
    return any(get_file_id(parent) == get_file_id(directory) for parent in parents)


def dehaze_batch(
    job: OfflineJob,
    scan: ScanResult,
    output_directory: Path,
    depth_directory: Path | None,
    topics: TopicSelection,
) -> str:
    """Dehaze each scanned file whose output is missing or out of date.

    Args:
        job: The run's dehazer and settings.
        scan: The inputs.
        output_directory: The root of a tree that mirrors the inputs.
        depth_directory: The root of a tree of depth files named like the images.
        topics: The topics to use in each bag.

    Returns:
        A summary line.

    Raises:
        IncompleteError: Some files failed. It is raised after the last file, with the summary.
        DehazeError: `output_directory` contains inputs, or two outputs have the same path.
    """
    files = scan.files
    lacks_journal = output_directory.is_dir() and not (output_directory / JOURNAL_NAME).exists()
    if lacks_journal and any(_is_in_subdirectory(file, output_directory) for file in files):
        raise DehazeError(f"{output_directory} contains some of the input: choose another output")
    batch = _BatchProcessor(job, files, output_directory, depth_directory, topics)
    for error in scan.errors:
        job.log(f"{error.filename}: {error.strerror}")
    images = {file.path: file for file in files if file.media_type is MediaType.IMAGE}
    futures = submit_images(lambda path: batch.update_output(images[path]), list(images))
    with (
        batch.lock_output_directory(),
        job.show_progress("Files", len(files)) as task,
        closing(futures),
    ):
        for path, future in futures:
            batch.collect_result(images[path], future.result)
            job.progress.advance(task)
        # Videos and bags run sequentially, since each uses all cores.
        for file in files:
            if file.media_type is not MediaType.IMAGE:
                batch.collect_result(file, partial(batch.update_output, file))
                job.progress.advance(task)
    outcome = f"Wrote {batch.written_count} of {scan.describe_files()} to {output_directory}"
    if batch.up_to_date_count:
        outcome += f"; {batch.up_to_date_count} already done"
    return format_batch_summary(outcome, scan, batch.failed_count)


def format_batch_summary(outcome: str, scan: ScanResult, failed_count: int) -> str:
    """Return `outcome`, followed by the counts of what `scan` skipped.

    Raises:
        IncompleteError: `failed_count` is not 0, or `scan` has errors. The message is the summary.
    """
    summary = outcome
    if skipped := scan.skipped.most_common():
        summary += f"; skipped {', '.join(f'{count} {reason}' for reason, count in skipped)}"
    if failed_count := failed_count + len(scan.errors):
        raise IncompleteError(f"{summary}; {failed_count} failed: fix the errors above and rerun")
    return summary
