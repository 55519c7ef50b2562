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


Board = Annotated[str, option(BOARD, "NAME", "One of `lnn-hw boards`, or a board's .toml file.")]
Sensor = Annotated[
    list[str] | None,
    option(BOARD, "NAME", "A part to read: one of `lnn-hw sensors`, or a .toml file."),
]
LINK = (
    "How the board talks to a host: uart, spi, or none if it only reads a --sensor. With mcp3008 "
    "or mcp3208, the board reads that ADC, whose channels feed the inputs in order."
)
Link = Annotated[str, option(BOARD, "KIND", LINK)]
Baud = Annotated[
    int | None, option(TIMING, "N", "The UART's bits a second: 115200, or what the rate needs.")
]
Rate = Annotated[float | None, option(TIMING, "N", "Samples a second, if the rules do not say.")]
FullClock = Annotated[
    bool,
    typer.Option(
        "--full-clock", help="Do not divide the clock to save power.", rich_help_panel=TIMING
    ),
]
Check = Annotated[
    bool,
    typer.Option(help="Let a build with a sensor answer `lnn-hw check`.", rich_help_panel=BOARD),
]
TRIGGER = 'What starts a burst of a fast converter, as in "ch0 > 2200, 8 before, 64 samples".'
Trigger = Annotated[str | None, option(BOARD, "TEXT", TRIGGER)]
Decision = Annotated[
    str | None, option(BOARD, "LABEL", "Pulse a fast converter's decision pin only for this label.")
]
Seconds = Annotated[
    float | None, typer.Option(metavar="N", help="How long, in place of until Ctrl-C.")
]
WithSensor = Annotated[Path, typer.Argument(metavar="DIR", help="A build with a sensor.")]
Port = Annotated[str, typer.Option(metavar="DEVICE", help="The board's serial port, or 'sim'.")]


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
        str | None, option(CHECKS, "KIND", "parallel or folded, otherwise chosen.")
    ] = None,
    expose: Annotated[
        list[str] | None, option(CHECKS, "NAME", "Add a rule's truth to the output.")
    ] = None,
    **training: Any,
) -> None:
    """Train, generate, verify and build."""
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
    summary.whole(sections, training["out"])


# `run` takes all that `train` takes, and then its own options.
*_own, _ = inspect.signature(run).parameters.values()
_shared = [p for p in inspect.signature(learning.train).parameters.values() if p.name != "board"]
run.__signature__ = inspect.Signature([*_shared, *_own])  # type: ignore[attr-defined]
run.__annotations__ = learning.train.__annotations__ | run.__annotations__
app.command()(run)


@app.command()
def verify(
    directory: Directory,
    data: Annotated[Path | None, typer.Argument(help="Rows to add to the vectors.")] = None,
    vectors: Annotated[
        int | None, typer.Option(metavar="N", help="How many random vectors, in place of 2000.")
    ] = None,
    port: Annotated[
        str | None,
        typer.Option(metavar="DEVICE", help="Replay them on the board at this port, or 'sim'."),
    ] = None,
    baud: Annotated[
        int | None, typer.Option(metavar="N", help="The port's rate, if not the build's.")
    ] = None,
) -> None:
    """Compare the Verilog, or a board, with the PyTorch reference. Fail on any mismatch."""
    from lnn_hw.flow.verify import verify

    summary.verified(verify(directory, data, vectors=vectors, port=port, baud=baud))


@app.command()
def build(
    directory: Directory,
    data: Annotated[Path | None, typer.Argument(help="Rows to add to the checks.")] = None,
    board: Board = "icebreaker",
    link: Link = "uart",
    sensor: Sensor = None,
    baud: Baud = None,
    rate: Rate = None,
    full_clock: FullClock = False,
    check: Check = True,
    trigger: Trigger = None,
    decision: Decision = None,
    seed: Annotated[int, option(CHECKS, "N", "The placer's first seed.", min=0)] = 1,
    netlist_vectors: Annotated[
        int | None,
        option(CHECKS, "N", "Vectors for the netlist check. 0 leaves it out.", min=0),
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
        typer.Argument(help="After --, more options for openFPGALoader."),
    ] = None,
    flash: Annotated[bool, typer.Option("--flash", help="Keep it over a power cycle.")] = False,
) -> None:
    """Load the bitstream onto the board, with openFPGALoader."""
    from lnn_hw.flow.program import program

    program(directory, flash=flash, options=options or ())


@app.command()
def check(directory: Directory, port: Port) -> None:
    """Tell whether a board and its sensor work, and if not, why."""
    from lnn_hw.flow.check import check

    found = check(directory, port=port, show=bitstream.print_finding)
    if problems := sum(finding.verdict == "problem" for finding in found):
        raise LnnError(f"The check found {problems} problem{'' if problems == 1 else 's'}.")


@app.command()
def record(
    directory: WithSensor,
    port: Port,
    label: Annotated[str, typer.Option(metavar="NAME", help="What is being recorded.")],
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Gets a subfolder for each label.")],
    seconds: Seconds = None,
    trigger: Annotated[str | None, typer.Option(metavar="TEXT", help=TRIGGER)] = None,
    bursts: Annotated[
        int | None, typer.Option(metavar="N", help="How many bursts, in place of until Ctrl-C.")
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
        list[str] | None, typer.Argument(metavar="[NAME=VALUE]...", help="What to set.")
    ] = None,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save all that the board has, or learned.")
    ] = None,
    load: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Restore what --save wrote.")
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
        bool, typer.Option("--all", help="Add the other platforms of amaranth-boards.")
    ] = False,
) -> None:
    """List the boards."""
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
    """List the sensors."""
    from lnn_hw.flow.sensors import describe_sensors

    print(describe_sensors(board))
