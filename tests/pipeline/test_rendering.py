import pytest

from dehaze import Dehazer
from dehaze.pipeline.enhancement import kernels


@pytest.mark.parametrize(
    ("cause", "expected"),
    [(KeyboardInterrupt, KeyboardInterrupt), (SystemExit, SystemExit), (ValueError, SystemError)],
)
def test_an_interrupt_inside_a_kernel_stays_an_interrupt(foggy, monkeypatch, cause, expected):
    def raise_like_numba(*_):
        raise SystemError("returned a result with an exception set") from cause()

    dehazer = Dehazer(backend="onnx")
    monkeypatch.setattr(kernels, "fit_to_range", raise_like_numba)
    with pytest.raises(expected):
        dehazer(foggy.hazy)
