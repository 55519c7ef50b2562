"""`run`: from rules and rows to a verified bitstream and its report."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lnn_hw import boards
from lnn_hw.boards import Board
from lnn_hw.data.reader import Table, held_back_rows, rows_for
from lnn_hw.errors import LnnError
from lnn_hw.flow.build import LOG, BuildGoal, build_in
from lnn_hw.flow.folder import CORE, MODEL, PORTS, File, Folder, Section
from lnn_hw.flow.generate import generate
from lnn_hw.flow.report import PAGE, write_report
from lnn_hw.flow.train import rule_text, train
from lnn_hw.integration.files import TEMPLATES
from lnn_hw.model.compiler.knowledge import compile_rules
from lnn_hw.model.ports import layout
from lnn_hw.rules.parser import parse
from lnn_hw.tools import yowasp


def run(
    rules: File,
    data: Table = None,
    *,
    test: Table = None,
    board: File | Board = boards.DEFAULT,
    out: File = "build",
    seed: int = 0,
    link: str = "uart",
    sensor: File | Sequence[File] = (),
    baud: int | None = None,
    rate: float | None = None,
    full_clock: bool = False,
    check: bool = True,
    trigger: str | None = None,
    decision: str | None = None,
    style: str | None = None,
    expose: Sequence[str] = (),
    **training: Any,
) -> dict[str, Section]:
    """Trains, generates, verifies and builds, and returns the sections of `report.json`.

    The folder changes only at the end. If a step fails, it gets the results of those before it.

    Args:
        rules: The path of a rule file, or its text.
        data: Labelled rows or a folder of recordings, as in `train`.
        test: Labelled rows that are only scored.
        board: The board to build for. Training keeps its usual choice if that fits.
        out: The model's folder.
        seed: The same seed gives the same model.
        link: The way to a host, as in `build`.
        sensor: The parts to read, as in `build`.
        baud: The UART's bits a second.
        rate: Samples a second, if the rules do not say.
        full_clock: Does not divide the board's clock to save power.
        check: Lets a build with a sensor answer `check`.
        trigger: What cuts clips out of a fast converter's samples, as in `build`.
        decision: The label for which a fast converter's decision pin pulses.
        style: "parallel" or "folded", which is otherwise chosen.
        expose: Rules whose truth is added to the output.
        **training: Further options of `train`.
    """
    goal = BuildGoal.of(board, link, baud, rate, sensor, full_clock, check, trigger, decision)
    here = Folder(out)
    text, source = rule_text(rules)
    theory = parse(text, source)
    # Whatever can be refused is refused before the training.
    ports = layout(compile_rules(theory), expose)
    goal = goal.with_trigger_of(data, ports)
    core_rate, found = goal.core_rate(ports), goal.board_for(ports)
    here.claim([MODEL, CORE, PORTS, *TEMPLATES, goal.bitstream, LOG, PAGE])
    yowasp.warm_in_background(found.device.family.programs)
    rows = None if data is None else rows_for(theory, data, training=True)
    test_rows = held_back_rows(theory, test, data)
    shown, shown_name = (test_rows, "test rows") if test_rows else (rows, "training rows")
    with here.draft() as draft:
        training = {"board": found, "fill": False, **training}
        train(rules, rows, test=test_rows, out=draft.path, seed=seed, **training)
        try:
            generate(draft.path, style=style, board=found, rate=core_rate, expose=expose)
            build_in(draft.path, goal, [each for each in (test_rows, rows) if each])
        except LnnError:
            here.adopt(draft)
            raise
        here.adopt(draft)
        write_report(here, shown, title=Path(source).stem.strip("<>"), rows_name=shown_name)
        return here.report()
