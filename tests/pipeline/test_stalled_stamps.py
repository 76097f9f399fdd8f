"""Haze maps follow the scene and old depth expires, whatever the stamps do."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.images import add_veil

from dehaze import Dehazer
from dehaze.imaging.frame import Frame
from dehaze.pipeline.depth.synchronizer import DepthFrame, DepthSynchronizer
from dehaze.pipeline.depth.validation import StaleDepth

START_NS = 10**12
INTERVAL_NS = 10**9 // 30
DEPTH_M = np.ones((12, 16), np.float32)
STALLED_CLOCKS = {
    "zero": lambda index: 0,
    "constant": lambda index: START_NS,
    "1 ns steps": lambda index: START_NS + index,
    "1 ns steps backwards": lambda index: START_NS - index,
    "microseconds as nanoseconds": lambda index: START_NS + index * INTERVAL_NS // 1000,
    "1 ms steps": lambda index: START_NS + index * 10**6,
}
INVALID_CLOCKS = STALLED_CLOCKS | {
    "backwards": lambda index: START_NS - index * INTERVAL_NS,
    "alternating": lambda index: START_NS + index % 2 * INTERVAL_NS,
    "wrapping": lambda index: START_NS + index % 10 * INTERVAL_NS,
}


@pytest.fixture(scope="module")
def natural_dehazer():
    return Dehazer(backend="onnx", look="natural")


@pytest.mark.parametrize("clock", INVALID_CLOCKS)
def test_maps_follow_new_fog(natural_dehazer, foggy, clock):
    stream = natural_dehazer.stream()
    thicker = add_veil(foggy.hazy, 0.06, 160)
    for index, frame in enumerate([foggy.hazy] + [thicker] * 15):
        dehazed = stream(frame, stamp_s=INVALID_CLOCKS[clock](index) / 1e9)
    assert abs(dehazed.mean() - natural_dehazer(thicker).mean()) < 0.3


def test_arrival_times_replace_stalled_stamps(natural_dehazer, foggy):
    stamped, stalled = natural_dehazer.stream(), natural_dehazer.stream()
    for index in range(4):
        pixels = add_veil(foggy.hazy, 0.02 * index, 160)
        time_ns = START_NS + index * 10**8
        expected = stamped.step(Frame(pixels, time_ns)).image
        assert np.array_equal(stalled.step(Frame(pixels, 7, arrived_ns=time_ns)).image, expected)


@pytest.mark.parametrize("has_arrival_times", [True, False])
@pytest.mark.parametrize("clock", INVALID_CLOCKS)
def test_depth_expires_after_its_camera_stops(clock, has_arrival_times):
    synchronizer = DepthSynchronizer()
    for index in range(90):
        stamp_ns = INVALID_CLOCKS[clock](index)
        arrived_ns = index * INTERVAL_NS if has_arrival_times else index
        if index < 10:
            depth = DepthFrame.from_array(DEPTH_M, stamp_ns, "", arrived_ns)
            synchronizer.add_depth(depth)
        selected = synchronizer.select_depth(stamp_ns, arrived_ns)
        if index < 10:
            assert selected is depth
        elif index >= 35:
            assert isinstance(selected, StaleDepth)


@pytest.mark.parametrize("clock", STALLED_CLOCKS)
def test_slower_depth_with_its_own_stalled_clock_is_paired_by_arrival(clock):
    synchronizer = DepthSynchronizer()
    get_stamp_ns = STALLED_CLOCKS[clock]
    for index in range(60):
        if index % 6 == 0:
            depth = DepthFrame.from_array(
                DEPTH_M, get_stamp_ns(50 + index // 6), "", index * INTERVAL_NS
            )
            synchronizer.add_depth(depth)
        assert synchronizer.select_depth(get_stamp_ns(index), index * INTERVAL_NS) is depth


def test_republished_depth_with_a_frozen_stamp_expires():
    synchronizer = DepthSynchronizer()
    for index in range(30):
        synchronizer.add_depth(DepthFrame.from_array(DEPTH_M, START_NS, "", index * INTERVAL_NS))
        selected = synchronizer.select_depth(START_NS + index * INTERVAL_NS, index * INTERVAL_NS)
    assert isinstance(selected, StaleDepth)


@given(st.lists(st.integers(0, 10**8), min_size=1, max_size=8))
def test_no_stamp_sequence_keeps_depth_indefinitely(offsets_ns):
    synchronizer = DepthSynchronizer()
    synchronizer.add_depth(DepthFrame.from_array(DEPTH_M, START_NS))
    for index in range(200):
        selected = synchronizer.select_depth(START_NS + offsets_ns[index % len(offsets_ns)], 0)
    assert isinstance(selected, StaleDepth)
