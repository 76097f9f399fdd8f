"""Dehazing of a bag into a copy that also contains the dehazed topics."""

from pathlib import Path

from dehaze.errors import DehazeError
from dehaze.io.bags.bag_copy import open_bag_copy
from dehaze.io.bags.reader import BagReader
from dehaze.io.bags.records import ALL_TIMES_NS
from dehaze.io.bags.trimming import read_latched_records
from dehaze.offline.bag_camera import BagCamera
from dehaze.offline.bag_frames import BagFrameProcessor
from dehaze.offline.job import OfflineJob, TopicSelection


def has_compressed_camera(job: OfflineJob, source: Path, topics: TopicSelection) -> bool:
    """Whether the dehazed topics of the bag `source` are JPEG. False if it is unreadable."""
    try:
        with BagReader(source) as bag:
            return BagCamera(job, bag, topics).is_compressed
    except (DehazeError, OSError):
        return False


def dehaze_bag(
    job: OfflineJob,
    source: Path,
    output: Path,
    image_topic: str | None = None,
    depth_topic: str | None = None,
    staged_path: Path | None = None,
) -> str:
    """Copy a bag, or the time range of `job`, and add the dehazed topics of one camera.

    Args:
        job: The run's dehazer and settings.
        source: The input bag.
        output: The bag to create.
        image_topic: The colour topic. If None, the bag must have only one camera.
        depth_topic: The depth topic. If None, it is used only if there is exactly one candidate.
        staged_path: If given, the copy is written there, and the caller moves it to `output`.

    Returns:
        A summary line.

    Raises:
        DehazeError: The bag or a topic is invalid, and nothing is written. Or some frames are
            invalid: the copy is then written, and the message is the summary.
    """
    with BagReader(source) as bag:
        camera = BagCamera(job, bag, TopicSelection(image_topic, depth_topic))
        processor = BagFrameProcessor(job, bag, camera)
        provenance = {
            "software": job.get_provenance(has_timeline=True, is_lossy=camera.is_compressed),
            "image": camera.image_topic,
            "depth": camera.depth_topic or "",
        }
        start_ns = camera.times_ns.start
        with open_bag_copy(bag, staged_path or output, camera.times_ns != ALL_TIMES_NS) as writer:
            writer.add_metadata(f"{processor.namespace}/provenance", provenance, start_ns)
            for record in read_latched_records(bag, start_ns) if start_ns else ():
                writer.copy_record(record)
            entries = camera.read_entries(all_topics=True)
            for record, new_records in processor.process_records(entries):
                writer.copy_record(record)
                for new_record in new_records or ():
                    writer.add_record(new_record)
            camera.check_has_frames()
    summary = camera.format_summary(
        f"Dehazed {camera.dehazed_count} frames of {camera.image_topic} to {processor.topic} "
        f"in {output}",
        "only copied",
    )
    if not camera.has_camera_info():
        summary += "; the bag has no camera_info for it"
    if camera.bad_count:
        raise DehazeError(summary)
    return summary
