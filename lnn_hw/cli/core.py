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
    folder: Annotated[Path, Argument(metavar="DIR", help="The folder of a model.")],
    board: Annotated[str | None, option(None, "NAME", "Fit the core to a board.")] = None,
    rate: Annotated[
        float | None, option(None, "N", "Make the smallest core that takes N samples a second.")
    ] = None,
    style: Annotated[
        str | None, option(None, "parallel|folded", "One sample a cycle, or the least size.")
    ] = None,
    lanes: Annotated[int | None, option(SHAPE, "N", "Adders of a folded core.")] = None,
    mhz: Annotated[float | None, option(SHAPE, "N", "The clock to cut the pipeline for.")] = None,
    rams: Annotated[int | None, option(SHAPE, "N", "The most block RAMs to use.")] = None,
    dsps: Annotated[int | None, option(SHAPE, "N", "The most multiplier blocks to use.")] = None,
    name: Annotated[str, option(PORTS, "MODULE", "The module's name.")] = "lnn_core",
    expose: Annotated[
        list[str] | None, option(PORTS, "NAME", "Add a truth value to the result.")
    ] = None,
    bus: Annotated[
        str | None, option(PORTS, "wishbone|axi-lite", "Add registers for a processor.")
    ] = None,
    c: Annotated[bool, Option("--c", help="Also write the model as portable C99.")] = False,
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
