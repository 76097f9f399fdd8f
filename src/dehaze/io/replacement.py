"""The rule for replacing an existing output, which all commands that write files share.

An existing output is replaced only if a journal proves that dehaze wrote exactly that content,
from inputs that are all among the current ones, and only once the replacement is complete.
`--overwrite` waives the proof for a regular file. Without a journal nothing is proven.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from dehaze.errors import DehazeError
from dehaze.io.journal import Journal, JournalEntry, compute_digest
from dehaze.storage import (
    SIDECAR_JOURNAL_NAME,
    create_staging_directory,
    find_unused_name,
    replace_path,
)


class OutputExistsError(DehazeError):
    """An existing output that must not be replaced."""


def check_replaceable(
    target: Path,
    overwrite: bool,
    previous_entry: JournalEntry | None = None,
    input_ids: Collection[str] = (),
) -> None:
    """Check that `target` is absent or may be replaced.

    Args:
        target: The output path.
        overwrite: Whether the user gave `--overwrite`.
        previous_entry: The journal entry that matches the current content of `target`, if any.
        input_ids: Identifiers of the current inputs, usually their digests.

    Raises:
        OutputExistsError: `target` must not be replaced.
    """
    if not (target.exists() or target.is_symlink()):
        return
    if previous_entry and (overwrite or previous_entry.input_ids <= set(input_ids)):
        return
    if target.is_dir():
        raise OutputExistsError(f"{target} is a directory: move it, or choose another output")
    if target.exists() and not target.is_file():
        raise OutputExistsError(f"{target} is not a regular file: choose another output")
    if not overwrite:
        reason = ", and is the result of other input" if previous_entry else ""
        raise OutputExistsError(
            f"{target} exists{reason}: choose another output, or add --overwrite"
        )


def publish_outputs(
    journal: Journal, staged: Mapping[Path, Path], entry: JournalEntry, overwrite: bool
) -> None:
    """Record complete outputs in `journal`, and move each to its target.

    Args:
        journal: The journal of the targets' directory.
        staged: The staged file or directory for each target, on the target's file system.
        entry: The provenance of the outputs.
        overwrite: Whether the user gave `--overwrite`.

    Raises:
        OutputExistsError: A target must not be replaced. No target has then been changed.
    """
    for target, staged_path in staged.items():
        previous_entry = journal.find_entry(target)
        # Replacing a file with identical content loses nothing, so it needs no proof.
        if not (target.is_file() and compute_digest(target) == compute_digest(staged_path)):
            check_replaceable(target, overwrite, previous_entry, entry.input_ids)
        if entry.error and previous_entry and not (previous_entry.error or overwrite):
            raise OutputExistsError(f"the replacement of {target} is incomplete ({entry.error})")
    for target, staged_path in staged.items():
        journal.add_entry(target, staged_path, entry)
    for target, staged_path in staged.items():
        replace_path(staged_path, target)


class OutputGroup:
    """Files of one directory that are replaced together, with a sidecar journal as the proof.

    Args:
        targets: The output paths, all in one directory.
        overwrite: Whether the user gave `--overwrite`.
    """

    def __init__(self, targets: Iterable[Path], overwrite: bool = False) -> None:
        self.targets = list(targets)
        self._overwrite = overwrite
        self._directory = self.targets[0].parent

    def _load_journal(self) -> Journal:
        return Journal(self._directory, SIDECAR_JOURNAL_NAME)

    def check_replaceable(self, input_ids: Collection[str]) -> None:
        """Raise OutputExistsError unless the result of `input_ids` may replace every target."""
        journal = self._load_journal()
        for target in self.targets:
            check_replaceable(target, self._overwrite, journal.find_entry(target), input_ids)

    def is_replaceable(self, input_ids: Collection[str]) -> bool:
        try:
            self.check_replaceable(input_ids)
        except OutputExistsError:
            return False
        return True

    @contextmanager
    def stage_outputs(self, input_ids: Collection[str]) -> Iterator[Path]:
        """Yield a directory for files named like the targets, which are published on success."""
        with create_staging_directory(self._directory) as directory:
            yield directory
            staged = {target: directory / target.name for target in self.targets}
            entry = JournalEntry(",".join(sorted(input_ids)))
            publish_outputs(self._load_journal(), staged, entry, self._overwrite)


def select_default_directory(
    default: Path, file_names: Collection[str], input_ids: Collection[str], overwrite: bool
) -> Path:
    """Select the output directory for a command that was given none.

    Args:
        default: The preferred directory.
        file_names: The files that the command writes into it.
        input_ids: Identifiers of the current inputs, usually their digests.
        overwrite: Whether the user gave `--overwrite`.

    Returns:
        The first of `default`, `default-2` and so on in which all `file_names` are replaceable.
    """

    def is_taken(name: str) -> bool:
        targets = (default.parent / name / file_name for file_name in file_names)
        return not OutputGroup(targets, overwrite).is_replaceable(input_ids)

    return default.parent / find_unused_name(default.name, is_taken)
