"""A fake camera that publishes frames to the node and collects its outputs."""

from rcl_interfaces.srv import SetParametersAtomically
from rclpy.parameter import Parameter

from dehaze import Dehazer
from support.ros import create_image_message


def create_node_dehazer(*arguments, look="detect", **settings):
    """Create a `Dehazer` with the node's defaults."""
    return Dehazer(*arguments, look=look, **settings)


class FakeCamera:
    def __init__(self, ros, rgb, topic="image", qos=10, output="dehazed/image"):
        self._ros = ros
        self._rgb = rgb
        self._stamp_s = 100.0
        self.outputs = ros.subscribe(output)
        self.publisher = ros.create_publisher(topic, qos=qos)
        ros.wait_until(lambda: self.outputs, self.send)
        ros.spin(0.1)

    def send(self, message=None):
        self._stamp_s += 1 / 30
        message = message or create_image_message(self._rgb, stamp_s=self._stamp_s)
        self.publisher.publish(message)
        return message

    def send_and_receive(self, message=None):
        """Send one frame and return the output with the same header."""
        self.outputs.clear()
        header = self.send(message).header
        return self._ros.wait_until(
            lambda: [output for output in self.outputs if output.header == header]
        )[-1]


def set_parameters(ros, **values):
    parameters = [Parameter(name, value=value).to_parameter_msg() for name, value in values.items()]
    return ros.call_service(
        SetParametersAtomically, "/dehaze/set_parameters_atomically", parameters=parameters
    ).result
