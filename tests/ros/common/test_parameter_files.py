from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st
from rcl_interfaces.srv import GetParameters

from dehaze.ros.common.parameter_files import apply_namespace_to_parameter_files

PARAMETER_FILE = """\ufeff# Saved on Windows.\r
/**:
  ros__parameters: {jpeg_qualty: 50, min_free_mb: 1.0}
dehaze:
  ros__parameters:
    model: "dcp"
    strength: 0.25
    contrast: 2
/rear/dehaze:
  ros__parameters: {strength: 0.75}
dehaze_node:
  ros__parameters: {lazy: false}
"""


def test_unqualified_node_name_applies_in_namespace_and_unknown_names_are_logged(ros, tmp_path):
    (tmp_path / "mine.yaml").write_text(PARAMETER_FILE, "utf-8")
    arguments = "--ros-args", "--params-file", tmp_path / "mine.yaml"
    node = ros.start("node", *arguments, remap={"__ns": "/front"}, brightnes=2.0)
    assert ros.wait_for_status()["model"] == "dcp"
    (strength,) = ros.call_service(
        GetParameters, "/front/dehaze/get_parameters", names=["strength"]
    ).values
    assert strength.double_value == 0.25
    warnings = "\n".join(line for line in node.output.splitlines() if "[WARN]" in line)
    for expected_text in (
        "mean `jpeg_quality`",
        "mean `brightness`",
        "`contrast`",
        "dehaze_node` is ign",
    ):
        assert expected_text in warnings
    assert "min_free_mb" not in warnings and "rear" not in warnings


@given(st.sampled_from(["'0.5'", "1", "1.0", "no", '"true"', "[/imu, /odom]", "é ü", "1e3", "010"]))
def test_applying_namespace_preserves_spelling_of_values(tmp_path_factory, value):
    path = tmp_path_factory.mktemp("values") / "mine.yaml"
    path.write_text(f"dehaze:\n  ros__parameters:\n    value: {value}\n", "utf-8")
    with apply_namespace_to_parameter_files(
        ["-r", "__ns:=/front", "--params-file", str(path)]
    ) as arguments:
        assert Path(arguments[-1]).read_text("utf-8") == f"/front/{path.read_text('utf-8')}"
