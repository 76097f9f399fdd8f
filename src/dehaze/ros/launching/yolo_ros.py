"""Inclusion of yolo_ros. Version 4 takes launch arguments, and version 5 a parameter file."""

from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import yaml  # type: ignore[import-untyped]
from launch.actions import GroupAction, IncludeLaunchDescription, UnsetLaunchConfiguration
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch.logging import launch_config
from launch.utilities import perform_substitutions
from launch_ros.substitutions import FindPackageShare

from dehaze.errors import DehazeError
from dehaze.ros.launching.arguments import get_absolute_namespace, get_file_argument
from dehaze.ros.launching.validation import read_argument_names

_LAUNCH_FILE = "launch/yolo.launch.py"
_PARAMETERS_KEY = "ros__parameters"
_RELIABLE_QOS = 1


def _get_share_directory(context: Any) -> Path:
    return Path(FindPackageShare("yolo_bringup").perform(context))


def get_forwarded_names(context: Any) -> set[str]:
    """Return the arguments of the installed yolo_ros that the user may set."""
    names = read_argument_names(context, _get_share_directory(context) / _LAUNCH_FILE)
    return names - {"input_image_topic"}


def _get_default_parameter_file(context: Any, source: Any) -> Path:
    declarations = source.get_launch_description(context).get_launch_arguments()
    defaults = {declaration.name: declaration.default_value for declaration in declarations}
    return Path(perform_substitutions(context, defaults["params_file"]))


def _rewrite_parameter_file(
    path: Path, namespace: str, keep_depth: bool, has_local_model: bool
) -> Path:
    """Copy a version 5 parameter file to the log directory, with its first camera dehazed.

    Args:
        path: The parameter file.
        namespace: The absolute namespace of the dehazing node.
        keep_depth: If False, depth and 3D detection are removed. yolo_ros processes no frame
            until its depth topic delivers a matching one.
        has_local_model: If True, the Hugging Face model is removed. It would take precedence.

    Raises:
        DehazeError: The file defines no camera.
    """
    sections = yaml.safe_load(path.read_bytes())
    try:
        key = next(key for key in sections if "cameras" in sections[key].get(_PARAMETERS_KEY, ()))
        parameters = sections[key][_PARAMETERS_KEY]
        camera = parameters[parameters["cameras"][0]]
    except (AttributeError, LookupError, StopIteration, TypeError) as error:
        raise DehazeError(
            f"{path} needs `cameras` and a section for the first: start from yolo_ros's yolo.yaml"
        ) from error
    camera["rgb"] = {"topic": f"{namespace}/dehazed/image", "reliability": _RELIABLE_QOS}
    if not keep_depth:
        camera.pop("depth", None)
        if parameters.pop("detection3d", None):
            parameters["plugins"].remove("detection3d")
    if has_local_model:
        parameters.setdefault("detection", {}).setdefault("model", {}).update(repo="", filename="")
    sections[f"{namespace}/yolo/yolo_node"] = sections.pop(key)
    output = Path(launch_config.log_dir, f"yolo{namespace.replace('/', '-')}.yaml")
    # ROS's YAML parser rejects aliases, which the default dumper writes for shared values.
    dumper = type("Dumper", (yaml.SafeDumper,), {"ignore_aliases": lambda *_: True})
    output.write_text(yaml.dump(sections, Dumper=dumper), encoding="utf-8")
    return output


def _get_version_5_arguments(context: Any, source: Any, namespace: str) -> dict[str, str]:
    launch_values = context.launch_configurations
    model = launch_values["yolo_model"] or launch_values.get("model_path", "")
    if model.endswith(".pt"):
        raise DehazeError(f"yolo_ros 5 needs ONNX: run `yolo export model={model} format=onnx`")
    user_file = get_file_argument(launch_values, "yolo_params_file")
    parameter_file = _rewrite_parameter_file(
        user_file or _get_default_parameter_file(context, source),
        namespace,
        keep_depth=bool(user_file),
        has_local_model=bool(model),
    )
    # `provider`, which the parameter file sets, takes precedence over the prefix of `device`.
    device_type = launch_values["yolo_device"].partition(":")[0]
    return {
        "params_file": str(parameter_file),
        "model_path": model and str(Path(model).expanduser()),
        "provider": launch_values.get("provider") or (device_type if device_type.isalpha() else ""),
    }


def include_yolo_ros(context: Any) -> list[GroupAction]:
    """Include the installed yolo_ros, subscribed to the dehazed image.

    Raises:
        DehazeError: An argument does not suit the installed version.
    """
    launch_values = context.launch_configurations
    share_directory = _get_share_directory(context)
    source = PythonLaunchDescriptionSource(str(share_directory / _LAUNCH_FILE))
    version = ElementTree.parse(share_directory / "package.xml").findtext("version", "")
    namespace = get_absolute_namespace(launch_values)
    if int(version.partition(".")[0]) >= 5:
        arguments = _get_version_5_arguments(context, source, namespace)
    elif launch_values["yolo_params_file"]:
        raise DehazeError(f"yolo_params_file needs yolo_ros 5, but {version} is installed")
    else:
        model = launch_values["yolo_model"]
        arguments = {
            "input_image_topic": f"{namespace}/dehazed/image",
            "model": model and str(Path(model).expanduser()),
        }
    arguments |= {"namespace": f"{namespace}/yolo", "device": launch_values["yolo_device"]}
    include = IncludeLaunchDescription(
        source, launch_arguments=[(name, value) for name, value in arguments.items() if value]
    )
    # Both declare `model`, `namespace` and `params_file`: the group gives yolo_ros its own scope.
    return [GroupAction([UnsetLaunchConfiguration("model"), include])]
