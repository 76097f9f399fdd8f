"""Conversion of one camera's frames in a bag into dehazed records."""

import dataclasses
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from dehaze.imaging.arrays import Array
from dehaze.imaging.bit_depth import reduce_to_uint8
from dehaze.io.bags import serialization
from dehaze.io.bags.reader import BagReader
from dehaze.io.bags.records import Record
from dehaze.io.bags.replay import BagFrame
from dehaze.io.bags.topics import is_compressed
from dehaze.io.images.files import encode_image
from dehaze.io.images.image_file import DEFAULT_QUALITY
from dehaze.offline.bag_camera import BagCamera
from dehaze.offline.job import OfflineJob
from dehaze.pipeline.result import DehazeResult
from dehaze.storage import find_unused_name

_MAX_PENDING_FRAMES = 3
_MAX_PENDING_BYTES = 64 << 20
# Python's memory overhead per pending record, so that the number of small records is bounded too.
_RECORD_OVERHEAD_BYTES = 1000


def _replace_pixels(message: Any, rgb: Array, quality: int) -> Any:
    """Return `message` with `rgb`, as JPEG if it is compressed, so that the bag stays small."""
    if is_compressed(message):
        jpeg = np.frombuffer(encode_image(rgb, ".jpg", quality), np.uint8)
        return dataclasses.replace(message, format="rgb8; jpeg compressed bgr8", data=jpeg)
    height, width = rgb.shape[:2]
    layout = {"height": height, "width": width, "step": width * 3, "is_bigendian": 0}
    return dataclasses.replace(message, encoding="rgb8", data=rgb.reshape(-1), **layout)


def _find_unused_namespace(bag: BagReader) -> str:
    """Return `dehazed`, numbered if an earlier run or a recorded node already uses it."""
    namespaces = {channel.topic.lstrip("/").partition("/")[0] for channel in bag.message_counts}
    return find_unused_name("dehazed", lambda name: name in namespaces, separator="")


def create_side_by_side(bag_frame: BagFrame, result: DehazeResult) -> Array:
    """Return the image of the node's preview topic: the input beside the operator's image."""
    hazy: Any = bag_frame.frame.pixels
    return np.hstack([hazy, reduce_to_uint8(result.create_preview())])


class BagFrameProcessor:
    """Dehazes one camera's frames into new records, which are JPEG if the camera's are compressed.

    Args:
        job: The run's dehazer and settings.
        bag: The input bag.
        camera: The camera to dehaze.
    """

    def __init__(self, job: OfflineJob, bag: BagReader, camera: BagCamera) -> None:
        self._job = job
        self._camera = camera
        self._transport_suffix = "/compressed" if camera.is_compressed else ""
        self.namespace = _find_unused_namespace(bag)
        self.topic = f"/{self.namespace}/image{self._transport_suffix}"

    def _dehaze_frame(self, record: Record, bag_frame: BagFrame) -> Iterable[Record]:
        result = self._camera.dehaze_frame(bag_frame)
        return self._generate_records(record, bag_frame, result) if result else []

    def _generate_records(
        self, record: Record, bag_frame: BagFrame, result: DehazeResult
    ) -> Iterator[Record]:
        """Yield lazily, so that a second thread can render and encode during the next inference."""

        def make_record(name: str, message: Any) -> Record:
            encoding = record.channel.encoding
            topic = f"/{self.namespace}/{name}"
            channel = serialization.create_standard_channel(topic, message.__msgtype__, encoding)
            payload = serialization.serialize_message(message, encoding)
            return record._replace(channel=channel, payload=payload)

        message = bag_frame.message
        quality = self._job.quality or DEFAULT_QUALITY
        dehazed = _replace_pixels(message, reduce_to_uint8(result.image), quality)
        yield make_record(f"image{self._transport_suffix}", dehazed)
        if camera_info := bag_frame.color_info:
            header = dataclasses.replace(camera_info.header, stamp=message.header.stamp)
            yield make_record("camera_info", dataclasses.replace(camera_info, header=header))
        if self._job.side_by_side:
            preview = _replace_pixels(message, create_side_by_side(bag_frame, result), quality)
            yield make_record(f"preview{self._transport_suffix}", preview)

    def process_records(
        self, entries: Iterable[tuple[Record, BagFrame | None]]
    ) -> Iterator[tuple[Record, list[Record] | None]]:
        """Run inference and encoding on two threads, while the caller writes.

        Args:
            entries: Every record of the bag, with its frame if it is on the camera's topic.

        Yields:
            Each input record, in order, with its new records: None if it is not a frame, and an
            empty list if it is an invalid one.
        """
        pending: deque[tuple[Record, Future[list[Record]] | None]] = deque()
        pending_frames = pending_bytes = 0
        with ThreadPoolExecutor(1) as inference_pool, ThreadPoolExecutor(1) as encoding_pool:

            def submit_frame(record: Record, bag_frame: BagFrame) -> Future[list[Record]]:
                inference = inference_pool.submit(self._dehaze_frame, record, bag_frame)
                return encoding_pool.submit(lambda: list(inference.result()))

            for record, bag_frame in entries:
                pending.append((record, submit_frame(record, bag_frame) if bag_frame else None))
                pending_frames += bag_frame is not None
                pending_bytes += len(record.payload) + _RECORD_OVERHEAD_BYTES
                while pending and (
                    pending[0][1] is None
                    or pending_frames > _MAX_PENDING_FRAMES
                    or pending_bytes > _MAX_PENDING_BYTES
                ):
                    oldest, future = pending.popleft()
                    pending_frames -= future is not None
                    pending_bytes -= len(oldest.payload) + _RECORD_OVERHEAD_BYTES
                    yield oldest, future.result() if future else None
            for record, future in pending:
                yield record, future.result() if future else None
