"""`dehaze node` and `dehaze sim`."""

import itertools
import json
from typing import Annotated

from typer import Context, Option

from dehaze.cli.options import drop_unset


def omit_video_location(arguments: list[str]) -> list[str]:
    """Return the command-line `arguments` without the value of `--video`, which may be a URL."""
    return [
        argument
        for previous, argument in itertools.pairwise(["", *arguments])
        if previous != "--video" and not argument.startswith("--video=")
    ]


def run_node(
    context: Context,
    video: Annotated[
        str | None,
        Option(help="A file, URL or V4L2 device to use as the camera, or env:NAME for $NAME."),
    ] = None,
    loop: Annotated[bool, Option("--loop", help="Restart the video file at its end.")] = False,
) -> None:
    """Dehaze the topic `image`, with `depth` if there is any. Takes --ros-args."""
    from dehaze.ros.common.process import ros_context, spin_until

    with ros_context(context.args) as stop_event:
        from dehaze.ros.common.parameter_files import warn_about_unknown_parameters
        from dehaze.ros.dehaze_node.node import DehazeNode

        node = DehazeNode(**drop_unset(video=video, loop=loop or None))
        try:
            warn_about_unknown_parameters(node, context.args)
            node.start()
            spin_until(node, stop_event.is_set)
        finally:
            node.stop()
            node.destroy_node()


def run_sim(context: Context) -> None:
    """Publish the rendered crawler on `image`, `depth` and `camera_info`. Takes --ros-args."""
    from dehaze.ros.common.process import ros_context

    with ros_context(context.args) as stop_event:
        from dehaze.ros.benchmark.simulator import run_simulator

        if stamps_ns := run_simulator(stop_event, context.args):
            print(json.dumps(stamps_ns))
