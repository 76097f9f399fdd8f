"""Selection of a camera's image, depth and camera_info topics in a bag."""

import re
from collections.abc import Callable
from typing import Any

from dehaze.errors import BadFrameError, DehazeError
from dehaze.io.bags import realsense
from dehaze.io.bags.reader import BagReader
from dehaze.io.bags.records import CAMERA_INFO, COMPRESSED_IMAGE, IMAGE, POINT_CLOUD
from dehaze.io.ros_messages.encodings import (
    decode_compressed_color,
    decode_compressed_depth,
    get_video_codec,
    is_depth_encoding,
)
from dehaze.io.ros_messages.topics import get_camera_info_topic, strip_transport

_DEHAZED_TOPIC = re.compile(r"(^|/)dehazed\d*/")


def get_frame_id(message: Any) -> str:
    return str(message.header.frame_id).lstrip("/")


def is_point_cloud(message: Any) -> bool:
    return bool(message.__msgtype__ == POINT_CLOUD)


def is_compressed(message: Any) -> bool:
    return bool(message.__msgtype__ == COMPRESSED_IMAGE)


def find_camera_info_topic(bag: BagReader, image_topic: str) -> str | None:
    """Return the camera_info topic of `image_topic`, or None if `bag` has none."""
    sibling_topic = get_camera_info_topic(image_topic).lstrip("/")
    matches = [topic for topic in bag.get_topics(CAMERA_INFO) if topic.lstrip("/") == sibling_topic]
    matches += [
        topic
        for topic in realsense.get_camera_info_topics(image_topic)
        if bag.count_messages(topic)
    ]
    return next(iter(matches), None)


def is_video_message(message: Any) -> bool:
    """Whether `message` is a CompressedImage in H.264 or H.265."""
    return is_compressed(message) and get_video_codec(message.format) is not None


def _get_encoding(image: Any) -> str:
    return str(image.format if is_compressed(image) else image.encoding).partition(";")[0].lower()


def _is_depth_topic(topic: str, message: Any) -> bool:
    if is_point_cloud(message):
        return bool(message.height > 1)
    # Monochrome cameras and depth cameras both use mono16.
    if _get_encoding(message) in ("mono16", "png"):
        return "depth" in topic.lower()
    return is_depth_encoding(_get_encoding(message))


def _select_best_ranked(topics: list[str], rank: Callable[[str], Any]) -> list[str]:
    best_rank = min(map(rank, topics), default=None)
    return [topic for topic in topics if rank(topic) == best_rank]


def _is_decodable(topic: str, message: Any) -> bool:
    decode = decode_compressed_depth if _is_depth_topic(topic, message) else decode_compressed_color
    try:
        decode(message)
    except BadFrameError:
        return False
    return True


def _find_redundant_transports(first_messages: dict[str, Any]) -> set[str]:
    """Find the topics that carry the same frames as a better transport of their base topic.

    Raw is best, then decodable images, then video. A CompressedImage topic with an unknown
    suffix counts as a transport if its parent is a base topic with the same frame_id.

    Args:
        first_messages: The first message of each Image, CompressedImage and PointCloud2 topic.
    """
    images = {
        topic: message for topic, message in first_messages.items() if not is_point_cloud(message)
    }
    cameras = {(strip_transport(topic), get_frame_id(message)) for topic, message in images.items()}
    transports: dict[str, list[str]] = {}
    for topic, message in images.items():
        base_topic = topic
        if is_compressed(message):
            parent = topic.rpartition("/")[0]
            is_transport = (parent, get_frame_id(message)) in cameras
            base_topic = parent if is_transport else strip_transport(topic)
        transports.setdefault(base_topic, []).append(topic)

    def rank_transport(topic: str) -> tuple[bool, bool, int]:
        message = images[topic]
        if not is_compressed(message):
            return False, False, False
        if is_video_message(message):
            return True, False, 2
        return True, not _is_decodable(topic, message), not _is_depth_topic(topic, message)

    groups = [topics for topics in transports.values() if len(topics) > 1]
    return {topic for topics in groups for topic in sorted(topics, key=rank_transport)[1:]}


class CameraTopics:
    """The image and depth topics of `bag`, classified by the first message of each."""

    def __init__(self, bag: BagReader) -> None:
        self._bag = bag
        self.first_messages = {
            topic: message
            for topic in bag.get_topics(IMAGE, COMPRESSED_IMAGE, POINT_CLOUD)
            if (message := bag.read_first_message(topic)) is not None
        }
        messages = self.first_messages
        self._redundant_topics = _find_redundant_transports(messages)
        self._depth_topics = [
            topic for topic, message in messages.items() if _is_depth_topic(topic, message)
        ]
        self._image_topics = [
            topic
            for topic, message in messages.items()
            if topic not in self._depth_topics and not is_point_cloud(message)
        ]
        if not self._image_topics:
            # A monochrome camera can have the same encoding as depth.
            self._image_topics = [
                topic
                for topic in self._depth_topics
                if topic in self._get_ambiguous_topics() and "depth" not in topic.lower()
            ]

    def _resolve_topic(self, topic: str, candidates: list[str], description: str) -> str:
        """Return the candidate that equals `topic`, ignoring a leading slash."""
        for candidate in candidates:
            if candidate.lstrip("/") == topic.lstrip("/"):
                return candidate
        hint = f"choose from {', '.join(candidates)}" if candidates else "it has none at all"
        raise DehazeError(f"{self._bag.path} has no {description} on {topic}: {hint}")

    def _get_ambiguous_topics(self) -> list[str]:
        """Return the topics that may be image or depth. The user can select them as either."""
        return [
            topic
            for topic, message in self.first_messages.items()
            if not is_point_cloud(message) and _get_encoding(message) in ("mono16", "16uc1", "png")
        ]

    def _rank_image_topic(self, topic: str) -> tuple[bool, bool, bool]:
        encoding = _get_encoding(self.first_messages[topic])
        return (
            bool(_DEHAZED_TOPIC.search(topic)),
            # The format "zstd" does not state whether the frames are colour or depth.
            encoding == "zstd" and "depth" in topic.lower(),
            encoding.startswith(("mono", "8uc1")),
        )

    def _describe_missing_camera(self) -> str:
        bag = self._bag
        if undecodable := set(bag.get_topics(IMAGE, COMPRESSED_IMAGE)) - self.first_messages.keys():
            return (
                f"no message on {', '.join(sorted(undecodable))} in {bag.path} can be decoded: "
                "they are corrupt, or not of the standard type"
            )
        topics = {
            f"{channel.topic} ({channel.type or channel.encoding})"
            for channel in +bag.message_counts
        }
        return (
            f"{bag.path} has no camera images, only {', '.join(sorted(topics)) or 'empty topics'}: "
            "record the camera's Image or CompressedImage topic"
        )

    def select_image_topic(self, requested: str | None) -> str:
        """Select the camera's image topic.

        Args:
            requested: The topic that the user specified. If None, a camera is preferred to dehazed
                output, and colour to monochrome, such as the images of a stereo pair.

        Returns:
            The topic's name as stored in the bag.

        Raises:
            DehazeError: `requested` is not an image topic, or there is no single best topic.
        """
        if requested:
            candidates = sorted({*self._image_topics, *self._get_ambiguous_topics()})
            return self._resolve_topic(requested, candidates, "camera images")
        candidates = [topic for topic in self._image_topics if topic not in self._redundant_topics]
        best_topics = _select_best_ranked(candidates, self._rank_image_topic)
        if not best_topics:
            raise DehazeError(self._describe_missing_camera())
        if len(best_topics) > 1:
            raise DehazeError(
                f"{self._bag.path} has several cameras: give --image one of "
                f"{', '.join(best_topics)}"
            )
        return best_topics[0]

    def select_depth_topics(self, requested: str | None, image_topic: str) -> list[str]:
        """Select the depth topics for a camera.

        Args:
            requested: The topic that the user specified. If None, depth with the camera's frame_id
                is preferred, and then images are preferred to point clouds.
            image_topic: The result of `select_image_topic`.

        Returns:
            The requested topic, or all that share the best rank. Empty if the bag has no depth.

        Raises:
            DehazeError: `requested` is not a depth topic.
        """
        if requested:
            depth_topics = {*self._depth_topics, *self._get_ambiguous_topics()} - {image_topic}
            description = "depth images or organised point cloud"
            return [self._resolve_topic(requested, sorted(depth_topics), description)]
        color_frame_id = get_frame_id(self.first_messages[image_topic])
        excluded = {image_topic, *self._redundant_topics}
        candidates = [
            topic
            for topic in self._depth_topics
            if topic not in excluded and not _DEHAZED_TOPIC.search(topic)
        ]
        return _select_best_ranked(
            candidates,
            lambda topic: (
                get_frame_id(self.first_messages[topic]) != color_frame_id,
                is_point_cloud(self.first_messages[topic]),
                # A 16-bit infrared image has the same encoding as depth.
                "infra" in topic.lower() and "depth" not in topic.lower(),
            ),
        )

    def find_info_topic(self, topic: str) -> str | None:
        """Return the camera_info topic of the image or depth `topic`, or None."""
        return find_camera_info_topic(self._bag, topic)
