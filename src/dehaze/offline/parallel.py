"""Concurrent processing of images, within the memory that one large image needs."""

import os
import warnings
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from PIL import Image

_MAX_PENDING_PIXELS = 42_000_000
_MAX_THREADS = 8
T = TypeVar("T")


def _count_pixels(path: Path) -> int:
    """Read the header. If it is unreadable, return the limit, so that the image runs alone."""
    if not path.is_file():
        return 0
    try:
        with Image.open(path) as image:
            return image.width * image.height
    except Exception:  # Pillow raises many types on a corrupt file. The task reports the error.
        return _MAX_PENDING_PIXELS


def submit_images(
    process_image: Callable[[Path], T], paths: list[Path]
) -> Generator[tuple[Path, Future[T]], None, None]:
    """Run `process_image` on a thread pool, with a bounded number of pixels in flight.

    Args:
        process_image: The task for one image.
        paths: The image files.

    Yields:
        Each path with its future, in input order. The bound holds only if the caller waits for
        each future before it advances the generator.
    """
    thread_count = min(len(os.sched_getaffinity(0)), _MAX_THREADS)
    pending: deque[tuple[Path, Future[T], int]] = deque()
    # Warning filters are process-wide, so changes made by the worker threads would race.
    with warnings.catch_warnings(), ThreadPoolExecutor(thread_count) as pool:
        warnings.simplefilter("ignore")
        for path in paths:
            pixel_count = _count_pixels(path)
            while pending and (
                len(pending) > thread_count
                or pixel_count + sum(count for *_, count in pending) > _MAX_PENDING_PIXELS
            ):
                yield pending.popleft()[:2]
            pending.append((path, pool.submit(process_image, path), pixel_count))
        yield from (task[:2] for task in pending)
