"""Clear scenes with depth, generated from a recipe's photographs and from rendered pipes."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from dehaze.imaging.arrays import Array, Size, get_image_size, to_uint8
from dehaze.imaging.depth import resize_nearest
from dehaze.imaging.sampling import downsample_image
from dehaze.synthesis import augmentation, scenes
from dehaze.synthesis.box_scenes import render_box_scene
from dehaze.synthesis.geometry import GEOMETRIES
from dehaze.synthesis.noise import Rng
from dehaze.synthesis.renderer import PipeRenderer, sample_pose
from dehaze.training.sources import SourcePhoto


class _SceneParameters(NamedTuple):
    """The geometries and augmentation probabilities of one source type."""

    geometries: list[str]
    veil_removal_probability: float
    mean_cutout_count: float

    min_cutout_depth_ratio: float = 0.5
    color_jitter_probability: float = 0.8
    exposure_probability: float = 0.0
    window_probability: float = 0.0
    sky_probability: float = 0.0
    augmentation_probability: float = 0.0
    """The probability of rotation and of relighting. Splicing has 0.6 times this probability."""


_SCENE_PARAMETERS = {
    # One sewer frame in ten faces a wall or an obstacle instead of the pipe's axis.
    "sewer": _SceneParameters(
        ["pipe"] * 9 + ["room"],
        1,
        0.1,
        color_jitter_probability=0.5,
        exposure_probability=0.25,
        augmentation_probability=0.5,
    ),
    "room": _SceneParameters(["room"], 0.85, 0.8, exposure_probability=0.8, window_probability=0.3),
    "ground": _SceneParameters(
        ["ground"], 0.15, 0.3, sky_probability=0.22, augmentation_probability=0.25
    ),
    "vista": _SceneParameters(
        ["vista"],
        0.9,
        0.6,
        min_cutout_depth_ratio=0.04,
        exposure_probability=0.95,
        sky_probability=0.5,
    ),
    "rendered": _SceneParameters(
        [], 0, 0.15, color_jitter_probability=0.25, exposure_probability=0.2
    ),
    "interior": _SceneParameters([], 0.8, 0.3, exposure_probability=0.5, window_probability=0.6),
    "street": _SceneParameters([], 0.7, 0, exposure_probability=1),
}


class ClearScene(NamedTuple):
    rgb: Array
    """Float32 from 0, and above 1 where the sensor would saturate."""
    depth_m: Array
    sky_mask: Array | None = None
    """The alpha of the sky, which is added later because its colour depends on the airlight."""


def downsample_to_float(rgb: Array, size: Size) -> Array:
    """Downsample uint8 `rgb` as inference does, to float32 from 0 to 1 without quantisation."""
    return cv2.merge(list(downsample_image(rgb, size, 1 / 255)))


def rotate_scene_90(rng: Rng, scene: ClearScene) -> ClearScene:
    """Rotate `scene` by 90 degrees in a random direction, and resize it to its original size."""
    quarter_turns = int(rng.choice([1, 3]))

    def rotate_array(array: Array) -> Array:
        return cv2.resize(
            np.ascontiguousarray(np.rot90(array, quarter_turns)), get_image_size(array)
        )

    sky_mask = None if scene.sky_mask is None else rotate_array(scene.sky_mask)
    return ClearScene(rotate_array(scene.rgb), rotate_array(scene.depth_m), sky_mask)


def _generate_depth(rng: Rng, geometry_names: list[str], get_rgb: Callable[[], Array]) -> Array:
    """Return the depth of a random geometry for a float32 image.

    `get_rgb` is called after the geometry is drawn: seeded batches depend on that order.
    """
    return GEOMETRIES[str(rng.choice(geometry_names))](rng, to_uint8(get_rgb()))


class SceneGenerator:
    """Generates augmented scenes of `size`, with `photos` as additional textures."""

    def __init__(self, photos: list[SourcePhoto], size: Size) -> None:
        self._photos = photos
        self._size = size
        self._photos_by_type = {
            source_type: [p for p in photos if p.source_type == source_type]
            for source_type in _SCENE_PARAMETERS
        }

    def generate_scene(
        self, rng: Rng, source_type: str, item: SourcePhoto | PipeRenderer
    ) -> ClearScene:
        """Generate a scene from `item`. One with measured depth is only cropped, not augmented."""
        if isinstance(item, PipeRenderer):
            return self._augment_scene(
                rng, source_type, ClearScene(*item.render(sample_pose(rng), self._size))
            )
        rgb, measured_m = self._crop_photo(rng, item)
        if measured_m is not None:
            return ClearScene(rgb, measured_m)
        if source_type in ("interior", "street"):
            textures = [rgb, self._crop_random_photo(rng), self._crop_random_photo(rng)]
            clear, depth_m, sky_mask = render_box_scene(rng, textures, source_type == "street")
            return self._augment_scene(
                rng, source_type, ClearScene(clear, depth_m, sky_mask if sky_mask.any() else None)
            )
        if rng.random() < 0.15:
            rgb = cv2.flip(rgb, 0)
        rgb = self._augment_image(rng, source_type, rgb)
        depth_m = _generate_depth(rng, _SCENE_PARAMETERS[source_type].geometries, lambda: rgb)
        return self._augment_scene(rng, source_type, ClearScene(rgb, depth_m))

    def generate_unrelated_depth(self, rng: Rng) -> Array | None:
        """Return the depth of a random other scene, or None if there are no photographs."""
        if not self._photos:
            return None
        return _generate_depth(rng, ["pipe", "pipe", "room"], lambda: self._crop_random_photo(rng))

    def _augment_image(self, rng: Rng, source_type: str, rgb: Array) -> Array:
        probability = _SCENE_PARAMETERS[source_type].augmentation_probability
        if rng.random() < probability * 0.6:
            candidates = self._photos_by_type[source_type]
            other = self._crop_photo(rng, candidates[rng.integers(len(candidates))])[0]
            rgb = augmentation.splice_images(rng, rgb, cv2.flip(other, int(rng.integers(-1, 2))))
        if rng.random() < probability:
            rgb = augmentation.rotate_image(rng, rgb)
        if rng.random() < probability:
            rgb = augmentation.relight_image(rng, rgb)
        if rng.random() < 0.5:
            rgb = augmentation.jitter_sharpness(rng, rgb)
        return np.clip(rgb, 0, 1)

    def _crop_photo(self, rng: Rng, photo: SourcePhoto) -> tuple[Array, Array | None]:
        rgb, depth_m = photo.load()
        is_video_frame = photo.source_type in ("sewer", "rgbd")
        min_fraction = 0.65 if is_video_frame else 1.35 * self._size[0] / rgb.shape[1]
        window = scenes.sample_crop_window(rng, get_image_size(rgb), min_fraction)
        if not is_video_frame and rng.random() < 0.2:
            return cv2.transpose(downsample_to_float(rgb[window], self._size[::-1])), None
        measured_m = None if depth_m is None else resize_nearest(depth_m[window], self._size)
        return downsample_to_float(rgb[window], self._size), measured_m

    def _crop_random_photo(self, rng: Rng) -> Array:
        return self._crop_photo(rng, self._photos[rng.integers(len(self._photos))])[0]

    def _augment_scene(self, rng: Rng, source_type: str, scene: ClearScene) -> ClearScene:
        parameters = _SCENE_PARAMETERS[source_type]
        clear, depth_m, sky_mask = scene
        if rng.random() < parameters.veil_removal_probability:
            clear = scenes.remove_veil(rng, clear)
        for _ in range(rng.poisson(parameters.mean_cutout_count)):
            if self._photos and rng.random() < 0.5:
                texture = self._crop_random_photo(rng)
            else:
                texture = scenes.generate_plain_surface(rng, self._size)
            if rng.random() < 0.1 and source_type == "room":
                clear, texture = texture, clear
            clear, depth_m = scenes.add_cutout(
                rng, clear, depth_m, texture, parameters.min_cutout_depth_ratio
            )
        if rng.random() < parameters.color_jitter_probability:
            clear = scenes.jitter_color(rng, clear, indoors=source_type == "room")
        if rng.random() < parameters.exposure_probability:
            clear = scenes.adjust_exposure(rng, clear, outdoors=source_type in ("vista", "street"))
        if rng.random() < parameters.window_probability:
            clear = scenes.add_windows(rng, clear)
        if rng.random() < parameters.sky_probability:
            sky_mask = scenes.generate_sky_mask(rng, to_uint8(clear))
            depth_m = depth_m + (float(depth_m.max()) * rng.uniform(1, 1.5) - depth_m) * sky_mask
        return ClearScene(clear, depth_m, sky_mask)
