import numpy as np

from dehaze.ros.dehaze_node.point_cloud import create_colored_points


def test_points_are_back_projected_with_pcl_color():
    rgb = np.full((4, 4, 3), (1, 2, 3), np.uint8)
    depth_m = np.array([[2, 2], [2, np.nan]], np.float32)
    points = create_colored_points(rgb, depth_m, np.array([4, 0, 1.5, 0, 2, 1.5, 0, 0, 1]), (4, 4))
    assert points[0, 1].tolist()[:3] == (0.5, -1, 2) and np.isnan(points[1, 1]["x"])
    assert points["rgb"].copy().view("<u4")[0, 0] == 0x010203
