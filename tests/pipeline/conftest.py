import pytest

from dehaze import Dehazer
from dehaze.pipeline.defaults import ENHANCEMENT_MODES


@pytest.fixture(scope="module", params=ENHANCEMENT_MODES)
def dehazer(request):
    return Dehazer(backend="onnx", look=request.param)
