"""`dehaze record` and `dehaze recover`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option


def record(
    context: Context,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="A new directory. By default, named by the current time."),
    ] = None,
) -> None:
    """Record `image`, `depth`, their camera_info and /tf_static as a bag. Takes --ros-args."""
    from dehaze.ros.common.process import ros_context, spin_until

    with ros_context(context.args) as stop_event:
        from dehaze.ros.common.parameter_files import warn_about_unknown_parameters
        from dehaze.ros.recorder.node import RecorderNode

        recorder = RecorderNode(output and output.expanduser().absolute())
        try:
            recorder.start()
            warn_about_unknown_parameters(recorder, context.args)
            spin_until(recorder, stop_event.is_set)
        finally:
            if recorder.is_recording:
                recorder.stop()
            recorder.destroy_node()
    if recorder.failure:
        raise Exit(1)


def recover(
    bag: Annotated[Path, Argument(help="The directory of a recording, or an .mcap file.")],
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="A new directory for the result; BAG is not modified."),
    ] = None,
) -> None:
    """Make a bag playable after a crash or corruption. The originals are kept. Needs no ROS."""
    from dehaze.io.bags.recovery import recover_bag

    report = recover_bag(bag, output)
    print("\n".join(report.lines))
    if report.is_incomplete:
        raise Exit(1)
