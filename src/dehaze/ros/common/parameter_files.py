"""Handling of parameters that ROS ignores silently: under a namespace, or misspelled."""

import difflib
import fnmatch
import itertools
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML, MappingNode, Node, YAMLError

_PARAMETERS_KEY = "ros__parameters"
_NAMESPACE_RULE = re.compile(r"(?:\w+:)?__ns:=(.*)")
_MIN_NAME_SIMILARITY = 0.75


class _ParameterSection(NamedTuple):
    source: str
    """The path of the parameter file, or `-p`."""
    node_pattern: str
    """The fully qualified name of the target nodes, which may contain wildcards."""
    parameter_names: list[str]


def _get_flag_values(arguments: list[str], *flags: str) -> list[str]:
    return [value for flag, value in itertools.pairwise(arguments) if flag in flags]


def _get_mapping_items(yaml_node: Node | None) -> list[tuple[Node, Node]]:
    return yaml_node.value if isinstance(yaml_node, MappingNode) else []


def _read_parameter_file(path: str, namespace: str) -> tuple[Node | None, bool]:
    """Parse a parameter file, and prefix each unqualified node name with `namespace`.

    Returns:
        The YAML root, or None if the file is unreadable, and whether a name was prefixed.
    """
    try:
        # Composing instead of loading preserves the spelling of every value.
        root = YAML(typ="safe", pure=True).compose(Path(path).read_bytes())
    except (OSError, YAMLError):
        return None, False  # ROS rejects the file, and reports the location of the error.
    unqualified_keys = [
        key
        for key, section in _get_mapping_items(root)
        if re.fullmatch(r"\w+", str(key.value))
        and any(child.value == _PARAMETERS_KEY for child, _ in _get_mapping_items(section))
    ]
    if not (root and unqualified_keys and namespace):
        return root, False
    for key in unqualified_keys:
        key.value = f"{namespace}/{key.value}"
    return root, True


@contextmanager
def apply_namespace_to_parameter_files(arguments: list[str]) -> Iterator[list[str]]:
    """Make a section `dehaze:` in a parameter file also apply to a node such as `/front/dehaze`.

    Args:
        arguments: The ROS command-line arguments.

    Yields:
        `arguments`, with each affected file replaced by a temporary, rewritten copy.
    """
    rules = map(_NAMESPACE_RULE.fullmatch, _get_flag_values(arguments, "-r", "--remap"))
    namespace = next((rule[1].rstrip("/") for rule in rules if rule), "")
    modified_roots = {}
    for path in _get_flag_values(arguments, "--params-file"):
        root, is_modified = _read_parameter_file(path, namespace)
        if is_modified:
            modified_roots[path] = root
    if not modified_roots:
        yield arguments
        return
    with tempfile.TemporaryDirectory() as directory:
        copies = {
            path: Path(directory, f"{index}-{Path(path).name}")
            for index, path in enumerate(modified_roots)
        }
        for path, copy in copies.items():
            with copy.open("w", encoding="utf-8") as file:
                YAML(typ="safe", pure=True).serialize(modified_roots[path], file)
        yield [str(copies.get(argument, argument)) for argument in arguments]


def _iter_dotted_names(yaml_node: Node) -> Iterator[str]:
    for key, value in _get_mapping_items(yaml_node):
        yield from [f"{key.value}.{name}" for name in _iter_dotted_names(value)] or [str(key.value)]


def _iter_file_sections(
    path: str, yaml_node: Node | None, prefix: str = ""
) -> Iterator[_ParameterSection]:
    for key, value in _get_mapping_items(yaml_node):
        if key.value == _PARAMETERS_KEY:
            yield _ParameterSection(path, prefix, list(_iter_dotted_names(value)))
        else:
            yield from _iter_file_sections(path, value, f"{prefix}/{str(key.value).strip('/')}")


def _matches_node(node_pattern: str, qualified_name: str) -> bool:
    patterns = node_pattern, node_pattern.replace("/**/", "/")
    return any(fnmatch.fnmatchcase(qualified_name, pattern) for pattern in patterns)


def _iter_sections(node: Any, arguments: list[str]) -> Iterator[_ParameterSection]:
    for path in _get_flag_values(arguments, "--params-file"):
        root, _ = _read_parameter_file(path, node.get_namespace().rstrip("/"))
        yield from _iter_file_sections(path, root)
    for rule in _get_flag_values(arguments, "-p", "--param"):
        target, _, name = rule.partition(":=")[0].rpartition(":")
        yield _ParameterSection("-p", f"/**/{target or node.get_name()}", [name])


def warn_about_unknown_parameters(node: Any, arguments: list[str]) -> None:
    """Log each parameter override that has no effect, although it appears intended for `node`.

    Args:
        node: An rclpy node that has declared its parameters.
        arguments: The ROS command-line arguments.
    """
    logger = node.get_logger()
    qualified_name = node.get_fully_qualified_name()
    declared_names = list(node.get_parameters_by_prefix(""))
    sections = list(_iter_sections(node, arguments))
    matching_sources = {
        source for source, pattern, _ in sections if _matches_node(pattern, qualified_name)
    }
    for source, pattern, names in sections:
        if not _matches_node(pattern, qualified_name):
            # One file may have sections for the nodes of several cameras.
            is_sibling = source in matching_sources and pattern.endswith(f"/{node.get_name()}")
            specific_names = set(names) & set(declared_names) - {"use_sim_time", "autostart"}
            if 2 * len(specific_names) > len(names) and not is_sibling:
                logger.warning(
                    f"{source}: `{pattern}` is ignored, since this node is {qualified_name}"
                )
            continue
        for name in names:
            if name in declared_names or name.startswith("qos_overrides."):
                continue
            message = f"{source}: this node has no parameter `{name}`"
            if suggestions := difflib.get_close_matches(
                name.lower(), declared_names, 1, _MIN_NAME_SIMILARITY
            ):
                logger.warning(f"{message}: did you mean `{suggestions[0]}`?")
            elif pattern.endswith("*"):
                logger.info(f"{message}, which may be for another node")
            else:
                logger.warning(message)
