"""config/dehaze.yaml is generated from the settings. Run this module to rewrite it."""

import json
import textwrap
from dataclasses import asdict, fields
from pathlib import Path

from ruamel.yaml import YAML

from dehaze.ros.common.settings import NodeSettings
from dehaze.ros.recorder.settings import EXTRA_TOPICS_DESCRIPTION, RecorderSettings

PARAMETER_FILE = Path(__file__).parents[1] / "config" / "dehaze.yaml"
HEADER = """\
# Every parameter, with its default. Copy this file, edit it, and pass it to a launch file as
# params_file:=PATH. Launch arguments override it. The node names apply in any namespace.
"""
# These are commented out, since a value would override each launch file's own default.
LAUNCH_DEFAULTS = {"model": "auto", "scene": "pipe"}


def format_entry(description, line):
    comment = textwrap.fill(description, 100, initial_indent="    # ", subsequent_indent="    # ")
    return f"{comment}\n    {line}\n"


def format_section(node_name, settings_class):
    entries = []
    for field in fields(settings_class):
        description = field.metadata["description"]
        if limits := field.metadata["limits"]:
            description += " From {:.10g} to {:.10g}.".format(*limits)
        line = f"{field.name}: {json.dumps(LAUNCH_DEFAULTS.get(field.name, field.default))}"
        if field.name in LAUNCH_DEFAULTS:
            description += " Unless it is set here, the launch file sets it."
            line = f"# {line}"
        entries.append(format_entry(description, line))
    return f"\n{node_name}:\n  ros__parameters:\n" + "\n".join(entries)


def format_parameter_file():
    return (
        HEADER
        + format_section("dehaze", NodeSettings)
        + format_section("dehaze_recorder", RecorderSettings)
        + "\n"
        + format_entry(EXTRA_TOPICS_DESCRIPTION, '# extra_topics: ["/odom", "/imu"]')
    )


def test_parameter_file_is_up_to_date():
    assert PARAMETER_FILE.read_text() == format_parameter_file(), f"run `python {__file__}`"


def test_parameter_file_changes_no_default():
    sections = YAML(typ="safe").load(PARAMETER_FILE)
    for name, settings in (("dehaze", NodeSettings()), ("dehaze_recorder", RecorderSettings())):
        expected = {k: v for k, v in asdict(settings).items() if k not in LAUNCH_DEFAULTS}
        assert sections[name]["ros__parameters"] == expected


if __name__ == "__main__":
    PARAMETER_FILE.write_text(format_parameter_file())
