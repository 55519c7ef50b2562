"""`train`: rules and labelled rows to `model.json`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from lnn_hw import boards
from lnn_hw.boards import Board
from lnn_hw.data.reader import Table, at_recorded_rate, rows_for
from lnn_hw.errors import LnnError
from lnn_hw.flow.folder import MODEL, File, Folder, Section
from lnn_hw.learn.options import Chip, Combine, Metric, Network, Options, check_seed
from lnn_hw.learn.results import results
from lnn_hw.model import interlocks
from lnn_hw.model.gaps import gap_warnings
from lnn_hw.model.knowledge import compile_rules
from lnn_hw.model.normal import check_ranges
from lnn_hw.model.stored import example_rows
from lnn_hw.progress import say
from lnn_hw.rules.parser import parse
from lnn_hw.rules.printer import to_text
from lnn_hw.rules.source import read_text
from lnn_hw.tools.devices import ICE40

# What a board leaves for the core: a share of its cells that can be placed, less those of a link.
BOARD_SHARE, LINK_CELLS = 0.9, 250
# Features are computed for at most about so many results and readings of a stream.
MAX_RESULTS, MAX_READINGS = 1_000_000, 15_000_000


def train(
    rules: File,
    data: Table = None,
    *,
    test: Table = None,
    out: File = "build",
    seed: int = 0,
    unlabelled: Table = None,
    network: Network = "auto",
    hidden: tuple[int, ...] | None = None,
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
    board: File | Board | None = None,
    features: bool = True,
    false_alarms: float = Options.false_alarms,
    unsure: float | None = None,
    fill: bool = True,
) -> Section:
    """Learns a model from rules and labelled rows, and writes it to a folder.

    Args:
        rules: The path of a rule file, or its text.
        data: Labelled rows, as a file, a folder of recordings, an array or a data frame. With
            none, the rules are compiled as written.
        test: Labelled rows that are only scored.
        out: The model's folder.
        seed: The same seed gives the same model.
        unlabelled: Rows on which the rules teach the network.
        network: The kind of model, if it is not for training to choose.
        hidden: Keeps a dense side with layers of these sizes.
        repair: Lets training change and add rules. Thresholds move anyway.
        vote: Lets several repairs vote where the rows leave doubt.
        prune: Drops the neurons and weights that add little.
        tolerance: The score that may always be given up for less hardware.
        truth_bits: Fixes the bits of each fuzzy concept.
        input_bits: Fixes the bits of what the dense side reads.
        weight_bits: Fixes the bits of each of its weights.
        activation_bits: Fixes the bits of each sigmoid.
        combine: For a number, joins the rules and two networks in this way.
        taps: Lets training read the last so many samples of each input.
        neighbours: Keeps up to so many training rows as a second opinion.
        metric: "balanced" counts each label alike, and "accuracy" each row.
        cells: Keeps the best model that fits in so many logic cells.
        board: Keeps the best model that fits this board.
        features: Lets training find the features of a stream.
        false_alarms: The share of healthy results that may be called an anomaly.
        unsure: Adds a flag for this share of the closest calls.
        fill: Without it, `board` is only a limit, as it is in `run`.

    Returns:
        The `train` section of the folder's report.
    """
    given = {k: value for k, value in locals().items() if k in Options.__annotations__}
    options = Options(**given | limits(cells, board, fill))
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
    test_rows = None if test is None else rows_for(theory, test)
    all_rows, most = rows, min(MAX_RESULTS * theory.every, MAX_READINGS // len(theory.inputs))
    if rows and theory.timed and not theory.due and len(rows) > most:
        rows = rows.excerpt(most, theory.every)
        say(f"Learning from {len(rows):,} samples, in stretches from all over the recordings.")
    others = None if unlabelled is None else rows_for(theory, unlabelled, labelled=False)
    section: dict[str, Any] = {"seed": seed, "cell_budget": cells}
    trained = found = None
    if anomaly:
        from lnn_hw.explanation import anomalies
        from lnn_hw.learn.learners.anomaly.learner import labelled_part, learn_normal
    labelled = labelled_part(theory) if anomaly else theory
    if not labelled.outputs and not options.open:
        raise LnnError("An anomaly has ranges, not a network. Drop --network and --hidden.")
    if rows is None:
        if others or replace(options, cells=None, chip=Chip()) != Options(metric=metric):
            raise LnnError("With no labelled rows there is nothing to train. Name a table of them.")
        model = compile_rules(theory, written, to_text(theory))
    else:
        from lnn_hw.explanation.describe import describe
        from lnn_hw.learn.training import learn
        from lnn_hw.learn.unsure import flagged_output, with_flag

        flagged = None if neighbours is unsure is None else flagged_output(theory, options)
        if labelled.outputs:
            trained = learn(labelled, rows, options, seed, others)
            model = replace(trained.model, learned=describe(labelled, trained, rows))
        if anomaly and all_rows:
            found = learn_normal(theory, all_rows, options, trained)
            model = anomalies.described(theory, found, rows, trained)
        model = replace(model, written=written)
        if flagged and trained:
            model, trained = with_flag(model, trained, flagged, rows, options)
        if neighbours:
            section["examples"] = len(example_rows(model))
            say(f"The model holds {section['examples']} training rows, and so will its bitstream.")
    if labelled.outputs:
        section |= results(labelled, model, rows, test_rows, trained, options.balanced)
    else:
        section |= results(theory, model, None, None)
    if anomaly:
        section = anomalies.with_results(section, model, anomaly, rows, test_rows, found)
    if rows is not None:
        section["notes"] = [*rows.notes, *section["notes"]]
    section["gaps"] = gap_warnings(model)
    for warning in (*section["gaps"], *section["notes"]):
        say(warning)
    folder.save(model, section)
    return section


def limits(cells: int | None, board: File | Board | None, fill: bool = True) -> dict[str, Any]:
    """The `Options` that a budget and a board set."""
    if board is None:
        return {"cells": cells}
    found = boards.find(board)
    device, room = found.device, int(BOARD_SHARE * found.device.cells) - LINK_CELLS
    chip = Chip(found.mhz, room, device.rams, device.dsps, device.family is ICE40)
    return {"chip": chip, "cells": min(cells or room, room) if cells or fill else None}


def rule_text(rules: File) -> tuple[str, str]:
    """A rule file's text, and its name for errors."""
    if isinstance(rules, str) and "\n" in rules:
        return rules, "<rules>"
    return read_text(Path(rules)), os.fspath(rules)
