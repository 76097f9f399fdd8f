"""Removal of the borders and captions that a video recorder draws on a frame."""

from typing import NamedTuple

import cv2
import numpy as np

from dehaze.imaging.arrays import Array, get_image_size
from dehaze.imaging.depth import resize_nearest

_BLACK_THRESHOLD = 22
_WHITE_THRESHOLD = 245
_MIN_TEXT_CONTRAST = 100
_MAX_BORDER_FRACTION = 0.3
_MAX_CAPTION_FRACTION = 0.35
_MIN_IMAGE_SIDE = 32
# Each inpainting pass blurs with a kernel of the image's longest side divided by this.
_INPAINT_KERNEL_DIVISORS = 4, 8, 8, 16, 16, 16, 32, 32, 32, 64, 64, 128, 128


class CroppedScene(NamedTuple):
    rgb: Array
    depth_m: Array | None


def limit_image_size(rgb: Array, longest_side: int) -> Array:
    """Downsample `rgb`, preserving its aspect ratio, if a side exceeds `longest_side`."""
    scale = longest_side / max(rgb.shape[:2])
    if scale >= 1:
        return rgb
    size = max(1, round(rgb.shape[1] * scale)), max(1, round(rgb.shape[0] * scale))
    return cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)


def _measure_border(rows: Array) -> int:
    """Return the number of leading `rows` that are uniformly black or white, plus a margin."""
    rows = rows[: int(len(rows) * _MAX_BORDER_FRACTION)]
    darkest, brightest = np.percentile(rows[:, ::4], [10, 90], axis=1)
    is_uniform = (brightest < _BLACK_THRESHOLD) | (darkest > _WHITE_THRESHOLD)
    # A border's edge is blurred, and analogue video has a dark fringe even without a border.
    margin = 1 + len(rows) // 14
    return int(np.argmin(np.append(is_uniform, False))) + margin


def _find_crop_window(grey: Array) -> tuple[slice, slice]:
    top, bottom, left, right = map(_measure_border, (grey, grey[::-1], grey.T, grey.T[::-1]))
    bottom, right = grey.shape[0] - bottom, grey.shape[1] - right
    inner = grey[top:bottom, left:right]
    height, width = inner.shape
    corners = [inner[::y, ::x][: height // 10, : width // 10] for y in (1, -1) for x in (1, -1)]
    if all(corner.max(initial=0) < _BLACK_THRESHOLD for corner in corners):
        # The border is circular: crop to the inscribed square.
        inset_y, inset_x = (round(side * 0.15) for side in inner.shape)
        top, bottom = top + inset_y, bottom - inset_y
        left, right = left + inset_x, right - inset_x
    return slice(top, bottom), slice(left, right)


def _detect_captions(grey: Array) -> Array:
    """Return a mask of text and its background boxes.

    Text is a horizontal band of edges that are stronger and denser than a lens produces.
    """
    unit = max(2, round(max(grey.shape) / 110))
    gradient = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    edges = gradient > _MIN_TEXT_CONTRAST
    words = cv2.morphologyEx(edges.view(np.uint8), cv2.MORPH_CLOSE, np.ones((1, 2 * unit + 1)))
    lines = cv2.morphologyEx(words, cv2.MORPH_OPEN, np.ones((unit + 2 | 1, 4 * unit + 1)))
    # A background box may be much wider than its text.
    search_area = cv2.dilate(lines, np.ones((6 * unit + 1, 60 * unit + 1))) > 0
    saturated = (grey < _BLACK_THRESHOLD) | (grey > _WHITE_THRESHOLD)
    candidates = ((edges | saturated) & search_area).view(np.uint8) | lines
    _, labels = cv2.connectedComponents(cv2.dilate(candidates, np.ones((unit + 2 | 1,) * 2)))
    return np.isin(labels, np.unique(labels[lines > 0]))


def crop_scene(rgb: Array, longest_side: int, depth_m: Array | None = None) -> CroppedScene:
    """Downsample a frame, crop its borders and inpaint its captions.

    Args:
        rgb: A uint8 RGB frame.
        longest_side: The maximum side in pixels, before cropping.
        depth_m: Depth that is aligned to `rgb`, at any resolution.

    Returns:
        The image, and the depth with the same size and crop.
    """
    rgb = limit_image_size(rgb, longest_side)
    depth_m = None if depth_m is None else resize_nearest(depth_m, get_image_size(rgb))
    if min(rgb.shape[:2]) < _MIN_IMAGE_SIDE:
        return CroppedScene(rgb, depth_m)
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    window = _find_crop_window(grey)
    scene = np.array(rgb[window])
    captions = _detect_captions(grey[window])
    if 0 < captions.mean() < _MAX_CAPTION_FRACTION:
        mask = captions.view(np.uint8)
        scene[captions] = cv2.mean(scene, 1 - mask)[:3]
        # Inpaint with box blurs of decreasing size. A hard boundary would inflate the sharpness.
        for divisor in _INPAINT_KERNEL_DIVISORS:
            kernel_size = max(3, max(scene.shape) // divisor | 1)
            cv2.copyTo(cv2.blur(scene, (kernel_size, kernel_size)), mask, scene)
    return CroppedScene(scene, None if depth_m is None else depth_m[window])
