"""`demo`: the whole job on a built-in example with synthetic data."""

from pathlib import Path

from lnn_hw import boards
from lnn_hw.boards import Board
from lnn_hw.demos import knocks, pump, vibration
from lnn_hw.errors import LnnError
from lnn_hw.flow.folder import File, Folder, Section
from lnn_hw.flow.init import init
from lnn_hw.flow.run import run
from lnn_hw.progress import say


def demo(
    out: File = "build/demo",
    *,
    board: File | Board = boards.DEFAULT,
    example: str = "pump",
) -> dict[str, Section]:
    """Writes the rules and the synthetic data of a built-in example, and calls `run` on them.

    Args:
        out: The folder for the example and its results.
        board: The name of a built-in board, or the path of a board's `.toml` file.
        example: Which example to run. `"pump"` has rules and a table. `"vibration"` has only a
            folder of recordings. `"knocks"` has recordings in which label tracks mark events.

    Returns:
        The sections of the folder's `report.json`.
    """
    if example not in _EXAMPLES:
        raise LnnError(f"There is no example '{example}'. Choose {' or '.join(_EXAMPLES)}.")
    target_board = boards.find(board)
    rules, data, test = _EXAMPLES[example](Folder(out))
    say(f"The rules are in {rules}. The data beside them are synthetic.")
    return run(rules, data, test=test, board=target_board, out=out)


def _pump(here: Folder) -> list[Path]:
    here.add(files := pump.files())
    return [here.path / name for name in files]


def _vibration(here: Folder) -> list[Path]:
    data, test = vibration.write_recordings(here.path / "motor")
    here.add({"motor.rules": init(data, every=vibration.EVERY)})
    return [here.path / "motor.rules", data, test]


def _knocks(here: Folder) -> list[Path]:
    data, test = knocks.write_recordings(here.path / "door")
    here.add({"door.rules": init(data, events=True)})
    return [here.path / "door.rules", data, test]


_EXAMPLES = {"pump": _pump, "vibration": _vibration, "knocks": _knocks}
