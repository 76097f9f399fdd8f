"""The containers to which live video is written: RTSP, UDP, a pipe, or a recording."""

import socket
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, parse_qsl

import av

from dehaze.errors import DehazeError
from dehaze.io.video.containers import CONTAINER_FORMATS, get_container_format, open_muxer
from dehaze.io.video.live import network
from dehaze.io.video.live.locations import OUTPUT_SCHEMES, is_url, parse_url, redact_url
from dehaze.io.video.pipes import is_pipe, open_pipe

_TS_PACKET_BYTES = 188
_UDP_PARAMETER_RANGES = {"ttl": range(256), "pkt_size": range(_TS_PACKET_BYTES, 65508)}
_DEFAULT_DATAGRAM_BYTES = 7 * _TS_PACKET_BYTES
_MULTICAST_TTL_OPTIONS = {
    socket.AF_INET: (socket.IPPROTO_IP, socket.IP_MULTICAST_TTL),
    socket.AF_INET6: (socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_HOPS),
}
# PyAV 17 holds the GIL while it opens or closes an RTSP session, which delays signal handlers.
_RTSP_TIMEOUT_S = 1.0 if int(av.__version__.split(".")[0]) < 19 else network.IO_TIMEOUT_S
# Each muxer writes what it has buffered at least twice a second, which bounds the loss in a crash.
_MP4_OPTIONS = {"frag_duration": "500000"}
_MATROSKA_OPTIONS = {"cluster_time_limit": "500"}
_MUXER_OPTIONS = {
    "mp4": _MP4_OPTIONS,
    "mov": _MP4_OPTIONS,
    "matroska": _MATROSKA_OPTIONS,
    "webm": _MATROSKA_OPTIONS,
    # Without the length, a receiver buffers each frame until the next starts.
    "mpegts": {"omit_video_pes_length": "0"},
}


def _open_container(
    file: Any, muxer: str, options: dict[str, str], **arguments: Any
) -> AbstractContextManager[Any]:
    if muxer in _MUXER_OPTIONS:
        options = _MUXER_OPTIONS[muxer] | {"flush_packets": "1"} | options
    return open_muxer(file, muxer, options, **arguments)


class Destination:
    """An output whose container can be opened, and for a URL reopened."""

    name: str
    """The path, or the URL without its secrets."""
    video_codec = "libx264"
    is_network = True
    is_recording = False

    def open_container(self) -> AbstractContextManager[Any]:
        raise NotImplementedError


class _RtspDestination(Destination):
    """Publishes to a server. RTP is interleaved in the TCP connection, so no port is opened."""

    def __init__(self, name: str, url: SplitResult) -> None:
        self.name = name
        self._url = url

    def open_container(self) -> AbstractContextManager[Any]:
        options = {"rtsp_transport": "tcp", "timeout": str(round(_RTSP_TIMEOUT_S * 1e6))}
        options |= network.build_tls_options(self._url.scheme)
        return _open_container(self._url.geturl(), "rtsp", options)


class _UdpDestination(Destination):
    """Sends MPEG-TS from a connected socket, since FFmpeg's own listens on every interface."""

    def __init__(self, name: str, url: SplitResult) -> None:
        if not url.hostname:
            raise DehazeError(f"{name} has no host to send to: write it as udp://HOST:PORT")
        self.name = name
        self._address = url.hostname, url.port
        self._parameters = {}
        for key, text in parse_qsl(url.query, keep_blank_values=True):
            if not (text.isdecimal() and int(text) in _UDP_PARAMETER_RANGES.get(key, ())):
                raise DehazeError(
                    f"{name} has an invalid parameter: a UDP output takes only ttl, from 0 to 255, "
                    "and pkt_size, from 188 to 65507"
                )
            self._parameters[key] = int(text)
        datagram_bytes = self._parameters.get("pkt_size", _DEFAULT_DATAGRAM_BYTES)
        self._datagram_bytes = datagram_bytes - datagram_bytes % _TS_PACKET_BYTES

    @contextmanager
    def open_container(self) -> Iterator[Any]:
        family, *_, address = socket.getaddrinfo(*self._address, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, socket.SOCK_DGRAM) as self._socket:
            self._socket.settimeout(network.IO_TIMEOUT_S)
            if "ttl" in self._parameters:
                self._socket.setsockopt(*_MULTICAST_TTL_OPTIONS[family], self._parameters["ttl"])
            self._socket.connect(address)
            with _open_container(
                self, "mpegts", {}, buffer_size=64 * self._datagram_bytes
            ) as output:
                yield output

    def write(self, chunk: bytes) -> int:
        for start in range(0, len(chunk), self._datagram_bytes):
            # A receiver may start later. Until then, ICMP reports each datagram as refused.
            with suppress(ConnectionRefusedError):
                self._socket.send(chunk[start : start + self._datagram_bytes])
        return len(chunk)


class _FileDestination(Destination):
    """Writes in place, since a staged file would be hidden and incomplete after a crash."""

    is_network = False

    def __init__(self, path: Path, overwrite: bool) -> None:
        self.name = str(path)
        self.is_recording = not is_pipe(path)
        suffixes = [key for key, value in CONTAINER_FORMATS.items() if not value.has_fixed_rate]
        if path.suffix.lower() not in suffixes and (self.is_recording or path.suffix):
            raise DehazeError(f"{path} cannot store live video: end it in {', '.join(suffixes)}")
        self._muxer, self.video_codec, *_ = get_container_format(path)
        self._path = path
        self._overwrite = overwrite

    @contextmanager
    def open_container(self) -> Iterator[Any]:
        options = {}
        if self._muxer in ("mp4", "mov"):
            # A hybrid file is fragmented while it is written, and a plain MP4 once it is closed.
            options["movflags"] = "hybrid_fragmented" if self.is_recording else "empty_moov"
        with ExitStack() as stack:
            file: Any = str(self._path.absolute())
            if self.is_recording:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                if self._overwrite:
                    self._path.unlink(missing_ok=True)
                self._path.touch(exist_ok=False)
            else:
                file = stack.enter_context(open_pipe(self._path, "wb"))
            yield stack.enter_context(_open_container(file, self._muxer, options))


def create_destination(location: str, overwrite: bool = False) -> Destination:
    """Validate an output location, without opening it.

    Args:
        location: A URL with a scheme in `OUTPUT_SCHEMES`, a pipe, or a file.
        overwrite: Whether opening may replace an existing file.

    Raises:
        DehazeError: `location` is an invalid URL, or its suffix is not a container for live video.
    """
    if not is_url(location):
        return _FileDestination(Path(location), overwrite)
    url = parse_url(location, OUTPUT_SCHEMES)
    destination_type = _UdpDestination if url.scheme == "udp" else _RtspDestination
    return destination_type(redact_url(location), url)
