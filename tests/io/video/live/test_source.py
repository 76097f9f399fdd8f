"""The live source on files, UDP, HTTP and RTSP."""

import socket
import threading
import time
from contextlib import ExitStack
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
from support import streams
from support.streams import HttpStreamServer, StreamSender, read_frame_index, wait_until

from dehaze.errors import DehazeError
from dehaze.io.video.live import decoding, network
from dehaze.io.video.live.source import LiveState, LiveVideoSource


def read_frames(source, frame_count):
    frames = [source.read_frame(30) for _ in range(frame_count)]
    assert all(frames), source.get_status()
    return frames


def read_indices(source, frame_count):
    return [read_frame_index(source.convert_to_rgb(f)) for f in read_frames(source, frame_count)]


def assert_streams_in_order(source):
    indices = read_indices(source, 5)
    assert indices == sorted(set(indices))
    assert source.get_status().state is LiveState.STREAMING
    assert source.get_status().size == streams.SIZE


def test_a_file_plays_at_its_own_rate_and_ends(tmp_path):
    path = streams.write_indexed_video(tmp_path / "survey.mp4", 10)
    start_s = time.monotonic()
    with LiveVideoSource(str(path)) as source:
        frames = list(iter(lambda: source.read_frame(30), None))
        assert source.has_ended
    assert time.monotonic() - start_s >= 0.36
    status = source.get_status()
    assert len(frames) + status.dropped_count == status.received_count == 10
    assert not status.has_failed
    for frame in frames:
        assert frame.time_s == pytest.approx(read_frame_index(source.convert_to_rgb(frame)) / 25)


def test_a_looping_file_has_increasing_times(tmp_path):
    path = streams.write_indexed_video(tmp_path / "survey.mkv", 3)
    with LiveVideoSource(str(path), loop=True) as source:
        frames = read_frames(source, 8)
    for frame in frames:
        index = 3 * frame.segment_index + read_frame_index(source.convert_to_rgb(frame))
        assert frame.time_s == pytest.approx(index / 25)
    assert frames[-1].segment_index >= 2


def test_a_slow_consumer_gets_the_newest_frame_and_a_count_of_the_dropped(tmp_path):
    path = streams.write_indexed_video(tmp_path / "survey.mp4", 8)
    with LiveVideoSource(str(path)) as source:
        wait_until(lambda: source.get_status().state is LiveState.ENDED)
        assert read_indices(source, 1) == [7]
        assert source.get_status().dropped_count == 7


@pytest.mark.parametrize(("name", "message"), [("absent.mp4", "not a file"), ("a.txt", "not an")])
def test_an_invalid_file_is_rejected_by_the_constructor(tmp_path, name, message):
    (tmp_path / "a.txt").write_text("notes")
    with pytest.raises(DehazeError, match=message):
        LiveVideoSource(str(tmp_path / name))


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_udp(codec):
    url = streams.create_udp_url()
    with StreamSender(url, codec=codec), LiveVideoSource(url) as source:
        assert_streams_in_order(source)


@pytest.mark.parametrize(("codec", "muxer"), [("libx264", "mpegts"), ("mjpeg", "mpjpeg")])
def test_http(codec, muxer):
    with (
        HttpStreamServer(codec=codec, muxer=muxer) as server,
        LiveVideoSource(server.url) as source,
    ):
        assert_streams_in_order(source)


@streams.requires_mediamtx
def test_rtsp(tmp_path):
    with (
        streams.run_rtsp_server(tmp_path) as server_url,
        StreamSender(f"{server_url}/camera"),
        LiveVideoSource(f"{server_url}/camera") as source,
    ):
        assert_streams_in_order(source)


def play_http_file(directory, name, handler_type=SimpleHTTPRequestHandler):
    """Return the final status of a source that plays `directory / name` over HTTP."""
    handler = partial(handler_type, directory=directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, ExitStack() as stack:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        stack.callback(server.shutdown)
        with LiveVideoSource(f"http://127.0.0.1:{server.server_port}/{name}") as source:
            wait_until(lambda: source.get_status().state is LiveState.ENDED)
    return source.get_status()


@pytest.mark.parametrize("name", ["survey.ts", "survey.mkv", "survey.m3u8"])
def test_a_file_over_http_plays_at_its_own_rate_and_ends(tmp_path, name):
    streams.write_indexed_video(tmp_path / name, 8)
    start_s = time.monotonic()
    status = play_http_file(tmp_path, name)
    assert time.monotonic() - start_s >= 0.28
    assert (status.received_count, status.last_error) == (8, None)


@pytest.mark.parametrize("name", ["survey.ts", "survey.mkv"])
def test_an_incomplete_download_is_a_failure(tmp_path, name):
    class TruncatingHandler(SimpleHTTPRequestHandler):
        def copyfile(self, source, output):
            content = source.read()
            output.write(content[: len(content) * 3 // 4])

    streams.write_indexed_video(tmp_path / name, 20)
    status = play_http_file(tmp_path, name, TruncatingHandler)
    assert 0 < status.received_count < 20
    assert status.has_failed
    assert "only a part" in status.last_error


def wait_for_reconnection(source):
    wait_until(lambda: source.get_status().reconnect_count)
    return wait_until(lambda: (frame := source.read_frame(1)) and frame.segment_index and frame)


def test_a_server_that_is_absent_then_stops_and_returns_at_another_size():
    port, messages = streams.find_free_port(), []
    with LiveVideoSource(f"http://127.0.0.1:{port}/camera", log=messages.append) as source:
        wait_until(lambda: len(messages) >= 2)
        assert source.get_status().state is LiveState.CONNECTING
        assert source.read_frame(0) is None
        with HttpStreamServer(port):
            (before,) = read_frames(source, 1)
        wait_until(lambda: source.get_status().state is LiveState.RECONNECTING)
        with HttpStreamServer(port, size=(80, 48)):
            after = wait_for_reconnection(source)
    assert source.convert_to_rgb(after).shape == (48, 80, 3)
    assert after.time_s - before.time_s >= 0.25
    assert messages[0].endswith("Connection refused; reconnecting in 0.25 s")
    assert messages[1].endswith("reconnecting in 0.5 s")
    assert any("reconnected at 80x48" in message for message in messages)


def test_a_stalled_server_times_out(monkeypatch):
    monkeypatch.setattr(network, "IO_TIMEOUT_S", 0.5)
    messages = []
    with HttpStreamServer() as server, LiveVideoSource(server.url, log=messages.append) as source:
        read_frames(source, 1)
        server.senders[-1].is_paused = True
        wait_for_reconnection(source)
    assert any("timed out after 0.5 s" in message for message in messages)


def test_a_udp_sender_that_restarts_at_another_size():
    url = streams.create_udp_url()
    with LiveVideoSource(url) as source:
        with StreamSender(url):
            (before,) = read_frames(source, 1)
        with StreamSender(url, size=(80, 48)):
            after = wait_until(lambda: (f := source.read_frame(1)) and f.av_frame.width == 80 and f)
    assert after.time_s > before.time_s
    assert after.segment_index > before.segment_index


def test_lost_datagrams_are_counted_and_the_stream_recovers():
    port, messages, is_lossy = streams.find_free_port(socket.SOCK_DGRAM), [], threading.Event()

    def draw_noise(index, size):
        return np.random.default_rng(index).integers(0, 256, (*size[::-1], 3), np.uint8)

    def send_chunk(chunk):
        for start in range(0, len(chunk), 1316):
            if not (is_lossy.is_set() and start == 1316):
                sender.sendto(chunk[start : start + 1316], ("127.0.0.1", port))
        return len(chunk)

    with (
        socket.socket(type=socket.SOCK_DGRAM) as sender,
        StreamSender(SimpleNamespace(write=send_chunk), draw_frame=draw_noise),
        LiveVideoSource(f"udp://127.0.0.1:{port}", log=messages.append) as source,
    ):
        read_frames(source, 1)
        is_lossy.set()
        wait_until(lambda: source.get_status().corrupt_count >= 3)
        is_lossy.clear()
        wait_until(lambda: (f := source.read_frame(1)) and not f.av_frame.is_corrupt)
        assert source.get_status().state is LiveState.STREAMING
    assert sum("lost or corrupt" in message for message in messages) == 1


def test_a_decoder_that_is_too_slow_skips_to_a_keyframe():
    limiter, decoded_indices = decoding._BacklogLimiter(), []
    for index in range(500):
        packet = SimpleNamespace(dts=index, time_base=0.04, is_keyframe=index % 10 == 0)
        if not limiter.should_skip(packet):
            assert packet.is_keyframe or decoded_indices[-1] == index - 1
            decoded_indices.append(index)
            limiter.backlog_s += 0.08
        assert limiter.backlog_s < 1.1
    assert 200 < len(decoded_indices) < 280


@pytest.mark.parametrize("scheme", ["rtsp", "http", "udp"])
def test_close_is_prompt_while_the_server_is_silent(scheme, monkeypatch):
    monkeypatch.setattr(network, "CLOSE_TIMEOUT_S", 0.1)
    with streams.run_silent_server() as port:
        source = LiveVideoSource(f"{scheme}://127.0.0.1:{port}")
        assert source.read_frame(0.1) is None
        start_s = time.monotonic()
        source.close()
        assert time.monotonic() - start_s < network.IO_TIMEOUT_S / 2
    assert source.has_ended


def test_udp_binds_only_the_address_in_the_url():
    url = streams.create_udp_url()
    previous_addresses = streams.list_listening_addresses()
    with LiveVideoSource(url):
        addresses = wait_until(lambda: streams.list_listening_addresses() - previous_addresses)
    assert addresses == {("127.0.0.1", int(url.rpartition(":")[2]))}


def test_rejected_credentials_end_the_source_without_a_retry():
    with (
        HttpStreamServer(authorization="Basic other") as server,
        LiveVideoSource(server.url.replace("//", "//admin:s3cret@")) as source,
    ):
        assert source.read_frame(30) is None
    assert source.get_status().has_failed
    assert "401" in source.get_status().last_error
    assert "s3cret" not in repr(source.get_status()) + source.name


def test_an_unplugged_device_is_retried():
    with LiveVideoSource("/dev/v4l/by-id/unplugged-test-camera") as source:
        assert wait_until(lambda: source.get_status().last_error) == "No such file or directory"
        assert source.get_status().state is LiveState.CONNECTING


@streams.requires_mediamtx
def test_rtsp_with_a_password_reconnects_after_a_server_restart(tmp_path):
    port = streams.find_free_port()
    url = f"rtsp://admin:s3cret#1+@127.0.0.1:{port}/camera"
    previous_addresses = streams.list_listening_addresses()
    with LiveVideoSource(url) as source:
        for reconnect_count in range(2):
            with (
                streams.run_rtsp_server(tmp_path, port, "admin", "s3cret#1+"),
                StreamSender(url.replace("#", "%23")),
            ):
                wait_until(lambda: source.get_status().state is LiveState.STREAMING)
                assert source.get_status().reconnect_count == reconnect_count
                assert streams.list_listening_addresses() <= previous_addresses
            wait_until(lambda: source.get_status().state is LiveState.RECONNECTING)
