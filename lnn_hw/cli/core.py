"""The command that writes the Verilog."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from lnn_hw.cli.parameters import option

app = typer.Typer()
SHAPE, PORTS = "The core's shape", "Ports"


@app.command()
def generate(
    folder: Annotated[Path, Argument(metavar="DIR", help="The model's folder.")],
    board: Annotated[
        str | None,
        option(
            None, "NAME", "Fit the core to a board: a name from `lnn-hw boards`, or a .toml file."
        ),
    ] = None,
    rate: Annotated[
        float | None, option(None, "N", "Make the smallest core that takes N samples a second.")
    ] = None,
    style: Annotated[
        str | None,
        option(
            None,
            "parallel|folded",
            "A parallel core takes one sample a cycle. A folded core is small, and takes "
            "many cycles a sample.",
        ),
    ] = None,
    lanes: Annotated[
        int | None,
        option(SHAPE, "N", "The number of adders in a folded core. More are faster and larger."),
    ] = None,
    mhz: Annotated[
        float | None,
        option(SHAPE, "N", "The clock frequency for which a pipeline is divided into stages."),
    ] = None,
    rams: Annotated[int | None, option(SHAPE, "N", "The most block RAMs to use.")] = None,
    dsps: Annotated[int | None, option(SHAPE, "N", "The most multiplier blocks to use.")] = None,
    name: Annotated[str, option(PORTS, "MODULE", "The name of the Verilog module.")] = "lnn_core",
    expose: Annotated[
        list[str] | None,
        option(
            PORTS,
            "NAME",
            "Add the truth value of a named condition to the result. Repeat it for several.",
        ),
    ] = None,
    bus: Annotated[
        str | None,
        option(
            PORTS,
            "wishbone|axi-lite",
            "Also write a bus wrapper with registers for a processor. Later runs keep it "
            "up to date.",
        ),
    ] = None,
    c: Annotated[
        bool,
        Option("--c", help="Also write the model as portable C99. Later runs keep it up to date."),
    ] = False,
) -> None:
    """Write a model's Verilog, and the files that go with it."""
    from lnn_hw.firmware import SOURCE
    from lnn_hw.flow.folder import CORE
    from lnn_hw.flow.generate import generate

    core = generate(
        folder,
        style=style,
        name=name,
        lanes=lanes,
        mhz=mhz,
        board=board,
        rate=rate,
        rams=rams,
        dsps=dsps,
        expose=expose or (),
        bus=bus,
        c=c,
    )
    print(core["reason"])
    latency = core["clips"]["cycles"] if core["clips"] else core["latency_cycles"]
    cycles = "cycle" if latency == 1 else "cycles"
    print(f"Latency {latency} {cycles}. Verilog: {folder / CORE}")
    if core["c"]:
        print(f"C: {folder / SOURCE}")
