import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from dehaze.imaging.arrays import to_uint8
from dehaze.imaging.frame import Frame
from dehaze.pipeline.depth.synchronizer import (
    DepthFrame,
    DepthPolicy,
    DepthSynchronizer,
    NormalizedIntrinsics,
)
from dehaze.pipeline.depth.validation import SuspectedUnalignedDepth
from dehaze.synthesis.haze import apply_haze, generate_cdpd_haze
from dehaze.synthesis.renderer import CrawlerPose, PipeRenderer

HEURISTIC_POLICY = DepthPolicy(guess_alignment=True)


def get_rejection(depth_m, rgb, synchronizer=None):
    synchronizer = synchronizer or DepthSynchronizer(HEURISTIC_POLICY)
    return synchronizer.validate_depth(Frame(rgb), DepthFrame.from_array(depth_m)).rejection


def render_stereo_frame(seed, has_fog, depth_focal):
    """Return a colour frame, and depth with the invalid left band of a stereo camera."""
    pipe = PipeRenderer(seed, 256)
    pose = {"along_m": 0.4, "yaw": 0.25, "pitch": -0.15}
    rgb, depth_m = pipe.render(CrawlerPose(focal=1.45, **pose), (212, 120))
    if has_fog:
        rng = np.random.default_rng(seed)
        rgb = apply_haze(rng, rgb, generate_cdpd_haze(rng, depth_m))
    measured_m = pipe.render(CrawlerPose(focal=depth_focal, **pose), (212, 120))[1]
    measured_m[:, :24] = np.nan
    return to_uint8(rgb), measured_m


def test_the_heuristic_is_off_by_default_and_with_camera_info():
    rgb, wider_m = render_stereo_frame(1002, True, 1.05)
    intrinsics = NormalizedIntrinsics(((1, 1, 1, 1),))
    assert isinstance(get_rejection(wider_m, rgb.astype(np.uint16) * 257), SuspectedUnalignedDepth)
    assert get_rejection(wider_m, rgb, DepthSynchronizer()) is None
    assert (
        get_rejection(wider_m, rgb, DepthSynchronizer(HEURISTIC_POLICY, intrinsics, intrinsics))
        is None
    )


@pytest.mark.parametrize("has_fog", [False, True])
def test_wider_stereo_depth_is_rejected_and_aligned_stereo_depth_is_not(has_fog):
    wider, aligned = (
        [
            get_rejection(*render_stereo_frame(seed, has_fog, focal)[::-1])
            for seed in range(1000, 1008)
        ]
        for focal in (1.05, 1.45)
    )
    assert sum(isinstance(rejection, SuspectedUnalignedDepth) for rejection in wider) >= (
        3 if has_fog else 6
    )
    assert not any(aligned)


def test_a_rejection_persists_over_blank_frames_and_ends_when_depth_is_aligned():
    rgb, wider_m = render_stereo_frame(1002, True, 1.05)
    synchronizer = DepthSynchronizer(HEURISTIC_POLICY)
    frames = [rgb] * 20 + [rgb * 0] * 5
    assert all(get_rejection(wider_m, frame, synchronizer) for frame in frames)
    aligned_m = render_stereo_frame(1002, True, 1.45)[1]
    assert [get_rejection(aligned_m, rgb, synchronizer) for _ in range(60)][-1] is None


@given(
    arrays(np.float32, (6, 8), elements=st.sampled_from([np.nan, 0.25, 1, 9])), st.integers(0, 255)
)
def test_a_blank_image_never_causes_a_rejection_as_unaligned(depth_m, level):
    depth_m[:, 0] = np.nan
    rgb = cv2.resize(np.full((2, 2, 3), level, np.uint8), (40, 30))
    assert not isinstance(get_rejection(depth_m, rgb), SuspectedUnalignedDepth)
