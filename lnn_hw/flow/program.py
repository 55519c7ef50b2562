"""`program`: loads a folder's current bitstream with openFPGALoader."""

import shutil
import subprocess
import sys
from collections.abc import Sequence

from lnn_hw.errors import LnnError
from lnn_hw.flow.folder import File, Folder

LOADER = "openFPGALoader"


def program(folder: File, *, flash: bool = False, options: Sequence[str] = ()) -> None:
    """`flash` keeps the design over a power cycle, as an iCE40 board always does.

    `options` go to openFPGALoader in place of those that name the board.
    """
    here = Folder(folder)
    build = here.require("build")
    bitstream = here.path / build["bitstream"]
    if not bitstream.is_file() or here.edited(build["bitstream"]):
        raise LnnError(
            f"{bitstream} is missing, or is not the file that was built. "
            f"Run `lnn-hw build {here.path}`."
        )
    if here.report().get("verify", {}).get("mismatches"):
        raise LnnError(
            f"{here.path}: the core failed its last `lnn-hw verify`, so it is not loaded."
        )
    if not (options or build["loader"]):
        raise LnnError(
            f"{build['board']} names no loader. Find it in `{LOADER} --list-boards`, and run "
            f"`lnn-hw program {here.path} -- --board NAME`."
        )
    args = [*(options or build["loader"]), *["--write-flash"] * flash, str(bitstream.absolute())]
    loader = shutil.which(LOADER)
    if not loader:
        raise LnnError(
            f"{LOADER} is not on PATH. Install it with `apt install openfpgaloader`, `brew install "
            "openfpgaloader`, or from https://github.com/trabucayre/openFPGALoader."
        )
    if subprocess.run([loader, *args], stdout=sys.__stderr__).returncode:
        raise LnnError(
            f"{LOADER} failed. Check the cable, and on Linux that its udev rules are installed."
        )
