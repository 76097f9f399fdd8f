import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dehaze.imaging.affine_maps import AffineMaps, apply_affine_maps
from dehaze.imaging.planar import PlanarFrame
from dehaze.imaging.sampling import downsample_image, sample_noise_strips

MATRICES = {"ITU601": (0.299, 0.114), "ITU709": (0.2126, 0.0722)}


def to_planes(rgb, matrix, full_range):
    frame = av.VideoFrame.from_ndarray(rgb, "rgb24").reformat(
        format="yuv444p", dst_colorspace=matrix, dst_color_range="JPEG" if full_range else "MPEG"
    )
    return list(frame.to_ndarray())


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize("matrix", MATRICES)
@pytest.mark.parametrize("luma_only", [False, True])
def test_maps_applied_to_yuv_planes_match_maps_applied_to_rgb(foggy, matrix, full_range, luma_only):
    rgb = foggy.clear // 2 + 70
    rng = np.random.default_rng(0)
    gain = rng.uniform(1, 1.5, (6, 8)).astype(np.float32)
    offset = (1 - gain) * np.float32([0.45, 0.5, 0.6])[:, None, None]
    planes = to_planes(rgb, matrix, full_range)
    frame = PlanarFrame(planes, *MATRICES[matrix], full_range)
    difference = frame.downsample_to_rgb((64, 48)) * 255 - downsample_image(rgb, (64, 48))
    assert np.abs(difference).round().max() <= 2
    expected_deviation = sample_noise_strips(rgb).std()
    assert frame.sample_noise_strips().std() == pytest.approx(expected_deviation, rel=0.1)
    affine_maps = AffineMaps(gain, offset, luma_only)
    frame.apply_affine_maps(affine_maps)
    expected = to_planes(apply_affine_maps(rgb, affine_maps), matrix, full_range)
    assert np.abs(np.subtract(planes, expected, dtype=int)).mean() < 0.7


@given(st.integers(0, 99), st.integers(1, 30), st.integers(1, 30))
def test_identity_maps_change_no_sample_at_any_size(seed, height, width):
    rng = np.random.default_rng(seed)
    shapes = (2 * height, 2 * width), (height, width), (height, width)
    planes = [rng.integers(16, 236, shape, np.uint8) for shape in shapes]
    before = [plane.copy() for plane in planes]
    frame = PlanarFrame(planes, 0.299, 0.114, full_range=False)
    frame.apply_affine_maps(
        AffineMaps(np.ones((6, 8), np.float32), np.zeros((3, 6, 8), np.float32), seed % 2)
    )
    assert all(map(np.array_equal, planes, before))
