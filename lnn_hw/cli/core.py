"""The command that writes the Verilog."""

import typer

app = typer.Typer()
