"""A per-directory record of the outputs that dehaze wrote, and of the inputs of each."""

import hashlib
import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

from dehaze.storage import JOURNAL_NAME, check_format_version, is_special_file, list_entries

_FORMAT_VERSION = 2
# The stored key of each field of `JournalEntry`, in field order.
_ENTRY_KEYS = "origin", "source", "haze", "fault"


def compute_digest(path: Path) -> str:
    """Return the first 32 hex digits of the SHA-256 of a file, or of all files in a directory.

    Modification times cannot identify a file: a copy changes them, and an edit need not.
    """
    sha256 = hashlib.sha256()
    file_paths = filter(Path.is_file, list_entries(path, "**/*")) if path.is_dir() else [path]
    for file_path in file_paths:
        with file_path.open("rb") as file:
            while block := file.read(1 << 20):
                sha256.update(block)
    return sha256.hexdigest()[:32]


def compute_readable_digests(
    paths: Iterable[Path], get_digest: Callable[[Path], str] = compute_digest
) -> set[str]:
    """Return `get_digest` of each of `paths` that is readable and is not a pipe."""
    digests = set()
    for path in filterfalse(is_special_file, paths):
        with suppress(OSError):
            digests.add(get_digest(path))
    return digests


class JournalEntry(NamedTuple):
    """The provenance of one output."""

    origin: str
    """The inputs' digests, separated by commas, then a space and the settings."""
    source: str = ""
    """The absolute path of the input."""
    haze_levels: str = ""
    """The input's levels in the format of `HazeLog`, so that a resumed run can report them."""
    error: str = ""
    """Why the output covers only part of the input. Empty if it is complete."""

    @property
    def input_ids(self) -> set[str]:
        return set(self.origin.partition(" ")[0].split(","))


class Journal:
    """An append-only JSON Lines file that maps an output's name and digest to its entry.

    Args:
        directory: The output directory, which contains the journal.
        name: The journal's file name.

    Raises:
        DehazeError: The journal has a newer format than this release reads.
    """

    def __init__(self, directory: Path, name: str = JOURNAL_NAME) -> None:
        self.path = directory / name
        self._entries: dict[str, dict[str, JournalEntry]] = {}
        if self.path.is_file():
            with self.path.open("rb") as lines:
                for line in lines:
                    # A power failure may have truncated a line.
                    with suppress(ValueError, TypeError, LookupError, AttributeError):
                        self._load_record(json.loads(line))

    def _load_record(self, record: list[str] | dict[str, str]) -> None:
        if isinstance(record, list):
            # Format 1, whose origin ended in the digests of the input and of the depth file.
            name, digest, origin = record
            fields = [f"{origin.split()[-2]} {origin}"]
        else:
            check_format_version(record["format"], _FORMAT_VERSION, self.path)
            name, digest, *fields = (record[key] for key in ("name", "content", *_ENTRY_KEYS))
        self._entries.setdefault(name, {})[digest] = JournalEntry(*fields)

    def find_entry(self, target: Path) -> JournalEntry | None:
        """Return the entry of `target`, or None if dehaze did not write its current content."""
        versions = self._entries.get(self._get_relative_name(target))
        if versions and (target.is_file() or target.is_dir()):
            return versions.get(compute_digest(target))
        return None

    def add_entry(self, target: Path, staged: Path, entry: JournalEntry) -> None:
        """Record an output. Call this before it is moved, so that no output is ever unrecorded.

        Args:
            target: The output's final path, below the journal's directory.
            staged: The complete file or directory that will become `target`.
            entry: The output's provenance.
        """
        name = self._get_relative_name(target)
        digest = compute_digest(staged)
        if self._entries.get(name, {}).get(digest) == entry:
            return
        record = {"format": _FORMAT_VERSION, "name": name, "content": digest}
        record.update(zip(_ENTRY_KEYS, entry, strict=True))
        with self.path.open("a") as file:
            file.write("\n" + json.dumps(record))

    def _get_relative_name(self, target: Path) -> str:
        return target.relative_to(self.path.parent).as_posix()
