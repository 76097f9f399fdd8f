"""A ray-traced, textured pipe with exact depth, lit by a lamp at the camera."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from dehaze.imaging.arrays import Array, Size
from dehaze.synthesis.noise import Rng, generate_smooth_noise, get_coordinate_grid

PIPE_LENGTH_M = 3.0
"""The period of the wall texture, over which a drive loops without a cut."""
MAX_RENDER_DEPTH_M = 3.0
# Concrete, clay, grey plastic and stained mortar.
_WALL_COLORS = ((0.74, 0.72, 0.66), (0.76, 0.55, 0.4), (0.62, 0.66, 0.66), (0.66, 0.64, 0.5))


@dataclass(frozen=True)
class CrawlerPose:
    """The camera's position in the pipe, its orientation in radians, and its focal length."""

    along_m: float
    right: float = 0.0
    down: float = 0.15
    """`right` and `down` are the offset from the pipe's axis, in radii."""
    yaw: float = 0.0
    pitch: float = 0.0
    focal: float = 1.1
    """The focal length, in half-widths of the frame."""


def _generate_tileable_noise(
    rng: Rng, size: Size, cells: float, octaves: int, decay: float
) -> Array:
    field = generate_smooth_noise(rng, size, cells, octaves, decay)
    for axis, position in zip((1, 0), get_coordinate_grid(size), strict=True):
        edge = np.abs(position) ** 4
        field = field * (1 - edge) + np.roll(field, field.shape[axis] // 2, axis) * edge
    return field


def _draw_cracks(rng: Rng, shade: Array) -> None:
    height, width = shade.shape
    for _ in range(rng.integers(3, 10)):
        heading = rng.choice([0, math.pi / 2]) + rng.normal(0, 0.55, rng.integers(12, 50))
        steps = np.stack([np.cos(heading), np.sin(heading)], axis=1) * width / 90
        points = (rng.random(2) * (width, height) + steps.cumsum(axis=0)).astype(np.int32)
        cv2.polylines(shade, [points], False, rng.uniform(0.15, 0.5), max(1, width // 450))


def _generate_wall_texture(rng: Rng, texture_width: int) -> Array:
    """Return RGB albedo, whose columns run around the pipe from the crown, and rows along it."""
    size = texture_width, texture_width * 3 // 2
    around, along = get_coordinate_grid(size)
    shade = np.exp(
        _generate_tileable_noise(rng, size, 5, 6, rng.uniform(0.6, 0.9)) * rng.uniform(0.05, 0.2)
    )
    streaks = cv2.resize(_generate_tileable_noise(rng, (texture_width, 12), 14, 3, 0.7), size)
    shade *= np.exp(streaks * rng.uniform(0.02, 0.1))
    joint_distance = np.abs((along + 1) * int(rng.integers(2, 6)) / 2 % 1 - 0.5)
    joint_width = rng.uniform(0.008, 0.025)
    shade *= 1 - rng.uniform(0.4, 0.85) * np.exp(-((joint_distance / joint_width) ** 2))
    shade *= 1 + 0.25 * np.exp(-((joint_distance / joint_width - 2.2) ** 2))
    _draw_cracks(rng, shade)
    slime = np.clip((rng.uniform(0.25, 0.6) - np.abs(around)) * 5, 0, 1)
    stain = np.clip(
        _generate_tileable_noise(rng, size, 4, 5, 0.65) * 0.5 - 0.25 + slime * 0.6, 0, 1
    )
    color = np.array(_WALL_COLORS[rng.integers(4)]) * rng.uniform(0.93, 1.07, 3)
    darkening = np.array([0.35, 0.45, 0.6]) * rng.uniform(0.4, 1.2)
    return cv2.merge(
        [shade * float(c) * (1 - stain * float(d)) for c, d in zip(color, darkening, strict=True)]
    )


class PipeRenderer:
    """A random pipe with joints, cracks, water and a lamp.

    Args:
        seed: Seed of the radius, textures, water level and lamp.
        texture_width: Texels around the circumference.
    """

    def __init__(self, seed: int, texture_width: int = 1024) -> None:
        rng = np.random.default_rng(seed)
        self._wall = _generate_wall_texture(rng, texture_width)
        ripples = np.exp(
            _generate_tileable_noise(rng, (texture_width // 2, texture_width), 12, 3, 0.7) * 0.3
        )
        self._water = cv2.merge([ripples * c * rng.uniform(0.9, 1.1) for c in (0.3, 0.27, 0.2)])
        self._radius_m = rng.uniform(0.22, 0.42)
        self._water_line = rng.uniform(0.72, 0.98)
        self._lamp_range_m = self._radius_m * rng.uniform(2.0, 3.6)
        self._exposure = rng.uniform(1.0, 1.5)

    def render(self, pose: CrawlerPose, size: Size) -> tuple[Array, Array]:
        """Render the view from `pose` at `size` (width, height).

        Returns:
            Float32 RGB from 0 to 1, and depth along the optical axis in metres.
        """
        x, y = get_coordinate_grid(size)
        x = x / pose.focal
        y = y * (size[1] / size[0] / pose.focal)
        down = y * math.cos(pose.pitch) + math.sin(pose.pitch)
        ahead = math.cos(pose.pitch) - y * math.sin(pose.pitch)
        right = x * math.cos(pose.yaw) + ahead * math.sin(pose.yaw)
        ahead = ahead * math.cos(pose.yaw) - x * math.sin(pose.yaw)

        # Intersect each ray with the unit cylinder (a t^2 + 2 half_b t - minus_c = 0) and with the
        # water plane, and take the nearer hit.
        a = right**2 + down**2 + 1e-9
        half_b = right * pose.right + down * pose.down
        minus_c = 1 - pose.right**2 - pose.down**2
        t_wall = (np.sqrt(half_b**2 + a * minus_c) - half_b) / a
        t_water = (self._water_line - pose.down) / np.maximum(down, 1e-6)
        t_hit = np.minimum(np.minimum(t_wall, t_water), 1e3)
        depth_m = t_hit * self._radius_m

        hit_right = pose.right + t_hit * right
        hit_down = pose.down + t_hit * down
        along = (pose.along_m + depth_m * ahead) / PIPE_LENGTH_M
        along -= np.floor(along)
        around = np.arctan2(hit_right, hit_down) / (2 * math.pi) + 0.5
        water_mask = (t_water < t_wall).astype(np.float32)
        albedo = cv2.blendLinear(
            _sample_texture(self._wall, around, along),
            _sample_texture(self._water, np.clip(hit_right, -1, 1) / 2 + 0.5, along),
            1 - water_mask,
            water_mask,
        )
        light = self._exposure / (1 + (depth_m / self._lamp_range_m) ** 2)
        light *= np.clip(2 - 2 * depth_m / MAX_RENDER_DEPTH_M, 0, 1)
        rgb = albedo * cv2.cvtColor(light + 0.02, cv2.COLOR_GRAY2RGB)
        return np.minimum(rgb, 1), np.minimum(depth_m, MAX_RENDER_DEPTH_M)


def _sample_texture(texture: Array, u: Array, v: Array) -> Array:
    height, width = texture.shape[:2]
    return cv2.remap(texture, u * width, v * height, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)


def sample_pose(rng: Rng) -> CrawlerPose:
    """Return a random pose, which usually looks along the pipe."""
    angle_std = 0.6 if rng.random() < 0.2 else 0.13
    return CrawlerPose(
        along_m=rng.uniform(0, PIPE_LENGTH_M),
        right=rng.uniform(-0.3, 0.3),
        down=rng.uniform(-0.2, 0.5),
        yaw=rng.normal(0, angle_std),
        pitch=rng.normal(0, angle_std * 0.7),
        focal=rng.uniform(0.8, 1.8),
    )


def get_driving_pose(phase: float) -> CrawlerPose:
    """Return the pose of a swaying crawler that covers `PIPE_LENGTH_M` over `phase` 0 to 1."""
    angle = 2 * math.pi * phase
    return CrawlerPose(
        along_m=phase * PIPE_LENGTH_M,
        right=0.08 * math.sin(angle),
        yaw=0.1 * math.sin(angle + 1),
        pitch=0.03 * math.sin(3 * angle),
    )
