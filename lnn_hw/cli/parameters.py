"""What the commands' parameters have in common."""

from pathlib import Path
from typing import Annotated, Any

import typer

Directory = Annotated[Path, typer.Argument(metavar="DIR", help="The model's folder.")]


def option(panel: str | None, value: str | None, text: str, **more: Any) -> Any:
    """Returns an option that `--help` lists in a `panel`, with `value` as its placeholder."""
    return typer.Option(metavar=value, help=text, rich_help_panel=panel, **more)
