"""Test videos with the overlays of a crawler's recorder."""

import av
import cv2
import numpy as np


def write_video(path, images, rate=5):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate, {"crf": "14", "preset": "ultrafast"})
        for index, rgb in enumerate(images):
            if not index:
                stream.codec_context.height, stream.codec_context.width = rgb.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, "rgb24")))
        container.mux(stream.encode())
    return path


def add_overlay(rgb, distance_m):
    """Add black bars at the sides, and a distance counter in a black box."""
    height, width = rgb.shape[:2]
    frame = np.pad(rgb, ((0, 0), (width // 10,) * 2, (0, 0)))
    frame[height * 7 // 10 : height * 8 // 10, width // 4 : width * 3 // 4] = 0
    text_origin = width // 4 + 4, height * 78 // 100
    cv2.putText(frame, f"DIST {distance_m:05.2f} m", text_origin, 0, width / 560, (255,) * 3, 2)
    return frame


def make_wall_texture(seed, width=160):
    cells = np.random.default_rng(seed).integers(20, 236, (15, width // 8, 3), dtype=np.uint8)
    return cv2.resize(cells, (width, 120), interpolation=cv2.INTER_CUBIC)
