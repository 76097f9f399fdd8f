"""Training samples with haze synthesised on the fly. A batch depends only on its seed."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from dehaze.data.pairs import ImagePair
from dehaze.errors import DehazeError
from dehaze.imaging.arrays import Array, Size, get_image_size, to_uint8, to_unit_range
from dehaze.imaging.depth import resize_nearest
from dehaze.io.images.files import read_depth_m, read_rgb
from dehaze.networks.heads import MAX_OPTICAL_DEPTH
from dehaze.synthesis import camera, scenes
from dehaze.synthesis.haze import HAZE_GENERATORS, HazeField, apply_haze
from dehaze.synthesis.noise import Rng, sample_white_noise
from dehaze.synthesis.overlays import (
    MIN_OCCLUDED_ALPHA,
    Overlay,
    generate_random_overlay,
    generate_text_overlay,
)
from dehaze.synthesis.renderer import PipeRenderer
from dehaze.training.recipe import DataRecipe, NetworkRecipe, SourceRecipe
from dehaze.training.scene_generation import (
    ClearScene,
    SceneGenerator,
    downsample_to_float,
    rotate_scene_90,
)
from dehaze.training.sources import OUTDOOR_SOURCE_TYPES, SourcePhoto, load_source

_NATURAL_HAZES = "veil", "glare", "smoke", "fog", "distant", "banks"
_OUTDOOR_FADE_OPTICAL_DEPTH = 2.3
"""Above this optical depth (a transmission of 0.1), an outdoor target fades to the input."""
_WHITEOUT_OPTICAL_DEPTH = 2.8
_WIDTH_FACTORS = 1.4, 2.0, 2.2
_PAPER_HAZES = "cdpd", "uav-haze", "uav-patchy"


class HazeSample(NamedTuple):
    """One sample or a stack of samples, as arrays with the channels last."""

    hazy: Array
    """Float32, like a downsampled frame: a network would mistake quantisation for texture."""
    clear: Array
    """The ground truth, as uint8 like `airlight`."""
    airlight: Array
    depth: Array
    optical_depth: Array
    """-1 where unknown. In linear light, it is exact only for black and for the airlight."""
    valid_mask: Array
    """0 under text and borders, and where the sensor is saturated."""
    opacity: Array
    """The fraction of the light that is airlight, including fog that the target keeps."""
    overlay_alpha: Array
    """The coverage of each pixel by a caption, a border or glare, from 0 to 1."""


def _sample_index(rng: Rng, weights: list[float]) -> int:
    """Return a random index, with a probability proportional to its weight."""
    cumulative = np.cumsum(weights)
    return int(cumulative.searchsorted(rng.random() * cumulative[-1], "right"))


def _apply_overlay(
    rng: Rng, sample: HazeSample, generate_overlay: Callable[[Rng, Size], Overlay]
) -> HazeSample:
    color, alpha, glow = generate_overlay(rng, get_image_size(sample.hazy))
    hazy = sample.hazy
    clear = sample.clear
    airlight = sample.airlight
    overlay_alpha = alpha
    if glow is not None:
        # The target keeps a lamp's halo, so the airlight must be brighter there too.
        hazy = np.minimum(hazy + glow, 1)
        glow_uint8 = to_uint8(glow)
        clear = cv2.add(clear, glow_uint8)
        airlight = cv2.add(airlight, glow_uint8)
        overlay_alpha = np.maximum(
            overlay_alpha, np.minimum(cv2.transform(glow, np.full((1, 3), 0.2)), 1)
        )
    hazy = cv2.blendLinear(hazy, color, 1 - alpha, alpha)
    valid_mask = sample.valid_mask & (alpha < 0.02) & (overlay_alpha < MIN_OCCLUDED_ALPHA)
    overlay_alpha = np.maximum(overlay_alpha, sample.overlay_alpha)
    return sample._replace(
        hazy=hazy,
        clear=clear,
        airlight=airlight,
        valid_mask=valid_mask,
        overlay_alpha=overlay_alpha,
    )


class SyntheticHazeDataset:
    """Generates batches from the sources of a recipe.

    Args:
        data: The sources and the augmentation probabilities.
        network: Sets the sample size, and whether paired images are downsampled or cropped.
        validation: Use the validation split, without augmented copies.

    Raises:
        DehazeError: If a source's directory is missing or its files are invalid.
    """

    def __init__(self, data: DataRecipe, network: NetworkRecipe, validation: bool) -> None:
        self._data = data
        self._size = network.size
        self._augmented_copy_fraction = 0 if validation else data.augmented_copy_fraction
        self._use_full_frames = network.head == "maps"
        self._sources = [source for source in data.sources.values() if source.weight]
        self._items = [load_source(s, data, self._size)[validation] for s in self._sources]
        photos = [item for items in self._items for item in items if isinstance(item, SourcePhoto)]
        width, height = self._size
        self._scene_generator = SceneGenerator(photos, self._size)
        self._wide_scene_generators = [
            SceneGenerator(photos, (int(width * factor), height)) for factor in _WIDTH_FACTORS
        ]
        self.samples_per_epoch = sum(map(len, self._items)) * data.crops_per_image

    def generate_batch(self, seed: tuple[int, ...], batch_size: int) -> HazeSample:
        """Return `batch_size` stacked samples, then copies of the first few with an overlay."""
        rng = np.random.default_rng(seed)
        # All samples of a batch share one rotation, since it changes the shape.
        quarter_turns = (
            int(rng.integers(4)) if self._data.rotate_crops and not self._use_full_frames else 0
        )
        samples = [self._generate_sample(rng) for _ in range(batch_size)]
        augmented_copies = [
            _apply_overlay(rng, sample, generate_random_overlay)
            for sample in samples[: round(batch_size * self._augmented_copy_fraction)]
        ]
        fields = zip(*samples, *augmented_copies, strict=True)
        return HazeSample(
            *(
                np.ascontiguousarray(np.rot90(np.stack(arrays), quarter_turns, (1, 2)))
                for arrays in fields
            )
        )

    def _generate_sample(self, rng: Rng) -> HazeSample:
        index = _sample_index(rng, [source.weight for source in self._sources])
        item = self._items[index][rng.integers(len(self._items[index]))]
        if isinstance(item, ImagePair):
            sample = self._load_paired_sample(rng, item)
        else:
            sample = self._synthesize_sample(rng, self._sources[index], item)
        return (
            HazeSample(*(cv2.flip(array, 1) for array in sample)) if rng.random() < 0.5 else sample
        )

    def _load_paired_sample(self, rng: Rng, pair: ImagePair) -> HazeSample:
        assert pair.clear is not None
        hazy = read_rgb(pair.hazy)
        clear = read_rgb(pair.clear)
        if clear.shape != hazy.shape:
            raise DehazeError(f"{pair.hazy} and {pair.clear} differ in size")
        width, height = self._size
        depth = np.zeros((height, width), np.float32)
        if self._use_full_frames:
            window = scenes.sample_crop_window(rng, get_image_size(hazy), 0.75)
            if pair.depth and rng.random() < self._data.depth_probability:
                full_depth = resize_nearest(read_depth_m(pair.depth), get_image_size(hazy))
                depth = np.nan_to_num(resize_nearest(full_depth[window], self._size))
            hazy = downsample_to_float(hazy[window], self._size)
            clear = to_uint8(downsample_to_float(clear[window], self._size))
        else:
            if hazy.shape[0] < height or hazy.shape[1] < width:
                raise DehazeError(f"{pair.hazy} is smaller than the {width}x{height} crop")
            top, left = rng.integers((hazy.shape[0] - height + 1, hazy.shape[1] - width + 1))
            hazy, clear = (
                image[top : top + height, left : left + width] for image in (hazy, clear)
            )
            hazy = to_unit_range(hazy)
        unknown = np.full(depth.shape, -1, np.float32)
        valid_mask = np.ones(depth.shape, np.uint8)
        overlay_alpha = np.zeros_like(depth)
        return HazeSample(
            hazy, clear, np.zeros_like(clear), depth, unknown, valid_mask, unknown, overlay_alpha
        )

    def _synthesize_sample(
        self, rng: Rng, source: SourceRecipe, item: SourcePhoto | PipeRenderer
    ) -> HazeSample:
        """Synthesise a hazy sample. A narrow field of view is a crop of a wider, hazy scene."""
        reframed = rng.random() < self._data.reframe_probability
        narrow = reframed and isinstance(item, SourcePhoto) and rng.random() < 0.65
        generator = (
            self._wide_scene_generators[rng.integers(len(_WIDTH_FACTORS))]
            if narrow
            else self._scene_generator
        )
        scene = generator.generate_scene(rng, source.source_type, item)
        sample = self._add_haze(
            rng, source, rotate_scene_90(rng, scene) if reframed and not narrow else scene
        )
        if narrow:
            width = self._size[0]
            left = int((scene.rgb.shape[1] - width) * rng.beta(4, 4))
            sample = HazeSample(
                *(np.ascontiguousarray(array[:, left : left + width]) for array in sample)
            )
        if rng.random() < self._data.overlay_probability:
            sample = _apply_overlay(rng, sample, generate_text_overlay)
        return sample

    def _add_haze(self, rng: Rng, source: SourceRecipe, scene: ClearScene) -> HazeSample:
        clear, depth_m, sky_mask = scene
        haze_name = list(source.haze)[_sample_index(rng, list(source.haze.values()))]
        is_uav_haze = haze_name.startswith("uav")
        if source.source_type == "ground" and rng.random() < (
            0.45 if is_uav_haze or haze_name == "none" else 0.2
        ):
            # At long range, even clear air lifts the shadows. The DAMPHN paper counts that as
            # clear.
            clear = clear + (rng.uniform(0.6, 0.85) - clear) * rng.uniform(0, 0.35)
        haze = HAZE_GENERATORS[haze_name](rng, depth_m, rng.uniform(3, 8))
        unclipped_optical_depth = haze.optical_depth
        if sky_mask is not None and source.source_type != "ground" and haze_name != "uniform":
            # A generator sets the mean optical depth, which the sky would otherwise dominate.
            unclipped_optical_depth = unclipped_optical_depth * (
                unclipped_optical_depth.mean()
                / ((unclipped_optical_depth * (1 - sky_mask)).mean() + 0.1)
            )
        if haze_name != "uniform":
            haze = dataclasses.replace(
                haze, optical_depth=np.minimum(unclipped_optical_depth, MAX_OPTICAL_DEPTH)
            )
        outdoors = source.source_type in OUTDOOR_SOURCE_TYPES and not is_uav_haze
        if outdoors and rng.random() < (0.7 if haze_name == "banks" else 0.2):
            # Under an overcast sky, vegetation is much darker than the fog.
            clear = clear * rng.uniform(0.35, 0.8)
        if haze_name in _NATURAL_HAZES or (outdoors and haze_name == "daylight"):
            haze = self._apply_camera_response(rng, clear, haze, haze_name, outdoors)
        if haze.gamma == 1:
            clear = np.minimum(clear, 1)
        if sky_mask is not None:
            clear = scenes.add_sky(rng, clear, sky_mask, haze.airlight, dimmed=haze_name == "none")
        hazy = apply_haze(rng, clear, haze)
        optical_depth = haze.optical_depth
        opacity = 1 - np.exp(-optical_depth)
        airlight = haze.airlight
        if outdoors or haze_name == "uniform":
            # The target keeps the sky and nearly opaque fog, where any gain would only amplify
            # artefacts.
            fade = np.clip(
                unclipped_optical_depth
                - (_OUTDOOR_FADE_OPTICAL_DEPTH if outdoors else _WHITEOUT_OPTICAL_DEPTH),
                0,
                1,
            )
            fade = np.maximum(fade, sky_mask) if outdoors and sky_mask is not None else fade
            clear = cv2.blendLinear(clear, hazy, 1 - fade, fade)
            target_transmission = 1 - fade * opacity
            optical_depth = np.where(
                fade < 1, np.maximum(optical_depth + np.log(target_transmission), 0), 0
            )
        valid_mask = hazy[..., 1] < 1.02
        at_dusk = outdoors and rng.random() < self._data.dusk_probability
        if at_dusk:
            light = camera.generate_dusk_light(rng, get_image_size(clear))
            hazy, clear, airlight = (image * light for image in (hazy, clear, airlight))
        if (
            haze_name not in _PAPER_HAZES
            and rng.random() < self._data.tint_probability + at_dusk / 2
        ):
            tint = np.diag(camera.sample_light_color(rng))
            hazy, clear, airlight = (
                cv2.transform(image, tint) for image in (hazy, clear, airlight)
            )
        return HazeSample(
            self._simulate_encoding(rng, hazy),
            to_uint8(clear),
            to_uint8(airlight),
            self._simulate_depth_input(rng, depth_m),
            optical_depth,
            valid_mask.view(np.uint8),
            opacity,
            np.zeros_like(opacity),
        )

    def _simulate_encoding(self, rng: Rng, hazy: Array) -> Array:
        """Add JPEG artefacts, quantisation or slight noise.

        The first two are rare for full frames, because they survive downsampling only if a frame is
        small or heavily compressed.
        """
        random_value = rng.random()
        if random_value < 0.06:
            return to_unit_range(camera.add_jpeg_artifacts(rng, to_uint8(hazy)))
        if random_value < 0.12 or not self._use_full_frames:
            return to_unit_range(to_uint8(hazy))
        noise = sample_white_noise(rng, hazy.shape) * (rng.uniform(0.05, 0.3) / 255)
        return np.clip(hazy + noise, 0, 1, dtype=np.float32)

    def _apply_camera_response(
        self, rng: Rng, clear: Array, haze: HazeField, haze_name: str, outdoors: bool
    ) -> HazeField:
        """Add the effects that the papers' protocols omit: exposure, scene light and tone curve."""
        if rng.random() < (0.4 if outdoors else 0.3):
            haze = camera.apply_auto_exposure(rng, clear, haze)
        elif haze_name == "veil" and rng.random() < 0.65:
            airlight = scenes.match_airlight_to_scene(rng, haze.airlight, clear)
            haze = dataclasses.replace(haze, airlight=airlight)
        if rng.random() < self._data.linear_light_probability:
            haze = dataclasses.replace(
                haze, gamma=rng.uniform(1.3, 2.2), color_cast=rng.uniform(0, 0.6)
            )
        return haze

    def _simulate_depth_input(self, rng: Rng, depth_m: Array) -> Array:
        """Return depth with sensor errors: at random absent, misaligned or from another scene."""
        if rng.random() >= self._data.depth_probability:
            return np.zeros_like(depth_m)
        if rng.random() < self._data.wrong_depth_probability:
            unrelated_m = (
                self._scene_generator.generate_unrelated_depth(rng) if rng.random() < 0.5 else None
            )
            depth_m = (
                camera.misalign_depth(rng, depth_m)
                if unrelated_m is None
                else resize_nearest(unrelated_m, get_image_size(depth_m))
            )
        return camera.simulate_depth_sensor(rng, depth_m)
