"""A bag recording whose depth is validated and registered for use in a dataset."""

from pathlib import Path

from dehaze.data.build.registration import DepthRegistration, find_registration
from dehaze.data.build.selection import ExtractSettings
from dehaze.data.recordings import BagRecording
from dehaze.io.bags import replay
from dehaze.io.bags.reader import BagReader
from dehaze.io.bags.topics import CameraTopics
from dehaze.pipeline.depth.synchronizer import (
    DepthFrame,
    DepthMatch,
    DepthPolicy,
    DepthSynchronizer,
)
from dehaze.pipeline.depth.validation import UnalignedDepth

# Latency is irrelevant offline, so the synchronizer can wait for depth that was logged late.
_DEPTH_TIMEOUT_S = 0.5


class RgbdBagRecording(BagRecording):
    """Enables every depth check, since invalid depth would persist in the dataset.

    Unaligned depth is registered to the colour camera. If the bag lacks the calibration for that,
    `match_depth` of the first such frame raises `RegistrationError`.
    """

    def __init__(self, paths: list[Path], settings: ExtractSettings) -> None:
        super().__init__(paths, settings.image_topic, settings.depth_topic, settings.depth)
        self.policy = DepthPolicy(
            aligned=settings.aligned,
            metres=True,
            guess_alignment=True,
            max_gap_s=settings.max_gap_s,
            hold=False,
            wait_s=_DEPTH_TIMEOUT_S,
        )
        self.registration: DepthRegistration | None = None

    def _match_depth(self, bag: BagReader, bag_frame: replay.BagFrame) -> DepthMatch:
        if not isinstance(bag_frame.depth, DepthFrame) or not self.depth_topic:
            return bag_frame.match
        if self.registration is None:
            if not isinstance(bag_frame.match.rejection, UnalignedDepth):
                return bag_frame.match
            self.registration = find_registration(
                bag, CameraTopics(bag), self.image_topic, self.depth_topic
            )
        register_depth = self.registration
        message = bag_frame.depth.source
        size = bag_frame.frame.size
        registered = DepthFrame(lambda: (register_depth(message, size), size))
        synchronizer = DepthSynchronizer(DepthPolicy(aligned=True, metres=True))
        return synchronizer.validate_depth(bag_frame.frame, registered)
