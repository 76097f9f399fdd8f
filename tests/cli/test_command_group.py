import pickle

import pytest
import typer

from dehaze.cli.command_group import CommandGroup
from dehaze.errors import DehazeError


def test_eof_error_reports_cause_and_origin():
    app, subcommands = typer.Typer(cls=CommandGroup), typer.Typer()
    app.add_typer(subcommands, name="cache")

    @subcommands.command("read")
    def read_empty_file():
        pickle.loads(b"")

    with pytest.raises(DehazeError, match=r"Ran out of input.* in read_empty_file"):
        app(["cache", "read"])
