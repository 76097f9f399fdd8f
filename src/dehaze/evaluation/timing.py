"""Interleaved timing of dehazing methods, so that their ratios come from one run."""

import copy
import functools
import itertools
import time
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np

from dehaze.evaluation.methods import CLAHE, DehazingMethod, create_method
from dehaze.imaging.arrays import Size
from dehaze.synthesis.drive import DriveFrame, SyntheticDrive, make_ping_pong_loop

SIZES = (320, 240), (720, 576), (1280, 720), (1283, 719), (1920, 1080), (3840, 2160)
_FRAME_COUNT = 16
_LOOP_FRAME_COUNT = 120
_ROUND_COUNT = 7
# Each method runs for this long at a time, since alternating per frame would evict CPU caches.
_ROUND_DURATION_S = 0.1
Workload = Callable[[DriveFrame], Any]


@functools.cache
def _render_frames() -> list[DriveFrame]:
    drive = SyntheticDrive((640, 360))
    return [drive.render_frame(index, _LOOP_FRAME_COUNT) for index in range(_FRAME_COUNT)]


def _make_inputs(size: Size) -> list[DriveFrame]:
    return make_ping_pong_loop(
        [DriveFrame(*(cv2.resize(part, size) for part in frame)) for frame in _render_frames()]
    )


def _create_workloads(method: DehazingMethod) -> dict[str, Workload]:
    name, dehazer = method.name, method.dehazer
    workloads: dict[str, Workload] = {name: lambda frame: method.run(frame.hazy, None)}
    if method.reads_depth:
        workloads[f"{name} with depth"] = lambda frame: method.run(frame.hazy, frame.depth_m)
    if dehazer is None or dehazer.card.head != "maps":
        return workloads
    stream, depth_stream = dehazer.stream(), dehazer.stream()
    workloads[f"{name}, stream"] = lambda frame: stream(frame.hazy)
    if method.reads_depth:
        workloads[f"{name}, stream with depth"] = lambda frame: depth_stream(
            frame.hazy, frame.depth_m
        )
    in_fog, in_clear_air = copy.copy(dehazer), copy.copy(dehazer)
    in_fog.look = in_clear_air.look = "detect"
    # The correction must be fully active, whatever haze level the model reads.
    in_fog.detect_threshold = 0
    foggy_stream, clear_stream = in_fog.stream(), in_clear_air.stream()
    workloads[f"{name}, detect stream"] = lambda frame: foggy_stream(frame.hazy)
    workloads[f"{name}, detect stream in clear air"] = lambda frame: clear_stream(frame.clear)
    return workloads


def time_methods(methods: list[DehazingMethod], size: Size) -> dict[str, dict[str, Any]]:
    """Measure the time per frame of each method, on single frames and on a stream.

    Args:
        methods: The methods. CLAHE and a plain copy are added as baselines.
        size: The frames' width and height.

    Returns:
        By workload name: the mean wall and CPU time, and the mean and the 95th percentile of the
        wall time relative to CLAHE's mean.
    """
    workloads: dict[str, Workload] = {"copy": lambda frame: frame.hazy.copy()}
    for method in (create_method(CLAHE), *methods):
        workloads |= _create_workloads(method)
    frames = _make_inputs(size)
    inputs = {name: itertools.cycle(frames) for name in workloads}
    wall_times_s: dict[str, list[float]] = {name: [] for name in workloads}
    cpu_times_s = dict.fromkeys(workloads, 0.0)
    for _ in range(_ROUND_COUNT):
        for name, workload in workloads.items():
            # Warm up the caches. A network slower than one round does so only once.
            if not wall_times_s[name] or wall_times_s[name][-1] < _ROUND_DURATION_S:
                workload(next(inputs[name]))
            cpu_start_s = time.process_time()
            deadline_s = time.perf_counter() + _ROUND_DURATION_S
            while (start_s := time.perf_counter()) < deadline_s:
                workload(next(inputs[name]))
                wall_times_s[name].append(time.perf_counter() - start_s)
            cpu_times_s[name] += time.process_time() - cpu_start_s
    # Means, since a median would omit the frames on which a stream runs the backbone.
    clahe_s = float(np.mean(wall_times_s[CLAHE]))
    return {
        name: {
            "wall ms": float(np.mean(times_s)) * 1000,
            "CPU ms": cpu_times_s[name] / len(times_s) * 1000,
            "of CLAHE": float(np.mean(times_s)) / clahe_s,
            "slowest of CLAHE": float(np.percentile(times_s, 95)) / clahe_s,
        }
        for name, times_s in wall_times_s.items()
    }
