"""`dehaze doctor`."""

from typing import Annotated

from typer import Argument, Exit, Option


def run_doctor(
    topic: Annotated[str | None, Argument(help="A colour topic to check as well.")] = None,
    depth: Annotated[str | None, Option(help="Its depth topic.")] = None,
    seconds: Annotated[float, Option(min=1, max=600, help="How long to subscribe.")] = 4,
) -> None:
    """Check this machine, and a camera if one is named. Each error comes with a hint."""
    from dehaze.ros.common.process import ros_context
    from dehaze.ros.doctor import CheckResult
    from dehaze.ros.doctor.system import check_system

    def print_result(result: CheckResult) -> bool:
        """Print one line, and return whether the check failed."""
        print(f"{result.level:<6}{result.subject:<18}{result.text}")
        return result.level == "FAULT"

    error_count = sum(map(print_result, check_system()))
    if topic:
        with ros_context([]):
            from dehaze.ros.doctor.camera import check_camera

            error_count += sum(map(print_result, check_camera(topic, depth, seconds)))
    raise Exit(1 if error_count else 0)
