"""`demo`: the whole job on a synthetic pump."""

from lnn_hw import boards
from lnn_hw.boards import Board
from lnn_hw.flow import pump
from lnn_hw.flow.folder import File, Folder, Section
from lnn_hw.flow.run import run
from lnn_hw.progress import say


def demo(
    out: File = "build/demo",
    *,
    board: File | Board = boards.DEFAULT,
) -> dict[str, Section]:
    """Writes the example's rules and rows into `out`, and runs them as a user would."""
    found, here, files = boards.find(board), Folder(out), pump.files()
    here.add(files)
    rules, data, test = (here.path / name for name in ("pump.rules", "train.csv", "test.csv"))
    say(f"The rules are in {rules}. The rows beside them are synthetic.")
    return run(rules, data, test=test, board=found, out=out)
