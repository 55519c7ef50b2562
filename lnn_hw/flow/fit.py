"""Fits a folder's core to a board, for `build` to confirm by placing and routing."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from lnn_hw.boards import Board
from lnn_hw.flow.folder import CORE, Folder
from lnn_hw.flow.generate import designs_for, settings, write_core
from lnn_hw.hdl.designs import DesignRequest


def attempts(folder: Path, board: Board, rate: float | None, reserved: int) -> Iterator[str]:
    """Writes one candidate core after another to the folder, and yields the reason for each.

    The options that `generate` was given still hold. A core that was edited by hand is the only
    candidate. `reserved` is the number of cells that the link needs.
    """
    here = Folder(folder)
    if here.edited(CORE):
        yield f"Using {CORE} as it was edited."
        return
    ports, core = here.ports, here.require("core")
    request = DesignRequest(**core["options"])
    for design in designs_for(ports, replace(request, rate=rate or request.rate), board, reserved):
        if not settings(design).items() <= core.items():
            core = write_core(Folder(folder), ports, design, core["name"], request, core["expose"])
        yield design.reason
