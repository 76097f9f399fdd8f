"""Recognising URLs and V4L2 devices, and removing the secrets from a URL."""

import os
import re
import stat
from urllib.parse import SplitResult, quote, urlsplit

from dehaze.errors import DehazeError

INPUT_SCHEMES = "rtsp", "rtsps", "udp", "http", "https"
OUTPUT_SCHEMES = "rtsp", "rtsps", "udp"
# `pathlib` reduces the two slashes after a scheme to one.
_URL = re.compile(r"\s*([a-z][a-z0-9+.-]*://|(?:rtsps?|udp|https?):/)(.*)", re.I | re.S)
_AUTHORITY = re.compile(r"[^/?#]*")
_HOST_AND_PORT = re.compile(r"(\[.*\]|[^:]*)(:\d+)?")
# Some cameras take credentials in the path, as in `/user=admin&password=secret`.
_PARAMETERS = re.compile(r"([?#=;]).*", re.S)
_V4L2_MAJOR_NUMBER = 81


def is_url(location: str) -> bool:
    """Whether `location` starts with a URL scheme, supported or not."""
    return bool(_URL.match(location))


def is_v4l2_device(location: str) -> bool:
    """Whether `location` is a V4L2 device, or the name of one that is unplugged."""
    try:
        status = os.stat(location)
    except (OSError, ValueError):
        return bool(re.fullmatch(r"/dev/(video\d+|v4l/.+)", location))
    return stat.S_ISCHR(status.st_mode) and os.major(status.st_rdev) == _V4L2_MAJOR_NUMBER


def is_live_location(location: str) -> bool:
    """Whether `location` is a URL or a V4L2 device, as opposed to a file or a pipe."""
    return is_url(location) or is_v4l2_device(location)


def redact_url(location: str) -> str:
    """Replace a URL's credentials and parameters by `***`. Other locations are unchanged."""
    if not (match := _URL.match(location)):
        return location
    prefix, remainder = match.groups()
    userinfo, separator, address = remainder.rpartition("@")
    if _PARAMETERS.search(userinfo) and re.search(r"[/?#]", userinfo):
        return f"{prefix}***"  # The `@` may be in a parameter, so `address` may be a secret too.
    address = _PARAMETERS.sub(r"\1***", address)
    # If the `@` and the host were omitted, the password is in the position of the port.
    address = re.sub(r"^([^:/\[]*):(?!\d*(/|\?|$)).*", r"\1:***", address, flags=re.S)
    return f"{prefix}{'***' if userinfo else ''}{separator}{address}"


def parse_url(location: str, schemes: tuple[str, ...]) -> SplitResult:
    """Validate a URL, and percent-encode the reserved characters in its credentials.

    Args:
        location: A string for which `is_url` is true.
        schemes: The supported schemes.

    Raises:
        DehazeError: The scheme is not in `schemes`, or the URL is malformed or ambiguous.
    """
    name = redact_url(location)
    scheme, _, remainder = location.strip().partition("://")
    if scheme.lower() not in schemes:
        prefixes = ", ".join(f"{supported}://" for supported in schemes)
        raise DehazeError(f"{name} is not a supported URL: start it with one of {prefixes}")
    userinfo, _, address = remainder.rpartition("@")
    authority = _AUTHORITY.findall(remainder)[0]
    if len(authority) < len(userinfo) and (_HOST_AND_PORT.fullmatch(authority) or "@" in userinfo):
        raise DehazeError(
            f"{name} is ambiguous: in a password, write / as %2F, ? as %3F and # as %23, "
            "and after the host, write @ as %40"
        )
    credentials = quote(os.fsencode(userinfo), safe="%:!$&'()*+,;=") + "@" if userinfo else ""
    try:
        url = urlsplit(f"{scheme}://{credentials}{address}")
        is_valid = bool(url.port if url.scheme == "udp" else url.hostname and url.port != 0)
    except ValueError:
        is_valid = False
    if not is_valid or not address.isprintable():
        # Without a valid host, a password cannot be distinguished from a port.
        raise DehazeError(
            f"the {scheme}:// URL has no valid host and port: write it as {scheme}://HOST:PORT"
        )
    return url
