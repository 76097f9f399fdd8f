"""Haze generators and the scattering model, for training, datasets and the simulator.

Each function in `HAZE_GENERATORS` takes a random generator, depth in metres without holes, and
`zoom`, the number of camera pixels per pixel of that depth map. It returns a `HazeField`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import cv2
import numpy as np

from dehaze.imaging.arrays import Array, Size, get_image_size
from dehaze.synthesis.noise import (
    Rng,
    generate_smooth_noise,
    generate_surface_perlin,
    get_coordinate_grid,
    sample_white_noise,
)

VISIBILITY_BANDS_M = ((700, 900), (900, 1100), (1100, 1300), (1300, 1500))
_KOSCHMIEDER = 3.912
_UAV_AIRLIGHT = np.array([210, 220, 220]) / 255
_UAV_FIELD_OF_VIEW = math.radians(20)
_UAV_HEIGHT_M = 50.0
_UAV_FOG_TOP_M = 300.0
# Period in pixels, offset and weight of each Perlin octave.
_UAV_OCTAVES = ((130, 1.0, 1.0), (60, 0.5, 0.5), (10, 1.2, 0.25))


@dataclass(frozen=True)
class HazeField:
    """Per-pixel optical depth and RGB airlight, with the parameters of image formation."""

    optical_depth: Array
    airlight: Array
    halo_fraction: float = 0.0
    """The fraction of scattered scene light that reaches the camera as a halo."""
    noise_std: float = 0.0
    """The standard deviation of the sensor noise, for pixel values from 0 to 1."""
    gamma: float = 1.0
    """The tone curve's exponent. Real fog mixes linear light; 1 mixes pixel values instead."""
    color_cast: float = 0.0
    """How strongly the scene, lit through the fog, is tinted by the airlight, from 0 to 1."""


def apply_haze(rng: Rng, clear: Array, haze: HazeField) -> Array:
    """Apply the scattering model I = J t + A (1 - t), where t = exp(-optical depth).

    Args:
        rng: Random generator, used only for the sensor noise.
        clear: The scene J, as float32 RGB from 0 to 1.
        haze: Maps of the size of `clear`.

    Returns:
        The hazy image I as float32 RGB, not clipped.
    """
    transmission = np.exp(-haze.optical_depth)
    opacity = 1 - transmission
    if haze.color_cast:
        color = np.array(cv2.mean(haze.airlight)[:3]) + 0.01
        clear = cv2.transform(clear, np.diag((color / color.mean()) ** haze.color_cast))
    if haze.halo_fraction:
        kernel_size = max(1, clear.shape[1] // 14) | 1
        halo = opacity * haze.halo_fraction
        clear = cv2.blendLinear(clear, cv2.blur(clear, (kernel_size, kernel_size)), 1 - halo, halo)
    if haze.gamma == 1:
        hazy = cv2.blendLinear(clear, haze.airlight, transmission, opacity)
    else:
        # Raising the opacity to `gamma` too keeps the black level, and so the apparent density,
        # independent of `gamma`.
        linear_clear, linear_airlight, linear_opacity = (
            cv2.pow(np.maximum(values, 1e-6), haze.gamma)
            for values in (clear, haze.airlight, opacity)
        )
        hazy = cv2.pow(
            cv2.blendLinear(linear_clear, linear_airlight, 1 - linear_opacity, linear_opacity),
            1 / haze.gamma,
        )
    return hazy + sample_white_noise(rng, hazy.shape) * haze.noise_std if haze.noise_std else hazy


def _create_airlight(brightness: Array, color: Array) -> Array:
    return cv2.merge([np.minimum(brightness * float(channel), 1) for channel in color])


def _create_uniform_airlight(size: Size, color: Array) -> Array:
    return _create_airlight(np.ones(size[::-1], np.float32), color)


def _sample_tint(rng: Rng, *std_choices: float) -> Array:
    """Return RGB gains, mostly along the warm-cold axis, with a deviation from `std_choices`."""
    std = float(rng.choice(std_choices))
    shift = rng.normal(0, std) * np.array([-1, 0, 1]) + rng.normal(0, min(std, 0.06), 3)
    return np.exp(shift - shift.mean())


def _generate_patches(rng: Rng, size: Size, contrast: float) -> Array:
    field = generate_smooth_noise(
        rng, size, rng.uniform(1, 5), int(rng.integers(2, 6)), rng.uniform(0.35, 0.65)
    )
    return np.exp(field * contrast - contrast**2 / 2)


def _scale_to_mean(density: Array, mean: float, max_value: float) -> Array:
    return np.minimum(density * (mean / float(density.mean())), max_value)


def generate_cdpd_haze(rng: Rng, depth_m: Array, zoom: float = 1) -> HazeField:
    """Follow the MS-PANet paper's protocol: white airlight, and beta of 0.6 to 1.5 per metre."""
    return HazeField(
        depth_m * rng.uniform(0.6, 1.5),
        _create_uniform_airlight(get_image_size(depth_m), np.ones(3)),
    )


def generate_uav_haze(
    rng: Rng, depth_m: Array, zoom: float = 1, band: int | None = None
) -> HazeField:
    """Follow the DAMPHN paper's protocol (equations 12 to 14): visibility, elevation and noise.

    Args:
        rng: Random generator.
        depth_m: Depth in metres.
        zoom: Camera pixels per pixel of `depth_m`.
        band: Index into `VISIBILITY_BANDS_M`. If None, it is random.
    """
    size = get_image_size(depth_m)
    visibility_m = rng.uniform(*VISIBILITY_BANDS_M[rng.integers(4) if band is None else band])
    angle = get_coordinate_grid(size)[1] * (-_UAV_FIELD_OF_VIEW / 2)
    elevation_m = np.clip(_UAV_HEIGHT_M + depth_m * np.tan(angle), 0, _UAV_FOG_TOP_M)
    elevation_factor = 1 - (elevation_m - _UAV_HEIGHT_M) / (2 * _UAV_FOG_TOP_M)
    noise = sum(
        (generate_surface_perlin(rng, depth_m, period, zoom) + offset) * weight
        for period, offset, weight in _UAV_OCTAVES
    ) / sum(offset * weight for _, offset, weight in _UAV_OCTAVES)
    extinction = np.maximum(noise, 0) * elevation_factor * (_KOSCHMIEDER / visibility_m)
    return HazeField(
        extinction * depth_m / np.cos(angle), _create_uniform_airlight(size, _UAV_AIRLIGHT)
    )


def generate_lamp_haze(rng: Rng, depth_m: Array, zoom: float = 1) -> HazeField:
    """Generate steam lit by a lamp beside the camera: backscatter, patches, halo and noise."""
    size = get_image_size(depth_m)
    x, y = get_coordinate_grid(size)
    steam = _generate_patches(rng, size, rng.uniform(0.03, 0.45))
    density = depth_m ** rng.choice([1.0, 1.0, 0.7]).item() * steam
    beam_width = rng.uniform(0.45, 1.6)
    ambient = rng.uniform(0.25, 0.95)
    beam = np.exp(-((x - rng.normal(0, 0.2)) ** 2 + (y - rng.normal(0, 0.2)) ** 2) / beam_width**2)
    brightness = (ambient + (1 - ambient) * beam) * rng.uniform(0.35, 1.0)
    if rng.random() < 0.3:
        brightness *= steam ** rng.uniform(0, 0.3)
    return HazeField(
        _scale_to_mean(density, rng.uniform(0.2, 1.3), 3.5),
        _create_airlight(brightness, _sample_tint(rng, 0.055)),
        halo_fraction=rng.uniform(0, 0.35) * (rng.random() < 0.5),
        noise_std=rng.uniform(0.002, 0.016) / min(zoom, 3),
    )


def generate_thick_steam(rng: Rng, depth_m: Array, zoom: float = 1) -> HazeField:
    """Generate lamp-lit steam so dense that the exposure drops and bright walls turn grey."""
    haze = generate_lamp_haze(rng, depth_m, zoom)
    return replace(
        haze,
        optical_depth=_scale_to_mean(haze.optical_depth, rng.uniform(0.9, 1.7), 3.5),
        airlight=haze.airlight * (rng.uniform(0.35, 0.7) / float(haze.airlight.max())),
    )


def generate_patchy_uav_haze(rng: Rng, depth_m: Array, zoom: float = 1) -> HazeField:
    """Generate the DAMPHN paper's haze, modulated into banks with clearer air between them."""
    haze = generate_uav_haze(rng, depth_m, zoom)
    banks = generate_smooth_noise(
        rng, get_image_size(depth_m), rng.uniform(1.5, 5), 3, rng.uniform(0.35, 0.6)
    )
    modulation = np.maximum(1 + banks * rng.uniform(0, 0.45), 0.05) * rng.uniform(0.5, 1)
    return HazeField(np.minimum(haze.optical_depth * modulation, 3), haze.airlight)


def generate_veil(rng: Rng, depth_m: Array, zoom: float = 1) -> HazeField:
    """Generate dim, tinted fog close to the lens, nearly independent of the scene's depth."""
    size = get_image_size(depth_m)
    density = depth_m ** rng.uniform(0, 0.5) * np.exp(
        generate_smooth_noise(rng, size, 1, 2) * rng.uniform(0, 0.3)
    )
    brightness = np.exp(generate_smooth_noise(rng, size, 1, 2, 0.4) * rng.uniform(0, 0.25))
    return HazeField(
        _scale_to_mean(density, rng.uniform(0.15, 1.4), 2.5),
        _create_airlight(brightness * rng.uniform(0.27, 0.75), _sample_tint(rng, 0.03, 0.06, 0.16)),
        halo_fraction=rng.uniform(0, 0.25) * (rng.random() < 0.4),
        noise_std=rng.uniform(0, 0.01) / min(zoom, 3),
    )


def generate_daylight_haze(rng: Rng, depth_m: Array, zoom: float = 1) -> HazeField:
    """Generate bright, evenly lit haze, from homogeneous to patchy."""
    size = get_image_size(depth_m)
    contrast = rng.choice([0, 0.15, 0.3, 0.6], p=[0.5, 0.2, 0.2, 0.1]).item()
    density = depth_m * _generate_patches(rng, size, contrast) if contrast else depth_m
    color = _sample_tint(rng, 0, 0, 0.02, 0.05) * rng.uniform(0.62, 1.0)
    brightness = (
        1
        + get_coordinate_grid(size)[0] * rng.normal(0, 0.04)
        + get_coordinate_grid(size)[1] * rng.normal(0, 0.04)
    )
    return HazeField(
        _scale_to_mean(density, rng.uniform(0.15, 1.5), 2.8),
        _create_airlight(brightness, color)
        if rng.random() < 0.4
        else _create_uniform_airlight(size, color),
        noise_std=rng.uniform(0, 0.006) / min(zoom, 3),
    )


def generate_dense_fog(rng: Rng, depth_m: Array, zoom: float = 1) -> HazeField:
    """Generate fog that hides distant objects, brighter at the top and with vignetting."""
    size = get_image_size(depth_m)
    x, y = get_coordinate_grid(size)
    density = depth_m * _generate_patches(rng, size, rng.uniform(0, 0.15))
    shading = generate_smooth_noise(rng, size, 1.5, 2) * rng.uniform(0, 0.03) - y * rng.normal(
        0.03, 0.05
    )
    shading -= (x**2 + y**2) * rng.uniform(0, 0.08)
    return HazeField(
        _scale_to_mean(density, rng.uniform(1, 2.8), 3.6),
        _create_airlight(np.exp(shading) * rng.uniform(0.65, 0.98), _sample_tint(rng, 0.01, 0.04)),
        noise_std=rng.uniform(0, 0.008) / min(zoom, 3),
    )


def generate_distant_fog(rng: Rng, depth_m: Array, zoom: float = 1) -> HazeField:
    """Generate fog or spray that starts at a distance, so the foreground keeps its black level."""
    start_m = float(np.quantile(depth_m[::4, ::4], rng.uniform(0.03, 0.5)))
    path_m = np.maximum(depth_m - start_m, 0) ** rng.uniform(0.6, 1) + 1e-6
    haze = generate_dense_fog(rng, path_m, zoom)
    optical_depth = haze.optical_depth * rng.uniform(0.4, 1)
    return HazeField(optical_depth, haze.airlight * rng.uniform(0.6, 1), noise_std=haze.noise_std)


def generate_glare_haze(rng: Rng, depth_m: Array, zoom: float = 1) -> HazeField:
    """Generate haze that is much brighter on the side of a light source, such as the sun."""
    size = get_image_size(depth_m)
    x, y = get_coordinate_grid(size)
    heading = rng.uniform(0, 2 * math.pi)
    source_distance = rng.uniform(0.6, 1.6)
    distance = np.hypot(
        x - source_distance * math.cos(heading), y - source_distance * math.sin(heading)
    )
    illumination = np.exp(-((distance / rng.uniform(0.9, 2.2)) ** rng.uniform(1.2, 2)))
    illumination /= illumination.max()
    min_brightness = rng.uniform(0.2, 0.6)
    brightness = (
        min_brightness + (rng.uniform(min_brightness + 0.1, 1.1) - min_brightness) * illumination
    )
    density = depth_m ** rng.uniform(0, 0.7) * (1 + illumination * rng.uniform(0, 1.2))
    return HazeField(
        _scale_to_mean(density, rng.uniform(0.3, 1.5), 2.8),
        _create_airlight(brightness, _sample_tint(rng, 0.02, 0.05)),
        noise_std=rng.uniform(0, 0.006) / min(zoom, 3),
    )


def generate_smoke(rng: Rng, depth_m: Array, zoom: float = 1) -> HazeField:
    """Generate plumes with nearly clear air between them."""
    size = get_image_size(depth_m)
    plumes = generate_smooth_noise(rng, size, rng.uniform(1, 3.5), 4, rng.uniform(0.35, 0.55))
    density = np.logaddexp(0, 2 * plumes + rng.uniform(-1, 2)) * depth_m ** rng.uniform(0, 0.6)
    brightness = np.exp(generate_smooth_noise(rng, size, 2, 2) * 0.08) * rng.uniform(0.45, 0.9)
    return HazeField(
        _scale_to_mean(density, rng.uniform(0.3, 1.1), 2.8),
        _create_airlight(brightness, _sample_tint(rng, 0.03, 0.1)),
    )


def generate_fog_banks(rng: Rng, depth_m: Array, zoom: float = 1) -> HazeField:
    """Generate drifting cloud, mostly denser towards the top, and darker where it is thin.

    It either has wispy edges or saturates into a homogeneous layer, which resembles a grey surface.
    """
    size = get_image_size(depth_m)
    x, y = get_coordinate_grid(size)
    cloud = generate_smooth_noise(rng, size, rng.uniform(1, 3), 5, rng.uniform(0.3, 0.6))
    cloud += x * rng.normal(0, 0.9) - y * rng.uniform(-0.3, 1.5)
    density = np.logaddexp(0, cloud * rng.uniform(1, 2.5) + rng.uniform(-0.5, 1.5))
    max_mean = 2.0
    if rng.random() < 0.45:
        density = np.tanh(density * rng.uniform(0.3, 1))
        max_mean = 1.3
    brightness = np.exp(np.tanh(cloud) * rng.uniform(0, 0.3)) * rng.uniform(0.4, 0.85)
    return HazeField(
        _scale_to_mean(
            density * depth_m ** rng.uniform(0, 0.6), max_mean * rng.uniform(0.3, 1), 3.6
        ),
        _create_airlight(brightness, _sample_tint(rng, 0.02, 0.07)),
        noise_std=rng.uniform(0, 0.005) / min(zoom, 3),
    )


def generate_uniform_fog(rng: Rng, depth_m: Array, zoom: float = 1) -> HazeField:
    """Generate fog of constant optical depth, from nearly clear to a white-out."""
    size = get_image_size(depth_m)
    transmission = rng.uniform(0.001, 0.05) if rng.random() < 0.1 else rng.uniform(0.03, 1)
    if rng.random() < 0.3:
        airlight = generate_dense_fog(rng, depth_m).airlight * rng.uniform(0.5, 1)
    else:
        level = min(1, rng.uniform(0.55, 1.1))
        airlight = _create_uniform_airlight(size, _sample_tint(rng, 0, 0.02) * level)
    noise = rng.uniform(0, 0.008) / min(zoom, 3)
    return HazeField(np.full_like(depth_m, -math.log(transmission)), airlight, noise_std=noise)


def generate_clear_air(rng: Rng, depth_m: Array, zoom: float = 1) -> HazeField:
    """Generate no haze, so that a model learns to leave clear frames unchanged."""
    return HazeField(
        np.zeros_like(depth_m), _create_uniform_airlight(get_image_size(depth_m), np.ones(3))
    )


HAZE_GENERATORS: dict[str, Callable[[Rng, Array, float], HazeField]] = {
    "cdpd": generate_cdpd_haze,
    "uav-haze": generate_uav_haze,
    "uav-patchy": generate_patchy_uav_haze,
    "lamp": generate_lamp_haze,
    "steam": generate_thick_steam,
    "veil": generate_veil,
    "daylight": generate_daylight_haze,
    "fog": generate_dense_fog,
    "distant": generate_distant_fog,
    "glare": generate_glare_haze,
    "smoke": generate_smoke,
    "banks": generate_fog_banks,
    "uniform": generate_uniform_fog,
    "none": generate_clear_air,
}
