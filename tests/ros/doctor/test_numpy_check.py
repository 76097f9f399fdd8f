from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

from dehaze.ros.doctor import system

CONSTRAINTS = Path(__file__).parents[3] / "ros2_ws" / "constraints.txt"


@pytest.mark.parametrize(
    ("python_minor", "expected"),
    [(10, "numpy<2"), (12, "numpy<2"), (14, "numpy>=2")],
    ids=["humble", "jazzy", "lyrical"],
)
def test_numpy_hint_matches_constraints_file(tmp_path, monkeypatch, python_minor, expected):
    (tmp_path / "numpy.py").write_text("raise ImportError('ABI mismatch')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    interpreter = SimpleNamespace(version_info=(3, python_minor), executable=system.sys.executable)
    monkeypatch.setattr(system, "sys", interpreter)
    result = system.check_numpy()
    assert result.level == "FAULT" and result.text.endswith(f"`pip install '{expected}'`")

    lines = CONSTRAINTS.read_text().splitlines()
    (constraint,) = (Requirement(line) for line in lines if line.startswith("numpy"))
    is_constrained = constraint.marker.evaluate({"python_version": f"3.{python_minor}"})
    assert is_constrained == (expected == "numpy<2")
