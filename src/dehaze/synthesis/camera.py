"""Sensor effects that follow the haze: exposure, light colour, compression and depth errors."""

import math
from dataclasses import replace

import cv2
import numpy as np

from dehaze.imaging.arrays import Array, Size, get_image_size
from dehaze.synthesis.haze import HazeField
from dehaze.synthesis.noise import (
    Rng,
    generate_smooth_noise,
    get_coordinate_grid,
    sample_white_noise,
)


def sample_light_color(rng: Rng) -> Array:
    """Return RGB gains with a maximum of 1, mostly those of a warm lamp or of smog."""
    warmth = (
        rng.uniform(0.1, rng.choice([0.9, 0.9, 2.8]))
        if rng.random() < 0.75
        else -rng.uniform(0.1, 0.8)
    )
    gains = np.exp(-warmth * np.array([0, rng.uniform(0.15, 0.45), 1]) + rng.normal(0, 0.03, 3))
    return gains / gains.max()


def generate_dusk_light(rng: Rng, size: Size) -> Array:
    """Return an RGB gain map that falls off from the sky or a lamp, locally to black."""
    x, y = get_coordinate_grid(size)
    squared_distance = (x - rng.normal(0, 0.4)) ** 2 * rng.uniform(0.1, 1) + (
        y - rng.normal(-0.4, 0.4)
    ) ** 2
    light = np.exp(-squared_distance * rng.uniform(0.2, 1.6)) * rng.uniform(0.6, 1)
    return cv2.merge([light] * 3)


def add_jpeg_artifacts(rng: Rng, rgb: Array) -> Array:
    """Encode and decode uint8 `rgb` as a JPEG of quality 85 to 98."""
    quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(85, 99))]
    bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
    decoded = cv2.imdecode(cv2.imencode(".jpg", bgr, quality)[1], cv2.IMREAD_COLOR)
    assert decoded is not None
    return cv2.cvtColor(decoded, cv2.COLOR_BGR2RGB)


def simulate_depth_sensor(rng: Rng, depth_m: Array) -> Array:
    """Return `depth_m` with a depth camera's noise and holes. Holes are 0."""
    size = get_image_size(depth_m)
    measured = depth_m * (1 + sample_white_noise(rng, depth_m.shape) * rng.uniform(0, 0.025))
    if rng.random() < 0.8:
        threshold = rng.uniform(0.6, 2.0) if rng.random() < 0.85 else rng.uniform(-1, 0.6)
        measured *= generate_smooth_noise(rng, size, rng.uniform(4, 22)) < threshold
    if rng.random() < 0.15:
        measured *= depth_m < float(depth_m.max()) * rng.uniform(0.5, 1)
    if rng.random() < 0.15:
        measured *= sample_white_noise(rng, depth_m.shape) < rng.uniform(0.3, 2)
    if rng.random() < 0.3:
        gradient = cv2.morphologyEx(depth_m, cv2.MORPH_GRADIENT, np.ones((2, 3), np.uint8))
        measured *= gradient < depth_m * rng.uniform(0.15, 0.4)
    if rng.random() < 0.2:
        measured[:, : rng.integers(size[0] // 10)] = 0
    return measured


def misalign_depth(rng: Rng, depth_m: Array) -> Array:
    """Shift and scale `depth_m`, like a sensor that is not registered to the colour camera."""
    width, height = size = get_image_size(depth_m)
    heading = rng.uniform(0, 2 * np.pi)
    shift = rng.uniform(0.04, 0.2)
    warp = cv2.getRotationMatrix2D(
        (width / 2, height / 2), 0, rng.choice([1, rng.uniform(0.7, 1.2)])
    )
    warp[:, 2] += shift * width * np.cos(heading), shift * height * np.sin(heading)
    border = int(rng.choice([cv2.BORDER_REPLICATE, cv2.BORDER_CONSTANT, cv2.BORDER_WRAP]))
    return cv2.warpAffine(depth_m, warp, size, flags=cv2.INTER_NEAREST, borderMode=border)


def apply_auto_exposure(rng: Rng, clear: Array, haze: HazeField) -> HazeField:
    """Fold the camera's exposure reduction for bright haze into the haze parameters.

    Scaling the hazy image by an exposure below 1 equals a larger optical depth with a dimmer
    airlight.

    Args:
        rng: Random generator.
        clear: Float32 RGB scene, whose mean sets the target brightness.
        haze: The haze before the exposure change.

    Returns:
        The haze for which `apply_haze` gives the dimmed image.
    """
    transmission = np.exp(-haze.optical_depth)
    clear_mean = float(clear.mean())
    mean_transmission = float(transmission.mean())
    hazy_mean = clear_mean * mean_transmission + float(haze.airlight.mean()) * (
        1 - mean_transmission
    )
    exposure = float(np.clip(clear_mean * rng.uniform(1, 1.4) / (hazy_mean + 1e-3), 0.55, 0.99))
    airlight_gain = exposure * (1 - transmission) / (1 - exposure * transmission)
    return replace(
        haze,
        optical_depth=haze.optical_depth - math.log(exposure),
        airlight=haze.airlight * cv2.merge([airlight_gain] * 3),
    )
