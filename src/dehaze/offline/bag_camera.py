"""One camera of a bag as `dehaze run` reads it: its topics, time range and outcome counts."""

import functools
import math
from collections.abc import Iterator
from pathlib import Path

from dehaze.errors import BadFrameError, DehazeError
from dehaze.io.bags.depth import read_image_or_cloud_depth
from dehaze.io.bags.reader import BagReader
from dehaze.io.bags.records import ALL_TIMES_NS, Record
from dehaze.io.bags.replay import BagFrame, CameraReplay
from dehaze.io.bags.topics import CameraTopics, is_compressed
from dehaze.io.time_range import FULL_RANGE
from dehaze.offline.job import OfflineJob, TopicSelection
from dehaze.pipeline.depth.synchronizer import DepthPolicy, DepthSynchronizer
from dehaze.pipeline.result import DehazeResult


class BagCamera:
    """Replays a camera through one dehazing stream. Times count from the camera's first message.

    Args:
        job: The run's dehazer and settings.
        bag: The open input bag.
        selection: The topics that the user named.

    Attributes:
        times_ns: The log times that `job.time_range` selects.
        bad_count: The number of frames that could not be decoded.

    Raises:
        DehazeError: A topic is missing or ambiguous.
    """

    def __init__(self, job: OfflineJob, bag: BagReader, selection: TopicSelection) -> None:
        self._job = job
        self._bag = bag
        self._stream = job.dehazer.stream()
        self._topics = topics = CameraTopics(bag)
        self.image_topic = topics.select_image_topic(selection.image)
        self.is_compressed = is_compressed(topics.first_messages[self.image_topic])
        self._depth_topics = topics.select_depth_topics(selection.depth, self.image_topic)
        card = job.dehazer.card
        uses_depth = len(self._depth_topics) == 1 and "depth" in card.inputs
        self.depth_topic = self._depth_topics[0] if uses_depth else None
        self._replay = CameraReplay(
            bag,
            self.image_topic,
            self.depth_topic,
            DepthSynchronizer(DepthPolicy(check=job.check_depth)),
            functools.partial(read_image_or_cloud_depth, sample_size=card.size),
        )
        self._origin_ns = next(bag.read_records([self.image_topic])).log_ns
        start_s, end_s = job.time_range
        self.times_ns = range(
            self._origin_ns + round(start_s * 1e9) if start_s else ALL_TIMES_NS.start,
            self._origin_ns + round(end_s * 1e9) if math.isfinite(end_s) else ALL_TIMES_NS.stop,
        )
        self.dehazed_count = 0
        self.bad_count = 0
        self._depth_used_count = 0
        self._depth_rejected_count = 0
        self._frame_error = ""
        self._depth_error = ""

    @property
    def path(self) -> Path:
        return self._bag.path

    def get_time_s(self, log_ns: int) -> float:
        return max(0, log_ns - self._origin_ns) / 1e9

    def read_entries(self, all_topics: bool = False) -> Iterator[tuple[Record, BagFrame | None]]:
        """Yield each record in `times_ns` with its frame, if it has one, and show the progress.

        Args:
            all_topics: Whether to include the topics that do not belong to the camera.
        """
        start_ns = max(self.times_ns.start, self._bag.start_ns)
        duration_ns = min(self.times_ns.stop, self._bag.end_ns) - start_ns
        with self._job.show_progress(self.path.name, max(1, duration_ns)) as task:
            previous_ns = start_ns
            for record, bag_frame in self._replay.replay_time_range(self.times_ns, all_topics):
                yield record, bag_frame
                if bag_frame:
                    self._job.progress.advance(task, record.log_ns - previous_ns)
                    previous_ns = record.log_ns

    def dehaze_frame(self, bag_frame: BagFrame) -> DehazeResult | None:
        """Estimate the haze of the next frame, and record its level. None if it is invalid."""
        try:
            result = self._stream.step(bag_frame.full_precision_frame, bag_frame.match)
        except BadFrameError as error:
            self.bad_count += 1
            self._frame_error = str(error)
            return None
        self._job.record_haze_level(self.path, self.get_time_s(bag_frame.log_ns), result)
        self.dehazed_count += 1
        self._depth_used_count += result.used_depth
        if rejection := bag_frame.match.rejection:
            self._depth_rejected_count += 1
            self._depth_error = rejection.message
        return result

    def check_has_frames(self) -> None:
        """After the last entry, raise DehazeError if no frame was dehazed."""
        if self.dehazed_count:
            return
        if self.bad_count or self._replay.leading_count:
            reason = self._frame_error or "it has no keyframe"
            raise DehazeError(f"no frame of {self.image_topic} can be read: {reason}")
        time_range = f" {self._job.time_range}" if self._job.time_range != FULL_RANGE else ""
        raise DehazeError(f"{self.path} has no frame of {self.image_topic}{time_range}")

    def format_summary(self, outcome: str, bad_frame_outcome: str) -> str:
        """Return a summary line that starts with `outcome`.

        Args:
            outcome: What was done with the valid frames.
            bad_frame_outcome: What was done with the others, to follow "bad frames were".
        """
        clauses = [outcome]
        card = self._job.dehazer.card
        if leading_count := self._replay.leading_count:
            clauses.append(f"{leading_count} frames before the first keyframe were skipped")
        if self.bad_count:
            clauses.append(
                f"{self.bad_count} bad frames were {bad_frame_outcome} ({self._frame_error})"
            )
        if self.depth_topic:
            clauses.append(f"{self._depth_used_count} with depth from {self.depth_topic}")
        elif self._depth_topics and "depth" not in card.inputs:
            clauses.append(f"the model {card.name} reads no depth")
        elif self._depth_topics:
            choices = ", ".join(self._depth_topics)
            clauses.append(f"no depth was used: give --depth one of {choices}")
        if count := self._depth_rejected_count:
            clauses.append(f"{self.depth_topic} was ignored for {count} ({self._depth_error})")
        return "; ".join(clauses)

    def has_camera_info(self) -> bool:
        return bool(self._topics.find_info_topic(self.image_topic))
