"""Commands that train and explain a model."""

import typer

app = typer.Typer()
