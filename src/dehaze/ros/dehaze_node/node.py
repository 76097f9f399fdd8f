"""The lifecycle and parameters of the dehazing node."""

import dataclasses
from collections.abc import Callable
from typing import Any

from rcl_interfaces.msg import SetParametersResult
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from rclpy.parameter import Parameter

from dehaze.errors import DehazeError
from dehaze.io.video.live.locations import redact_url
from dehaze.pipeline.defaults import AUTO_MODEL
from dehaze.pipeline.dehazer import Dehazer, Stream
from dehaze.pipeline.model_selection import ModelSelection, select_model
from dehaze.ros.common.diagnostics import ERROR, OK, WARN, StatusReport, start_diagnostics_publisher
from dehaze.ros.common.parameters import declare_settings, redact_parameter_override
from dehaze.ros.common.settings import NodeSettings
from dehaze.ros.common.video_location import resolve_video_location
from dehaze.ros.dehaze_node.health import HealthMonitor
from dehaze.ros.dehaze_node.outputs import OutputPublishers
from dehaze.ros.dehaze_node.worker import DehazeWorker


def _select_model(settings: NodeSettings) -> ModelSelection:
    return select_model(settings.model, settings.scene, settings.backend)


class DehazeNode(LifecycleNode):
    """Loads the model when configured, and runs a `DehazeWorker` while active.

    Args:
        overrides: Parameter values that take precedence over the ROS arguments.
    """

    def __init__(self, **overrides: Any) -> None:
        super().__init__(
            "dehaze",
            parameter_overrides=[Parameter(name, value=value) for name, value in overrides.items()],
        )
        self._video = redact_parameter_override(self, "video", redact_url)
        """The value of `video`, including any password."""
        self._settings = declare_settings(self, NodeSettings)
        _select_model(self._settings)  # Validates `scene`.
        self._stream: Stream | None = None
        self._outputs: OutputPublishers | None = None
        self._worker: DehazeWorker | None = None
        self._health_monitor: HealthMonitor | None = None
        self._transition_error = ""
        self.add_on_set_parameters_callback(self._on_set_parameters)
        start_diagnostics_publisher(self, self._get_status)

    def start(self) -> None:
        """Configure and activate the node if `autostart` is set.

        Raises:
            DehazeError: A transition failed.
        """
        if self._settings.autostart:
            for trigger in (self.trigger_configure, self.trigger_activate):
                if trigger() != TransitionCallbackReturn.SUCCESS:
                    raise DehazeError(self._transition_error)

    def stop(self) -> None:
        """Stop the worker, and release the publishers and the model."""
        self._stop_worker()
        self._release_resources()

    def _run_transition(self, transition: Callable[[], None]) -> Any:
        # rclpy would discard the exception's message.
        try:
            transition()
        except Exception as error:
            self._transition_error = str(error) if isinstance(error, DehazeError) else repr(error)
            self.get_logger().error(self._transition_error)
            return TransitionCallbackReturn.FAILURE
        self._transition_error = ""
        return TransitionCallbackReturn.SUCCESS

    def on_configure(self, state: Any) -> Any:
        return self._run_transition(self._create_resources)

    def on_activate(self, state: Any) -> Any:
        return self._run_transition(self._start_worker)

    def on_deactivate(self, state: Any) -> Any:
        return self._run_transition(self._stop_worker)

    def on_cleanup(self, state: Any) -> Any:
        return self._run_transition(self._release_resources)

    def on_shutdown(self, state: Any) -> Any:
        return self._run_transition(self.stop)

    def _open_stream(self, settings: NodeSettings) -> Stream:
        selection = _select_model(settings)
        self.get_logger().info(f"loading {selection.name}; a first start also compiles kernels")
        dehazer = Dehazer(
            selection.name,
            settings.backend,
            settings.strength,
            look=settings.look,
            brightness=settings.brightness,
            detect_threshold=settings.detect_threshold,
            wait=False,
        )
        if settings.model == AUTO_MODEL:
            self.get_logger().info(f"model auto is {selection.name}, because {selection.reason}")
        return dehazer.stream()

    def _create_resources(self) -> None:
        self._stream = self._open_stream(self._settings)
        self._outputs = OutputPublishers(self)

    def _start_worker(self) -> None:
        assert self._stream and self._outputs
        self._stream.reset()
        location = resolve_video_location(self._video)
        self._worker = DehazeWorker(self, self._outputs, self._stream, self._settings, location)
        source_name = redact_url(location) or self.resolve_topic_name("image")
        self._health_monitor = HealthMonitor(self._worker, self.get_logger().warning)
        dehazer = self._stream.dehazer
        self.get_logger().info(
            f"ready: {source_name} to {self._outputs.image_topic} with "
            f"{dehazer.card.name} on {dehazer.backend.description}"
        )

    def _stop_worker(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = self._health_monitor = None

    def _release_resources(self) -> None:
        if self._outputs:
            self._outputs.close()
        if self._stream:
            self._stream.dehazer.close()
        self._outputs = self._stream = None

    def _on_set_parameters(self, parameters: list[Any]) -> Any:
        """Validate all changes, including loading a new model, before applying any of them."""
        names = {field.name for field in dataclasses.fields(NodeSettings)}
        changes = {item.name: item.value for item in parameters if item.name in names}
        if not changes:
            # For example the QoS parameters of a new subscription, which another thread declares.
            return SetParametersResult(successful=True)
        old_stream = self._stream
        try:
            settings = dataclasses.replace(self._settings, **changes)
            is_other_model = _select_model(settings).name != _select_model(self._settings).name
            if old_stream and (is_other_model or changes.keys() & {"model", "backend"}):
                self._stream = self._open_stream(settings)
            elif old_stream:
                # Only the dehazer can validate `look`, so it is applied first.
                old_stream.dehazer.look = settings.look
        except DehazeError as error:
            self.get_logger().warning(f"parameter change rejected: {error}")
            return SetParametersResult(successful=False, reason=str(error))
        self._settings = settings
        if self._stream:
            self._stream.dehazer.strength = settings.strength
            self._stream.dehazer.brightness = settings.brightness
            self._stream.dehazer.detect_threshold = settings.detect_threshold
            if self._worker:
                self._worker.apply_settings(self._stream, settings)
        if old_stream and old_stream is not self._stream:
            old_stream.dehazer.close()
        return SetParametersResult(successful=True)

    def _get_status(self) -> StatusReport:
        if self._health_monitor:
            level, message, values = self._health_monitor.report_status()
        else:
            level = ERROR if self._transition_error else WARN
            message = self._transition_error or ("inactive" if self._stream else "unconfigured")
            values = {}
        if self._stream:
            dehazer = self._stream.dehazer
            values = {"model": dehazer.card.name, "backend": dehazer.backend.description} | values
            if dehazer.backend.warning and level == OK:
                level, message = WARN, dehazer.backend.warning
        return level, message, values
