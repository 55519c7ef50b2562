"""`program`: loads a folder's current bitstream with openFPGALoader."""

import re
import shutil
import subprocess
import sys
from collections.abc import Sequence

from lnn_hw.errors import LnnError
from lnn_hw.flow.folder import File, Folder

LOADER = "openFPGALoader"
_SHORT = {"-b": "--board", "-c": "--cable"}
# On an iCE40 the loader exits with 0 whatever happens, and only its output tells of a failure.
_FAILURE = re.compile(r"(?im)\bfail\s*$|verification failed|^error\b")


def program(folder: File, *, flash: bool = False, options: Sequence[str] = ()) -> None:
    """Loads a folder's bitstream onto the board, with openFPGALoader.

    Args:
        folder: A folder with a current build.
        flash: Whether to write the flash, so that the design outlasts a power cycle. On an iCE40
            board it always does.
        options: Further options for openFPGALoader. Each replaces the option of the same name in
            the board's file, and `--board` replaces all of those.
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
    args = _merged(build["loader"], options)
    if flash:
        args.append("--write-flash")
    if flash or bitstream.suffix == ".bin":
        args.append("--verify")
    args.append(str(bitstream.absolute()))
    loader = shutil.which(LOADER)
    if not loader:
        raise LnnError(
            f"{LOADER} is not on PATH. Install it with `apt install openfpgaloader`, `brew install "
            "openfpgaloader`, or from https://github.com/trabucayre/openFPGALoader."
        )
    if not _succeeds([loader, *args]):
        raise LnnError(
            f"{LOADER} failed. Check the cable, and on Linux that its udev rules are installed."
        )


def _merged(board_options: Sequence[str], user_options: Sequence[str]) -> list[str]:
    """Returns the board's options that the user's do not replace, followed by the user's."""

    def name(option: str) -> str:
        return _SHORT.get(option[:2], option.partition("=")[0])

    replaced = {name(option) for option in user_options if option.startswith("-")}
    remaining, keeping = [], True
    for word in () if "--board" in replaced else board_options:
        keeping = name(word) not in replaced if word.startswith("-") else keeping
        if keeping:
            remaining.append(word)
    return [*remaining, *user_options]


def _succeeds(command: list[str]) -> bool:
    """Runs the loader, shows its output as it comes, and returns whether it succeeded."""
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as process:
        failed = False
        for line in process.stdout or ():
            print(line, end="", file=sys.stderr)
            failed |= bool(_FAILURE.search(re.sub(r"\x1b\[[\d;]*m", "", line)))
    return not (failed or process.returncode)
