"""Random fields: smooth value noise, white noise and Perlin noise."""

import functools
import itertools

import cv2
import numpy as np

from dehaze.imaging.arrays import Array, Size, get_image_size

Rng = np.random.Generator
_LATTICE_SIZE = 32


def generate_smooth_noise(
    rng: Rng, size: Size, cells: float, octaves: int = 1, decay: float = 0.5
) -> Array:
    """Generate fractal value noise with a standard deviation near 1.

    Args:
        rng: Random generator.
        size: Width and height of the field.
        cells: Number of cells of the coarsest octave across the width.
        octaves: Number of octaves, each with twice the frequency of the previous one.
        decay: Amplitude ratio between consecutive octaves.

    Returns:
        A float32 array of shape [height, width].
    """
    field = np.zeros(size[::-1], np.float32)
    weights = [decay**octave for octave in range(octaves)]
    norm = 0.85 * sum(weight**2 for weight in weights) ** 0.5
    for octave, weight in enumerate(weights):
        cell_count = cells * 2**octave
        lattice = rng.standard_normal((int(cell_count * 0.75) + 2, int(cell_count) + 2), np.float32)
        field += cv2.resize(
            lattice * np.float32(weight / norm), size, interpolation=cv2.INTER_CUBIC
        )
    return field


@functools.lru_cache(maxsize=4)
def _get_normal_pool(length: int) -> Array:
    return np.random.default_rng(0).standard_normal(length + 65536, np.float32)


def sample_white_noise(rng: Rng, shape: tuple[int, ...]) -> Array:
    """Return standard normal noise as a random slice of a cached pool. Do not modify it.

    Generating new noise would double the cost of a training sample.
    """
    length = int(np.prod(shape))
    start = rng.integers(65536)
    return _get_normal_pool(length)[start : start + length].reshape(shape)


@functools.cache
def _get_lattice_gradients() -> Array:
    vectors = np.random.default_rng(0).standard_normal((3, _LATTICE_SIZE**3), np.float32)
    return vectors * (2**0.5 / np.linalg.norm(vectors, axis=0))


def evaluate_perlin(x: Array, y: Array, z: Array) -> Array:
    """Return 3-D gradient noise, which is 0 at integer coordinates and within about -1 to 1."""
    corners = []
    for axis, coordinate in enumerate((x, y, z)):
        floor = np.floor(coordinate)
        fraction = (coordinate - floor).astype(np.float32)
        cell = floor.astype(np.int32)
        fade = fraction * fraction * fraction * (fraction * (fraction * 6 - 15) + 10)
        lower = cell % _LATTICE_SIZE * _LATTICE_SIZE**axis, fraction, 1 - fade
        corners.append(
            (lower, ((cell + 1) % _LATTICE_SIZE * _LATTICE_SIZE**axis, fraction - 1, fade))
        )
    total = np.zeros(np.broadcast(x, y, z).shape, np.float32)
    for (ix, dx, wx), (iy, dy, wy), (iz, dz, wz) in itertools.product(*corners):
        gx, gy, gz = _get_lattice_gradients().take(ix + iy + iz, axis=1)
        total += (gx * dx + gy * dy + gz * dz) * (wx * wy * wz)
    return total


def generate_surface_perlin(rng: Rng, depth_m: Array, period: float, zoom: float) -> Array:
    """Evaluate Perlin noise at each surface point (column, row, depth in metres).

    Args:
        rng: Random generator, for the offset into the lattice.
        depth_m: Depth in metres.
        period: Lattice spacing in camera pixels.
        zoom: Camera pixels per pixel of `depth_m`.

    Returns:
        A float32 field of the shape of `depth_m`.
    """
    width, height = get_image_size(depth_m)
    step = max(2, int(period / zoom / 6))
    columns = np.arange(0, width, step)[None] * zoom
    rows = np.arange(0, height, step)[:, None] * zoom
    x, y, z = rng.uniform(0, _LATTICE_SIZE, 3)
    field = evaluate_perlin(
        columns / period + x, rows / period + y, depth_m[::step, ::step] / period + z
    )
    return cv2.resize(field, (width, height))


@functools.lru_cache(maxsize=8)
def get_coordinate_grid(size: Size) -> tuple[Array, Array]:
    """Return pixel-centre x and y from -1 to 1, of shapes [1, width] and [height, 1]."""
    x, y = ((np.arange(side, dtype=np.float32) * 2 + 1) / side - 1 for side in size)
    return x[None], y[:, None]
