import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dehaze.imaging.affine_maps import LUMA_WEIGHTS
from dehaze.imaging.sampling import measure_luma_range


@given(st.integers(0, 999), st.sampled_from([np.uint8, np.uint16]), st.booleans())
def test_range_bounds_every_pixel_under_bilinear_upsampling(seed, dtype, bgr):
    rng, max_value = np.random.default_rng(seed), np.iinfo(dtype).max
    size = tuple(rng.choice([1, 3, 37, 50], 2).tolist())
    pixels = rng.integers(max_value + 1, size=(*size[::-1], 3), dtype=dtype)
    luma = pixels @ LUMA_WEIGHTS[:: -1 if bgr else 1] / max_value
    low, high = (
        cv2.resize(x, size) for x in measure_luma_range(pixels, (8, 6), 1 / max_value, bgr)
    )
    assert (low <= luma + 1e-5).all() and (high >= luma - 1e-5).all()


def test_one_pixel_affects_only_its_four_map_pixels():
    plane = np.full((60, 80), 100, np.uint8)
    plane[22, 37] = 10
    low, high = measure_luma_range(plane, (8, 6), 1)
    assert np.argwhere(low == 10).tolist() == [[1, 3], [1, 4], [2, 3], [2, 4]]
    assert (low[low != 10] == 100).all() and (high == 100).all()
