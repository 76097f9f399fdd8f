"""Ray-traced rooms and streets of boxes, whose depth matches their perspective and shading."""

import math

import cv2
import numpy as np

from dehaze.imaging.arrays import Array, Size, get_image_size
from dehaze.synthesis.noise import Rng, generate_smooth_noise, get_coordinate_grid

_HORIZON_M = 400.0


def _create_box(right: float, ahead: float, extent: Array, elevation: float = 0.0) -> Array:
    """Return a box's minimum and maximum corners, in metres along right, up and ahead."""
    low = np.array([right - extent[0] / 2, elevation, ahead - extent[2] / 2])
    return np.stack([low, low + extent])


def _generate_room(rng: Rng) -> list[Array]:
    """Return the room's box, then furniture, objects on it, and flat objects on the far wall."""
    left, right, ahead = -rng.uniform(0.8, 3.5), rng.uniform(0.8, 3.5), rng.uniform(2.5, 7)
    boxes = [np.array([[left, 0, -3], [right, rng.uniform(2.4, 3.2), ahead]])]
    for _ in range(rng.integers(3, 9)):
        center_x = float(np.clip(rng.uniform(left - 1, right + 1), left + 0.2, right - 0.2))
        center_z = min(rng.uniform(1.4, ahead + 1), ahead - 0.2)
        extent = rng.uniform((0.3, 0.4, 0.3), (1.6, float(rng.choice([1, 1, 2.2])), 1.4))
        boxes.append(_create_box(center_x, center_z, extent))
        for _ in range(rng.integers(3)):
            object_x = center_x + rng.uniform(-0.4, 0.4) * extent[0]
            boxes.append(_create_box(object_x, center_z, rng.uniform(0.06, 0.5, 3), extent[1]))
    for _ in range(rng.integers(1, 5)):
        extent = rng.uniform((0.3, 0.3, 0.05), (1.4, 1.5, 0.3))
        boxes.append(_create_box(rng.uniform(left, right), ahead, extent, rng.uniform(0, 1.5)))
    return boxes


def _generate_street(rng: Rng) -> list[Array]:
    """Return the box of ground and sky, then buildings on both sides of a road."""
    boxes = [np.array([[-1, 0, -1], [1, 1, 1]]) * 1e4]
    road_half_width = rng.uniform(0, 9)
    for _ in range(rng.integers(8, 22)):
        center_z = 8 * 35 ** rng.random()
        extent = rng.uniform((2, 1.5, 2), (14, 22, 14)) * (center_z / 50) ** 0.5
        center_x = rng.choice([-1, 1]) * (
            road_half_width + extent[0] / 2 + rng.exponential(0.25 * center_z)
        )
        boxes.append(_create_box(center_x, center_z, extent))
    return boxes


def _generate_rays(rng: Rng, size: Size, pitch: float) -> Array:
    """Return ray directions as [3, height, width], each of length 1 along the optical axis."""
    x, y = get_coordinate_grid(size)
    focal = rng.uniform(1.2, 2)
    yaw = rng.normal(0, 0.35)
    right = x / focal
    up = y * (-size[1] / size[0] / focal)
    up, ahead = up * math.cos(pitch) + math.sin(pitch), math.cos(pitch) - up * math.sin(pitch)
    directions = (
        right * math.cos(yaw) + ahead * math.sin(yaw),
        up,
        ahead * math.cos(yaw) - right * math.sin(yaw),
    )
    return np.stack(np.broadcast_arrays(*directions))


def _trace_rays(rays: Array, boxes: Array) -> tuple[Array, Array]:
    """Intersect rays from the origin with boxes, the first of which encloses the origin.

    Returns:
        The depth in metres and the index of the nearest box, for each ray.
    """
    inverse_rays = 1 / np.where(rays == 0, np.float32(1e-9), rays)
    depth_m = (boxes[0, :, :, None, None] * inverse_rays).max(0).min(0)
    box_index = np.zeros(depth_m.shape, np.intp)
    for index, box in enumerate(boxes[1:], 1):
        low, high = box[:, :, None, None] * inverse_rays
        t_near = np.minimum(low, high).max(0)
        t_far = np.maximum(low, high).min(0)
        hit = (t_near > 0.3) & (t_near < np.minimum(t_far, depth_m))
        np.copyto(depth_m, t_near, where=hit)
        np.copyto(box_index, index, where=hit)
    return depth_m, box_index


def _generate_materials(rng: Rng, box_count: int, outdoors: bool) -> Array:
    """Return a row of RGB and texture opacity for each of the three face axes of each box."""
    warmth = rng.exponential(0.18, (box_count, 1, 1)) * np.array([1, 0, -1])
    tint = np.exp(
        warmth + rng.normal(0, 1, (box_count, 1, 3)) * rng.exponential(0.15, (box_count, 1, 1))
    )
    colors = tint / tint.max(2, keepdims=True) * rng.uniform(0.15, 1, (box_count, 1, 1)) ** 1.6
    texture_opacity = rng.uniform(0.55 if outdoors else -0.2, 1.3, (box_count, 3, 1)).clip(0.04, 1)
    materials = np.concatenate(
        [colors * rng.uniform(0.55, 1, (box_count, 3, 1)), texture_opacity], 2
    )
    if not outdoors:
        wall = np.exp(rng.normal(0, 0.05, 3) + rng.normal(0.07, 0.1) * np.array([1, 0, -1]))
        materials[0, ::2, :3] = (
            wall / wall.max() * rng.uniform(0.5, 1) * rng.uniform(0.8, 1, (2, 1))
        )
        materials[0, ::2, 3] = rng.exponential(0.07, 2).clip(max=1)
    return materials.reshape(-1, 4).astype(np.float32)


def render_box_scene(rng: Rng, photos: list[Array], outdoors: bool) -> tuple[Array, Array, Array]:
    """Render a random room or street, textured with photographs.

    Args:
        rng: Random generator.
        photos: Float32 RGB textures, all of the output's size.
        outdoors: Render a street instead of a room.

    Returns:
        Float32 RGB from 0 to 1, depth in metres, and the sky mask.
    """
    width, height = size = get_image_size(photos[0])
    camera_height_m = 1.5 * 25 ** rng.random() if outdoors else rng.uniform(0.9, 1.8)
    boxes = (
        np.stack(_generate_street(rng) if outdoors else _generate_room(rng))
        - (0, camera_height_m, 0)
    ).astype(np.float32)
    rays = _generate_rays(rng, size, rng.normal(-0.18, 0.14))
    depth_m, box_index = _trace_rays(rays, boxes)

    low, high = boxes.transpose(1, 2, 0).take(box_index, axis=2)
    points = rays * depth_m
    face_distances = np.minimum(np.abs(points - low), np.abs(high - points))
    is_side = face_distances[0] < np.minimum(face_distances[1], face_distances[2])
    is_horizontal = ~is_side & (face_distances[1] < face_distances[2])
    face_index = box_index * 3 + np.where(is_side, 0, np.where(is_horizontal, 1, 2))
    # A texture is stretched over a finite face, and tiled over the ground plane.
    position = (points - low) / np.where(
        high - low > _HORIZON_M, np.float32(camera_height_m * 4), high - low
    )
    position -= np.floor(position)
    u = np.where(is_side, position[2], position[0])
    v = np.where(is_horizontal, position[2], -position[1])
    shift = rng.uniform(0, width * len(photos), len(boxes) * 3).astype(np.float32)
    columns = u * width + shift.take(face_index)
    rows = (v + 1) * height
    texture = cv2.remap(
        np.hstack(photos), columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP
    )
    material = _generate_materials(rng, len(boxes), outdoors).take(face_index, axis=0)
    texture_opacity = np.ascontiguousarray(material[..., 3])
    albedo = cv2.blendLinear(
        np.ascontiguousarray(material[..., :3]), texture, 1 - texture_opacity, texture_opacity
    )

    # Ambient occlusion: darken pixels that are farther than their neighbourhood.
    log_depth = np.log(np.minimum(depth_m, _HORIZON_M))
    occlusion = np.clip((log_depth - cv2.blur(log_depth, (width // 14 | 1,) * 2)) * 12, 0, 1)
    light = (1 - occlusion * rng.uniform(0.1, 0.6)) * np.exp(
        generate_smooth_noise(rng, size, 1.5, 2) * rng.uniform(0.05, 0.3)
    )
    rgb = cv2.GaussianBlur(albedo * cv2.merge([light] * 3), (3, 3), 0.5)
    sky_mask = cv2.GaussianBlur((depth_m > _HORIZON_M).astype(np.float32), (3, 3), 0.5)
    return np.clip(rgb, 0, 1), np.exp(cv2.GaussianBlur(log_depth, (3, 3), 0.5)), sky_mask
