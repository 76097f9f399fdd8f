from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dehaze.errors import BadFrameError
from dehaze.imaging.frame import Frame
from dehaze.pipeline.depth import validation
from dehaze.pipeline.depth.synchronizer import (
    DepthFrame,
    DepthPolicy,
    DepthSynchronizer,
    NormalizedIntrinsics,
)

MS = 10**6
START_NS = 10**12
RGB = np.zeros((96, 128, 3), np.uint8)
DEPTH_M = np.ones((12, 16), np.float32)


def replay_events(colours, depths, policy=None):
    """Simulate a live stream from (stamp, arrival time) pairs.

    Returns:
        For each colour frame, its depth's stamp or rejection, and how long the frame waited.
    """
    synchronizer = DepthSynchronizer(policy)
    results = []
    pending = sorted(depths, key=lambda depth: depth[1])
    for stamp, arrived in colours:
        now = arrived
        while pending and pending[0][1] <= synchronizer.get_deadline_ns(stamp, arrived):
            depth_stamp, arrival_ns = pending.pop(0)
            synchronizer.add_depth(DepthFrame.from_array(DEPTH_M, depth_stamp, "", arrival_ns))
            now = max(now, arrival_ns)
        waited = max(now, synchronizer.get_deadline_ns(stamp, arrived)) - arrived
        results.append((get_stamp_or_rejection(synchronizer.select_depth(stamp, arrived)), waited))
    return results


def get_stamp_or_rejection(selected):
    return selected.stamp_ns if isinstance(selected, DepthFrame) else selected


def make_events(rate_hz, delay_ms=0, duration_s=2):
    stamps = [START_NS + index * 10**9 // rate_hz for index in range(rate_hz * duration_s)]
    return [(stamp, stamp + delay_ms * MS) for stamp in stamps]


@pytest.mark.parametrize("delay_ms", [0, 5, 20, 60])
@pytest.mark.parametrize(("colour_hz", "depth_hz"), [(6, 6), (30, 6), (30, 30), (15, 5), (6, 30)])
def test_late_or_slow_depth_is_used_on_every_frame_and_delays_none_over_10_ms(
    colour_hz, depth_hz, delay_ms
):
    colours = make_events(colour_hz)
    results = replay_events(colours, make_events(depth_hz, delay_ms))
    assert max(waited for _, waited in results) <= 10 * MS
    for (stamp, _), (selected, _) in zip(colours, results, strict=True):
        if stamp + 10 * MS >= START_NS + delay_ms * MS:
            assert abs(selected - stamp) <= 10**9 // depth_hz + delay_ms * MS
    if colour_hz == depth_hz and delay_ms <= 10:
        assert results == [(stamp, delay_ms * MS) for stamp, _ in colours]


def test_depth_is_held_over_one_lost_frame_but_not_after_its_camera_stops():
    depths = make_events(6, 20, duration_s=1)
    del depths[3]
    selected = [match for match, _ in replay_events(make_events(30), depths)]
    assert all(isinstance(stamp, int) for stamp in selected[1:36])
    assert all(isinstance(rejection, validation.StaleDepth) for rejection in selected[45:])


def test_without_hold_max_gap_is_the_limit():
    selected = replay_events(make_events(6), make_events(6, 20), DepthPolicy(hold=False))[1:]
    assert all(isinstance(rejection, validation.StaleDepth) for rejection, _ in selected)


def test_frames_without_stamps_are_matched_by_arrival_time():
    colours, depths = (
        [(0, arrival_ns) for _, arrival_ns in make_events(30, 0, duration_s)]
        for duration_s in (2, 1)
    )
    selected = [match for match, _ in replay_events(colours, depths)]
    assert selected[:30] == [0] * 30 and isinstance(selected[-1], validation.StaleDepth)


def test_a_looping_bag_is_matched_from_the_first_frame_of_each_loop():
    def loop_events(frames):
        return frames + [(stamp, arrival_ns + 2 * 10**9) for stamp, arrival_ns in frames]

    colours = loop_events(make_events(30))
    selected = [match for match, _ in replay_events(colours, loop_events(make_events(30, 5)))]
    assert selected == [stamp for stamp, _ in colours]


EVENTS = st.lists(st.tuples(st.integers(0, 600), st.integers(0, 100)), max_size=20).map(
    lambda pairs: sorted(
        ((stamp * MS, arrival_ns * MS) for stamp, arrival_ns in pairs), key=lambda event: event[1]
    )
)


@given(EVENTS, EVENTS)
def test_the_selection_does_not_depend_on_the_query_time(colours, depths):
    delayed = DepthSynchronizer()
    for stamp, arrival_ns in depths:
        delayed.add_depth(DepthFrame.from_array(DEPTH_M, stamp, "", arrival_ns))
    on_time = [match for match, _ in replay_events(colours, depths)]
    assert [get_stamp_or_rejection(delayed.select_depth(*colour)) for colour in colours] == on_time


@given(st.lists(st.integers(1, 10**10), min_size=1, max_size=40), st.integers(1, 10**10))
def test_the_nearest_stamp_is_selected_in_any_arrival_order(stamps, colour_stamp):
    [(selected, _)] = replay_events(
        [(colour_stamp, 1)], [(stamp, 0) for stamp in stamps], DepthPolicy(max_gap_s=np.inf)
    )
    assert abs(selected - colour_stamp) == min(abs(stamp - colour_stamp) for stamp in stamps)


def make_intrinsics(focal, width=640, height=480):
    k = [focal, 0, width / 2, 0, focal, height / 2, 0, 0, 1]
    return NormalizedIntrinsics.from_camera_info(
        SimpleNamespace(width=width, height=height, k=k, p=[0] * 12)
    )


def get_rejection_type(depth_m=DEPTH_M, frame_id="", depth_intrinsics=None, **policy):
    synchronizer = DepthSynchronizer(DepthPolicy(**policy), make_intrinsics(613), depth_intrinsics)
    match = synchronizer.validate_depth(
        Frame(RGB, frame_id="camera"), DepthFrame.from_array(depth_m, 0, frame_id)
    )
    assert (match.depth_m is None) == (match.rejection is not None)
    return type(match.rejection) if match.rejection else None


def test_mismatched_metadata_is_rejected_unless_the_policy_disables_the_check():
    assert (
        get_rejection_type(frame_id="/camera", depth_intrinsics=make_intrinsics(306, 320, 240))
        is None
    )
    assert get_rejection_type(depth_intrinsics=make_intrinsics(0)) is None
    for mismatch in (
        {"frame_id": "ir"},
        {"depth_m": DEPTH_M[:10]},
        {"depth_intrinsics": make_intrinsics(390)},
    ):
        assert get_rejection_type(**mismatch) is validation.UnalignedDepth
        assert (
            get_rejection_type(**mismatch, check=False)
            is get_rejection_type(**mismatch, aligned=True)
            is None
        )


def test_sparse_depth_is_always_rejected_and_units_only_if_metres_are_required():
    assert get_rejection_type(DEPTH_M * np.nan, aligned=True) is validation.SparseDepth
    for scale in (0.002, 150):
        assert get_rejection_type(DEPTH_M * scale) is None
        assert get_rejection_type(DEPTH_M * scale, metres=True) is validation.ImplausibleDepthUnits


def test_depth_that_cannot_be_decoded_is_rejected_as_unreadable():
    def read():
        raise BadFrameError("truncated")

    match = DepthSynchronizer().validate_depth(Frame(RGB), DepthFrame(read))
    assert isinstance(match.rejection, validation.UnreadableDepth)
