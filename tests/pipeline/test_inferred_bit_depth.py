import numpy as np
import pytest

from dehaze import Dehazer
from dehaze.imaging.frame import Frame


@pytest.mark.parametrize("bit_depth", [8, 10, 12, 14])
def test_low_aligned_samples_are_dehazed_like_8_bits_at_their_own_scale(dehazer, foggy, bit_depth):
    max_value = 2**bit_depth - 1
    frame = np.rint(foggy.hazy * (max_value / 255)).astype(np.uint16)
    dehazed = dehazer(frame)
    assert dehazed.dtype == np.uint16 and (bit_depth > 12 or dehazed.max() <= max_value)
    assert np.abs(dehazed * (255 / max_value) - dehazer(foggy.hazy)).mean() < 2
    assert np.array_equal(dehazer.step(Frame(frame)).image, dehazed)


def test_a_dim_16_bit_frame_keeps_its_point_lights_and_can_be_brightened(foggy):
    frame = foggy.hazy.astype(np.uint16) * 16
    frame[50, 50] = 60000
    dehazer = Dehazer(backend="onnx", strength=0)
    assert np.array_equal(dehazer(frame), frame)
    dehazer.brightness = 4
    assert np.median(dehazer(frame) / frame) == pytest.approx(4, rel=0.02)
