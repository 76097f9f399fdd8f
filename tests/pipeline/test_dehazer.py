import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.images import add_noise

from dehaze import DehazeError, Dehazer
from dehaze.imaging.arrays import to_uint8, to_unit_range
from dehaze.inference.model_card import list_shipped_models
from dehaze.pipeline.model_selection import QUALIFIED_AS_DEFAULT
from dehaze.synthesis.box_scenes import render_box_scene
from dehaze.synthesis.drive import SyntheticDrive
from dehaze.synthesis.haze import HAZE_GENERATORS, apply_haze


@pytest.mark.parametrize("model", ["pipe", "mspanet"])
@pytest.mark.parametrize("haze", ["cdpd", "lamp"])
def test_one_foggy_frame_gains_psnr(model, haze):
    hazy, clear, _ = SyntheticDrive((320, 240), haze).render_frame(0, 1)
    gain_db = cv2.PSNR(Dehazer(model, look="natural")(hazy), clear) - cv2.PSNR(hazy, clear)
    # A network may be the default only if it gains 7 dB in dense steam too.
    is_exempt = haze == "lamp" and not QUALIFIED_AS_DEFAULT.get(model, True)
    assert gain_db > (2.5 if is_exempt else 7)


@pytest.mark.parametrize(
    ("model", "haze"), [("pipe", "cdpd"), ("pipe", "lamp"), ("mspanet", "cdpd")]
)
def test_shipped_models_dehaze_held_out_pipes(model, haze):
    dehazer = Dehazer(model, look="natural")
    rng = np.random.default_rng(0)
    gains = []
    for seed in range(1000, 1008):
        _, clear, depth_m = SyntheticDrive((320, 240), "none", seed).render_frame(0, 1)
        hazy = to_uint8(
            apply_haze(rng, to_unit_range(clear), HAZE_GENERATORS[haze](rng, depth_m, 1))
        )
        gains.append(cv2.PSNR(dehazer(hazy), clear) - cv2.PSNR(hazy, clear))
    assert np.mean(gains) > 7


@pytest.mark.parametrize("model", ["aerial", "damphn"])
def test_outdoor_models_dehaze_a_street_and_preserve_its_sky(model, foggy):
    dehazer = Dehazer(model, look="natural")
    ground_gains, sky_changes = [], []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        clear, depth_m, sky = render_box_scene(rng, [to_unit_range(foggy.clear)], outdoors=True)
        haze = replace(HAZE_GENERATORS["fog"](rng, depth_m, 1), optical_depth=0.4 + depth_m / 100)
        hazy = to_uint8(apply_haze(rng, clear, haze))
        dehazed = dehazer(hazy).astype(float)
        near = depth_m < 100
        errors = [np.abs(rgb - clear * 255)[near].mean() for rgb in (hazy, dehazed)]
        ground_gains.append(errors[0] / errors[1])
        sky_changes.append(np.abs(dehazed - hazy)[sky > 0.99])
    assert np.median(ground_gains) > 1.5 and np.concatenate(sky_changes).mean() < 12


def test_depth_raises_psnr_in_any_unit_and_wrong_depth_does_not_degrade_it(foggy):
    dehazer = Dehazer(look="natural")
    hazy, clear, depth_m = foggy
    sparse_m = np.where(np.indices(depth_m.shape).sum(0) % 90 < 20, np.nan, depth_m)
    psnr_without_depth = cv2.PSNR(dehazer(hazy), clear)
    assert (
        min(cv2.PSNR(dehazer(hazy, depth), clear) for depth in (depth_m, sparse_m))
        > psnr_without_depth
    )
    assert cv2.PSNR(dehazer(hazy, depth_m * 1000), dehazer(hazy, depth_m)) > 55
    assert cv2.PSNR(dehazer(hazy, np.roll(depth_m, 32, 1)), clear) > psnr_without_depth - 0.5
    for unknown in (np.nan, np.inf, -np.inf, 0, -1):
        assert np.array_equal(dehazer(hazy, np.full_like(depth_m, unknown)), dehazer(hazy))


def test_a_clear_frame_is_preserved(dehazer, foggy):
    assert cv2.PSNR(dehazer(foggy.clear), foggy.clear) > 40
    assert np.array_equal(Dehazer(strength=0, look=dehazer.look)(foggy.hazy), foggy.hazy)


def test_a_hairline_crack_keeps_its_position_and_gains_contrast(dehazer, foggy):
    cracked = foggy.hazy.copy()
    cracked[20:70, 60] -= 8
    change = (dehazer(foggy.hazy).astype(int) - dehazer(cracked))[25:65, 50:70].mean((0, 2))
    # Local contrast enhancement also changes the adjacent pixels slightly.
    max_adjacent_change = 2 if dehazer.look == "natural" else 0.15 * change[10]
    assert change[10] > 10 and np.abs(np.delete(change, 10)).max() < max_adjacent_change


def test_noise_amplification_in_dense_fog_is_limited(dehazer, foggy):
    def measure_noise(rgb):
        far = rgb[foggy.depth_m > 2].astype(float)
        return np.diff(far, axis=0).std()

    hazy = add_noise(np.random.default_rng(0), foggy.hazy // 8 * 7, 4)
    assert measure_noise(dehazer(hazy, foggy.depth_m)) < 3 * measure_noise(hazy)


@given(height=st.integers(1, 70), width=st.integers(1, 70), fill=st.sampled_from([0, 255, None]))
def test_any_size_and_layout_without_state_or_side_effects(dehazer, height, width, fill):
    rgb = np.random.default_rng(width).integers(256, size=(width, height, 3), dtype=np.uint8)
    rgb = (rgb if fill is None else np.full_like(rgb, fill)).transpose(1, 0, 2)[..., ::-1]
    rgb.flags.writeable = False
    clear = dehazer(rgb, np.ones((height // 2 + 1, width // 2 + 1)))
    assert clear.shape == rgb.shape and clear.dtype == np.uint8
    assert np.array_equal(clear, dehazer.stream()(rgb.copy(), np.ones((height, width), np.float32)))


@pytest.mark.parametrize("model", list_shipped_models())
def test_black_and_white_frames_stay_black_and_white(model):
    dehazer = Dehazer(model)
    assert dehazer(np.zeros((48, 64, 3), np.uint8)).max() < 4
    assert dehazer(np.full((48, 64, 3), 255, np.uint8)).min() > 235


def test_other_layouts_give_the_same_image(dehazer, foggy):
    hazy, _, depth_m = foggy
    clear = dehazer(hazy, depth_m)
    with Dehazer(backend="onnx", look=dehazer.look, bgr=True) as bgr_dehazer:
        assert cv2.PSNR(bgr_dehazer(hazy[..., ::-1], depth_m)[..., ::-1].copy(), clear) > 55
    assert cv2.PSNR(dehazer(hazy, np.rint(depth_m * 1000).astype(np.uint16)), clear) > 50
    uint16_result = dehazer(hazy * np.uint16(257), depth_m)
    assert uint16_result.dtype == np.uint16 and np.abs(uint16_result / 257 - clear).mean() < 2
    grey = cv2.cvtColor(hazy, cv2.COLOR_RGB2GRAY)
    as_colour = cv2.cvtColor(dehazer(cv2.merge([grey] * 3)), cv2.COLOR_RGB2GRAY)
    assert np.array_equal(dehazer(grey), as_colour)
    assert dehazer(grey[..., None]).shape == (240, 320, 1)


@pytest.mark.parametrize(
    ("name", "value"),
    [("look", "vivid"), ("strength", 1.1), ("strength", "1"), ("brightness", float("nan"))],
)
def test_an_invalid_setting_raises_with_its_name_and_is_not_applied(dehazer, name, value):
    before = getattr(dehazer, name)
    with pytest.raises(DehazeError, match=name):
        setattr(dehazer, name, value)
    assert getattr(dehazer, name) == before


@pytest.mark.parametrize(
    ("rgb", "depth", "message"),
    [
        (np.zeros((4, 4, 4), np.uint8), None, "HxWx3"),
        (np.zeros((4, 4, 3), np.float32), None, "uint8"),
        (None, None, "NoneType"),
        (np.zeros((0, 4, 3), np.uint8), None, "empty"),
        (np.broadcast_to(np.uint8(0), (20000, 20000, 3)), None, "limit"),
        (np.zeros((4, 4, 3), np.uint8), np.zeros((4, 4), np.uint8), "metres"),
    ],
)
def test_invalid_input_raises_with_the_cause(dehazer, rgb, depth, message):
    for call in (dehazer, dehazer.stream()):
        with pytest.raises(ValueError, match=message):
            call(rgb, depth)


def test_the_node_imports_no_torch_and_the_cli_and_defaults_import_no_numpy():
    program = (
        "import sys, dehaze.cli, dehaze.pipeline.defaults; assert 'numpy' not in sys.modules;"
        "import dehaze.ros.dehaze_node.node; dehaze.Dehazer(); assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
