"""File objects through which FFmpeg accesses standard input, standard output and FIFOs."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Literal

from dehaze.errors import DehazeError
from dehaze.storage import is_special_file

STDIN = Path("/dev/stdin")
STDOUT = Path("/dev/stdout")


def is_pipe(path: Path) -> bool:
    return path == STDOUT or is_special_file(path)


class _PipeAbortedError(Exception):
    """Replaces KeyboardInterrupt or SystemExit, since PyAV propagates only an Exception."""


class InterruptiblePipe:
    """Performs blocking I/O in Python, since a signal does not interrupt FFmpeg's own."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self.bytes_read = 0
        self.pending_exception: BaseException | None = None
        """The exception that aborted the I/O, which `open_pipe` raises on exit."""

    def _perform_io(self, method: Callable[[Any], Any], argument: Any) -> Any:
        try:
            if not self.pending_exception:
                return method(argument)
        except BaseException as error:
            self.pending_exception = error
        raise _PipeAbortedError

    def read(self, size: int) -> bytes:
        chunk: bytes = self._perform_io(self._file.read, size)
        self.bytes_read += len(chunk)
        return chunk

    def write(self, chunk: bytes) -> int:
        remaining = memoryview(chunk)
        while remaining:
            remaining = remaining[self._perform_io(self._file.write, remaining) :]
        return len(chunk)


@contextmanager
def open_pipe(path: Path, mode: Literal["rb", "wb"]) -> Iterator[InterruptiblePipe]:
    """Open a FIFO, `STDIN` or `STDOUT` without buffering.

    Raises:
        DehazeError: `path` is a terminal.
    """
    with ExitStack() as stack:
        # A socket cannot be reopened by its path, so duplicate descriptor 0 or 1.
        path_or_fd = os.dup(path == STDOUT) if path in (STDIN, STDOUT) else path
        file = stack.enter_context(open(path_or_fd, mode, buffering=0))
        if file.isatty():
            raise DehazeError(f"{path} is a terminal: connect it to a program, or name a file")
        pipe = InterruptiblePipe(file)
        try:
            yield pipe
        finally:
            if pipe.pending_exception:
                raise pipe.pending_exception
