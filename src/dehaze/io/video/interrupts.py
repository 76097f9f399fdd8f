"""Treating Ctrl-C and termination signals as the end of a piped input, which cannot be reread."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dehaze.io.video.pipes import InterruptiblePipe

INTERRUPTS = KeyboardInterrupt, SystemExit
_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


class InterruptibleInput:
    """A pipe reader that reports end of file after an interrupt.

    The interrupt's exception is stored instead of raised, since it could otherwise unwind the
    decoder or the encoder in the middle of a frame.

    Args:
        timeout_s: Delay after which the stored exception is raised after all, for an output that
            can block. If None, it is never raised, and further signals are ignored.
    """

    def __init__(self, timeout_s: float | None = None) -> None:
        self.interrupt: BaseException | None = None
        self._is_reading = False
        self._is_timed_out = False
        self._timeout_s = timeout_s
        self._timer: threading.Timer | None = None

    def read(self, size: int) -> bytes:
        try:
            try:
                self._is_reading = True
                return b"" if self.interrupt else self._pipe.read(size)
            finally:
                self._is_reading = False
        except BaseException as error:
            cause = self._pipe.pending_exception or error
            if not isinstance(cause, INTERRUPTS):
                raise
            self.interrupt, self._pipe.pending_exception = cause, None
            return b""

    @contextmanager
    def attach_pipe(self, pipe: InterruptiblePipe) -> Iterator["InterruptibleInput"]:
        """Read from `pipe`, and defer the exceptions of the installed signal handlers."""
        self._pipe = pipe
        handlers = {signal_number: signal.getsignal(signal_number) for signal_number in _SIGNALS}
        is_main_thread = threading.current_thread() is threading.main_thread()
        self._handlers: dict[int, Any] = {
            signal_number: handler
            for signal_number, handler in handlers.items()
            if is_main_thread and callable(handler)
        }
        for signal_number in self._handlers:
            signal.signal(signal_number, self._handle_signal)
        try:
            yield self
        finally:
            if self._timer:
                self._timer.cancel()
                self._timer.join()
            for signal_number, handler in self._handlers.items():
                # A handler that has run may have installed another, such as SIG_IGN.
                if signal.getsignal(signal_number) == self._handle_signal:
                    signal.signal(signal_number, handler)

    def _handle_signal(self, signal_number: int, frame: object) -> None:
        if self.interrupt:
            if self._is_timed_out:
                raise self.interrupt
            return
        try:
            self._handlers[signal_number](signal_number, frame)
        except INTERRUPTS as error:
            self.interrupt = error
            if self._timeout_s is not None:
                signal.signal(signal_number, self._handle_signal)
                self._timer = threading.Timer(self._timeout_s, self._abort_output, [signal_number])
                self._timer.start()
            if self._is_reading:
                raise  # Python would otherwise retry the blocked read.

    def _abort_output(self, signal_number: int) -> None:
        self._is_timed_out = True
        signal.pthread_kill(threading.main_thread().ident or 0, signal_number)
