"""Commands that read a table."""

import typer

app = typer.Typer()
