"""Commands that read a table, and the demo."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from lnn_hw.cli import summary
from lnn_hw.cli.parameters import Directory

app = typer.Typer()

Data = Annotated[
    Path,
    typer.Argument(help="A table, a recording, or a folder of recordings."),
]


@app.command()
def init(
    data: Data,
    target: Annotated[
        str | None,
        typer.Option(
            help="The column to predict: its name, or its number if there is no header. Without "
            "it, the labels come from label tracks, or from the names of folders or files."
        ),
    ] = None,
    rate: Annotated[
        float | None,
        typer.Option(metavar="HZ", help="The samples a second, if the recordings do not give it."),
    ] = None,
    every: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="Give a result every N samples, and not once for each recording."
        ),
    ] = None,
    healthy: Annotated[
        bool,
        typer.Option(
            "--healthy",
            help="All the rows show normal running. The model then flags anything else.",
        ),
    ] = False,
    healthy_folder: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="A subfolder that shows normal running, where others show faults. Repeat it for "
            "each, or give '*' for all. It implies --healthy.",
        ),
    ] = None,
    groups: Annotated[
        str | None,
        typer.Option(
            metavar="PATTERN|COLUMN",
            help="What names each person, machine or day: a column, or a regular expression such "
            "as 'person\\d+' for the recordings' paths.",
        ),
    ] = None,
    events: Annotated[
        bool,
        typer.Option("--events", help="The labels mark events, such as beats, knocks or hits."),
    ] = False,
    event_rate: Annotated[
        float | None,
        typer.Option(
            metavar="HZ",
            help="The most events or clips a second. The core may work on each until the next.",
        ),
    ] = None,
    labels: Annotated[
        str | None,
        typer.Option(
            metavar="WHERE",
            help="Which part of a path holds the label: folder:N, name, name:N for a part of the "
            "name, or a regular expression. It may also be a file in the folder that lists them.",
        ),
    ] = None,
    lines: Annotated[
        str | None,
        typer.Option(metavar="samples|clips|channels", help="What each line of a table holds."),
    ] = None,
    channels: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="The number of channels that are interleaved on a line that holds a clip.",
        ),
    ] = None,
    empty_lines: Annotated[
        str | None,
        typer.Option(metavar="split|skip", help="Whether an empty line starts a new recording."),
    ] = None,
    join: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SENSOR",
            help="The name of a sensor whose files are joined with others into one recording. "
            "Repeat it for each sensor, or give '' to join none.",
        ),
    ] = None,
    resample: Annotated[
        bool,
        typer.Option(
            "--resample",
            help="Resample every recording to --rate, or else to the rate of the slowest.",
        ),
    ] = False,
) -> None:
    """Print a draft rule file for a table or a folder of recordings."""
    from lnn_hw.flow.init import init

    draft = init(
        data,
        target,
        rate=rate,
        every=every,
        healthy=healthy,
        healthy_folders=healthy_folder or (),
        groups=groups,
        events=events,
        event_rate=event_rate,
        labels=labels,
        lines=lines,
        channels=channels,
        empty_lines=empty_lines,
        join=join or None,
        resample=resample,
    )
    sys.stdout.write(draft)


@app.command()
def predict(
    directory: Directory,
    data: Data,
    why: Annotated[
        bool,
        typer.Option("--why", help="Add a column with the rules or features behind each result."),
    ] = False,
    port: Annotated[
        str | None,
        typer.Option(
            metavar="DEVICE",
            help="Let the board on this serial port compute the results. 'sim' simulates the "
            "board.",
        ),
    ] = None,
    clamp: Annotated[
        bool, typer.Option("--clamp", help="Accept a column that is mostly out of its range.")
    ] = False,
) -> None:
    """Print the model's outputs for each row, as CSV."""
    from lnn_hw.flow.predict import write_predictions

    write_predictions(directory, data, sys.stdout, why=why, port=port, clamp=clamp)


@app.command()
def report(
    directory: Directory,
    data: Annotated[
        Path | None,
        typer.Argument(
            help="Labelled rows or recordings, for the confusion matrices and the plots."
        ),
    ] = None,
) -> None:
    """Write report.html again, from what is current in the folder."""
    from lnn_hw.flow.report import write_report

    print(write_report(directory, data))


@app.command()
def demo(
    example: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="The example: pump (rules and a table), vibration (raw recordings) or knocks "
            "(recordings with marked events).",
        ),
    ] = "pump",
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder for the example and its results.")
    ] = Path("build/demo"),
    board: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="The board: a name from `lnn-hw boards`, or a .toml file."
        ),
    ] = "icebreaker",
) -> None:
    """Go from data to a bitstream on a built-in example with synthetic data."""
    from lnn_hw.flow.demo import demo

    summary.whole_run(demo(out=out, board=board, example=example), out)
