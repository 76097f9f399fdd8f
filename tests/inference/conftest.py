import pytest
from support.gpu import FakeGpu


@pytest.fixture(autouse=True)
def engine_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "dehaze" / "engines"


@pytest.fixture
def fake_gpu(monkeypatch):
    return FakeGpu(monkeypatch)
