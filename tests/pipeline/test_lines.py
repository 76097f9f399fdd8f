"""Thin lines: no mode erases one, and a frame that shows one is not a white-out."""

import cv2
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support.images import add_noise, add_veil

from dehaze import Dehazer
from dehaze.imaging.frame import Frame


@pytest.fixture(scope="module", params=["pipe", "aerial"])
def model_dehazer(request):
    return Dehazer(request.param, "onnx", look="detect")


@given(
    surface=st.integers(0, 255),
    depth=st.integers(8, 60) | st.integers(-60, -8),
    width=st.integers(1, 4),
    opacity=st.floats(0, 0.85),
    airlight=st.integers(70, 240),
    radius=st.sampled_from([12, 25, 60]),
    is_fogged=st.booleans(),
)
@example(surface=245, depth=20, width=1, opacity=0.6, airlight=120, radius=25, is_fogged=False)
@example(surface=25, depth=20, width=1, opacity=0.7, airlight=200, radius=25, is_fogged=False)
def test_line_keeps_three_quarters_of_its_contrast(
    dehazer, foggy, surface, depth, width, opacity, airlight, radius, is_fogged
):
    scene = cv2.resize(foggy.clear, (640, 480))
    frame = scene if is_fogged else add_veil(scene, opacity, airlight)
    cv2.circle(frame, (450, 300), radius, (surface,) * 3, -1)
    columns = slice(450 - radius // 2, 450 + radius // 2)
    frame[300 : 300 + width, columns] = np.clip(surface - depth, 0, 255)
    frame = add_veil(frame, opacity, airlight) if is_fogged else frame

    def measure_contrast(rgb):
        profile = rgb[:, columns].mean((1, 2))
        return abs(profile[[298, 301 + width]].mean() - profile[300 : 300 + width].mean())

    # Half a level allows for rounding.
    assert measure_contrast(dehazer(frame)) >= 0.75 * measure_contrast(frame) - 0.5


def render_conductors(transmission, width=2):
    sky = np.full((480, 640, 3), 205, np.uint8)
    for top in (150, 220, 290):
        cv2.line(sky, (0, top), (640, top + 50), (45, 45, 45), width, cv2.LINE_AA)
    return add_noise(np.random.default_rng(0), add_veil(sky, 1 - transmission, 205), 1.5)


@pytest.mark.parametrize("width", [1, 2, 5])
def test_crisp_conductors_against_an_overcast_sky_are_clear(model_dehazer, width):
    frame = render_conductors(1, width)
    result = model_dehazer.step(Frame(frame))
    assert result.haze_level < 0.25 and result.visibility_loss is None
    assert np.array_equal(result.image, frame)


def test_faint_conductors_are_foggy_but_visible(model_dehazer):
    result = model_dehazer.step(Frame(render_conductors(0.2)))
    assert 0.6 < result.haze_level < 0.9 and result.visibility_loss is None


def test_hairline_crack_on_a_smooth_wall_is_clear(model_dehazer):
    wall = np.full((576, 720, 3), (190, 110, 60), np.uint8)
    cv2.line(wall, (260, 210), (430, 370), (30, 25, 20))
    result = model_dehazer.step(Frame(add_noise(np.random.default_rng(0), wall)))
    assert result.haze_level < 0.25 and result.visibility_loss is None


def test_hot_pixels_do_not_hide_a_white_out(model_dehazer):
    rng = np.random.default_rng(0)
    frame = add_noise(rng, np.full((480, 640, 3), 170))
    frame[rng.integers(480, size=40), rng.integers(640, size=40)] = 255
    assert model_dehazer.step(Frame(frame)).visibility_loss is not None


@pytest.mark.parametrize("sky_level", [205, 255])
def test_conductors_against_a_noise_free_sky_are_not_overlays(model_dehazer, sky_level):
    frame = np.full((720, 1280, 3), sky_level, np.uint8)
    for top in (220, 320, 430):
        cv2.line(frame, (0, top), (1280, top + 60), (40, 40, 40))
    result = model_dehazer.step(Frame(frame))
    assert result.haze_level < 0.25 and result.visibility_loss is None
