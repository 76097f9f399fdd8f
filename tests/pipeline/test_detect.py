"""The `detect` mode: the camera's own pixels in thin haze, and the correction in dense fog."""

import numpy as np
import pytest
from support.images import add_noise, add_veil

from dehaze import DehazeError, Dehazer
from dehaze.imaging.frame import Frame


@pytest.fixture(scope="module")
def inspect():
    return Dehazer(backend="onnx")


@pytest.fixture
def detect():
    return Dehazer(backend="onnx", look="detect")


def test_thin_haze_passes_through_while_the_preview_is_enhanced(detect, inspect, foggy):
    frame = add_veil(foggy.clear, 0.22)
    result = detect.step(Frame(frame))
    assert np.array_equal(result.image, frame) and not np.shares_memory(result.image, frame)
    assert np.array_equal(result.create_preview(), inspect(frame))
    assert not np.array_equal(inspect(frame), frame)


def test_dense_fog_gets_the_full_correction(detect, foggy):
    frame = add_veil(foggy.clear, 0.7)
    dehazed = detect(frame)
    assert dehazed.std() > 0.75 * foggy.clear.std() > 2 * frame.std()
    detect.detect_threshold = 0
    assert np.array_equal(detect(frame), dehazed)


def test_threshold_is_live_and_validated(detect, foggy):
    stream, frame = detect.stream(), add_veil(foggy.clear, 0.6)
    assert not np.array_equal(stream(frame), frame)
    detect.detect_threshold = 0.9
    assert np.array_equal(stream(frame), frame)
    with pytest.raises(DehazeError, match="detect_threshold must be from 0 to 1"):
        detect.detect_threshold = 35


def test_rising_fog_fades_in_without_a_step(detect, foggy):
    rng, stream = np.random.default_rng(0), detect.stream()
    frames = [add_noise(rng, add_veil(foggy.clear, x), 1) for x in np.linspace(0.05, 0.7, 150)]
    changes = np.array([np.abs(stream(frame) - frame.astype(int)).mean() for frame in frames])
    steps = np.diff(changes)
    assert changes[:20].max() == 0 and changes[-1] > 15
    assert steps.max() < 0.1 * changes[-1] and steps.min() > -0.5


def test_clear_stream_seldom_runs_the_model_and_still_notices_fog(detect, foggy, monkeypatch):
    infer, calls, stream = detect.backend.infer, [], detect.stream()
    monkeypatch.setattr(detect.backend, "infer", lambda inputs: calls.append(1) or infer(inputs))
    for shift in range(36):
        frame = np.roll(foggy.clear, shift, 1)
        assert np.array_equal(stream(frame), frame)
    assert len(calls) <= 4
    for opacity in np.linspace(0, 0.7, 15):
        stream(add_veil(frame, opacity))
    assert stream.haze_level > 0.5


def test_reading_the_preview_does_not_change_the_output(detect, foggy):
    with_preview, without_preview = detect.stream(), detect.stream()
    for opacity in np.linspace(0.1, 0.6, 40):
        frame = Frame(add_veil(foggy.clear, opacity))
        result = with_preview.step(frame)
        result.create_preview()
        assert np.array_equal(result.image, without_preview.step(frame).image)
