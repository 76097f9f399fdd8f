import sys
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

from dehaze import Dehazer
from dehaze.cli import main


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(scope="session")
def dehazer():
    return Dehazer()


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run `dehaze run` in-process, in `tmp_path`. It must succeed unless `fails` is set."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, fails=False):
        monkeypatch.setattr(sys, "argv", ["dehaze", "run", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        out, err = capsys.readouterr()
        code = exit_info.value.code
        if isinstance(code, str):
            code, err = 1, err + code
        result = CommandResult(code, out, err)
        assert bool(result.status) == fails, result
        assert not list(tmp_path.rglob(".partial-*"))
        return result

    return run_command


@pytest.fixture
def hazy(foggy, run):
    """The foggy frame as a Pillow image, which is also saved as `in.png`."""
    Image.fromarray(foggy.hazy).save("in.png")
    return Image.fromarray(foggy.hazy)


@pytest.fixture
def hazy_uint16(foggy):
    """The foggy frame as uint16, with random low bytes."""
    low_bytes = np.random.default_rng(0).integers(0, 256, foggy.hazy.shape, np.uint16)
    return foggy.hazy * np.uint16(256) + low_bytes
