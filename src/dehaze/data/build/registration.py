"""Registration of depth to the colour camera, using camera_info and /tf_static."""

import re
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from dehaze.errors import DehazeError
from dehaze.imaging.arrays import Array, Size, get_image_size
from dehaze.io.bags.depth import decode_point_cloud
from dehaze.io.bags.reader import BagReader
from dehaze.io.bags.records import TF_MESSAGE
from dehaze.io.bags.topics import CameraTopics, get_frame_id, is_point_cloud
from dehaze.io.ros_messages.encodings import read_depth
from dehaze.io.ros_messages.topics import get_camera_info_topic

_POINTS_PER_CELL = 1.5
_MAX_RAY_TANGENT = 4.0


class RegistrationError(DehazeError):
    """The depth is unaligned, and the bag lacks the calibration or transform to register it."""

    def __init__(self, cause: str) -> None:
        self.cause = cause
        super().__init__(
            f"{cause}: record them too, or give --aligned if the depth is aligned, or --no-depth"
        )


class CameraModel:
    """Maps the pixels of a calibrated camera to rays.

    Args:
        info: A ROS 1 or ROS 2 CameraInfo message.
        rectified: Whether the images are rectified, so that P applies instead of K and D.
    """

    def __init__(self, info: Any, rectified: bool) -> None:
        # ROS 1 has upper-case field names.
        fields = {name.lower(): value for name, value in vars(info).items()}
        self._size = info.width, info.height
        self._is_fisheye = info.distortion_model == "equidistant"
        self._matrix = np.reshape(fields["k"], (3, 3))
        self._distortion = np.array(fields["d"])
        if rectified and fields["p"][0]:
            self._matrix = np.reshape(fields["p"], (3, 4))[:, :3]
            self._distortion = np.zeros(0)
        self.is_calibrated = bool(min(*self._size, self._matrix[0, 0], self._matrix[1, 1]) > 0)
        self._rays: Array = np.zeros((0, 0, 2), np.float32)

    def get_rays(self, size: Size) -> Array:
        """Return each pixel's x and y at z = 1, as [height, width, 2], for images of `size`."""
        if get_image_size(self._rays) != size:
            axes = [
                (np.arange(side) + 0.5) * calibrated_side / side - 0.5
                for side, calibrated_side in zip(size, self._size, strict=True)
            ]
            pixels = np.dstack(np.meshgrid(*axes)).reshape(-1, 1, 2)
            matrix = np.ascontiguousarray(self._matrix)
            distortion = np.append(self._distortion, np.zeros(14))
            if self._is_fisheye and self._distortion.size:
                rays = cv2.fisheye.undistortPoints(pixels, matrix, distortion[:4])
            else:
                rays = cv2.undistortPoints(pixels, matrix, distortion[:14])
            self._rays = rays.reshape(*size[::-1], 2).astype(np.float32)
        return self._rays


def _transform_to_matrix(transform: Any) -> Array:
    quaternion = transform.rotation
    translation = transform.translation
    axis = np.array([quaternion.x, quaternion.y, quaternion.z])
    sine = np.linalg.norm(axis)
    matrix = np.eye(4)
    matrix[:3, :3] = cv2.Rodrigues(axis * (2 * np.arctan2(sine, quaternion.w) / (sine or 1)))[0]
    matrix[:3, 3] = translation.x, translation.y, translation.z
    return matrix


def find_static_transform(bag: BagReader, source_frame: str, target_frame: str) -> Array | None:
    """Return the 4x4 transform of points between two frames, or None if /tf_static has no path."""
    parents = {
        link.child_frame_id.lstrip("/"): (get_frame_id(link), _transform_to_matrix(link.transform))
        for topic in bag.get_topics(TF_MESSAGE)
        if topic.endswith("tf_static")
        for message in bag.read_messages(topic)
        for link in message.transforms
    }

    def get_ancestor_transforms(frame_id: str) -> dict[str, Array]:
        transforms = {frame_id: np.eye(4)}
        while frame_id in parents and parents[frame_id][0] not in transforms:
            parent_id, to_parent = parents[frame_id]
            transforms[parent_id] = to_parent @ transforms[frame_id]
            frame_id = parent_id
        return transforms

    from_source = get_ancestor_transforms(source_frame)
    from_target = get_ancestor_transforms(target_frame)
    common = next((frame_id for frame_id in from_source if frame_id in from_target), None)
    return None if common is None else np.linalg.inv(from_target[common]) @ from_source[common]


@dataclass(frozen=True)
class DepthRegistration:
    """Reprojects depth images or point clouds into the colour camera."""

    colour_camera: CameraModel
    depth_camera: CameraModel | None
    """None for a point cloud, which needs no back-projection."""
    depth_to_colour: Array

    def _decode_points(self, message: Any) -> Array:
        if self.depth_camera is None:
            return decode_point_cloud(message)
        depth_m, _ = read_depth(message)
        rays = self.depth_camera.get_rays(get_image_size(depth_m))
        return np.dstack([rays * depth_m[..., None], depth_m])

    def __call__(self, message: Any, size: Size) -> Array:
        """Register one depth message.

        Args:
            message: A depth image or an organised point cloud.
            size: The colour image's width and height.

        Returns:
            Depth in metres along the colour camera's optical axis, NaN where unobserved.
        """
        points = self._decode_points(message)
        transformed = cv2.transform(points, self.depth_to_colour[:3])
        x, y, z = (plane.ravel() for plane in cv2.split(transformed))
        rays = self.colour_camera.get_rays(size)
        bounds = [cv2.minMaxLoc(plane)[:2] for plane in cv2.split(rays)]
        (left, right), (top, bottom) = np.clip(bounds, -_MAX_RAY_TANGENT, _MAX_RAY_TANGENT).tolist()
        with np.errstate(all="ignore"):
            x, y = x / z, y / z
            visible = (z > 0) & (x >= left) & (x <= right) & (y >= top) & (y <= bottom)
        # Some drivers put invalid points at the origin.
        visible &= np.isfinite(z) & points.reshape(-1, 3).any(axis=1)
        # The z-buffer is undistorted and slightly coarser than the points, so that far points do
        # not show through the gaps between near ones.
        area = max((right - left) * (bottom - top), 1e-6)
        focal = (visible.sum() / _POINTS_PER_CELL / area) ** 0.5
        shape = round((bottom - top) * focal) + 2, round((right - left) * focal) + 2
        z_buffer = np.full(shape, np.inf, np.float32)
        rows = np.rint((y[visible] - top) * focal).astype(int)
        columns = np.rint((x[visible] - left) * focal).astype(int)
        np.minimum.at(z_buffer.ravel(), rows * z_buffer.shape[1] + columns, z[visible])
        cells = ((rays - np.array([left, top], np.float32)) * float(focal)).astype(np.float32)
        depth_m = cv2.remap(z_buffer, cells, None, cv2.INTER_NEAREST, borderValue=np.inf)
        return np.where(np.isfinite(depth_m), depth_m, np.float32("nan"))


def find_registration(
    bag: BagReader, topics: CameraTopics, image_topic: str, depth_topic: str
) -> DepthRegistration:
    """Build the registration of `depth_topic` to `image_topic` from the bag's calibration.

    Raises:
        RegistrationError: The message lists every missing camera_info and transform.
    """
    missing = []

    def load_camera_model(topic: str) -> CameraModel | None:
        info_topic = topics.find_info_topic(topic)
        info = info_topic and bag.read_first_message(info_topic)
        camera = CameraModel(info, rectified=bool(re.search(r"[/_]rect", topic))) if info else None
        if not (camera and camera.is_calibrated):
            missing.append(f"{'a calibration in ' if camera else ''}{get_camera_info_topic(topic)}")
        return camera

    depth_message = topics.first_messages[depth_topic]
    colour_camera = load_camera_model(image_topic)
    depth_camera = None if is_point_cloud(depth_message) else load_camera_model(depth_topic)
    source_frame = get_frame_id(depth_message)
    target_frame = get_frame_id(topics.first_messages[image_topic])
    depth_to_colour = find_static_transform(bag, source_frame, target_frame)
    # Some recorders give both cameras the same frame_id, which does not imply the same pose.
    if source_frame == target_frame and depth_camera:
        missing.append("a separate frame_id for the depth, with a /tf_static link")
    elif depth_to_colour is None:
        missing.append(f"a /tf_static link from {source_frame!r} to {target_frame!r}")
    if missing or colour_camera is None or depth_to_colour is None:
        raise RegistrationError(
            f"{depth_topic} is not aligned to {image_topic}, and to register it {bag.path} lacks "
            f"{', '.join(missing)}"
        )
    return DepthRegistration(colour_camera, depth_camera, depth_to_colour)
