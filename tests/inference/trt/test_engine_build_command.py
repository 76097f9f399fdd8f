import pytest

from dehaze.cli import export
from dehaze.pipeline.model_selection import QUALIFIED_AS_DEFAULT


@pytest.mark.parametrize(("is_qualified", "expected"), [(False, "aerial"), (True, "damphn")])
def test_auto_builds_engines_of_selected_model(
    fake_gpu, monkeypatch, capsys, is_qualified, expected
):
    monkeypatch.setitem(QUALIFIED_AS_DEFAULT, "damphn", is_qualified)
    export.build_engines("auto", "64x48", "aerial")
    assert capsys.readouterr().out.startswith(f"Selected the model {expected},")
    assert fake_gpu.build_count == 2
    export.build_engines(expected, "64x48")
    assert fake_gpu.build_count == 2
