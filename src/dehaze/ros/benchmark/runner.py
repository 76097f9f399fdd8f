"""An end-to-end benchmark: the simulator, a node and a sink as processes on a private domain."""

import ctypes
import importlib.util
import json
import os
import pickle
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dehaze.errors import DehazeError
from dehaze.io.ros_messages import cdr
from dehaze.ros.benchmark.preview_sink import PreviewRecording
from dehaze.ros.benchmark.sink import USAGE_INTERVAL_FRAMES, SinkMeasurements
from dehaze.ros.common.settings import OUTPUTS, VIDEO_ENVIRONMENT_PREFIX, SimSettings
from dehaze.ros.common.transport import TRANSPORT_VARIABLES, create_private_domain_environment

_POLL_PERIOD_S = 0.1
_STARTUP_TIMEOUT_S = 120
_PR_SET_PDEATHSIG = 1
_VIDEO_VARIABLE = "DEHAZE_VIDEO"
RELAY_COMMAND = ["dehaze.ros.benchmark.relay"]


def _format_ros_arguments(parameters: dict[str, Any]) -> list[str]:
    arguments = ["--ros-args"]
    for name, value in parameters.items():
        arguments += ["-p", f"{name}:={json.dumps(value)}"]
    return arguments


def build_node_command(**parameters: Any) -> list[str]:
    """Build the arguments of `python -m` that run the dehazing node with these ROS parameters."""
    # Under the default threshold, frames with thin haze would pass through at almost no cost.
    parameters = {"detect_threshold": 0.0} | parameters
    # The node would warn of a missing camera while the simulator is still rendering.
    return ["dehaze", "node", *_format_ros_arguments(parameters), "--log-level", "dehaze:=error"]


@dataclass
class NodeBenchmarkResult:
    metrics: dict[str, float]
    frames: dict[int, bytes]
    """The last serialised images received, keyed by their index among the published frames."""
    history: list[tuple[float, float]]
    """For each frame, its latency in ms and the latest sample of the node's memory in MB."""


@contextmanager
def _run_module(command: list[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    prctl = ctypes.CDLL(None).prctl
    with subprocess.Popen(
        [sys.executable, "-m", *command],
        # The kernel terminates the child even if this process is killed.
        preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, int(signal.SIGTERM)),
        **options,
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def _create_environment() -> dict[str, str]:
    # The user's DDS profile may name other hosts as peers.
    inherited = {key: value for key, value in os.environ.items() if key not in TRANSPORT_VARIABLES}
    return inherited | create_private_domain_environment()


def _wait_until_ready(node: subprocess.Popen[bytes], sink: subprocess.Popen[bytes]) -> None:
    assert sink.stdout
    deadline_s = time.monotonic() + _STARTUP_TIMEOUT_S
    while not select.select([sink.stdout], [], [], _POLL_PERIOD_S)[0]:
        if node.poll() is not None:
            raise DehazeError("the node did not start: its error message is above")
        if time.monotonic() > deadline_s:
            raise DehazeError("the node's output was not discovered: run `dehaze doctor`")


def run_node_benchmark(
    node_command: list[str],
    sim_settings: SimSettings,
    max_retained_frames: int = 0,
    while_rendering: Callable[[], None] = lambda: None,
    extra_topics: Sequence[str] = (),
) -> NodeBenchmarkResult:
    """Send simulated frames through a node. Latency is from the frame's stamp to the sink.

    Args:
        node_command: The result of `build_node_command`, or `RELAY_COMMAND`.
        sim_settings: The simulator's parameters. `count` must be above 0.
        max_retained_frames: The number of most recent output images to return.
        while_rendering: Called while the simulator renders, before the measurement starts.
        extra_topics: Further outputs to subscribe to, so that the node computes them.

    Raises:
        DehazeError: A process failed or was interrupted, or too few frames arrived.
    """
    environment = _create_environment()
    launch_time_s = time.monotonic()
    with tempfile.TemporaryDirectory() as directory:
        measurements_path = Path(directory, "measurements")
        stamps_path = Path(directory, "stamps")
        with ExitStack() as stack:

            def start_process(command: list[str], **options: Any) -> subprocess.Popen[bytes]:
                return stack.enter_context(_run_module(command, env=environment, **options))

            node = start_process(node_command)
            sink_arguments = map(str, (measurements_path, node.pid, max_retained_frames))
            sink = start_process(
                ["dehaze.ros.benchmark.sink", *sink_arguments, *extra_topics],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
            _wait_until_ready(node, sink)
            simulator = start_process(
                ["dehaze", "sim", *_format_ros_arguments(asdict(sim_settings))],
                stdout=stack.enter_context(stamps_path.open("w")),
            )
            while_rendering()
            # On EOF the sink subscribes, then the lazy node does, and then the simulator starts.
            assert sink.stdin
            sink.stdin.close()
            while all(process.poll() is None for process in (simulator, node, sink)):
                time.sleep(_POLL_PERIOD_S)
        stamps_json = stamps_path.read_text()
        if simulator.returncode or node.returncode or sink.returncode or not stamps_json:
            raise DehazeError("a benchmark process exited early: any error message is above")
        with measurements_path.open("rb") as file:
            measurements = SinkMeasurements(**pickle.load(file))
        stamps_ns = json.loads(stamps_json.splitlines()[-1])
        return _compute_result(measurements, stamps_ns, launch_time_s)


def record_video_previews(video: str, model: str, max_frame_count: int) -> PreviewRecording:
    """Play a video through the node, and return its previews.

    Args:
        video: A value of the node's `video` parameter.
        model: A shipped model, or the path of an export.
        max_frame_count: The number of previews after which to stop.

    Raises:
        DehazeError: A process or the video failed, or no preview arrived.
    """
    environment = _create_environment()
    if not video.startswith(VIDEO_ENVIRONMENT_PREFIX):
        environment[_VIDEO_VARIABLE] = video
        video = VIDEO_ENVIRONMENT_PREFIX + _VIDEO_VARIABLE
    node_command = build_node_command(model=model, video=video, jpeg_quality=95)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "previews")
        sink_command = ["dehaze.ros.benchmark.preview_sink", str(path), str(max_frame_count)]
        with (
            _run_module(node_command, env=environment) as node,
            _run_module(sink_command, env=environment) as sink,
        ):
            while node.poll() is None and sink.poll() is None:
                time.sleep(_POLL_PERIOD_S)
        if node.returncode or sink.returncode:
            raise DehazeError("a demo process exited early: its error message is above")
        with path.open("rb") as file:
            recording = PreviewRecording(**pickle.load(file))
    if recording.has_failed or not recording.messages:
        reason = recording.status.get("message", "it published no diagnostics")
        raise DehazeError(f"the node could not play the video: {reason}")
    return recording


def _compute_result(
    measurements: SinkMeasurements, stamps_ns: list[int], launch_time_s: float
) -> NodeBenchmarkResult:
    arrivals_ns = measurements.arrivals_ns
    if len(measurements.usage_samples) < 2:
        raise DehazeError(f"only {len(arrivals_ns)} frames were received: run `dehaze doctor`")
    times_s, cpu_times_s, memory_mb = zip(*measurements.usage_samples, strict=True)
    latencies_ms = [(arrived_ns - stamp_ns) / 1e6 for stamp_ns, arrived_ns in arrivals_ns.items()]
    duration_ns = max(arrivals_ns.values()) - min(arrivals_ns.values())
    cpu_s = cpu_times_s[-1] - cpu_times_s[0]
    metrics = {
        "delivered %": 100 * len(arrivals_ns) / len(stamps_ns),
        "Hz": (len(arrivals_ns) - 1) / duration_ns * 1e9,
        "median ms": float(np.median(latencies_ms)),
        "p99 ms": float(np.percentile(latencies_ms, 99)),
        "cores": cpu_s / (times_s[-1] - times_s[0]),
        "CPU ms a frame": 1000 * cpu_s / ((len(times_s) - 1) * USAGE_INTERVAL_FRAMES),
        "MB": max(memory_mb),
        "ready s": measurements.ready_time_s - launch_time_s,
    }
    indices = {stamp_ns: index for index, stamp_ns in enumerate(stamps_ns)}
    frames = {
        indices[cdr.read_header(message).stamp_ns]: message
        for message in measurements.retained_messages
    }
    history = [
        (latency_ms, memory_mb[index // USAGE_INTERVAL_FRAMES])
        for index, latency_ms in enumerate(latencies_ms)
    ]
    return NodeBenchmarkResult(metrics, frames, history)


def benchmark_variants(
    node_command: list[str], sim_settings: SimSettings
) -> dict[str, dict[str, float]]:
    """Benchmark the node with other encodings, with a fast camera, and with each extra output.

    Returns:
        The metrics of each variant, keyed by its label.
    """
    cameras = {
        f"{encoding} camera": replace(sim_settings, encoding=encoding)
        for encoding in ("bgr8", "rgb16", "jpeg", "h264")
    }
    # At this speed the network has to run on nearly every frame.
    cameras["camera at 3 m/s"] = replace(sim_settings, loop_frames=30, shuttle_frames=0)
    metrics = {
        label: run_node_benchmark(node_command, settings).metrics
        for label, settings in cameras.items()
    }
    topics = [topic for topic in OUTPUTS if topic not in ("dehazed/image", "dehazed/camera_info")]
    if not importlib.util.find_spec("sensor_msgs_py"):
        topics.remove("dehazed/points")
    for topic in topics:
        result = run_node_benchmark(node_command, sim_settings, extra_topics=[topic])
        metrics[f"with {topic}"] = result.metrics
    return metrics
