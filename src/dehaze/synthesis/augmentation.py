"""Image augmentations, which keep a network from memorising its few photographs.

Images are float32 RGB from 0 to 1.
"""

import math

import cv2
import numpy as np

from dehaze.imaging.arrays import Array, get_image_size
from dehaze.synthesis.noise import Rng, generate_smooth_noise


def rotate_image(rng: Rng, rgb: Array) -> Array:
    """Simulate camera roll: rotate by a small angle about an off-centre point."""
    width, height = size = get_image_size(rgb)
    center = rng.uniform(0.2, 0.8, 2) * (width, height)
    angle = rng.normal(0, 14)
    transform = cv2.getRotationMatrix2D(tuple(center), angle, 1 + abs(math.radians(angle)) * 0.6)
    return cv2.warpAffine(
        rgb, transform, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT
    )


def splice_images(rng: Rng, rgb: Array, other: Array) -> Array:
    """Blend random patches of `other` into `rgb`, matched to the local brightness of `rgb`."""
    kernel_size = (rgb.shape[1] // int(rng.integers(3, 9)) | 1,) * 2
    luma, other_luma = (
        cv2.blur(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), kernel_size) + 0.05
        for image in (rgb, other)
    )
    matched = other * cv2.merge([np.minimum(luma / other_luma, 2)] * 3)
    patches = generate_smooth_noise(rng, get_image_size(rgb), rng.uniform(1, 3), 3) + rng.normal(
        0, 0.6
    )
    alpha = np.clip(patches * rng.choice([1, 3, 12]).item(), 0, 1)
    return cv2.blendLinear(rgb, matched, 1 - alpha, alpha)


def relight_image(rng: Rng, rgb: Array) -> Array:
    """Multiply by a smooth random field, like a lamp with another direction."""
    light = generate_smooth_noise(rng, get_image_size(rgb), rng.uniform(1, 3), 2) * rng.uniform(
        0.05, 0.22
    )
    return rgb * cv2.merge([np.exp(light)] * 3)


def jitter_sharpness(rng: Rng, rgb: Array) -> Array:
    """Blur or sharpen slightly, so that a network does not mistake a soft lens for haze."""
    blur_weight = rng.uniform(-0.4, 1)
    return cv2.addWeighted(rgb, 1 - blur_weight, cv2.GaussianBlur(rgb, (3, 3), 0), blur_weight, 0)
