"""Approximate-time synchronisation of colour frames with validated depth."""

from dataclasses import dataclass
from typing import NamedTuple

from dehaze.imaging.arrays import Array
from dehaze.imaging.frame import Frame
from dehaze.pipeline.depth import validation
from dehaze.pipeline.depth.buffer import DepthBuffer, DepthFrame
from dehaze.pipeline.depth.misalignment import MisalignmentDetector
from dehaze.pipeline.depth.validation import DepthRejection, NormalizedIntrinsics

__all__ = [
    "NO_DEPTH",
    "DepthFrame",
    "DepthMatch",
    "DepthPolicy",
    "DepthRejection",
    "DepthSynchronizer",
    "NormalizedIntrinsics",
]


class DepthMatch(NamedTuple):
    """A colour frame's depth, or the reason for its rejection. Both are None if there is none."""

    depth_m: Array | None = None
    rejection: DepthRejection | None = None


NO_DEPTH = DepthMatch()


@dataclass(frozen=True, kw_only=True)
class DepthPolicy:
    """Rules for accepting depth. The defaults are those of the node and of `dehaze run`."""

    check: bool = True
    """If False, any depth that is near in time and can be decoded is used."""
    aligned: bool = False
    """The caller guarantees the alignment, so only the values are checked."""
    metres: bool = False
    """Reject implausible units. The network ignores units, unlike datasets and point clouds."""
    guess_alignment: bool = False
    """Also run `MisalignmentDetector`, unless both cameras have a camera_info."""
    max_gap_s: float = 0.1
    """The maximum time between a colour frame and its depth."""
    hold: bool = True
    """Extend `max_gap_s` by two of the depth camera's intervals, and by 0.5 s at most."""
    wait_s: float = 0.01
    """How long after its arrival a colour frame may wait for nearer depth."""


class DepthSynchronizer:
    """Pairs one camera's colour frames with depth, and validates that depth.

    Pass each depth frame to `add_depth`. Delay each colour frame until `get_deadline_ns`, and then
    call `match_frame`. Arrival times may come from any single clock. `policy`, `colour_intrinsics`
    and `depth_intrinsics` may be set at any time.
    """

    def __init__(
        self,
        policy: DepthPolicy | None = None,
        colour_intrinsics: NormalizedIntrinsics | None = None,
        depth_intrinsics: NormalizedIntrinsics | None = None,
    ) -> None:
        self.policy = policy or DepthPolicy()
        self.colour_intrinsics = colour_intrinsics
        self.depth_intrinsics = depth_intrinsics
        self._buffer = DepthBuffer()
        self._misalignment_detector = MisalignmentDetector()

    def add_depth(self, depth: DepthFrame) -> None:
        self._buffer.add_depth(depth)

    def get_deadline_ns(self, stamp_ns: int, arrived_ns: int) -> int:
        """Return the time until which a colour frame waits. Each `add_depth` may shorten it."""
        wait_ns = _to_nanoseconds(self.policy.wait_s)
        is_final = self._buffer.is_match_final(stamp_ns, arrived_ns, wait_ns)
        return arrived_ns if is_final else arrived_ns + wait_ns

    def select_depth(self, stamp_ns: int, arrived_ns: int) -> DepthFrame | DepthRejection | None:
        """Select a colour frame's depth without decoding it. Return None if none has arrived."""
        policy = self.policy
        wait_ns = _to_nanoseconds(policy.wait_s)
        max_gap_ns = _to_nanoseconds(policy.max_gap_s)
        return self._buffer.take_nearest(stamp_ns, arrived_ns, wait_ns, max_gap_ns, policy.hold)

    def validate_depth(self, frame: Frame, depth: DepthFrame | DepthRejection | None) -> DepthMatch:
        """Decode depth and run the checks that `policy` enables.

        Args:
            frame: The colour frame.
            depth: The result of `select_depth`, or the depth that belongs to an image file.

        Returns:
            The decoded depth, or the first reason for rejecting it.
        """
        if not isinstance(depth, DepthFrame):
            return DepthMatch(None, depth)
        if isinstance(depth.decoded, DepthRejection):
            return DepthMatch(None, depth.decoded)
        depth_m, depth_size = depth.decoded
        policy = self.policy
        if not policy.check:
            return DepthMatch(depth_m)
        rejection: DepthRejection | None = None
        if not policy.aligned:
            rejection = (
                validation.check_frame_ids(depth.frame_id, frame.frame_id)
                or validation.check_aspect_ratio(depth_size, frame.size)
                or validation.check_intrinsics(self.depth_intrinsics, self.colour_intrinsics)
            )
        rejection = rejection or validation.check_valid_fraction(depth_m)
        if policy.metres:
            rejection = rejection or validation.check_units(depth_m)
        is_calibrated = self.depth_intrinsics and self.colour_intrinsics
        if policy.guess_alignment and not (policy.aligned or is_calibrated):
            rejection = rejection or self._misalignment_detector.check_alignment(depth_m, frame)
        return DepthMatch(None, rejection) if rejection else DepthMatch(depth_m)

    def match_frame(self, frame: Frame, arrived_ns: int) -> DepthMatch:
        """Select and validate the depth for a colour frame."""
        return self.validate_depth(frame, self.select_depth(frame.stamp_ns, arrived_ns))


def _to_nanoseconds(seconds: float) -> int:
    # Clamped, since a user may disable a limit with `inf`.
    return round(min(seconds, 1e10) * 1e9)
