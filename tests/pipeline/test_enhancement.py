"""What real cameras do to fog, each imitated on a rendered pipe."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.images import add_noise, add_veil

from dehaze import Dehazer
from dehaze.imaging.arrays import to_uint8
from dehaze.imaging.frame import Frame
from dehaze.pipeline.result import VisibilityLoss
from dehaze.synthesis.haze import HAZE_GENERATORS, apply_haze
from dehaze.synthesis.noise import generate_smooth_noise

LEARNT = "pipe", "aerial", "mspanet", "damphn"


@pytest.fixture(scope="module", params=LEARNT[:2])
def inspect(request):
    return Dehazer(request.param, "onnx")


def measure_contrast(rgb):
    grey = rgb.mean(2)
    return np.abs(cv2.GaussianBlur(grey, (0, 0), 1) - cv2.GaussianBlur(grey, (0, 0), 4)).mean()


@pytest.mark.parametrize("model", [*LEARNT, "dcp"])
def test_a_veil_goes_and_the_exposure_stays(model, foggy):
    hazy = add_veil(foggy.clear, 0.6, 110)
    clear = Dehazer(model, "onnx")(hazy)
    assert (
        measure_contrast(clear) > 2.1 * measure_contrast(hazy) and clear.mean() > 0.8 * hazy.mean()
    )


@pytest.mark.parametrize("model", ["aerial", "damphn"])
def test_a_bank_of_fog_goes_and_is_not_lifted_back(model):
    dehazer, size, left = Dehazer(model, "onnx"), (320, 240), []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        leaves = np.exp(generate_smooth_noise(rng, size, 14, 4, 0.8) * 0.4)
        wood = np.minimum(leaves[..., None] * np.float32([0.14, 0.2, 0.1]), 1)
        haze = HAZE_GENERATORS["banks"](rng, np.ones_like(leaves), 1)
        hazy, seen = to_uint8(apply_haze(rng, wood, haze)), haze.optical_depth < 2
        opacity = 1 - np.exp(-haze.optical_depth[seen])
        before, after = (np.polyfit(opacity, p.mean(2)[seen], 1)[0] for p in (hazy, dehazer(hazy)))
        left.append(after / before)
    assert np.median(left) < 0.55


def test_an_edge_gains_more_than_the_noise_around_it(inspect, foggy):
    hazy = add_veil(cv2.resize(foggy.clear, (640, 480)) * 0.5, 0.8)
    hazy[60:200, 100:180] -= 16
    hazy = add_noise(np.random.default_rng(0), hazy, 2)
    before, after = (rgb[80:180].mean(2) for rgb in (hazy, inspect(hazy)))
    edge = (after[:, 99] - after[:, 100]).mean() / 16
    noise = np.diff(after[:, 130:160]).std() / np.diff(before[:, 130:160]).std()
    assert edge > 1.25 * noise


def test_colour_noise_is_not_amplified(inspect, foggy):
    def measure_chroma_noise(rgb):
        return np.diff(rgb[..., 0].astype(float) - rgb[..., 2], axis=1).std()

    hazy = add_noise(np.random.default_rng(0), add_veil(foggy.clear, 0.7), 3)
    assert measure_chroma_noise(inspect(hazy)) < 1.05 * measure_chroma_noise(hazy)


@pytest.mark.parametrize("paint", [(0, 0, 0), (255, 255, 255), (10, 30, 200)])
def test_captions_borders_and_glare_move_little_else(inspect, foggy, paint):
    hazy, far = add_veil(foggy.clear, 0.5), np.s_[50:150, 60:260]
    boxed, framed, glaring = hazy.copy(), np.full_like(hazy, paint), hazy.copy()
    boxed[190:220, 30:250] = paint
    framed[15:-15, 25:-25] = hazy[15:-15, 25:-25]
    cv2.circle(glaring, (90, 205), 9, (255, 255, 255), -1)
    for disturbed in (boxed, framed, glaring):
        assert cv2.absdiff(inspect(disturbed), inspect(hazy))[far].mean() < 5


def test_warm_haze_stays_warm(inspect, foggy):
    hazy = (add_veil(foggy.clear, 0.7, 210) * (1, 0.82, 0.5)).astype(np.uint8)
    red, green, blue = inspect(hazy).reshape(-1, 3).T.astype(int)
    assert (green > red).mean() < 0.01 and (red - blue).mean() > 50


def test_dim_frames_and_12_bits_in_16_keep_their_contrast(dehazer, foggy):
    hazy = add_veil(foggy.clear, 0.5)
    dim = np.rint(7 + cv2.normalize(hazy, None, 0, 8, cv2.NORM_MINMAX, cv2.CV_32F)).astype(np.uint8)
    for frame in (dim, hazy.astype(np.uint16) * 16):
        clear = dehazer(frame)
        assert clear.mean() > 0.3 * frame.mean() and measure_contrast(clear) > measure_contrast(
            frame
        )
        assert dehazer.step(Frame(frame)).visibility_loss is None


@given(st.floats(0.25, 4))
def test_brightness_multiplies_the_result(dehazer, foggy, brightness):
    plain = dehazer(foggy.hazy)
    dehazer.brightness = brightness
    try:
        result = dehazer(foggy.hazy)
    finally:
        dehazer.brightness = 1
    assert np.abs(result - np.minimum(plain * brightness, 255)).mean() < 2 + brightness


def test_the_haze_level_is_the_fog_whatever_the_settings(foggy):
    weak, usual = Dehazer(strength=0.1, look="natural", brightness=2), Dehazer()
    errors = []
    for opacity in np.linspace(0, 1, 11):
        frame = Frame(add_veil(foggy.clear, opacity, 220))
        output, stream = usual.step(frame), usual.stream()
        stream(frame.pixels)
        assert output.haze_level == weak.step(frame).haze_level == stream.haze_level
        assert output.transmission.mean() == pytest.approx(1 - output.haze_level, abs=0.02)
        assert opacity > 0.75 or output.visibility_loss is None
        errors.append(abs(output.haze_level - opacity))
    assert np.mean(errors) < 0.1


@pytest.mark.parametrize("model", [*LEARNT, "dcp"])
def test_a_blind_camera_is_never_called_clear(model):
    dehazer, rng = Dehazer(model, "onnx"), np.random.default_rng(0)
    beam = 1 - 0.25 * (np.linspace(-1, 1, 320) ** 2 + np.linspace(-1, 1, 240)[:, None] ** 2)
    for level, deviation in (255, 0), (230, 1), (140, 4), (90, 2), (0, 0), (4, 2):
        for shading in (np.ones_like(beam), beam):
            output = dehazer.step(
                Frame(add_noise(rng, np.dstack([shading * level] * 3), deviation))
            )
            assert output.haze_level >= 0.9 and output.transmission.mean() <= 0.1
            assert output.visibility_loss is (
                VisibilityLoss.DARK if level < 10 else VisibilityLoss.WHITE_OUT
            )


def test_a_caption_does_not_hide_a_white_out(inspect):
    frame = add_noise(np.random.default_rng(0), np.full((480, 640, 3), 200))
    frame[:, :12] = frame[420:455, 40:330] = 0
    cv2.putText(frame, "MH 5120  12.4 m", (50, 447), cv2.FONT_HERSHEY_SIMPLEX, 0.9, (255,) * 3, 2)
    assert inspect.step(Frame(frame)).visibility_loss is VisibilityLoss.WHITE_OUT


def test_highlights_and_shadows_are_not_clipped(dehazer, foggy):
    frame = add_veil(foggy.clear, 0.6, 130)
    frame[40:60, 40:70], frame[180:200, 250:280] = 235, 25
    luma = cv2.cvtColor(dehazer(frame), cv2.COLOR_RGB2GRAY)
    assert luma.min() > 0 and luma.max() < 255


def test_inspect_grows_with_the_haze(inspect, foggy):
    frames = [add_veil(foggy.clear, opacity) for opacity in (0.1, 0.2, 0.3, 0.45)]
    gains = [measure_contrast(inspect(frame)) / measure_contrast(frame) for frame in frames]
    assert gains == sorted(gains) and gains[1] - 1 < 0.7 * (gains[3] - 1)


def test_inspect_restores_colour(inspect, foggy):
    def measure_chroma(rgb):
        return cv2.blur(rgb[..., 0].astype(float) - rgb[..., 2], (5, 5)).std()

    clear = foggy.clear.copy()
    clear[60:120, 40:120], clear[140:200, 190:270] = (170, 70, 30), (30, 80, 150)
    assert measure_chroma(inspect(add_veil(clear, 0.6))) > 0.75 * measure_chroma(clear)
