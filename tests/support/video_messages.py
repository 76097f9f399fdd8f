"""H.264 and H.265 packets, as a camera publishes them in CompressedImage messages."""

from fractions import Fraction

import av
import numpy as np

from dehaze.io.ros_messages import cdr

PERIOD_NS = 40_000_000


def create_moving_frames(count, size=(96, 64)):
    """Create frames of a texture that scrolls, so that each differs from all others."""
    width, height = size
    texture = np.random.default_rng(0).integers(60, 200, (height // 8, width + count, 1), np.uint8)
    texture = texture.repeat(8, 0).repeat(8, 1) + np.array([30, 10, 0], np.uint8)
    return [texture[:, 3 * index : 3 * index + width].copy() for index in range(count)]


def encode_packets(frames, codec="h264", parameters="bframes=0", pixel_format="yuv420p"):
    """Return (display index, bytes) in decoding order, with a keyframe every 8 frames."""
    name = "x264" if codec == "h264" else "x265"
    encoder = av.CodecContext.create(f"lib{name}", "w")
    encoder.height, encoder.width = frames[0].shape[:2]
    encoder.pix_fmt, encoder.time_base = pixel_format, Fraction(1, 25)
    common = "keyint=8:min-keyint=8:scenecut=0:b-adapt=0:qp=12:repeat-headers=1"
    common += ":log-level=none" if name == "x265" else ""
    encoder.options = {f"{name}-params": f"{common}:{parameters}"}
    packets = []
    for index, rgb in enumerate(frames):
        frame = av.VideoFrame.from_ndarray(rgb, "rgb24")
        frame.pts = index
        packets += encoder.encode(frame)
    return [(packet.pts, bytes(packet)) for packet in packets + encoder.encode()]


def create_video_messages(packets, image_format="h264"):
    """Create a message for each of `encode_packets`, stamped by its display index."""
    return [
        cdr.CompressedImage(
            cdr.Header(*divmod(index * PERIOD_NS, 10**9), "camera"), image_format, payload
        )
        for index, payload in packets
    ]
