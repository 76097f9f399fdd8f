"""Synthetic depth for photographs without measured depth.

Each function in `GEOMETRIES` takes a random generator and uint8 RGB, and returns depth in metres at
the image's size.
"""

from collections.abc import Callable

import cv2
import numpy as np

from dehaze.imaging.arrays import Array, get_image_size
from dehaze.synthesis.noise import Rng, generate_smooth_noise, get_coordinate_grid


def generate_pipe_depth(rng: Rng, rgb: Array) -> Array:
    """Return a cylinder whose vanishing point, 1.3 to 3 m away, is the darkest image region."""
    size = get_image_size(rgb)
    x, y = get_coordinate_grid(size)
    coarse = cv2.resize(
        cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), (32, 24), interpolation=cv2.INTER_AREA
    )
    luma = cv2.GaussianBlur(coarse.astype(np.float32), (0, 0), rng.uniform(1, 3.5))
    coarse_x, coarse_y = get_coordinate_grid((32, 24))
    # Corners are dark from vignetting, not from distance.
    center_weighted = luma + (coarse_x**2 + coarse_y**2) * rng.uniform(0, 25)
    column, row = cv2.minMaxLoc(center_weighted)[2]
    dx = x - float(coarse_x[0, column]) - rng.normal(0, 0.03)
    dy = (y - float(coarse_y[row, 0]) - rng.normal(0, 0.03)) * rng.uniform(0.42, 0.95)
    wall_m = (dx**2 + dy**2 + 1e-4) ** (-rng.uniform(0.42, 0.55)) * rng.uniform(0.25, 0.55)
    far_m = rng.uniform(1.3, 3.0)
    sharpness = rng.uniform(1.5, 7)
    depth_m = (wall_m**-sharpness + far_m**-sharpness) ** (-1 / sharpness)
    if rng.random() < 0.3:
        # Under a lamp, darker pixels are farther. This recovers shape that a cylinder lacks.
        relative_luma = (cv2.resize(luma, size) + 25) / (float(luma.mean()) + 25)
        depth_m = np.minimum(depth_m * relative_luma ** -rng.uniform(0.1, 0.5), far_m)
    return depth_m


def segment_regions(rng: Rng, rgb: Array, region_count: int) -> Array:
    """Return watershed labels from 1 to `region_count`, whose borders follow the image's edges."""
    height, width = rgb.shape[:2]
    seeds = np.zeros((height + 2, width + 2), np.int32)
    for index in range(region_count * 3):
        x = int(rng.integers(width)) + 1
        y = int(rng.integers(height)) + 1
        cv2.circle(seeds, (x, y), width // 40, index % region_count + 1, -1)
    labels = cv2.watershed(cv2.copyMakeBorder(rgb, 1, 1, 1, 1, cv2.BORDER_REPLICATE), seeds)
    labels = np.maximum(labels, 0).astype(np.uint8)
    return np.where(labels > 0, labels, cv2.dilate(labels, np.ones((3, 3), np.uint8)))[1:-1, 1:-1]


def _generate_layered_depth(
    rng: Rng, rgb: Array, vertical_slope: float, layer_probability: float
) -> Array:
    """Return relative depth around 1: a surface that recedes upwards, with offset regions."""
    size = get_image_size(rgb)
    x, y = get_coordinate_grid(size)
    log_depth = generate_smooth_noise(rng, size, rng.uniform(0.5, 2.5)) * rng.uniform(0, 0.22)
    log_depth += x * rng.normal(0, 0.12) - y * vertical_slope
    if rng.random() < layer_probability:
        region_count = int(rng.integers(2, 6))
        region_offsets = rng.normal(0, rng.uniform(0.08, 0.35), region_count + 1).astype(np.float32)
        log_depth += cv2.blur(region_offsets[segment_regions(rng, rgb, region_count)], (2, 2))
    return np.exp(log_depth)


def generate_room_depth(rng: Rng, rgb: Array) -> Array:
    """Return the depth of surfaces and objects within a few metres."""
    return _generate_layered_depth(rng, rgb, rng.normal(0.2, 0.2), 0.7) * rng.uniform(0.7, 2.0)


def generate_ground_depth(rng: Rng, rgb: Array) -> Array:
    """Return the depth of terrain seen from a drone, a few hundred metres away."""
    return _generate_layered_depth(rng, rgb, abs(rng.normal(0.2, 0.3)), 0.35) * rng.uniform(90, 330)


def generate_vista_depth(rng: Rng, rgb: Array) -> Array:
    """Return the depth of a view to the horizon, with a large far-to-near ratio."""
    size = get_image_size(rgb)
    x, y = get_coordinate_grid(size)
    inverse_depth = np.maximum(y + x * rng.normal(0, 0.12) + rng.uniform(0.1, 1.2), 0)
    if rng.random() < 0.4:
        # Along a road or a cutting, both sides are near as well.
        inverse_depth = inverse_depth + np.maximum(
            np.abs(x - rng.normal(0, 0.25)) - 0.2, 0
        ) * rng.uniform(0.3, 1.5)
    log_depth = -np.log(inverse_depth + rng.uniform(0.15, 0.6))
    region_count = int(rng.integers(4, 12))
    labels = segment_regions(rng, rgb, region_count)
    upright = log_depth.copy()
    for label in range(1, region_count + 1):
        region = labels == label
        if region.any() and rng.random() < 0.4:
            # An upright object, such as a building or a tree, has the depth of its base.
            upright[region] = log_depth[region].min() - rng.exponential(0.3)
    return np.exp(cv2.blur(upright, (2, 2))) * rng.uniform(90, 330)


GEOMETRIES: dict[str, Callable[[Rng, Array], Array]] = {
    "pipe": generate_pipe_depth,
    "room": generate_room_depth,
    "ground": generate_ground_depth,
    "vista": generate_vista_depth,
}
