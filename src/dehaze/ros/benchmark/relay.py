"""A minimal rclpy relay: the baseline for the latency and CPU time of ROS itself."""

from dehaze.ros.common.process import ros_context, spin_until

if __name__ == "__main__":
    with ros_context([]) as stop_event:
        from rclpy.node import Node
        from sensor_msgs.msg import Image

        node = Node("relay")
        node.create_subscription(
            Image, "image", node.create_publisher(Image, "dehazed/image", 5).publish, 5, raw=True
        )
        node.create_subscription(Image, "depth", lambda _: None, 5, raw=True)
        spin_until(node, stop_event.is_set)
        node.destroy_node()
