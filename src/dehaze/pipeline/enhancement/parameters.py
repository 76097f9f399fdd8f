"""The tuning constants of the enhancement modes."""

from typing import NamedTuple

import numpy as np

_f32 = np.float32


class EnhancementParameters(NamedTuple):
    """Luma is on a scale of 0 to 1. Values are float32, or Numba would compute in float64."""

    inspect_start_level: np.float32 = _f32(0.06)
    """The haze level at which `inspect` begins to change a frame."""
    inspect_fade_width: np.float32 = _f32(0.3)
    """The range of haze levels over which `inspect` fades in."""
    detect_fade_width: np.float32 = _f32(0.15)
    """The range of haze levels over which `detect` fades in, above its threshold."""

    exposure_fraction: np.float32 = _f32(0.92)
    """The fraction of the input's mean luma that the exposure curve restores."""
    max_target_luma: np.float32 = _f32(0.48)
    """The largest mean luma that the exposure curve aims at."""
    max_exposure_gain: np.float32 = _f32(5)
    """The largest slope of the exposure curve at black."""
    metering_sigma: np.float32 = _f32(0.29)
    """The width of the centre-weighted metering, as a fraction of the frame."""

    local_sigma: np.float32 = _f32(0.039)
    """The sigma of a local mean, as a fraction of the frame's width."""
    min_contrast_gain: np.float32 = _f32(2.7)
    """The total gain that local contrast reaches in textured areas under a thin veil."""
    min_contrast_boost: np.float32 = _f32(1.3)
    """The factor on local contrast where the inversion alone exceeds `min_contrast_gain`."""
    max_added_contrast: np.float32 = _f32(0.2)
    """The most luma that the boost adds or subtracts, which limits halos at strong edges."""

    max_output_noise: np.float32 = _f32(5 / 255)
    """The standard deviation to which sensor noise may be amplified."""
    min_noise_gain_limit: np.float32 = _f32(2.4)
    """The gain that fine detail may have even in a noisy frame."""
    max_noise_gain_limit: np.float32 = _f32(6)
    """The gain that fine detail may have in a noise-free frame, away from edges."""
    coarse_gain_ratio: np.float32 = _f32(2)
    """Detail at map resolution has little noise, and may gain this many times more."""
    texture_snr: np.float32 = _f32(0.4)
    """Texture over the noise floor at which an area gets half of its gain. A sky stays flat."""
    edge_snr: np.float32 = _f32(1.4)
    """Texture over the noise floor at which an edge gets half of the gain above the limit."""
    min_quantization_step: np.float32 = _f32(1 / 255)
    """Fainter texture counts as noise even in 16 bits, which often hold an 8-bit image."""

    max_chroma_gain: np.float32 = _f32(3)
    """The largest factor by which chroma follows the exposure curve."""
    shadow_luma: np.float32 = _f32(0.075)
    """Below this luma the inversion's chroma is unreliable, and fades out."""

    toe_width: np.float32 = _f32(0.05)
    """The luma below which shadows are compressed instead of clipped."""
    shoulder_width: np.float32 = _f32(0.08)
    """The same for highlights, as a distance from white."""
    min_headroom_fraction: np.float32 = _f32(0.15)
    """The fraction of the toe and the shoulder that compression never reaches."""
    min_line_gain: np.float32 = _f32(0.9)
    """The smallest gain that compression leaves, so that no line disappears."""
    max_gain: np.float32 = _f32(14)
    """The largest gain of any pixel."""


PARAMETERS = EnhancementParameters()
