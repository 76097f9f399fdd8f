import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dehaze.synthesis import camera, haze, scenes
from dehaze.synthesis.box_scenes import render_box_scene
from dehaze.synthesis.geometry import GEOMETRIES
from dehaze.synthesis.noise import evaluate_perlin
from dehaze.synthesis.renderer import PIPE_LENGTH_M, CrawlerPose, PipeRenderer


@given(
    st.sampled_from(list(haze.HAZE_GENERATORS)),
    st.sampled_from(list(GEOMETRIES)),
    st.integers(0, 999),
    st.integers(1, 70),
)
def test_every_haze_is_seeded_and_physical(foggy, haze_name, geometry, seed, side):
    def generate_haze():
        rng = np.random.default_rng(seed)
        return haze.HAZE_GENERATORS[haze_name](
            rng, GEOMETRIES[geometry](rng, foggy.clear[:side, :50].copy()), 1
        )

    field = generate_haze()
    assert np.array_equal(field.optical_depth, generate_haze().optical_depth)
    assert field.optical_depth.dtype == field.airlight.dtype == np.float32
    assert field.airlight.shape == (side, 50, 3) and field.optical_depth.min() >= 0
    assert 0 <= field.airlight.min() <= field.airlight.max() <= 1


def test_haze_matches_paper_protocols():
    rng = np.random.default_rng(0)
    ones = np.ones((300, 400), np.float32)
    betas = [
        haze.generate_cdpd_haze(rng, ones[:1, :1] * 2).optical_depth.item() / 2 for _ in range(200)
    ]
    assert 0.6 <= min(betas) < 0.65 and 1.45 < max(betas) <= 1.5
    field = haze.generate_cdpd_haze(rng, ones)
    np.testing.assert_allclose(
        haze.apply_haze(rng, field.airlight * 0.2, field)[..., 0],
        1 - 0.8 * np.exp(-field.optical_depth),
        1e-4,
    )
    depths = [
        haze.generate_uav_haze(rng, ones * 200, band=0).optical_depth.mean() for _ in range(20)
    ]
    assert np.mean(depths) == pytest.approx(3.912 * 200 / 800, rel=0.08)


def test_perlin_noise_is_smooth_and_zero_on_its_lattice():
    x = np.linspace(0, 40, 4001)
    assert not evaluate_perlin(x[::100].round(), np.array(3.0), np.array(5.0)).any()
    values = evaluate_perlin(x, x * 0.7, np.array(0.4))
    assert values.std() > 0.15 and np.abs(np.diff(values)).max() < 0.04


def test_auto_exposure_scales_hazy_image_uniformly(foggy):
    rng = np.random.default_rng(0)
    clear = foggy.clear / np.float32(255)
    field = haze.generate_cdpd_haze(rng, foggy.depth_m)
    ratio = haze.apply_haze(
        rng, clear, camera.apply_auto_exposure(rng, clear, field)
    ) / haze.apply_haze(rng, clear, field)
    assert ratio.mean() < 0.9 and ratio.std() < 1e-4


def test_rendered_depth_is_a_cylinder_and_the_drive_loops():
    pipe = PipeRenderer(1, 128)
    rgb, depth_m = pipe.render(CrawlerPose(0.3, down=0, focal=1), (101, 101))
    # Above the water, each point is one radius from the axis.
    rays = np.hypot(*((np.indices((101, 101)) - 50) / 50.5))
    radii = (depth_m * rays)[:35]
    assert 0.22 < radii.mean() < 0.42 and radii.std() < 1e-4
    assert (
        np.abs(
            pipe.render(CrawlerPose(0.3 + PIPE_LENGTH_M, down=0, focal=1), (101, 101))[0] - rgb
        ).mean()
        < 1e-3
    )


def test_fog_in_linear_light_lifts_black_as_far_and_bright_tones_less():
    ones = np.ones((2, 3), np.float32)
    tones = np.dstack([ones * np.float32([0, 0.3, 0.8])] * 3)
    gamma_encoded, linear = (
        haze.apply_haze(
            None, tones, haze.HazeField(ones * 0.7, np.dstack([ones * 0.8] * 3), gamma=gamma)
        )[0]
        for gamma in (1, 2.2)
    )
    np.testing.assert_allclose(linear[::2], gamma_encoded[::2], atol=1e-3)
    assert 0.3 < linear[1, 0] < gamma_encoded[1, 0] - 0.05


def test_color_cast_tints_scene_and_preserves_brightness():
    gray = np.full((2, 2, 3), 0.5, np.float32)
    optical_depth = np.zeros((2, 2), np.float32)
    airlight = gray * np.float32([0.8, 1, 1.2])
    red, green, blue = haze.apply_haze(
        None, gray, haze.HazeField(optical_depth, airlight, color_cast=0.5)
    )[0, 0]
    assert 0.4 < red < green < blue < 0.6 and green == pytest.approx(0.5, abs=0.01)


@given(st.integers(0, 9999), st.booleans())
def test_exposure_brings_a_dim_scene_near_white(foggy, seed, outdoors):
    dim = foggy.clear * np.float32(0.4 / np.percentile(foggy.clear, 99.3))
    exposed = scenes.adjust_exposure(np.random.default_rng(seed), dim, outdoors)
    assert exposed.dtype == np.float32 and 0.7 < exposed.max() <= 1


def test_windows_saturate_and_room_is_dimmed():
    room = np.full((48, 64, 3), 0.5, np.float32)
    lit = np.stack([scenes.add_windows(np.random.default_rng(seed), room) for seed in range(30)])
    assert lit.dtype == np.float32 and 0.01 < (lit > 1).mean() < 0.2 and np.median(lit) < 0.45


@given(st.integers(0, 9999), st.booleans())
def test_box_scene_has_valid_depth_and_sky_only_outdoors(foggy, seed, outdoors):
    photo = foggy.clear[:24, :32] / np.float32(255)
    rgb, depth_m, sky = render_box_scene(np.random.default_rng(seed), [photo], outdoors)
    assert rgb.shape == photo.shape and rgb.dtype == np.float32 and 0 <= rgb.min() <= rgb.max() <= 1
    assert 0.2 < depth_m.min() <= depth_m.max() < (401 if outdoors else 12)
    assert depth_m[sky > 0.999].min(initial=400) > 390
