"""Camera bags written with rosbags, independently of this package's writers."""

import functools
from fractions import Fraction

import av
import cv2
import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from dehaze.imaging.depth import to_millimetres
from dehaze.io.images.files import encode_image
from dehaze.synthesis.drive import SyntheticDrive

IMAGE_TOPIC = "/camera/color/image_raw"
DEPTH_TOPIC = "/camera/depth/image_raw"
INFO_TOPIC = "/camera/color/camera_info"
FRAME_PERIOD_S = 0.1


@functools.cache
def make_drive_frames(count=6, haze="none", seed=1000, size=(160, 120)):
    drive = SyntheticDrive(size, haze, seed)
    return [drive.render_frame(index, max(count, 23)) for index in range(count)]


@functools.cache
def _get_typestore(ros1):
    typestore = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)
    for name, definition in (
        ("tf2_msgs/msg/TFMessage", "geometry_msgs/TransformStamped[] transforms"),
        ("crawler_msgs/msg/Tether", "float32 paid_out_m"),
    ):
        typestore.register(get_types_from_msg(definition, name))
    return typestore


class CameraBagWriter:
    """Writes ROS 1 if `path` ends in .bag, otherwise ROS 2. Times are relative to `start_s`."""

    def __init__(self, path, storage="MCAP", start_s=1000):
        self._ros1 = path.suffix == ".bag"
        self._start_s = start_s
        self._connections = {}
        self._typestore = _get_typestore(self._ros1)
        self._writer = (
            rosbag1.Writer(path)
            if self._ros1
            else rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[storage])
        )

    def __enter__(self):
        self._writer.open()
        return self

    def __exit__(self, *_):
        self._writer.close()

    def _to_stamp_ns(self, time_s):
        return round((self._start_s + time_s) * 1e9)

    def make_message(self, message_type, *values, **fields):
        return self._typestore.types[message_type.replace("/", "/msg/")](*values, **fields)

    def make_header(self, time_s, frame="colour"):
        stamp = self.make_message(
            "builtin_interfaces/Time", *divmod(self._to_stamp_ns(time_s), 10**9)
        )
        return self.make_message("std_msgs/Header", *[0] * self._ros1, stamp, frame)

    def write_message(self, topic, time_s, message, truncate_at=None, **options):
        message_type = message.__msgtype__
        if topic not in self._connections:
            self._connections[topic] = self._writer.add_connection(
                topic, message_type, typestore=self._typestore, **options
            )
        serialize = self._typestore.serialize_ros1 if self._ros1 else self._typestore.serialize_cdr
        self._writer.write(
            self._connections[topic],
            self._to_stamp_ns(time_s),
            serialize(message, message_type)[:truncate_at],
        )

    def make_image(self, time_s, pixels, encoding="rgb8", frame="colour"):
        layout = *pixels.shape[:2], encoding, 0, pixels[0].nbytes
        payload = np.frombuffer(pixels.tobytes(), np.uint8)
        return self.make_message(
            "sensor_msgs/Image", self.make_header(time_s, frame), *layout, payload
        )

    def make_depth(self, time_s, depth_m, frame="colour"):
        return self.make_image(time_s, to_millimetres(depth_m), "16UC1", frame)

    def make_compressed_image(self, time_s, pixels):
        if pixels.ndim == 3:
            image_format = "rgb8; jpeg compressed bgr8"
            payload = encode_image(pixels, ".jpg")
        else:
            image_format = "16UC1; compressedDepth png"
            payload = bytes(12) + encode_image(to_millimetres(pixels), ".png")
        data = np.frombuffer(payload, np.uint8)
        return self.make_message(
            "sensor_msgs/CompressedImage", self.make_header(time_s), image_format, data
        )

    def make_point_cloud(self, time_s, points, frame="colour"):
        """Points are padded to 16 bytes, as PCL's are."""
        height, width = points.shape[:2]
        data = np.dstack([points, np.zeros((height, width))]).astype("<f4").view(np.uint8).ravel()
        fields = [
            self.make_message("sensor_msgs/PointField", n, 4 * i, 7, 1) for i, n in enumerate("xyz")
        ]
        layout = height, width, fields, False, 16, 16 * width
        return self.make_message(
            "sensor_msgs/PointCloud2", self.make_header(time_s, frame), *layout, data, False
        )

    def make_camera_info(self, time_s, size, focal, frame="colour", distortion=(0.0,) * 5):
        k = make_intrinsics(size, focal)
        matrices = np.array(distortion), k.ravel(), np.eye(3).ravel(), (k @ np.eye(3, 4)).ravel()
        roi = self.make_message("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
        header = self.make_header(time_s, frame)
        return self.make_message(
            "sensor_msgs/CameraInfo", header, *size[::-1], "plumb_bob", *matrices, 0, 0, roi
        )

    def write_static_transform(self, parent, child, shift=(0, 0, 0), quaternion=(0, 0, 0, 1)):
        transform = self.make_message(
            "geometry_msgs/Transform",
            self.make_message("geometry_msgs/Vector3", *shift),
            self.make_message("geometry_msgs/Quaternion", *quaternion),
        )
        link = self.make_message(
            "geometry_msgs/TransformStamped", self.make_header(0, parent), child, transform
        )
        self.write_message("/tf_static", 0, self.make_message("tf2_msgs/TFMessage", [link]))

    def write_frames(self, frames, depth_frame="colour"):
        """Write colour, camera_info and depth, with the depth logged 20 ms after the colour."""
        for index, (rgb, _, depth_m) in enumerate(frames):
            time_s = index * FRAME_PERIOD_S
            self.write_message(IMAGE_TOPIC, time_s, self.make_image(time_s, rgb))
            self.write_message(
                INFO_TOPIC, time_s + 0.001, self.make_camera_info(time_s, rgb.shape[1::-1], 100)
            )
            if depth_frame:
                self.write_message(
                    DEPTH_TOPIC, time_s + 0.02, self.make_depth(time_s, depth_m, depth_frame)
                )


def make_intrinsics(size, focal):
    return np.array([[focal, 0, (size[0] - 1) / 2], [0, focal, (size[1] - 1) / 2], [0, 0, 1.0]])


def make_rays(size, focal, distortion=None):
    """Return each pixel's ray as [height, width, xyz], with z = 1."""
    pixels = np.dstack(np.meshgrid(*map(np.arange, size))).reshape(-1, 1, 2).astype(float)
    undistorted = cv2.undistortPoints(pixels, make_intrinsics(size, focal), distortion)
    return np.dstack([undistorted.reshape(*size[::-1], 2), np.ones(size[::-1])])


def write_camera_bag(path, frames=None, depth_frame="colour", **options):
    with CameraBagWriter(path, **options) as bag:
        bag.write_frames(frames or make_drive_frames(), depth_frame)
    return path


def read_directory_files(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {str(path.relative_to(directory)): path.read_bytes() for path in files}


def write_video_topic(bag, images, codec="libx264", rate=10, first_index=0, **options):
    """Write `images` to `bag` as one CompressedImage for each packet, from `first_index` on."""
    encoder = av.CodecContext.create(codec, "w")
    encoder.height, encoder.width = images[0].shape[:2]
    encoder.pix_fmt = "yuv420p"
    encoder.time_base = Fraction(1, rate)
    encoder.options = {"g": "10", "bf": "0"} | options
    if codec == "libx265":
        encoder.options["x265-params"] = "log-level=0:open-gop=0"
    packets = []
    for index, rgb in enumerate(images):
        frame = av.VideoFrame.from_ndarray(rgb, "rgb24")
        frame.pts = index
        frame.time_base = Fraction(1, rate)
        packets += encoder.encode(frame)
    packets += encoder.encode(None)
    for index, packet in list(enumerate(packets))[first_index:]:
        message = bag.make_message(
            "sensor_msgs/CompressedImage",
            bag.make_header(packet.pts / rate),
            {"libx264": "h264", "libx265": "h265"}[codec],
            np.frombuffer(bytes(packet), np.uint8),
        )
        bag.write_message(f"{IMAGE_TOPIC}/compressed", index / rate, message)
