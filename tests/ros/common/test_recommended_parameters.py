from rcl_interfaces.srv import GetParameters

from dehaze.evaluation.detection.recommendation import Recommendation
from dehaze.evaluation.methods import create_variants


def test_node_accepts_the_parameter_file_of_eval(ros, tmp_path):
    [method] = create_variants("dcp", "onnx", ["detect"], [1.0], [0.25])
    path = tmp_path / "params.yaml"
    Recommendation({"enabled": False} | method.parameters, []).write_parameter_file(path)
    ros.start("node", "--ros-args", "--params-file", path)
    assert ros.wait_for_status()["model"] == "dcp"
    enabled, threshold = ros.call_service(
        GetParameters, "/dehaze/get_parameters", names=["enabled", "detect_threshold"]
    ).values
    assert (enabled.bool_value, threshold.double_value) == (False, 0.25)
