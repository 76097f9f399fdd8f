"""Benchmark recording 720p RGB-D at 30 Hz from another process, and recovering that bag.

tests/isolated python benchmarks/recorder.py [--seconds 120] [--folder ON_THE_DISK_TO_TEST]
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import psutil
import typer
from rosbags.rosbag2 import Reader

from dehaze.io.bags.metadata import read_metadata
from dehaze.io.ros_messages import cdr
from dehaze.ros.common.transport import create_private_domain_environment

DEHAZE_COMMAND = [sys.executable, "-m", "dehaze"]
RATE_HZ = 30


def read_stamps_by_topic(bag: Path) -> dict[str, set[int]]:
    stamps = defaultdict(set)
    with Reader(bag) as reader:
        for connection, _, payload in reader.messages():
            stamps[connection.topic].add(cdr.read_header(payload).stamp_ns)
    return stamps


def time_recovery(name: str, split_paths: list[Path], directory: Path) -> None:
    """Time `dehaze recover` on a bag of `split_paths` in `directory`, with the last truncated."""
    directory.mkdir()
    for path in split_paths[:-1]:
        os.link(path, directory / path.name)
    truncated_path = shutil.copyfile(split_paths[-1], directory / split_paths[-1].name)
    os.truncate(truncated_path, truncated_path.stat().st_size * 9 // 10)
    size_gb = sum(path.stat().st_size for path in directory.iterdir()) / 1e9
    start_s = time.perf_counter()
    peak_bytes = 0
    process = psutil.Popen([*DEHAZE_COMMAND, "recover", str(directory)], stdout=subprocess.DEVNULL)
    # RSS is sampled, since a child's `ru_maxrss` starts at its parent's value.
    while process.poll() is None:
        peak_bytes = max(peak_bytes, process.memory_info().rss)
        time.sleep(0.01)
    if process.returncode:
        sys.exit("dehaze recover failed")
    seconds = time.perf_counter() - start_s
    print(
        f"recover {name}, {size_gb:.1f} GB: {seconds:.1f} s, peak memory {peak_bytes / 1e6:.0f} MB"
    )
    shutil.rmtree(directory)


def main(
    seconds: int = 120, directory: Annotated[Path | None, typer.Option("--folder")] = None
) -> None:
    os.environ.update(create_private_domain_environment())
    sim_parameters = f"width:=1280 height:=720 loop_frames:=30 count:={seconds * RATE_HZ}".split()
    with TemporaryDirectory(dir=directory) as temporary_directory:
        bag = Path(temporary_directory, "bag")
        recorder = subprocess.Popen([*DEHAZE_COMMAND, "record", "-o", str(bag)])
        try:
            options = [argument for value in sim_parameters for argument in ("-p", value)]
            sim_output = subprocess.check_output([*DEHAZE_COMMAND, "sim", "--ros-args", *options])
        finally:
            recorder.send_signal(signal.SIGINT)
            stop_time_s = time.monotonic()
            usage = os.wait4(recorder.pid, 0)[2]
        shutdown_s = time.monotonic() - stop_time_s
        sent_ns = json.loads(sim_output.splitlines()[-1])
        span_s = (sent_ns[-1] - sent_ns[0]) / 1e9
        print(f"sent {len(sent_ns)} frames at {(len(sent_ns) - 1) / span_s:.2f} Hz")
        print(f"peak memory {usage.ru_maxrss * 1024 / 1e6:.0f} MB, closed in {shutdown_s:.1f} s")
        print(f"CPU {(usage.ru_utime + usage.ru_stime) / span_s:.2f} of a core")
        print(f"bag {sum(path.stat().st_size for path in bag.iterdir()) / 1e9:.1f} GB", flush=True)
        for topic, stamps in read_stamps_by_topic(bag).items():
            print(f"{topic}: {len(set(sent_ns) - stamps)} missing")
        split_paths = [bag / name for name in read_metadata(bag)["relative_file_paths"]]
        time_recovery("the first file", split_paths[:1], Path(temporary_directory, "truncated"))
        time_recovery("the whole bag", split_paths, Path(temporary_directory, "truncated"))


if __name__ == "__main__":
    typer.run(main)
