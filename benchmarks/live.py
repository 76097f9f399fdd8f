"""The delay from a sender to a receiver through `dehaze run`, compared with an FFmpeg relay.

A sender in this process encodes foggy frames that carry their index. The delay of a frame is the
time from handing its packet to the muxer until a receiver in this process has decoded it. The
direct row has no relay, so it is the part that the sender and the receiver contribute.

Run it on an idle machine, with `ffmpeg` on the PATH. The RTSP rows also need `mediamtx`.
"""

import argparse
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from dehaze.imaging.arrays import Array, Size
from dehaze.io.video.live.source import LiveVideoSource
from dehaze.synthesis.drive import SyntheticDrive

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import streams

FRAME_RATE_HZ = 30
WARM_UP_S = 1.0
MEASUREMENT_S = 2.0
INDEX_HEIGHT = 64
FFMPEG_CODEC_ARGUMENTS = {
    "FFmpeg, copying": "-c copy",
    # The encoder settings of `dehaze run`.
    "FFmpeg, re-encoding": "-c:v libx264 -preset superfast -tune zerolatency -crf 23 -g 30",
}
RELAYS = "Direct", *FFMPEG_CODEC_ARGUMENTS, "`dehaze run`"


def build_relay_command(relay: str, input_url: str, output_url: str) -> list[str]:
    if relay not in FFMPEG_CODEC_ARGUMENTS:
        return [sys.executable, "-m", "dehaze", "run", input_url, "-o", output_url]
    if input_url.startswith("rtsp"):
        input_arguments = f"-rtsp_transport tcp -i {input_url}"
        output_arguments = f"-f rtsp -rtsp_transport tcp {output_url}"
    else:
        input_arguments = f"-i {input_url}?localaddr=127.0.0.1&buffer_size=4194304"
        output_arguments = (
            f"-f mpegts -omit_video_pes_length 0 {output_url}?localaddr=127.0.0.1&pkt_size=1316"
        )
    return (
        "ffmpeg -nostdin -v fatal -fflags nobuffer -flags low_delay -analyzeduration 500000 "
        f"{input_arguments} {FFMPEG_CODEC_ARGUMENTS[relay]} -muxdelay 0 -flush_packets 1 "
        + output_arguments
    ).split()


def measure_delays_ms(relay: str, input_url: str, output_url: str, scene: Array) -> list[float]:
    """Return the delay of each frame that arrives within `MEASUREMENT_S`."""
    height, width = scene.shape[:2]

    def draw_frame(index: int, _size: Size) -> Array:
        rgb = np.roll(scene, 2 * index, axis=1)
        rgb[:INDEX_HEIGHT] = streams.draw_indexed_frame(index, (width, INDEX_HEIGHT))
        return rgb

    with ExitStack() as stack:
        sender = streams.StreamSender(
            input_url, (width, height), frame_rate=FRAME_RATE_HZ, draw_frame=draw_frame
        )
        stack.enter_context(sender)
        streams.wait_until(lambda: len(sender.send_times_s) > 1)
        if relay != "Direct":
            command = build_relay_command(relay, input_url, output_url)
            process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
        receiver = LiveVideoSource(input_url if relay == "Direct" else output_url)
        stack.enter_context(receiver)
        if not receiver.read_frame(20):
            sys.exit(f"{relay} delivered no frame: {receiver.get_status().last_error}")
        start_s = time.monotonic() + WARM_UP_S
        clock_offset_s = time.time() - time.monotonic()
        delays_ms = []
        while (frame := receiver.read_frame(1)) and time.monotonic() < start_s + MEASUREMENT_S:
            arrived_s = frame.arrived_ns / 1e9 - clock_offset_s
            if arrived_s >= start_s:
                luma = frame.av_frame.to_ndarray()[:INDEX_HEIGHT, :, None]
                index = streams.read_frame_index(np.broadcast_to(luma, (INDEX_HEIGHT, width, 3)))
                delays_ms.append(1000 * (arrived_s - sender.send_times_s[index]))
        return delays_ms


def print_row(protocol: str, relay: str, delays_ms: list[float]) -> None:
    median_ms, percentile_95_ms = np.percentile(delays_ms, [50, 95])
    print(
        f"| {protocol} | {relay} | {median_ms:.0f} ms | {percentile_95_ms:.0f} ms | "
        f"{median_ms * FRAME_RATE_HZ / 1000:.1f} | {len(delays_ms) / MEASUREMENT_S:.0f} Hz |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, nargs=2, default=(1280, 720), metavar=("W", "H"))
    width, height = parser.parse_args().size
    if not shutil.which("ffmpeg"):
        sys.exit("ffmpeg is not on the PATH")
    scene = cv2.resize(SyntheticDrive((320, 240), "cdpd").render_frame(0, 1).hazy, (width, height))
    print(f"{width}x{height} H.264 at {FRAME_RATE_HZ} Hz on loopback\n")
    print("| Protocol | Relay | Median delay | 95th percentile | Median in frames | Output rate |")
    print("|---|---|---|---|---|---|")
    for relay in RELAYS:
        urls = streams.create_udp_url(), streams.create_udp_url()
        print_row("UDP", relay, measure_delays_ms(relay, *urls, scene))
    if not shutil.which("mediamtx"):
        sys.exit("mediamtx is not on the PATH, so RTSP was not measured")
    with TemporaryDirectory() as directory, streams.run_rtsp_server(Path(directory)) as server_url:
        for index, relay in enumerate(RELAYS):
            urls = f"{server_url}/input{index}", f"{server_url}/output{index}"
            print_row("RTSP", relay, measure_delays_ms(relay, *urls, scene))


if __name__ == "__main__":
    main()
