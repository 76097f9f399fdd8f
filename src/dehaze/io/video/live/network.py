"""The timeouts, back-off, TLS options and error messages that inputs and outputs share."""

import errno
import ssl

import av

from dehaze.errors import DehazeError

IO_TIMEOUT_S = 5.0
"""A connection on which no video is transferred for this long has stalled."""
CLOSE_TIMEOUT_S = 0.5
"""How long `close` waits for a thread, since FFmpeg's network I/O cannot be interrupted."""
CONNECTION_ERRORS = av.FFmpegError, OSError, DehazeError
AUTHORIZATION_ERRORS = av.HTTPUnauthorizedError, av.HTTPForbiddenError
_TLS_SCHEMES = "https", "rtsps"
_MIN_DELAY_S = 0.25
_MAX_DELAY_S = 4.0


class Backoff:
    """An exponentially increasing delay between connection attempts."""

    def __init__(self) -> None:
        self._delay_s = 0.0

    def compute_delay_s(self, uptime_s: float) -> float:
        """Return the delay after a connection that transferred video for `uptime_s`."""
        is_stable = uptime_s > _MAX_DELAY_S
        self._delay_s = min(max(0 if is_stable else 2 * self._delay_s, _MIN_DELAY_S), _MAX_DELAY_S)
        return self._delay_s


def build_tls_options(scheme: str) -> dict[str, str]:
    """Return FFmpeg options that verify a server against the system's or `SSL_CERT_FILE`'s CAs."""
    if scheme not in _TLS_SCHEMES:
        return {}
    ca_file = ssl.get_default_verify_paths().cafile
    return {"tls_verify": "1", **({"ca_file": ca_file} if ca_file else {})}


def describe_error(error: BaseException, name: str) -> str:
    """Return the cause of `error` on the location `name`, without the URL in PyAV's message."""
    scheme = name.partition(":")[0].lower()
    if scheme in _TLS_SCHEMES and getattr(error, "errno", None) == errno.EIO:
        return "input/output error (if the server's certificate is private, set SSL_CERT_FILE)"
    if isinstance(error, av.ExitError | TimeoutError):
        return f"timed out after {IO_TIMEOUT_S:g} s"
    if isinstance(error, DehazeError):
        return str(error)
    return str(getattr(error, "strerror", None) or type(error).__name__)
