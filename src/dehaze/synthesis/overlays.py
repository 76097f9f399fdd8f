"""Synthetic overlays, which carry no information on haze: text, boxes, borders and lamp glare."""

import functools
import string
from typing import NamedTuple

import cv2
import numpy as np

from dehaze.imaging.arrays import Array, Size, to_unit_range
from dehaze.synthesis.noise import Rng, get_coordinate_grid

MIN_OCCLUDED_ALPHA = 0.15
"""A pixel with at least this overlay alpha is excluded from the valid mask."""
MAX_UNAFFECTED_ALPHA = 0.01
"""A pixel with less overlay alpha than this counts as unchanged by the overlay."""

_CANVAS_SIZE = 512, 384
_CHARACTERS = list(string.ascii_letters + string.ascii_uppercase + string.digits * 3 + "      :.")
_FONTS = cv2.FONT_HERSHEY_SIMPLEX, cv2.FONT_HERSHEY_DUPLEX
_VARIANT_COUNT = 1500
Color = tuple[int, ...]


class Overlay(NamedTuple):
    color: Array
    alpha: Array
    """The opacity of `color` at each pixel, from 0 to 1."""
    glow: Array | None = None
    """RGB light that is added to the image before `color` is blended in."""


def _sample_black(rng: Rng) -> Color:
    return (int(rng.integers(24) * rng.integers(2)),) * 3


def _sample_white(rng: Rng) -> Color:
    return (int(255 - rng.integers(41) * rng.integers(2)),) * 3


def _sample_color(rng: Rng, black_probability: float) -> Color:
    if rng.random() < black_probability:
        return _sample_black(rng)
    if rng.random() < 0.6:
        return _sample_white(rng)
    saturated = rng.permutation([rng.integers(30), rng.integers(256), rng.integers(110, 256)])
    return (int(rng.integers(40, 200)),) * 3 if rng.random() < 0.15 else tuple(map(int, saturated))


def _draw_text(
    rng: Rng, canvas: Array, origin: tuple[int, int], scale: float, color: Color
) -> None:
    text = "".join(rng.choice(_CHARACTERS, rng.integers(4, 22)))
    font = int(rng.choice(_FONTS))
    thickness = int(rng.integers(1, 3))
    text_mask = cv2.putText(
        np.zeros(_CANVAS_SIZE[::-1], np.uint8), text, origin, font, scale, 255, thickness
    )
    if rng.random() < 0.6:
        outline = cv2.dilate(text_mask, np.ones((3, 3), np.uint8)) > 127
        canvas[outline & (canvas[..., 3] == 0)] = (*_sample_black(rng), 255)
    canvas[text_mask > 127] = (*color, 255)


def _draw_text_lines(rng: Rng, canvas: Array) -> None:
    width, height = _CANVAS_SIZE
    scale = rng.uniform(0.45, 0.8)
    has_background = rng.random() < 0.5
    box_color = (*_sample_black(rng), 255)
    color = _sample_color(rng, 0)
    for _ in range(rng.integers(1, 7)):
        row_choices = rng.uniform(0.06, 0.25), rng.uniform(0.8, 0.97), rng.random()
        x = int(rng.uniform(0.04, 0.7) * width)
        y = int(rng.choice(row_choices, p=[0.5, 0.4, 0.1]) * height)
        if has_background:
            corner = x + int(rng.uniform(120, 300) * scale), y - int(28 * scale)
            cv2.rectangle(canvas, (x - 6, y + 6), corner, box_color, -1)
        _draw_text(rng, canvas, (x, y), scale, color)
    if rng.random() < 0.6:
        left, right = rng.integers(0, width // 35, 2)
        canvas[:, :left] = canvas[:, width - right :] = box_color


def _draw_caption(rng: Rng, canvas: Array) -> None:
    width, height = _CANVAS_SIZE
    box_color = _sample_color(rng, 0.4)
    box_alpha = 255 if rng.random() < 0.85 else int(rng.integers(140, 255))
    for _ in range(rng.choice([1, 1, 2])):
        box_width = int(rng.uniform(0.15, 1) * width)
        box_height = int(rng.uniform(0.05, 0.22) * height)
        x = int(rng.integers(width - box_width + 1))
        y = int(rng.beta(0.5, 0.5) * (height - box_height))
        canvas[y : y + box_height, x : x + box_width] = (*box_color, box_alpha)
        if rng.random() < 0.85:
            text_color = _sample_black(rng) if sum(box_color) > 450 else _sample_color(rng, 0)
            _draw_text(
                rng, canvas, (x + 8, y + box_height * 3 // 4), rng.uniform(0.45, 0.9), text_color
            )


def _draw_bars(rng: Rng, canvas: Array) -> None:
    width, height = _CANVAS_SIZE
    sides = rng.choice([(1, 1, 0, 0), (0, 0, 1, 1), (1, 1, 1, 1), tuple(rng.integers(2, size=4))])
    thickness = rng.uniform(0.015, 0.2 if sides.sum() < 3 else 0.14) * sides
    left, right, top, bottom = (thickness * (width, width, height, height)).astype(int)
    color = (*_sample_color(rng, 0.55), 255)
    canvas[:top] = canvas[height - bottom :] = color
    canvas[:, :left] = canvas[:, width - right :] = color


def _draw_round_border(rng: Rng, canvas: Array) -> None:
    x, y = get_coordinate_grid(_CANVAS_SIZE)
    aspect = rng.choice([1, 4 / 3, 16 / 9, 2], p=[0.25, 0.15, 0.3, 0.3]) * rng.uniform(0.92, 1.08)
    radius = np.hypot((x - rng.normal(0, 0.04)) * aspect, y - rng.normal(0, 0.04))
    alpha = (radius - rng.uniform(0.92, rng.choice([1.05, 1.05, 1.35]))) / rng.choice(
        [0.002, 0.002, 0.03, 0.08]
    )
    canvas[..., :3] = _sample_color(rng, 0.8)
    canvas[..., 3] = alpha.clip(0, 1) * 255


_DRAW_FUNCTIONS = _draw_text_lines, _draw_caption, _draw_bars, _draw_round_border


@functools.lru_cache(maxsize=len(_DRAW_FUNCTIONS) * _VARIANT_COUNT)
def _render_layer(layer_type: int, seed: int, size: Size) -> Array:
    """Return premultiplied RGBA. Cached, since drawing costs more than the rest of a sample."""
    canvas = np.zeros((*_CANVAS_SIZE[::-1], 4), np.uint8)
    _DRAW_FUNCTIONS[layer_type](np.random.default_rng((layer_type, seed)), canvas)
    premultiplied = cv2.cvtColor(canvas, cv2.COLOR_RGBA2mRGBA)
    return cv2.resize(premultiplied, size, interpolation=cv2.INTER_AREA)


def _composite_layers(rng: Rng, size: Size, layer_types: list[int]) -> Overlay:
    composite = np.zeros((*size[::-1], 4), np.float32)
    for layer_type in layer_types:
        layer = to_unit_range(_render_layer(layer_type, int(rng.integers(_VARIANT_COUNT)), size))
        composite = (
            layer + composite * cv2.merge([1 - layer[..., 3]] * 4) if composite.any() else layer
        )
    *channels, alpha = cv2.split(composite)
    return Overlay(cv2.merge([channel / (alpha + 1e-6) for channel in channels]), alpha)


def _generate_lamp_glow(rng: Rng, size: Size) -> Array:
    """Return the RGB light of reflections, headlamps or street lights, with their halo in fog."""
    x, y = get_coordinate_grid(size)
    light = np.zeros(size[::-1], np.float32)
    aspect = rng.uniform(0.6, 1.7)
    halo = rng.uniform(0, 0.35) * (rng.random() < 0.5)
    lamp_count = int(rng.choice([1, 1, 2, 2, 3, 6]))
    row = rng.uniform(-0.8, 0.8)
    for _ in range(lamp_count):
        center_y = row + rng.normal(0, 0.05) if halo else rng.uniform(-0.9, 0.9)
        squared_radius = (x - rng.uniform(-0.9, 0.9)) ** 2 * aspect + (y - center_y) ** 2 / aspect
        squared_radius = squared_radius / (rng.uniform(0.02, 0.16) ** 2 / lamp_count**0.7)
        core = np.exp(-np.minimum(squared_radius ** rng.choice([1, 1, 3]).item(), 30))
        light += core * rng.uniform(0.6, 3) + halo / (1 + squared_radius / 6) ** 1.5
    tints = (1, 1, 1), (1, 0.8, 0.45), (0.85, 0.9, 1), (1, 0.25, 0.15), (0.2, 1, 0.7)
    return cv2.merge([light * float(c) for c in rng.choice(tints, p=[0.55, 0.23, 0.1, 0.08, 0.04])])


def generate_text_overlay(rng: Rng, size: Size) -> Overlay:
    """Return lines of text like a crawler's on-screen display."""
    return _composite_layers(rng, size, [0])


def generate_random_overlay(rng: Rng, size: Size) -> Overlay:
    """Return one or two of: text, a caption box, bars, a round border and lamp glare."""
    lamp_type = len(_DRAW_FUNCTIONS)
    probabilities = 0.03, 0.25, 0.16, 0.42, 0.14
    layer_types = rng.choice(
        lamp_type + 1, 1 + (rng.random() < 0.25), replace=False, p=probabilities
    ).tolist()
    overlay = _composite_layers(rng, size, [index for index in layer_types if index != lamp_type])
    return (
        overlay._replace(glow=_generate_lamp_glow(rng, size))
        if lamp_type in layer_types
        else overlay
    )
