"""Degrading test images, and reading image files."""

import cv2
import numpy as np
from PIL import Image


def add_noise(rng, rgb, sigma=2):
    return np.clip(rgb + rng.normal(0.5, sigma, rgb.shape), 0, 255).astype(np.uint8)


def add_veil(clear, opacity, airlight=150):
    return np.rint(clear * (1 - opacity) + np.multiply(airlight, opacity)).astype(np.uint8)


def read_pixels(path):
    with Image.open(path) as image:
        return np.asarray(image)


def read_16_bit_pixels(path):
    """Read with OpenCV, as grey, RGB or RGBA, since Pillow reduces colour to 8 bits."""
    pixels = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
    return pixels if pixels.ndim == 2 else pixels[..., [2, 1, 0, 3][: pixels.shape[2]]]
