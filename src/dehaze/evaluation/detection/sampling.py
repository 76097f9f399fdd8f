"""Blocks of correlated images, for bootstrap resampling and for the held-out confirmation."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dehaze.data.grouping import group_by_name
from dehaze.evaluation.ranking import MIN_GROUPS
from dehaze.imaging.arrays import Array

_RESAMPLE_COUNT = 1000
_MAX_BOOTSTRAP_BLOCK_COUNT = 40
_MAX_SPLIT_BLOCK_COUNT = 10
# Roboflow renames `frame.jpg`, and each augmented copy of it, to `frame_jpg.rf.<hash>.jpg`.
_ROBOFLOW_SUFFIX = re.compile(r"(_[A-Za-z]{3,4})?\.rf\.\w+(?=\.\w+$)")


def identify_recordings(paths: Sequence[Path]) -> Array:
    """Return each image's recording index, numbered in order of first occurrence."""
    originals = [path.with_name(_ROBOFLOW_SUFFIX.sub("", path.name)) for path in paths]
    indices: dict[str, int] = {}
    return np.array([indices.setdefault(name, len(indices)) for name in group_by_name(originals)])


def _assign_blocks(recordings: Array, min_recording_count: int, max_block_count: int) -> Array:
    """Return each image's block of consecutive recordings or, if those are too few, of images."""
    units = np.unique(recordings, return_inverse=True)[1]
    if units.max() + 1 < min_recording_count:
        units = np.arange(len(recordings))
    unit_count = int(units.max()) + 1
    return units * min(unit_count, max_block_count) // unit_count


def draw_resamples(recordings: Array) -> tuple[Array, Array]:
    """Draw a seeded block bootstrap.

    Args:
        recordings: Each image's recording index, with the images in natural name order.

    Returns:
        Each image's block, and [1 + resamples, blocks] multiplicities. The first row is all ones.
    """
    blocks = _assign_blocks(recordings, MIN_GROUPS, _MAX_BOOTSTRAP_BLOCK_COUNT)
    count = blocks.max() + 1
    rng = np.random.default_rng(0)
    resamples = rng.multinomial(count, np.full(count, 1 / count), _RESAMPLE_COUNT)
    return blocks, np.vstack([np.ones(count, int), resamples])


def compute_interval(values: Array) -> tuple[float, float]:
    """Return the 95 % interval of a statistic under the weights of `draw_resamples`."""
    low, high = np.percentile(values[1:], [2.5, 97.5])
    return float(low), float(high)


def split_recordings(recordings: Array, haze_levels: Array) -> tuple[Array, Array]:
    """Split images into two parts with similar haze, dividing a recording only if it is alone.

    Args:
        recordings: Each image's recording index, with the images in natural name order.
        haze_levels: Each image's haze level.

    Returns:
        The image indices of each part.
    """
    blocks = _assign_blocks(recordings, 2, _MAX_SPLIT_BLOCK_COUNT if recordings.any() else 2)
    block_levels = np.bincount(blocks, haze_levels) / np.bincount(blocks)
    is_first = np.isin(blocks, np.argsort(-block_levels, kind="stable")[::2])
    return np.flatnonzero(is_first), np.flatnonzero(~is_first)
