import cv2
import numpy as np
import pytest
from support.images import add_noise, add_veil

from dehaze import Dehazer
from dehaze.pipeline.scheduler import InferenceScheduler
from dehaze.synthesis.drive import SyntheticDrive


def test_a_stream_is_temporally_stable_tracks_the_fog_and_resets_at_a_cut(dehazer, foggy):
    rng = np.random.default_rng(0)
    stream = dehazer.stream()
    brightness = [stream(add_noise(rng, foggy.hazy)).mean() for _ in range(30)]
    assert np.abs(np.diff(brightness)).max() < 0.2
    thinner = cv2.addWeighted(foggy.hazy, 0.97, foggy.clear, 0.03, 0)
    assert not np.array_equal(stream(thinner), dehazer(thinner))
    assert cv2.PSNR([stream(thinner) for _ in range(14)][-1], dehazer(thinner)) > 45
    assert np.array_equal(stream(foggy.clear), dehazer(foggy.clear))


def test_a_stream_has_no_ghosting_behind_a_moving_object(dehazer, foggy):
    stream = dehazer.stream()
    for left in range(20, 140, 12):
        frame = foggy.hazy.copy()
        frame[100:130, left : left + 24] = 60
        smoothed = stream(frame)
    # Compare the object's previous position with the same pixels dehazed without temporal state.
    lag = np.abs(smoothed.astype(int) - dehazer(frame))
    assert lag[100:130, 104:124].mean() < lag.mean() + 4


def test_a_stream_skips_the_backbone_on_most_frames_without_losing_psnr(monkeypatch):
    dehazer = Dehazer(backend="onnx", look="natural")
    drive = SyntheticDrive((160, 120))
    frames = [drive.render_frame(index, 120) for index in range(40)]
    independent_psnrs = [cv2.PSNR(dehazer(hazy, depth_m), clear) for hazy, clear, depth_m in frames]
    stream = dehazer.stream()
    infer = dehazer.backend.infer
    calls = []
    monkeypatch.setattr(dehazer.backend, "infer", lambda inputs: calls.append(1) or infer(inputs))
    stream_psnrs = [cv2.PSNR(stream(hazy, depth_m), clear) for hazy, clear, depth_m in frames]
    assert 5 <= len(calls) <= 14 and np.mean(stream_psnrs) > np.mean(independent_psnrs) - 0.2


@pytest.mark.parametrize("rate_hz", [6, 60])
def test_the_response_time_to_new_fog_is_independent_of_the_frame_rate(foggy, rate_hz):
    dehazer = Dehazer(backend="onnx", look="natural")
    stream = dehazer.stream()
    thin = foggy.hazy
    thicker = add_veil(foggy.hazy, 0.06, 160)
    before, after = dehazer(thin).mean(), dehazer(thicker).mean()
    stream(thin, stamp_s=1)
    lags = [
        stream(thicker, stamp_s=1 + (index + 1) / rate_hz).mean() - after
        for index in range(rate_hz // 2)
    ]
    assert before != after and abs(lags[-1]) < 0.3


def test_the_schedule_depends_on_stamps():
    scene = np.linspace(50, 200, 192, dtype=np.float32).reshape(12, 16)

    def schedule_second_frame(gap_s, change=0):
        scheduler = InferenceScheduler()
        assert scheduler(scene, 10**10, "key", False)[:2] == (0, True)
        return scheduler(scene + change, 10**10 + round(gap_s * 1e9), "key", False)

    assert schedule_second_frame(0.2).ema_decay == pytest.approx(
        schedule_second_frame(0.05).ema_decay ** 4
    )
    assert schedule_second_frame(0).ema_decay == pytest.approx(
        schedule_second_frame(1 / 30).ema_decay
    )
    assert not schedule_second_frame(0.03).run_backbone
    assert (
        schedule_second_frame(0.5).run_backbone
        and schedule_second_frame(0.03, change=4).run_backbone
    )
    assert schedule_second_frame(-1)[:2] == schedule_second_frame(60)[:2] == (0, True)


def test_inspect_flickers_less_than_the_inversion_on_a_moving_camera():
    drive = SyntheticDrive((160, 120))
    frames = [drive.render_frame(index, 120).hazy for index in range(40)]

    def measure_flicker(look):
        stream = Dehazer(backend="onnx", look=look).stream()
        outputs = [stream(frame).mean(2) for frame in frames]
        areas = [cv2.resize(luma, (4, 4), interpolation=cv2.INTER_AREA) for luma in outputs]
        return np.abs(np.diff(areas, 2, 0)).mean()

    assert measure_flicker("inspect") < 0.8 * measure_flicker("natural")
