"""File system utilities: package data paths, atomic writes and YAML documents."""

import io
import itertools
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import msgspec
from ruamel.yaml import YAML, YAMLError

from dehaze.errors import DehazeError

MODELS_DIRECTORY = Path(__file__).parent / "models"
RECIPES_DIRECTORY = Path(__file__).parent / "recipes"
MAX_DOCUMENT_BYTES = 1 << 20
PARTIAL_PREFIX = ".partial-"
JOURNAL_NAME = ".dehaze-run.jsonl"
SIDECAR_JOURNAL_NAME = ".dehaze-outputs.jsonl"
# Entries that macOS, Windows, Linux desktops, file servers and Jupyter add to a directory.
_OS_METADATA = re.compile(
    r"\._.*|\.DS_Store|\.AppleDouble|\.localized|Icon\r|__MACOSX|\.Spotlight-V100|\.fseventsd"
    r"|\.TemporaryItems|\.Trash(es|-\d+)?|(eh)?thumbs\.db|desktop\.ini|\$RECYCLE\.BIN"
    r"|System Volume Information|.*:Zone\.Identifier|\.directory|\.thumbnails|lost\+found|@eaDir"
    r"|\.nfs[0-9a-f]+|\.fuse_hidden[0-9a-f]+|\.ipynb_checkpoints",
    re.IGNORECASE | re.DOTALL,
)

T = TypeVar("T")


class Document(msgspec.Struct, forbid_unknown_fields=True):
    """Base class of stored schemas. An unknown key is an error, so a typo cannot be ignored."""


def is_ignored(path: Path) -> bool:
    """Whether a component of the relative `path` is OS metadata, a journal or a partial output."""
    return any(
        name.startswith((PARTIAL_PREFIX, JOURNAL_NAME, SIDECAR_JOURNAL_NAME))
        or _OS_METADATA.fullmatch(name)
        for name in path.parts
    )


def list_entries(directory: Path, pattern: str = "*") -> list[Path]:
    """Return the sorted matches of the glob `pattern` in `directory`, without ignored entries."""
    return sorted(
        path for path in directory.glob(pattern) if not is_ignored(path.relative_to(directory))
    )


def get_natural_sort_key(path: Path) -> list[str]:
    """Return a sort key that orders digit sequences numerically: `frame9` before `frame10`."""
    return [re.sub(r"\d+", lambda match: match[0].zfill(24), part) for part in path.parts]


def is_special_file(path: Path) -> bool:
    """Whether `path` is a FIFO, socket or device, on which a read can block indefinitely."""
    return path.exists() and not (path.is_file() or path.is_dir())


def _get_partial_path(path: Path) -> Path:
    return path.with_name(f"{PARTIAL_PREFIX}{uuid.uuid4().hex[:12]}{path.suffix}")


def replace_path(staged: Path, target: Path) -> None:
    """Move the file or directory `staged` to `target`, which is unchanged if that fails."""
    if target.exists():
        # Without fsync, a power failure could replace a complete file with an empty one.
        for path in filter(Path.is_file, [staged, *staged.rglob("*")]):
            with path.open("rb") as file:
                os.fsync(file.fileno())
    if not (staged.is_dir() and target.is_dir()):
        os.replace(staged, target)
        return
    # rename(2) cannot replace a non-empty directory.
    backup = _get_partial_path(target)
    try:
        target.rename(backup)
        staged.rename(target)
    finally:
        if not target.exists():
            backup.rename(target)
    if backup.is_symlink():
        backup.unlink()
    else:
        shutil.rmtree(backup)


@contextmanager
def create_staging_directory(parent: Path) -> Iterator[Path]:
    """Yield a temporary directory in `parent`, for outputs that depend on their own name."""
    parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=parent) as directory:
        yield Path(directory)


@contextmanager
def reserve_staging_path(target: Path) -> Iterator[Path]:
    """Yield an unused path with the directory and suffix of `target`, and remove it on exit."""
    target.parent.mkdir(parents=True, exist_ok=True)
    staged = _get_partial_path(target)
    try:
        yield staged
    finally:
        staged.unlink(missing_ok=True)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` only on success."""
    with reserve_staging_path(path) as staged:
        yield staged
        replace_path(staged, path)


def find_unused_name(name: str, is_taken: Callable[[str], bool], separator: str = "-") -> str:
    """Return the first of `name`, `name-2`, `name-3` and so on for which `is_taken` is false."""
    numbered = (f"{name}{separator}{number}" for number in itertools.count(2))
    return next(itertools.filterfalse(is_taken, itertools.chain([name], numbered)))


def find_unused_path(path: Path) -> Path:
    """Return the first of `path`, `path-2`, `path-3` and so on that does not exist."""
    return path.with_name(find_unused_name(path.name, lambda name: path.with_name(name).exists()))


def write_bytes(path: Path, payload: bytes) -> None:
    """Replace `path` atomically with `payload`, creating its parent directories."""
    with write_atomically(path) as staged:
        staged.write_bytes(payload)


def parse_yaml(text: str | bytes, origin: object) -> Any:
    """Parse YAML with the safe loader.

    Args:
        text: The YAML source.
        origin: The file or option that `text` came from, for error messages.

    Raises:
        DehazeError: `text` is not valid YAML.
    """
    try:
        return YAML(typ="safe", pure=True).load(text)
    # An invalid date, such as 2027-02-30, raises ValueError.
    except (YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise DehazeError(f"{origin}{line} is not valid YAML: {problem}") from error


def read_yaml_mapping(path: Path) -> dict[str, Any]:
    """Read a YAML file whose top level is a mapping.

    Raises:
        DehazeError: `path` is missing, larger than `MAX_DOCUMENT_BYTES`, or not a YAML mapping.
    """
    if not path.is_file():
        raise DehazeError(f"{path} is missing")
    if path.stat().st_size > MAX_DOCUMENT_BYTES:
        raise DehazeError(f"{path} is over the limit of {MAX_DOCUMENT_BYTES} bytes for a YAML file")
    mapping = parse_yaml(path.read_bytes(), path)
    if not isinstance(mapping, dict):
        raise DehazeError(f"{path} must contain `key: value` lines")
    return mapping


def check_format_version(version: object, max_version: int, origin: object) -> None:
    """Raise DehazeError unless `version`, the `format` key of `origin`, is 1 to `max_version`."""
    if str(version) not in map(str, range(1, max_version + 1)):
        raise DehazeError(
            f"{origin} has format {version}, and this release reads up to {max_version}: "
            "upgrade dehaze"
        )


def convert_document(
    mapping: dict[str, Any], document_type: type[T], origin: object, max_version: int = 1
) -> T:
    """Validate a parsed document against its schema.

    Args:
        mapping: The parsed YAML or JSON. A missing `format` key means version 1.
        document_type: The schema, usually a `Document` subclass.
        origin: The file that `mapping` came from, for error messages.
        max_version: The highest `format` that this release reads.

    Returns:
        An instance of `document_type`.

    Raises:
        DehazeError: The format version is unsupported, or a key or value is invalid.
    """
    check_format_version(mapping.get("format", 1), max_version, origin)
    try:
        return msgspec.convert(mapping, document_type, strict=False)
    except msgspec.ValidationError as error:
        raise DehazeError(f"{origin}: {str(error).replace('$.', '')}") from error


def write_document(path: Path, document: object) -> None:
    """Write `document` atomically to `path` as block-style YAML, in field order."""
    writer = YAML(typ="safe", pure=True)
    writer.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    writer.default_flow_style = False
    writer.width = 100
    buffer = io.BytesIO()
    writer.dump(msgspec.json.decode(msgspec.json.encode(document)), buffer)
    write_bytes(path, buffer.getvalue())
