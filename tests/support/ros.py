"""A test session that runs the nodes as subprocesses, and communicates with them over DDS."""

import array
import itertools
import os
import signal
import subprocess
import time

import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.executors import SingleThreadedExecutor
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import Image

from dehaze.ros.common.transport import create_private_domain_environment, get_profile_environment
from support.commands import DEHAZE_COMMAND

# Each pytest-xdist worker uses its own range of domain ids.
_WORKER_INDEX = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
_DOMAIN_IDS = itertools.cycle(range(20 + _WORKER_INDEX % 8 * 10, 30 + _WORKER_INDEX % 8 * 10))


def create_image_message(pixels, encoding="rgb8", stamp_s=1.0, frame_id="camera"):
    message = Image(
        height=pixels.shape[0], width=pixels.shape[1], encoding=encoding, step=pixels[0].nbytes
    )
    message.data = array.array("B", pixels.tobytes())
    message.header.stamp.sec, message.header.stamp.nanosec = divmod(round(stamp_s * 1e9), 10**9)
    message.header.frame_id = frame_id
    return message


def get_message_pixels(message):
    return np.frombuffer(message.data, np.uint8).reshape(message.height, message.width, -1)


class LoggedProcess:
    """A subprocess whose stdout and stderr go to a file."""

    def __init__(self, command, log_path, environment):
        self._log_path = log_path
        with log_path.open("w") as file:
            self.popen = subprocess.Popen(
                command, stdout=file, stderr=subprocess.STDOUT, env=environment
            )

    @property
    def output(self):
        return self._log_path.read_text()

    def stop(self, signal_number=signal.SIGINT):
        self.popen.send_signal(signal_number)
        try:
            return self.popen.wait(20)
        finally:
            self.popen.kill()


class RosTestSession:
    """An rclpy node on a private domain. On exit it stops the processes that it started."""

    def __init__(self, log_directory):
        self._log_directory = log_directory
        self._processes = []
        self._original_environment = dict(os.environ)
        os.environ.update(
            create_private_domain_environment(),
            ROS_DOMAIN_ID=str(next(_DOMAIN_IDS)),
            ROS_LOG_DIR=str(log_directory),
        )
        self.environment = dict(os.environ)
        os.environ.update(get_profile_environment())
        self._context = rclpy.Context()
        rclpy.init(context=self._context, signal_handler_options=SignalHandlerOptions.NO)
        self.node = rclpy.create_node("test", context=self._context)
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self.node)
        self._diagnostics = self.subscribe("/diagnostics", DiagnosticArray)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.stop()
            print(process.output)
        self._executor.shutdown()
        self.node.destroy_node()
        self._context.shutdown()
        os.environ.clear()
        os.environ.update(self._original_environment)

    def run(self, *command):
        log_path = self._log_directory / f"process{len(self._processes)}.log"
        self._processes.append(LoggedProcess(list(map(str, command)), log_path, self.environment))
        return self._processes[-1]

    def start(self, *arguments, remap=None, **parameters):
        """Start `dehaze ARGUMENTS` with these remappings and parameters."""
        options = [part for k, v in parameters.items() for part in ("-p", f"{k}:={v}")]
        options += [part for k, v in (remap or {}).items() for part in ("-r", f"{k}:={v}")]
        return self.run(*DEHAZE_COMMAND, *arguments, "--ros-args", *options)

    def subscribe(self, topic, message_type=Image, qos=50, **options):
        """Return a list to which messages are appended while the session spins."""
        received = []
        self.node.create_subscription(message_type, topic, received.append, qos, **options)
        return received

    def create_publisher(self, topic, message_type=Image, qos=10, wait_for_match=True):
        publisher = self.node.create_publisher(message_type, topic, qos)
        if wait_for_match:
            self.wait_until(publisher.get_subscription_count)
        return publisher

    def spin(self, seconds):
        deadline_s = time.monotonic() + seconds
        while time.monotonic() < deadline_s:
            self._executor.spin_once(max(0, min(0.02, deadline_s - time.monotonic())))

    def wait_until(self, condition, on_poll=None, timeout_s=60):
        """Spin until `condition` returns a truthy value, and return it. Call `on_poll` at 20 Hz."""
        deadline_s = time.monotonic() + timeout_s
        while not (value := condition()):
            assert time.monotonic() < deadline_s, (
                f"timed out; last diagnostics: {self._diagnostics[-1:]}"
            )
            if on_poll:
                on_poll()
            self.spin(0.05)
        return value

    def call_service(self, service_type, service, **fields):
        client = self.node.create_client(service_type, service)
        self.wait_until(client.service_is_ready)
        # The server may not have discovered the client yet, and would drop its response.
        self.spin(0.2)
        future = client.call_async(service_type.Request(**fields))
        self.wait_until(future.done)
        self.node.destroy_client(client)
        return future.result()

    def wait_for_status(self, condition=lambda status: True, on_poll=None):
        """Wait for the next diagnostic status that satisfies `condition`.

        Returns:
            A dict of the status's key-value pairs, and its `name`, `level` and `message`.
        """
        self._diagnostics.clear()

        def find_status():
            for status in (status for message in self._diagnostics for status in message.status):
                entry = {pair.key: pair.value for pair in status.values}
                entry |= {
                    "name": status.name,
                    "level": ord(status.level),
                    "message": status.message,
                }
                if condition(entry):
                    return entry
            return None

        return self.wait_until(find_status, on_poll)
