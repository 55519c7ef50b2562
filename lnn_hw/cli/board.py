"""Commands that verify a core and put it on a board."""

import inspect
from pathlib import Path
from typing import Annotated, Any

import typer

from lnn_hw.cli import bitstream, learning, summary
from lnn_hw.cli.parameters import Directory, option
from lnn_hw.errors import LnnError

app = typer.Typer()

BOARD, TIMING, CHECKS = "Board", "Timing", "Core and checks"


Board = Annotated[
    str, option(BOARD, "NAME", "The board: a name from `lnn-hw boards`, or a .toml file.")
]
Sensor = Annotated[
    list[str] | None,
    option(
        BOARD,
        "NAME",
        "A sensor for the FPGA to read: a name from `lnn-hw sensors`, or a .toml "
        "file. Repeat it for several.",
    ),
]
LINK = (
    "How the board talks to a host: uart, spi, or none if it only reads a --sensor. With mcp3008 "
    "or mcp3208, the board reads that ADC, whose channels feed the inputs in order."
)
Link = Annotated[str, option(BOARD, "KIND", LINK)]
Baud = Annotated[
    int | None,
    option(
        TIMING,
        "N",
        "The UART's baud rate. The default is 115200, unless the rate or the clock needs another.",
    ),
]
Rate = Annotated[
    float | None,
    option(
        TIMING, "N", "The samples a second to keep up with. The default is the rate in the rules."
    ),
]
FullClock = Annotated[
    bool,
    typer.Option(
        "--full-clock",
        help="Run at the board's full clock. By default, it is divided to save power.",
        rich_help_panel=TIMING,
    ),
]
Check = Annotated[
    bool,
    typer.Option(
        help="In a build with a sensor, include the logic that `lnn-hw check` needs.",
        rich_help_panel=BOARD,
    ),
]
TRIGGER = (
    "The condition that starts a burst of a fast converter's samples, as in "
    '"ch0 > 2200, 8 before, 64 samples".'
)
Trigger = Annotated[str | None, option(BOARD, "TEXT", TRIGGER)]
Decision = Annotated[
    str | None,
    option(
        BOARD, "LABEL", "Pulse a fast converter's decision pin only for results with this label."
    ),
]
Seconds = Annotated[
    float | None,
    typer.Option(metavar="N", help="Stop after N seconds. By default, only Ctrl-C stops it."),
]
WithSensor = Annotated[
    Path, typer.Argument(metavar="DIR", help="A folder that was built with --sensor.")
]
Port = Annotated[
    str, typer.Option(metavar="DEVICE", help="The board's serial port, or 'sim' to simulate it.")
]


def run(
    *,
    board: Board = "icebreaker",
    link: Link = "uart",
    sensor: Sensor = None,
    baud: Baud = None,
    rate: Rate = None,
    full_clock: FullClock = False,
    check: Check = True,
    trigger: Trigger = None,
    decision: Decision = None,
    style: Annotated[
        str | None,
        option(
            CHECKS,
            "KIND",
            "The core's style: parallel (fast) or folded (small). By default, it is chosen to fit.",
        ),
    ] = None,
    expose: Annotated[
        list[str] | None,
        option(
            CHECKS,
            "NAME",
            "Add the truth value of a named condition to the result. Repeat it for several.",
        ),
    ] = None,
    **training: Any,
) -> None:
    """Train a model, generate and verify its core, and build a bitstream."""
    from lnn_hw.flow.run import run

    training["hidden"] = learning.layer_sizes(training["hidden"])
    sections = run(
        board=board,
        link=link,
        sensor=sensor or (),
        baud=baud,
        rate=rate,
        full_clock=full_clock,
        check=check,
        trigger=trigger,
        decision=decision,
        style=style,
        expose=expose or (),
        **training,
    )
    summary.whole_run(sections, training["out"])


# The command `run` takes the parameters of `train`, followed by those that are declared above.
*_run_parameters, _ = inspect.signature(run).parameters.values()
_train_parameters = [
    p for p in inspect.signature(learning.train).parameters.values() if p.name != "board"
]
run.__signature__ = inspect.Signature([*_train_parameters, *_run_parameters])  # type: ignore[attr-defined]
run.__annotations__ = learning.train.__annotations__ | run.__annotations__
app.command()(run)


@app.command()
def verify(
    directory: Directory,
    data: Annotated[
        Path | None, typer.Argument(help="Rows or recordings to add to the test vectors.")
    ] = None,
    vectors: Annotated[
        int | None,
        typer.Option(metavar="N", help="The number of random test vectors. The default is 2000."),
    ] = None,
    port: Annotated[
        str | None,
        typer.Option(
            metavar="DEVICE",
            help="Check the board on this serial port in place of the Verilog. 'sim' simulates"
            " the board.",
        ),
    ] = None,
    baud: Annotated[
        int | None,
        typer.Option(metavar="N", help="The port's baud rate. The default is that of the build."),
    ] = None,
) -> None:
    """Compare the Verilog, or a board, with the PyTorch reference. Fail on any mismatch."""
    from lnn_hw.flow.verify import verify

    summary.verified(verify(directory, data, vectors=vectors, port=port, baud=baud))


@app.command()
def build(
    directory: Directory,
    data: Annotated[
        Path | None, typer.Argument(help="Rows or recordings to add to the test vectors.")
    ] = None,
    board: Board = "icebreaker",
    link: Link = "uart",
    sensor: Sensor = None,
    baud: Baud = None,
    rate: Rate = None,
    full_clock: FullClock = False,
    check: Check = True,
    trigger: Trigger = None,
    decision: Decision = None,
    seed: Annotated[
        int, option(CHECKS, "N", "The first random seed for placing the design.", min=0)
    ] = 1,
    netlist_vectors: Annotated[
        int | None,
        option(
            CHECKS,
            "N",
            "The number of test vectors for the synthesised netlist. With 0, neither the "
            "netlist nor the top level is checked.",
            min=0,
        ),
    ] = None,
) -> None:
    """Make a bitstream that meets timing, and check the synthesised netlist."""
    from lnn_hw.flow.build import build
    from lnn_hw.flow.folder import Folder

    section = build(
        directory,
        data,
        board=board,
        link=link,
        sensor=sensor or (),
        baud=baud,
        rate=rate,
        full_clock=full_clock,
        check=check,
        trigger=trigger,
        decision=decision,
        seed=seed,
        netlist_vectors=netlist_vectors,
    )
    sections = Folder(directory).report()
    if "core" in sections:
        summary.hardware(sections, directory)
    else:
        bitstream.show(section, directory)


@app.command()
def program(
    directory: Directory,
    options: Annotated[
        list[str] | None,
        typer.Argument(help="Further options for openFPGALoader. Put -- before them."),
    ] = None,
    flash: Annotated[
        bool,
        typer.Option("--flash", help="Write the flash, so that the design outlasts a power cycle."),
    ] = False,
) -> None:
    """Load the bitstream onto the board, with openFPGALoader."""
    from lnn_hw.flow.program import program

    program(directory, flash=flash, options=options or ())


@app.command()
def check(directory: Directory, port: Port) -> None:
    """Tell whether a board and its sensor work, and if not, why."""
    from lnn_hw.flow.check import check

    findings = check(directory, port=port, show=bitstream.print_finding)
    if problems := sum(finding.verdict == "problem" for finding in findings):
        raise LnnError(f"The check found {problems} problem{'' if problems == 1 else 's'}.")


@app.command()
def record(
    directory: WithSensor,
    port: Port,
    label: Annotated[
        str, typer.Option(metavar="NAME", help="The label of what is being recorded.")
    ],
    out: Annotated[
        Path,
        typer.Option(
            metavar="FOLDER", help="The folder of recordings. It gets a subfolder for each label."
        ),
    ],
    seconds: Seconds = None,
    trigger: Annotated[str | None, typer.Option(metavar="TEXT", help=TRIGGER)] = None,
    bursts: Annotated[
        int | None,
        typer.Option(metavar="N", help="Stop after N bursts. By default, only Ctrl-C stops it."),
    ] = None,
) -> None:
    """Save the samples of a board's sensor, to train on."""
    from lnn_hw.flow.record import record

    for path in record(
        directory, port=port, label=label, out=out, seconds=seconds, trigger=trigger, bursts=bursts
    ):
        print(path)


@app.command()
def count(directory: WithSensor, port: Port, seconds: Seconds = None) -> None:
    """Count a running board's results by their labels."""
    from lnn_hw.flow.count import count

    counts = count(directory, port=port, seconds=seconds)
    print(f"In {counts.samples:,} samples, which took {counts.seconds:.4g} s:")
    width = max(map(len, counts.labels))
    for label, results in counts.labels.items():
        rate = results / counts.seconds if results else 0
        print(f"  {label:<{width}}  {results:>12,}  {rate:>14,.1f} a second")
    if counts.out_of_range:
        print("The converter's input went out of its range.")
    if gaps := counts.gaps:
        raise LnnError(
            f"Results in {len(gaps):,} gap{'' if len(gaps) == 1 else 's'} are missing from these "
            f"counts, the first because {gaps[0]}. `lnn-hw check` may tell why."
        )


@app.command()
def tune(
    directory: Directory,
    port: Port,
    settings: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME=VALUE]...", help="The tunables to set, as in limit=0.5 or delay=250ms."
        ),
    ] = None,
    save: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Save all the values to a file, including those that the chip has learned.",
        ),
    ] = None,
    load: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Restore the values from a file that --save wrote."),
    ] = None,
) -> None:
    """Set a board's tunable numbers, and print them all."""
    from lnn_hw.flow.tune import tune

    values = {}
    for setting in settings or ():
        name, equals, value = setting.rpartition("=")
        if not equals:
            raise LnnError(f"'{setting}' sets nothing. Write NAME=VALUE, as in limit=0.5.")
        values[name] = value
    for name, now in tune(directory, values, port=port, save=save, load=load).items():
        print(f"{name}={now:.15g}")


@app.command()
def boards(
    everything: Annotated[
        bool,
        typer.Option("--all", help="Also list the other boards of the package amaranth-boards."),
    ] = False,
) -> None:
    """List the built-in boards."""
    from lnn_hw.boards import list_boards

    row = "{:<20}{:<21}{:>7}{:>6}{:>6}{:>6}  {}".format
    print(row("Board", "Chip", "Cells", "RAMs", "DSPs", "MHz", "Links"))
    for board in list_boards(everything=everything):
        chip = board.device
        links = ", ".join(board.links) or "needs a file with pins"
        print(row(board.name, chip.name, chip.cells, chip.rams, chip.dsps, f"{board.mhz:g}", links))


@app.command()
def sensors(
    board: Annotated[
        str | None, typer.Option(metavar="NAME", help="Show how to wire each part to this board.")
    ] = None,
) -> None:
    """List the built-in sensors."""
    from lnn_hw.flow.sensors import describe_sensors

    print(describe_sensors(board))
