"""Running `dehaze` as a subprocess."""

import subprocess
import sys

DEHAZE_COMMAND = [sys.executable, "-m", "dehaze"]


def run_dehaze(*arguments, check=True, **options):
    """Run the command, which must print no traceback and, with `check`, exit with 0."""
    result = subprocess.run(
        [*DEHAZE_COMMAND, *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert "Traceback" not in result.stderr, result.stderr
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def run_dehaze_expecting_error(*arguments, **options):
    """Run a command that must fail, and return its stderr."""
    result = run_dehaze(*arguments, check=False, **options)
    assert result.returncode != 0, result.stdout
    return result.stderr
