"""Scene augmentations, which derive many clear scenes from a few photographs.

Images are float32 RGB from 0 to 1 unless a docstring says otherwise.
"""

import math

import cv2
import numpy as np

from dehaze.imaging.arrays import Array, Size, get_image_size
from dehaze.synthesis.geometry import segment_regions
from dehaze.synthesis.noise import Rng, generate_smooth_noise, get_coordinate_grid

_LUMA_WEIGHTS = np.array([0.3, 0.59, 0.11])


def remove_overlay(rgb: Array) -> Array:
    """Crop a uint8 CCTV frame to the band between its text lines, and inpaint captions in it.

    Synthetic haze over text would reveal the haze density, whereas a crawler draws its text over
    the haze.
    """
    height, width = rgb.shape[:2]
    band = rgb[int(height * 0.2) : int(height * 0.82), int(width * 0.045) : int(width * 0.955)]
    gray = cv2.cvtColor(band, cv2.COLOR_RGB2GRAY)
    kernel = np.ones((max(3, width // 64),) * 2, np.uint8)
    text_mask = (cv2.dilate(gray, kernel) > 200) & (cv2.erode(gray, kernel) < 20)
    line_kernel = np.ones((max(1, height // 60), max(1, width // 14)), np.uint8)
    line_mask = cv2.morphologyEx(
        cv2.dilate(text_mask.astype(np.uint8), kernel), cv2.MORPH_OPEN, line_kernel
    )
    if not line_mask.any():
        return np.ascontiguousarray(band)
    return cv2.inpaint(
        np.ascontiguousarray(band),
        cv2.dilate(line_mask, kernel, iterations=2),
        3,
        cv2.INPAINT_TELEA,
    )


def sample_crop_window(rng: Rng, size: Size, min_fraction: float) -> tuple[slice, slice]:
    """Return the row and column slices of a random crop of an image of `size`.

    The crop's scale is from `min_fraction` to 1, and each side is then jittered by 0.85 to 1.2.
    """
    fraction = rng.uniform(min_fraction, 1)
    window = []
    for side in size[::-1]:
        length = max(1, round(side * min(1, fraction * rng.uniform(0.85, 1.2))))
        start = int(rng.integers(side - length + 1))
        window.append(slice(start, start + length))
    return window[0], window[1]


def remove_veil(rng: Rng, rgb: Array) -> Array:
    """Subtract the image's black level, since most real sewer video already has a veil."""
    subsampled = rgb[::2, ::2].reshape(-1, 3).T
    rank = int(subsampled.shape[1] * rng.uniform(0.001, 0.012))
    black = np.partition(subsampled, rank, axis=1)[:, rank].astype(np.float64)
    if rng.random() < 0.5:
        black[:] = black.min()
    # Leave a small offset, so that the shadows of a dehazed frame do not clip.
    black = np.minimum(black - rng.uniform(0, 0.028), min(black.min(), 0.3) + 0.06)
    gain = 1 / (1 - black)
    return np.maximum(cv2.transform(rgb, np.column_stack([np.diag(gain), -black * gain])), 0)


def jitter_color(rng: Rng, rgb: Array, indoors: bool) -> Array:
    """Randomise the tone curve, saturation, white balance and exposure."""
    saturation = rng.uniform(0.45, 1.3)
    matrix = saturation * np.eye(3) + (1 - saturation) * _LUMA_WEIGHTS[None]
    if rng.random() < (0.25 if indoors else 0.08):
        matrix = matrix[rng.permutation(3)]
    matrix *= np.exp(rng.normal(0, 0.04, (3, 1)) + rng.normal(0, 0.16))
    toned = cv2.pow(rgb, float(np.exp(rng.normal(0.12 if indoors else 0, 0.18))))
    return np.clip(cv2.transform(toned, matrix), 0, 1)


def adjust_exposure(rng: Rng, rgb: Array, outdoors: bool) -> Array:
    """Scale the highlights to near white and, if `outdoors`, map the mean to mid-grey."""
    subsampled = rgb[::4, ::4].ravel()
    rank = -1 - subsampled.size // 150
    highlight = float(np.partition(subsampled, rank)[rank])
    exposed = np.minimum(rgb * min(rng.uniform(0.8, 1.15) / (highlight + 1e-3), 2.5), 1)
    if not outdoors:
        return exposed
    mean_level = float(np.clip(exposed.mean(), 0.02, 0.9))
    gamma = math.log(rng.uniform(0.34, 0.48)) / math.log(mean_level)
    return cv2.pow(exposed, float(np.clip(gamma, 0.65, 1.3)))


def _downsample_mask(supersampled: Array, size: Size) -> Array:
    """Downsample a uint8 mask drawn at twice `size` to an antialiased alpha from 0 to 1."""
    return cv2.resize(supersampled, size, interpolation=cv2.INTER_AREA).astype(np.float32) / 255


def add_windows(rng: Rng, rgb: Array) -> Array:
    """Add windows and lamps with values above 1, and dim the room as auto exposure would."""
    width, height = size = get_image_size(rgb)
    panes = np.zeros((height * 2, width * 2), np.uint8)
    extent = np.array([width, height]) * 2
    for _ in range(rng.integers(1, 4)):
        half_size = rng.uniform(0.2, 1, 2) * rng.choice([0.04, 0.12, 0.25]) * (0.8, 1.2)
        corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * half_size
        corners[:, 1] += corners[:, 0] * rng.normal(0, 0.25)
        outline = (corners + rng.uniform(0, (1, 0.6))) * extent
        cv2.fillConvexPoly(panes, outline.astype(np.int32), 255)
    for bars in (panes, panes.T):
        if rng.random() < 0.5:
            bar_spacing = int(rng.integers(5, 50))
            bars[np.arange(len(bars)) % bar_spacing < rng.integers(1, 4)] = 0
    light = _downsample_mask(panes, size)
    spill = cv2.blur(light, (width // 5 | 1,) * 2) * rng.uniform(0, 2)
    room = rgb * cv2.merge([rng.uniform(0.4, 1) + spill] * 3)
    return room + cv2.merge([light * rng.uniform(0.9, 1.8)] * 3)


def _generate_object_mask(rng: Rng, size: Size) -> Array:
    """Return the antialiased mask of a slab, a rock or a few struts."""
    mask = np.zeros((size[1] * 2, size[0] * 2), np.uint8)
    extent = np.array(mask.shape[::-1])
    if rng.random() < 0.3:
        for ends in (rng.uniform(-0.2, 1.2, (rng.integers(1, 5), 2, 2)) * extent).astype(np.int32):
            cv2.polylines(mask, [ends], False, 255, int(rng.integers(2, max(3, size[0] // 7))))
    else:
        corners = rng.random(2) + rng.uniform(-1, 1, (rng.integers(4, 9), 2)) * rng.uniform(
            0.15, 0.6
        )
        cv2.fillConvexPoly(mask, cv2.convexHull((corners * extent).astype(np.int32)), 255)
    return _downsample_mask(mask, size)


def generate_plain_surface(rng: Rng, size: Size) -> Array:
    """Return a textureless surface, such as a painted wall, which is easily mistaken for haze."""
    shading = np.exp(
        generate_smooth_noise(rng, size, 1, 2) * rng.uniform(0.02, 0.15)
    ) * rng.uniform(0.15, 0.9)
    color = np.exp(rng.normal(0, rng.choice([0.04, 0.12, 0.4]), 3))
    return cv2.merge([np.minimum(shading * float(c / color.max()), 1) for c in color])


def _generate_foliage_mask(rng: Rng, size: Size) -> Array:
    """Return an irregular mask that extends inwards from the image's edges."""
    x, y = get_coordinate_grid(size)
    leaves = generate_smooth_noise(rng, size, rng.uniform(1.5, 3), 5, rng.uniform(0.5, 0.8))
    return np.clip((leaves + x**2 + y**2 - rng.uniform(0.8, 1.8)) * 6, 0, 1)


def add_cutout(
    rng: Rng, rgb: Array, depth_m: Array, texture: Array, min_depth_ratio: float
) -> tuple[Array, Array]:
    """Composite a random shape in front of the scene, which gives depth an exact edge.

    Args:
        rng: Random generator.
        rgb: The scene.
        depth_m: Its depth in metres.
        texture: The image that fills the shape, of the size of `rgb`.
        min_depth_ratio: The minimum ratio of the shape's depth to the mean depth behind it.

    Returns:
        The new RGB and depth.
    """
    size = get_image_size(rgb)
    mask = (
        _generate_foliage_mask(rng, size)
        if rng.random() > min_depth_ratio + 0.5
        else _generate_object_mask(rng, size)
    )
    if not mask.any():
        return rgb, depth_m
    x, y = get_coordinate_grid(size)
    background_m = float((depth_m * mask).sum() / mask.sum())
    slope = np.exp(x * rng.normal(0, 0.15) + y * rng.normal(-0.1, 0.15))
    cutout_m = np.minimum(slope * (background_m * min_depth_ratio ** rng.random()), depth_m)
    return cv2.blendLinear(rgb, texture, 1 - mask, mask), depth_m + (cutout_m - depth_m) * mask


def generate_sky_mask(rng: Rng, rgb: Array) -> Array:
    """Return a soft mask above a random skyline that follows the edges of uint8 `rgb`."""
    x, y = get_coordinate_grid(get_image_size(rgb))
    above = (y + x * rng.normal(0, 0.1) < rng.uniform(-0.7, 0.2)).astype(np.float32)
    if rng.random() < 0.7:
        labels = segment_regions(rng, rgb, 12)
        sky_fraction = np.bincount(labels.ravel(), above.ravel(), 13) / (
            np.bincount(labels.ravel(), minlength=13) + 1
        )
        above = np.maximum((sky_fraction > 0.55)[labels] * (y < 0.4), y < -0.8).astype(np.float32)
    kernel_size = int(rng.choice([2, 2, 5, 15]))
    return cv2.blur(above, (kernel_size, kernel_size))


def add_sky(rng: Rng, rgb: Array, sky_mask: Array, airlight: Array, dimmed: bool) -> Array:
    """Composite a smooth, bright sky, which is close to the airlight with or without haze.

    Args:
        rng: Random generator.
        rgb: The scene.
        sky_mask: The sky's alpha, from 0 to 1.
        airlight: The RGB airlight map.
        dimmed: Make the sky up to 30 % darker than the airlight.
    """
    blue = (
        rng.uniform(0, 0.3)
        * (rng.random() < 0.35)
        * (0.3 - get_coordinate_grid(get_image_size(rgb))[1] * 0.7)
    )
    level = rng.uniform(0.7, 1) if dimmed else rng.uniform(0.97, 1.1)
    tone = (level - blue[..., None] * np.array([1, 0.6, 0.1], np.float32)) * airlight
    return cv2.blendLinear(rgb, np.clip(tone, 0, 1), 1 - sky_mask, sky_mask)


def match_airlight_to_scene(rng: Rng, airlight: Array, rgb: Array) -> Array:
    """Give `airlight` the brightness and part of the colour of `rgb`, which lights real fog."""
    scene_mean, airlight_mean = (np.array(cv2.mean(image)[:3]) + 0.02 for image in (rgb, airlight))
    color = (scene_mean / scene_mean.mean()) ** rng.uniform(0, 0.6)
    level = np.clip(scene_mean.mean() * rng.uniform(0.7, 1.5), 0.2, 0.8)
    return np.minimum(cv2.transform(airlight, np.diag(color * level / airlight_mean.mean())), 1)
