"""`train`: rules and labelled rows to `model.json`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lnn_hw import boards
from lnn_hw.boards import Board
from lnn_hw.data.reader import Table, at_recorded_rate, held_back_rows, rows_for, with_marked_events
from lnn_hw.errors import LnnError
from lnn_hw.flow.folder import MODEL, File, Folder, Section
from lnn_hw.learn.events.answers import labelled_samples
from lnn_hw.learn.options import Combine, Metric, Network, Options, check_seed
from lnn_hw.learn.results import results
from lnn_hw.model.compiler import interlocks
from lnn_hw.model.compiler.knowledge import compile_rules
from lnn_hw.model.gaps import gap_warnings
from lnn_hw.model.normal import check_ranges
from lnn_hw.model.stored import example_rows
from lnn_hw.progress import say
from lnn_hw.rules.parser import parse
from lnn_hw.rules.printer import to_text
from lnn_hw.rules.source import read_text
from lnn_hw.rules.theory import Theory, check_trigger

if TYPE_CHECKING:
    from lnn_hw.hdl.core import Target


def train(
    rules: File,
    data: Table = None,
    *,
    test: Table = None,
    out: File = "build",
    seed: int = 0,
    unlabelled: Table = None,
    network: Network = "auto",
    hidden: int | Sequence[int] | None = None,
    repair: bool = True,
    vote: bool = True,
    prune: bool = True,
    tolerance: float = Options.tolerance,
    truth_bits: int | None = None,
    input_bits: int | None = None,
    weight_bits: int | None = None,
    activation_bits: int | None = None,
    combine: Combine = "auto",
    taps: int = 1,
    neighbours: int | None = None,
    metric: Metric = "balanced",
    cells: int | None = None,
    rams: int | None = None,
    board: File | Board | None = None,
    features: bool = True,
    false_alarms: float = Options.false_alarms,
    unsure: float | None = None,
    fill: bool = True,
) -> Section:
    """Learns a model from rules and labelled rows, and writes it to a folder.

    Args:
        rules: The path or the text of a rule file.
        data: Labelled rows, as a file, a folder of recordings, an array or a data frame. Without
            data, the rules are compiled as they are written.
        test: Labelled rows that are used only for scoring.
        out: The folder to write the model to.
        seed: The random seed. The same seed gives the same model.
        unlabelled: Rows without labels, on which the rules teach the network.
        network: The kind of model: `"rules"`, `"weighted"`, `"kernels"`, `"hybrid"`, `"joint"`,
            `"kbann"`, `"plain"` or `"recurrent"`. With `"auto"`, validation chooses.
        hidden: The sizes of the hidden layers. The model then keeps a neural network with these
            layers.
        repair: Whether training may change the rules and add new ones. It moves thresholds either
            way.
        vote: Whether several repaired sets of rules may vote, where the rows leave doubt between
            them.
        prune: Whether to remove the neurons and weights that add little.
        tolerance: How much of the score training may always give up for less hardware.
        truth_bits: The bits of each fuzzy truth value. By default, training chooses them, as it
            does the next three.
        input_bits: The bits of each value that the neural network reads.
        weight_bits: The bits of each of the network's weights.
        activation_bits: The bits of each sigmoid's output.
        combine: For a numeric output, which of three modules to use (`"rules"`, `"plain"` or
            `"fuzzified"`), or how to combine them (`"mean"`, `"vote"`, `"fuzzy"`, `"supervised"` or
            `"unsupervised"`).
        taps: The number of each input's latest samples that the model may read.
        neighbours: The most training rows to store in the model, as a second opinion. Those rows
            end up in the bitstream.
        metric: `"balanced"` gives each label the same weight in the score, and `"accuracy"` each
            row.
        cells: Keeps the best model that fits in this many logic cells.
        rams: Keeps the best model that fits in this many block RAMs.
        board: Keeps the best model that fits this board.
        features: Whether training may search for features of a stream.
        false_alarms: For an anomaly output, the share of healthy results that may be flagged.
        unsure: Adds an output that flags this share of the results, those that are the closest
            calls.
        fill: Whether training spends the room on the `board` for a better score. If not, the board
            is only a limit, as it is in `run`.

    Returns:
        The `train` section of the folder's `report.json`.
    """
    if hidden is not None:
        hidden = (hidden,) if isinstance(hidden, int) else tuple(hidden)
    option_values = {k: value for k, value in locals().items() if k in Options.__annotations__}
    options = Options(**option_values, chip=chip_of(board))
    written, source = rule_text(rules)
    theory, folder = parse(written, source), Folder(out)
    interlocks.check(theory)
    check_seed(seed)
    folder.claim([MODEL])
    anomaly = next((output for output in theory.outputs if output.anomaly), None)
    if anomaly and data is not None:
        from lnn_hw.learn.learners.anomaly.writing import with_exact_steps

        theory = with_exact_steps(theory)
    elif anomaly:
        check_ranges(theory)
    rows = None if data is None else rows_for(theory, data, training=True)
    theory = at_recorded_rate(theory, rows)
    test_rows = held_back_rows(theory, test, data)
    options = replace(options, chip=chip_of(board, theory.rate))
    theory = with_marked_events(theory, rows or test_rows)
    unlabelled_rows = None if unlabelled is None else rows_for(theory, unlabelled, labelled=False)
    section: dict[str, Any] = {"seed": seed, "cell_budget": cells, "ram_budget": rams}
    trained = None
    if rows is None:
        budgets = replace(options, cells=None, rams=None, chip=None, fill=True)
        if unlabelled_rows or budgets != Options(metric=metric):
            raise LnnError("With no labelled rows there is nothing to train. Name a table of them.")
        check_trigger(theory)
        model = compile_rules(theory, written, to_text(theory))
    else:
        from lnn_hw.explanation.describe import describe
        from lnn_hw.explanation.measuring import summarised
        from lnn_hw.learn.training import learn

        trained = learn(theory, rows, options, seed, unlabelled_rows)
        described = replace(trained, rows=labelled_samples(theory, trained.bare, trained.rows))
        model = replace(trained.model, written=written, learned=describe(theory, described))
        model, rows = summarised(model, trained.rows), trained.rows
        if neighbours:
            section["examples"] = len(example_rows(model))
            say(f"The model holds {section['examples']} training rows, and so will its bitstream.")
    if anomaly:
        from lnn_hw.explanation import anomalies

        section |= anomalies.results(theory, model, rows, test_rows, trained, options.balanced)
    else:
        section |= results(theory, model, rows, test_rows, trained, options.balanced)
    if trained:
        for name, scores in section.get("outputs", {}).items():
            scores["has_learned_rules"] = _has_rules_for(trained.theory, name)
    if rows is not None:
        section["notes"] = [*rows.notes, *section["notes"]]
        ends = zip(theory.inputs, rows.codes.min(axis=0), rows.codes.max(axis=0), strict=False)
        section["input_ranges"] = {f.name: f.values(np.array(both)).tolist() for f, *both in ends}
    if test_rows is not None and not anomaly:
        section["notes"] += [f"In the test: {note}" for note in test_rows.notes]
    section["gaps"] = gap_warnings(model)
    for warning in (*section["gaps"], *section["notes"]):
        say(warning)
    folder.save(model, section)
    return section


def _has_rules_for(theory: Theory, output: str) -> bool:
    """Returns whether an output has any rule, apart from interlocks and its default label."""
    ruled = {rule.output for rule in theory.rules if rule.condition and not rule.always}
    ruled |= {estimate.output for estimate in theory.estimates}
    ruled |= {points.output for points in theory.points}
    return output in ruled


def chip_of(board: File | Board | None, rate: Fraction | None = None) -> "Target | None":
    """Returns the chip and the clock that training should plan for, if there is a board."""
    if board is None:
        return None
    from lnn_hw.hdl.core import Target

    target_board = boards.find(board)
    return Target.of(target_board.device, target_board.for_rate(rate).core_mhz)


def rule_text(rules: File) -> tuple[str, str]:
    """Returns a rule file's text, and the name by which errors refer to it."""
    if isinstance(rules, str) and "\n" in rules:
        return rules, "<rules>"
    return read_text(Path(rules)), os.fspath(rules)
