import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dehaze.imaging.bit_depth import BitDepthNormalizer, reduce_to_uint8


def make_frame(max_value, shape=(48, 64)):
    ramp = np.rint(np.linspace(max_value / 2, max_value, shape[1])).astype(np.uint16)
    return np.tile(ramp[None, :, None], (shape[0], 1, 3))


def infer_bit_depths(frames):
    normalizer = BitDepthNormalizer()
    bit_depths = []
    for frame in frames:
        normalizer.normalize_pixels(frame)
        bit_depths.append(normalizer.bit_depth)
    return bit_depths


@given(st.sampled_from([8, 10, 12, 14, 16]), st.integers(1, 40), st.integers(2, 40))
def test_the_sensor_maximum_becomes_65535_and_no_level_is_lost(bit_depth, height, width):
    max_value = 2**bit_depth - 1
    frame = make_frame(max_value, (height, width))
    normalized = BitDepthNormalizer().normalize_pixels(frame)
    assert normalized.dtype == np.uint16 and normalized.max() == 65535
    assert np.array_equal(np.rint(normalized * (max_value / 65535)), frame)


def test_uint8_and_full_range_frames_are_not_copied():
    uint8_frame, uint16_frame = make_frame(20).astype(np.uint8), make_frame(4095) << 4
    assert BitDepthNormalizer().normalize_pixels(uint8_frame) is uint8_frame
    assert BitDepthNormalizer().normalize_pixels(uint16_frame) is uint16_frame
    assert reduce_to_uint8(uint8_frame) is uint8_frame


@pytest.mark.parametrize(
    ("max_values", "expected"),
    [
        ([4000, 100, 0, 900, 4000], [12] * 5),
        ([60000] + [900] * 50, [16] * 51),
        ([900, 4000, 4000, 900], [10, 12, 12, 12]),
        ([900, 4000, 900, 4000, 900], [10, 12, 10, 12, 12]),
        ([900, 60000] + [900] * 40 + [60000, 900], [10, 16] + [10] * 40 + [16, 10]),
    ],
    ids=["dark scene", "long dark scene", "dark start", "flashing lamp", "corrupt frames"],
)
def test_bit_depth_is_stable_within_a_stream(max_values, expected):
    assert infer_bit_depths(map(make_frame, max_values)) == expected


def test_filled_buffers_and_a_previous_resolution_do_not_set_the_bit_depth():
    filled = np.full((48, 64, 3), 65535, np.uint16)
    assert infer_bit_depths([filled, filled, make_frame(900)])[-1] == 10
    assert infer_bit_depths([make_frame(4000), make_frame(900, (24, 32))]) == [12, 10]


@given(st.integers(0, 47), st.integers(0, 63))
def test_demosaiced_hot_pixel_and_metadata_row_do_not_set_the_bit_depth(row, column):
    hot_pixel, metadata_row = make_frame(1000), make_frame(1000)
    mosaic = hot_pixel[..., 0].copy()
    mosaic[row, column] = 65535
    metadata_row[0] = 65535
    frames = [cv2.cvtColor(mosaic, cv2.COLOR_BayerBG2RGB), metadata_row] * 2
    assert infer_bit_depths(frames) == [10] * 4
