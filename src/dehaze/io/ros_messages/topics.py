"""ROS naming conventions that live topics and bags share."""

# The topic suffixes of image_transport's plugins, and of common third-party ones.
_TRANSPORTS = {"compressed", "compressedDepth", "theora", "zstd"}
_TRANSPORTS |= {"avif", "ffmpeg", "foxglove", "h264", "h265", "libav", "svtav1"}


def strip_transport(image_topic: str) -> str:
    """Return the base topic: `/image_raw` for `/image_raw/zstd`, and for `/image_raw` itself."""
    base_topic, _, suffix = image_topic.rpartition("/")
    return base_topic if suffix in _TRANSPORTS else image_topic


def get_camera_info_topic(image_topic: str) -> str:
    """Derive the camera_info topic from a resolved `image_topic`, as image_transport does."""
    return f"{strip_transport(image_topic).rpartition('/')[0]}/camera_info"
