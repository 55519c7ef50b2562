"""Commands that read a table."""

import sys
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()

Data = Annotated[Path, typer.Argument(help="A table of readings: CSV, other text, or .xlsx.")]


@app.command()
def init(
    data: Data,
    target: Annotated[
        str, typer.Option(help="The column to predict: its name, or its number with no header.")
    ],
) -> None:
    """Print a draft rule file for a table."""
    from lnn_hw.flow.init import init

    sys.stdout.write(init(data, target))


@app.command()
def predict(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A model's folder.")],
    data: Data,
    why: Annotated[bool, typer.Option("--why", help="Name the rules behind each result.")] = False,
    port: Annotated[
        str | None,
        typer.Option(metavar="DEVICE", help="Ask the board on this serial port, or 'sim'."),
    ] = None,
    clamp: Annotated[
        bool, typer.Option("--clamp", help="Accept a column that is mostly out of its range.")
    ] = False,
) -> None:
    """Print the model's outputs for each row, as CSV."""
    from lnn_hw.flow.predict import write_predictions

    write_predictions(directory, data, sys.stdout, why=why, port=port, clamp=clamp)
