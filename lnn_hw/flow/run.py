"""`run`: from rules and rows to a verified bitstream and its report."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lnn_hw import boards
from lnn_hw.boards import Board
from lnn_hw.data.reader import Table, held_back_rows, rows_for
from lnn_hw.errors import LnnError
from lnn_hw.flow.build import LOG, build_in
from lnn_hw.flow.build_goal import BuildGoal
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
    """Trains a model, generates and verifies its core, and writes a bitstream and a report.

    The folder changes only at the end. If a step fails, the folder gets the results of the steps
    before it.

    Args:
        rules: The path or the text of a rule file.
        data: Labelled rows or a folder of recordings, as in `train`.
        test: Labelled rows that are used only for scoring.
        board: The board to build for. It only limits training, which keeps its usual choice of
            model if that fits.
        out: The folder to write the model to.
        seed: The random seed for training. The same seed gives the same model.
        link: How the board talks to a host, as in `build`.
        sensor: The sensor or sensors that the FPGA reads by itself, as in `build`.
        baud: The UART's speed in bits a second, as in `build`.
        rate: The samples a second to keep up with. The default is the rate in the rules.
        full_clock: Whether to run at the board's full clock, and not divide it to save power.
        check: Whether a build with a sensor includes the logic that `lnn_hw.check` needs.
        trigger: The condition that cuts clips out of a fast converter's samples, as in `build`.
        decision: The label for which a fast converter's decision pin pulses, as in `build`.
        style: `"parallel"` or `"folded"`, as in `generate`. By default, the style is chosen to fit.
        expose: The names of conditions in the rules whose truth values are added to the result.
        **training: Further keyword arguments for `train`.

    Returns:
        The sections of the folder's `report.json`.
    """
    goal = BuildGoal.of(board, link, baud, rate, sensor, full_clock, check, trigger, decision)
    here = Folder(out)
    text, source = rule_text(rules)
    theory = parse(text, source)
    # Training takes long, so everything that could be refused later is checked first.
    ports = layout(compile_rules(theory), expose)
    goal = goal.with_trigger_of(data, ports)
    core_rate, target_board = goal.core_rate(ports), goal.board_for(ports)
    here.claim([MODEL, CORE, PORTS, *TEMPLATES, goal.bitstream, LOG, PAGE])
    yowasp.warm_in_background(target_board.device.family.programs)
    rows = None if data is None else rows_for(theory, data, training=True)
    test_rows = held_back_rows(theory, test, data)
    shown, shown_name = (test_rows, "test rows") if test_rows else (rows, "training rows")
    with here.draft() as draft:
        training = {"board": target_board, "fill": False, **training}
        train(rules, rows, test=test_rows, out=draft.path, seed=seed, **training)
        try:
            generate(draft.path, style=style, board=target_board, rate=core_rate, expose=expose)
            build_in(draft.path, goal, [table for table in (test_rows, rows) if table])
        except LnnError:
            here.adopt(draft)
            raise
        here.adopt(draft)
        write_report(here, shown, title=Path(source).stem.strip("<>"), rows_name=shown_name)
        return here.report()
