"""The root command group, which keeps Typer from hiding an `EOFError`."""

import traceback
from typing import Any

from typer.core import TyperGroup

from dehaze.errors import DehazeError


class CommandGroup(TyperGroup):
    """Typer treats any `EOFError` as Ctrl-D at a prompt, and prints only "Aborted!"."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except EOFError as error:
            origin = traceback.extract_tb(error.__traceback__)[-1]
            raise DehazeError(
                f"a file or stream ended unexpectedly: {error!r} in {origin.name} "
                f"({origin.filename}:{origin.lineno})"
            ) from error
