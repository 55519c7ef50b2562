"""Adds to a theory the `normal` lines that hold its healthy rows."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.hdl.core import Resources
from lnn_hw.learn.cost import Budget
from lnn_hw.learn.decisions import Decisions, due_places
from lnn_hw.learn.drafts import LINES, merge_theories
from lnn_hw.learn.frontend.bank import named
from lnn_hw.learn.frontend.search import find_features
from lnn_hw.learn.frontend.signals import with_quantities
from lnn_hw.learn.learners.anomaly import sensor_faults, signals
from lnn_hw.learn.learners.anomaly.fitting import fit_ranges
from lnn_hw.learn.learners.anomaly.healthy import WANDERING, Healthy, classified_output
from lnn_hw.learn.learners.anomaly.prototypes import compared_columns
from lnn_hw.learn.learners.anomaly.results import fault_marks
from lnn_hw.learn.learners.anomaly.writing import (
    labels_among,
    ranges,
    settling,
    with_normal,
    with_prototypes,
    without_normal,
)
from lnn_hw.learn.make_task import only
from lnn_hw.learn.options import Options
from lnn_hw.learn.select import first_fitting
from lnn_hw.learn.split import FINAL
from lnn_hw.model.compiler.knowledge import compile_rules
from lnn_hw.model.network import Model
from lnn_hw.model.normal import DISTANCE, learns
from lnn_hw.model.splice import Head, with_head
from lnn_hw.model.units.basic import Choice
from lnn_hw.model.units.fuzzy import Number
from lnn_hw.progress import step
from lnn_hw.rules.elements import Quantity, Was
from lnn_hw.rules.fields import Field
from lnn_hw.rules.structure import names_in
from lnn_hw.rules.theory import Theory

MOST_READINGS, MOST_DUE = 10_000_000, 400_000
# A chip that learns its ranges has at most so many registers for them.
MOST_TUNABLES = 128
# A start may lie so many times as far outside steady running as the healthy starts did.
START_MARGIN = 1.25
# The sizes of detector that are tried, the largest first: the most modes, and the most features
# that are proposed.
SIZES = (8, 32), (8, 20), (4, 20), (4, 12), (2, 8), (2, 4), (1, 2), (1, 1)
# Clips and blocks first try these sizes. The third number is the most prototypes, which are cheaper
# than modes.
SIZES_WITH_PROTOTYPES = (8, 32, 32), (2, 32, 32), (2, 20, 24), (2, 12, 16)
# Two inputs move together if their correlation is usually above this.
STRONG_CORRELATION = 0.7


@dataclass(frozen=True)
class Detector:
    """A learned anomaly detector: a theory with `normal` lines, and its model.

    `healthy` and `faults` count the results of each kind that it was learned from. `false_alarms`
    is the share of the healthy ones that were flagged when held out, and `held_out` says in words
    how they were. `wandering` names the signals that drift.
    """

    theory: Theory
    model: Model
    healthy: int
    faults: int
    false_alarms: float
    held_out: str
    wandering: list[str]
    notes: list[str]
    cost: Resources = field(default_factory=Resources)


def labelled_part(theory: Theory) -> Theory:
    """The theory without its anomaly output."""
    others = {field.name: field for field in theory.outputs if not field.anomaly}
    for signal in theory.signals.values():
        if others and isinstance(signal, Was) and signal.output not in others:
            raise LnnError(
                f"'{signal.output} was ...' cannot be read in a file that has other outputs. "
                "Remove that condition, or give the anomaly a file of its own."
            )
    lines: dict[str, Any] = {
        kind: tuple(line for line in getattr(theory, kind) if line.output in others)
        for kind in LINES
    }
    return without_normal(replace(theory, outputs=tuple(others.values()), **lines))


@dataclass(frozen=True)
class OtherOutputs:
    """The other outputs of a file, once trained. Those that are `headed` have networks."""

    theory: Theory
    model: Model
    headed: Collection[str]


def learn_normal(
    theory: Theory, rows: Rows, options: Options, budget: Budget, others: OtherOutputs | None = None
) -> Detector:
    """The largest detector that fits. Any `normal` lines are replaced.

    Each label of the first of the `others` is a mode, and rows without one are not learned from.
    """
    (output,) = (field for field in theory.outputs if field.anomaly)
    theory, block = without_normal(theory), theory.longest or theory.every
    if others:
        theory = replace(
            merge_theories(others.theory, only(theory, output)), outputs=theory.outputs
        )
    most_rows = min(MOST_READINGS // len(theory.inputs), MOST_DUE * block)
    rows, proposals, noun = rows.excerpt(most_rows, block), {}, "group"
    if rows.groups is None or np.ptp(rows.groups) == 0:
        rows, noun = replace(rows, groups=rows.origins(), group_names=()), "recording"
    if theory.timed and options.features:
        if (marks := fault_marks(output, rows)).max() > 0:
            faults = replace(rows, targets={output.name: marks}, groups=None)
            labelled = Decisions.of(output, faults, due_places(theory, rows), timed=True)
            (fault_features,) = find_features(
                theory, faults, labelled, budget.for_features(), [FINAL]
            )
            theory = with_quantities(theory, named(theory, fault_features))
        proposals = signals.proposed(theory, rows, options.false_alarms)
    fewest, correlations = signals.fewest_features(theory), {}
    plans = [(modes, count, 0) for modes, count in SIZES]
    # The chip cannot move a prototype as it moves a range, and a classifier's labels are modes.
    if theory.block is not None and not (others or learns(theory) or DISTANCE in names_in(theory)):
        plans = [*SIZES_WITH_PROTOTYPES, *plans]
        if proposals:
            widest = with_quantities(theory, proposals)
            correlations = _watched_correlations(widest, output, rows, options.false_alarms)
    sizes = dict.fromkeys(
        (modes, min(max(count, fewest), len(proposals)), prototypes)
        for modes, count, prototypes in plans
    )

    def detectors() -> Iterator[tuple[Detector, Resources]]:
        tried = []
        for modes, count, prototypes in sizes:
            features = dict(list(proposals.items())[:count])
            if prototypes:
                features |= correlations
            watching = with_quantities(theory, features)
            detector = _detector(
                watching, output, rows, options.false_alarms, modes, prototypes, noun
            )
            is_last = (modes, count, prototypes) == [*sizes][-1]
            if detector.theory in tried:
                continue
            tried.append(detector.theory)
            model = _with_heads(detector.model, others) if others else detector.model
            if len(model.graph.tunables) <= MOST_TUNABLES or is_last:
                cost = budget.cost(model.graph)
                yield replace(detector, model=model, cost=cost), cost

    with step(f"Learning {output.name}"):
        # Beside other outputs, it is for them to make room if even the smallest detector overflows.
        return first_fitting(budget, detectors(), options.spends and not others, output.name)


def _watched_correlations(
    theory: Theory, output: Field, rows: Rows, share: float
) -> dict[str, Quantity]:
    """The correlations between inputs that are strong, or that prototypes would read."""
    if not (offered := signals.correlated(theory)):
        return {}
    healthy = Healthy.of(with_quantities(theory, offered), output, rows, share)
    _, _, most = SIZES_WITH_PROTOTYPES[0]
    x, count = healthy.values[:: healthy.stride], healthy.prototype_count(most)
    used = compared_columns(x, healthy.columns.steps, healthy.compared, count)
    used |= np.median(np.abs(x), 0) > STRONG_CORRELATION
    return {name: offered[name] for name in compress(healthy.names, used) if name in offered}


def _with_heads(model: Model, others: OtherOutputs) -> Model:
    for unit in others.model.units:
        if isinstance(unit, Choice | Number) and unit.name in others.headed:
            scores = unit.scores if isinstance(unit, Choice) else (unit.source,)
            model = with_head(model, unit.name, Head(others.model.units, scores))
    return model


def _detector(
    theory: Theory,
    output: Field,
    rows: Rows,
    share: float,
    most_modes: int,
    most_prototypes: int,
    noun: str,
) -> Detector:
    """The detector for the signals that a theory has. `noun` is the user's word for a group."""
    healthy = Healthy.of(theory, output, rows, share)
    names, categorical = healthy.names, signals.categories(theory)
    warm_up, x, faults = signals.warm_up(theory, names, rows), healthy.values, healthy.faults
    sensors = sensor_faults.find(theory, names, rows, healthy.due, share)
    fit = fit_ranges(healthy, share, most_modes, most_prototypes, noun)

    ends, floors = [box.ends(fit.reach) for box in fit.boxes], signals.floors(theory, names, x)
    for low_ends, _ in ends:
        low_ends[: len(names)] = np.maximum(low_ends[: len(names)], floors)
    watched = [*names, DISTANCE] if fit.prototypes else names
    lines = [
        [
            *ranges(watched, box.weights, box_ends, sensors.limits),
            *labels_among(categorical, box.seen),
        ]
        for box, box_ends in zip(fit.boxes, ends, strict=True)
    ]
    if warm_up > theory.every:
        starts = signals.read_starts(theory, output, names, rows, healthy.due, warm_up)
        start_ends = _start_ranges([box_ends[:, : len(names)] for box_ends in ends], x, starts)
        tests = [*ranges(names, np.eye(len(names)), start_ends, sensors.limits), *sensors.tests]
        tests += labels_among(categorical, [*map(np.unique, healthy.codes.T)])
        theory = settling(theory, output, warm_up, tests)
    if fit.prototypes:
        theory = with_prototypes(theory, names, fit.prototypes)
    label_output = classified_output(theory)
    titles = [
        f"like_{label_output.labels[label]}" if label_output else "mode" for label in fit.labels
    ]
    theory = with_normal(theory, titles, [[*line, *sensors.tests] for line in lines])
    return Detector(
        theory,
        compile_rules(theory),
        healthy=len(x),
        faults=len(faults),
        false_alarms=float(np.mean(fit.flagged | sensors.flagged)),
        held_out=fit.held_out,
        wandering=list(compress(names, healthy.columns.wider > WANDERING)),
        notes=sensors.notes,
    )


def _start_ranges(ends: list[NDArray], steady: NDArray, starts: NDArray) -> NDArray:
    """The `ends` of all the modes together, moved out as far as healthy starts lie further out."""
    both = np.r_[steady, starts]
    low = np.min(ends, (0, 1)) - START_MARGIN * (steady.min(0) - both.min(0))
    high = np.max(ends, (0, 1)) + START_MARGIN * (both.max(0) - steady.max(0))
    return np.array([low, high])
