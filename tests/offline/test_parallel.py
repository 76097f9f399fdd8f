import os
import threading
import time

from PIL import Image

from dehaze.offline import parallel


def test_concurrency_is_bounded_by_pixel_count(tmp_path, monkeypatch):
    monkeypatch.setattr(parallel, "_MAX_PENDING_PIXELS", 250)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(4))
    pixel_counts = {
        tmp_path / f"{index}.png": side**2 for index, side in enumerate([10, 10, 10, 30, 5, 5, 5])
    }
    for path, pixel_count in pixel_counts.items():
        Image.new("L", (pixel_count, 1)).save(path)
    active_paths = set()
    snapshots = []
    barrier = threading.Barrier(2, timeout=20)

    def process_image(path):
        active_paths.add(path)
        if path.stem in "01":
            barrier.wait()
        time.sleep(0.01)
        snapshots.append([pixel_counts[other] for other in active_paths.copy()])
        active_paths.remove(path)
        return path

    assert [
        future.result() for _, future in parallel.submit_images(process_image, list(pixel_counts))
    ] == list(pixel_counts)
    assert all(sum(snapshot) <= 250 or len(snapshot) == 1 for snapshot in snapshots)
