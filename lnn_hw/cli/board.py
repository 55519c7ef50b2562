"""Commands that verify a core and put it on a board."""

import typer

app = typer.Typer()
