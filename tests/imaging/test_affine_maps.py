import os
import subprocess
import sys

import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dehaze.imaging.affine_maps import LUMA_WEIGHTS, AffineMaps, apply_affine_maps


@given(st.integers(0, 999), st.sampled_from([np.uint8, np.uint16]), st.booleans(), st.booleans())
def test_affine_maps_are_exact_except_for_rounding(seed, dtype, luma_only, bgr):
    rng = np.random.default_rng(seed)
    max_value = np.iinfo(dtype).max
    size = tuple(rng.choice([1, 3, 37, 50], 2).tolist())
    pixels = rng.integers(max_value + 1, size=(*size[::-1], 3), dtype=dtype)
    gain = rng.uniform(0.25, 10, (4, 5)).astype(np.float32)
    offset = ((1 - gain) * rng.random((3, 4, 5))).astype(np.float32)
    luma = (pixels @ LUMA_WEIGHTS[:: -1 if bgr else 1])[..., None]
    expected = pixels + (luma if luma_only else pixels) * (cv2.resize(gain, size)[..., None] - 1)
    expected += cv2.resize(cv2.merge(list(offset)), size) * max_value
    actual = apply_affine_maps(pixels, AffineMaps(gain, offset, luma_only, bgr))
    assert actual.dtype == dtype
    tolerance = 0.9 if dtype == np.uint8 else 0.5 + max_value * 1e-5
    assert np.abs(actual - expected.clip(0, max_value)).max() < tolerance


def test_a_new_dtype_compiles_when_other_kernels_are_cached(tmp_path):
    for dtype in ("uint8", "uint16"):
        program = (
            "import numpy as np;"
            "from dehaze.imaging.affine_maps import AffineMaps, apply_affine_maps;"
            "maps = np.ones((3, 2, 2), np.float32);"
            f"pixels = np.ones((4, 4, 3), {dtype!r});"
            "print(apply_affine_maps(pixels, AffineMaps(maps[0] * 3, maps * 0)).max())"
        )
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        assert subprocess.check_output([sys.executable, "-c", program], env=environment) == b"3\n"
