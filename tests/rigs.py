# amaranth: UnusedElaboratable=no
"""Top levels with sensors, for the tests that simulate them."""

from lnn_hw.sim.chip import Chip

from lnn_hw.flow.build_goal import BuildGoal
from lnn_hw.flow.folder import CORE, Folder
from lnn_hw.hdl.links.link import CorePace
from lnn_hw.hdl.links.top import Top
from lnn_hw.verification.bulk import load


def top_for(sensors, folder=None, board="icebreaker", **options):
    """As `build` makes it. Without a model's `folder`, it only reports."""
    here = folder and Folder(folder)
    ports, pace = (here.ports, CorePace.of(here.require("core"))) if here else (None, CorePace())
    link = BuildGoal.of(board, sensor=sensors, **options).link.slowest(ports, pace)
    return Top(ports, "lnn_core", link, pace)


def built(sensors, folder, **options):
    """Gives a folder the report of a build, which is all that a simulated board needs."""
    top = top_for(sensors, folder if (folder / CORE).exists() else None, **options)
    goal = BuildGoal.of("icebreaker", sensor=sensors, **options)
    Folder(folder).write("build", top.link.report() | {"options": goal.options})
    return folder


def chip_of(top, folder):
    (folder / "top.il").write_text(top.rtlil("top"))
    sources = ["read_rtlil top.il", *[f"read_verilog {CORE}"] * bool(top.ports)]
    return Chip(load(folder, sources, "top"))
