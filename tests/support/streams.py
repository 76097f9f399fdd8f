"""Live video senders and servers on loopback. Each frame's index is encoded in its pixels."""

import json
import os
import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np
import psutil
import pytest

FRAME_RATE_HZ = 25
SIZE = 160, 96
_INDEX_BITS = 10

requires_mediamtx = pytest.mark.skipif(
    not shutil.which("mediamtx"), reason="the RTSP server mediamtx is not on the PATH"
)


def wait_until(condition, timeout_s=30):
    """Return the first truthy result of `condition()`."""
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline_s, f"the condition is false after {timeout_s} s"
        time.sleep(0.01)
    return result


def find_free_port(socket_type=socket.SOCK_STREAM):
    with socket.socket(type=socket_type) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def create_udp_url():
    return f"udp://127.0.0.1:{find_free_port(socket.SOCK_DGRAM)}"


def draw_indexed_frame(index, size=SIZE):
    """Return an RGB frame with a dark or bright column for each bit, which survives dehazing."""
    width, height = size
    bits = index >> (np.arange(width) * _INDEX_BITS // width) & 1
    rgb = np.empty((height, width, 3), np.uint8)
    rgb[: height // 2] = np.where(bits, 220, 40)[:, None]
    rgb[height // 2 :] = np.where(bits, 40, 220)[:, None]
    return rgb


def read_frame_index(rgb):
    """Return the `index` of a frame from `draw_indexed_frame`, modulo 1024."""
    height, width = rgb.shape[:2]
    columns = ((np.arange(_INDEX_BITS) + 0.5) * width / _INDEX_BITS).astype(int)
    bits = rgb[height // 4, columns, 1] > rgb[3 * height // 4, columns, 1]
    return int(bits @ (1 << np.arange(_INDEX_BITS)))


def add_video_stream(output, size=SIZE, codec="libx264", frame_rate=FRAME_RATE_HZ):
    stream = output.add_stream(codec, frame_rate, width=size[0], height=size[1])
    if codec == "mjpeg":
        stream.codec_context.pix_fmt = "yuvj420p"
    else:
        stream.codec_context.options = {"preset": "ultrafast", "tune": "zerolatency", "g": "5"}
    if codec == "libx265":
        stream.codec_context.options["x265-params"] = "log-level=none"
    return stream


def encode_indexed_frame(stream, index, draw_frame=draw_indexed_frame):
    rgb = draw_frame(index, (stream.codec_context.width, stream.codec_context.height))
    frame = av.VideoFrame.from_ndarray(rgb, "rgb24")
    frame.pts = index
    return stream.encode(frame)


def write_indexed_video(path, frame_count, size=SIZE):
    with av.open(str(path), "w") as output:
        stream = add_video_stream(output, size)
        for index in range(frame_count):
            output.mux(encode_indexed_frame(stream, index))
        output.mux(stream.encode(None))
    return path


class StreamSender:
    """Sends indexed frames in real time on a thread, while it is entered as a context manager.

    Args:
        target: A `udp://` URL, an `rtsp://` URL to publish to, or a writable file object.
        size: The frames' width and height.
        codec: The encoder.
        muxer: The container for a file object or UDP.
        frame_rate: In Hz.
        draw_frame: Replaces `draw_indexed_frame`.
    """

    def __init__(
        self,
        target,
        size=SIZE,
        codec="libx264",
        muxer="mpegts",
        frame_rate=FRAME_RATE_HZ,
        draw_frame=draw_indexed_frame,
    ):
        self.send_times_s = []
        """`time.monotonic()` when each frame was sent."""
        self.is_paused = False
        """While true, the connection stays open and silent."""
        self.stopped = threading.Event()
        self._target = target
        self._draw_frame = draw_frame
        self._muxer = "rtsp" if str(target).startswith("rtsp") else muxer
        self._stream_arguments = size, codec, frame_rate
        self._interval_s = 1 / frame_rate
        self._thread = threading.Thread(target=self.send_frames, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.stopped.set()
        self._thread.join(10)

    def send_frames(self):
        """Send until `stopped` is set or the peer disconnects."""
        target = self._target
        if str(target).startswith("udp"):
            target += "?pkt_size=1316&localaddr=127.0.0.1"
        options = {"rtsp_transport": "tcp"} if self._muxer == "rtsp" else {"flush_packets": "1"}
        with (
            suppress(OSError, av.FFmpegError),
            av.open(target, "w", self._muxer, container_options=options) as output,
        ):
            stream = add_video_stream(output, *self._stream_arguments)
            due_s = time.monotonic()
            while not self.stopped.wait(due_s - time.monotonic()):
                due_s = max(due_s + self._interval_s, time.monotonic())
                if not self.is_paused:
                    packets = encode_indexed_frame(stream, len(self.send_times_s), self._draw_frame)
                    self.send_times_s.append(time.monotonic())
                    output.mux(packets)


class _ResponseBody:
    def __init__(self, connection):
        self.write = lambda chunk: connection.sendall(chunk) or len(chunk)


class HttpStreamServer:
    """Serves a new `StreamSender` to each client, while it is entered as a context manager.

    Args:
        port: The port, or 0 for any.
        authorization: The `Authorization` header to require, if any.
        sender_arguments: Passed to `StreamSender`.
    """

    def __init__(self, port=0, authorization=None, **sender_arguments):
        self.senders = senders = []

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                is_authorized = authorization in (None, self.headers["Authorization"])
                self.send_response(200 if is_authorized else 401)
                if not is_authorized:
                    self.send_header("WWW-Authenticate", 'Basic realm="camera"')
                self.end_headers()
                if is_authorized:
                    sender = StreamSender(_ResponseBody(self.connection), **sender_arguments)
                    senders.append(sender)
                    sender.send_frames()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}/camera"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        for sender in self.senders:
            sender.stopped.set()


@contextmanager
def run_silent_server():
    """Yield the port of a TCP server that accepts connections and never responds."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


def list_listening_addresses():
    """Return the addresses on which this process accepts connections or any peer's datagrams."""
    return {
        tuple(entry.laddr)
        for entry in psutil.net_connections()
        if entry.pid == os.getpid() and not entry.raddr
    }


def _is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def run_rtsp_server(directory, port=None, user="any", password=""):
    """Run mediamtx with only RTSP over TCP, and yield `rtsp://127.0.0.1:PORT`."""
    port = port or find_free_port()
    permissions = [{"action": "publish"}, {"action": "read"}]
    disabled = "rtmp", "hls", "webrtc", "srt", "api", "metrics", "pprof", "playback"
    configuration = {
        "logLevel": "error",
        "rtspAddress": f"127.0.0.1:{port}",
        "rtspTransports": ["tcp"],
        "authInternalUsers": [{"user": user, "pass": password, "permissions": permissions}],
        "paths": {"all_others": {}},
        **dict.fromkeys(disabled, False),
    }
    path = directory / "mediamtx.yml"
    path.write_text(json.dumps(configuration))
    # Older releases reject this protocol's key in the file, but ignore it in the environment.
    environment = os.environ | {"MTX_MOQ": "no"}
    with subprocess.Popen(["mediamtx", str(path)], cwd=directory, env=environment) as server:
        try:
            wait_until(lambda: _is_listening(port) or server.poll() is not None)
            assert server.poll() is None, "mediamtx rejected its configuration"
            yield f"rtsp://127.0.0.1:{port}"
        finally:
            server.kill()
