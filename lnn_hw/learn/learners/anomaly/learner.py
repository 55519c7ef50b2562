"""Adds to a theory the `normal` lines that hold its healthy rows."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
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
from lnn_hw.learn.learners.anomaly.boxes import WatchedSignals
from lnn_hw.learn.learners.anomaly.fitting import WANDERING, Healthy, fit_ranges
from lnn_hw.learn.learners.anomaly.modes import widening
from lnn_hw.learn.learners.anomaly.results import fault_marks
from lnn_hw.learn.learners.anomaly.signals import MOST_WATCHED
from lnn_hw.learn.learners.anomaly.variation import are_few, without_levels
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
from lnn_hw.rules.elements import Feature, Was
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
# A mean that has under this share of its input's variance is mostly noise, as that of a sound is.
LEAST_MEAN_VARIANCE = 0.05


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
    fewest = signals.fewest_features(theory)
    plans = [(modes, count, 0) for modes, count in SIZES]
    # The chip cannot move a prototype as it moves a range, and a classifier's labels are modes.
    if theory.block is not None and not (others or learns(theory) or DISTANCE in names_in(theory)):
        plans = [*SIZES_WITH_PROTOTYPES, *plans]
    sizes = dict.fromkeys(
        (modes, min(max(count, fewest), len(proposals)), prototypes)
        for modes, count, prototypes in plans
    )

    def detectors() -> Iterator[tuple[Detector, Resources]]:
        tried = []
        for modes, count, prototypes in sizes:
            watching = with_quantities(theory, dict(list(proposals.items())[:count]))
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
    names, categorical = signals.numbers(theory), signals.categories(theory)
    if (
        not 0
        < (width := len(names) + sum(len(field.labels) for field in categorical))
        <= MOST_WATCHED
    ):
        raise LnnError(
            f"{output.name} would watch {width:,} signals, counting each label of an input as one. "
            f"Declare from 1 to {MOST_WATCHED} inputs or named quantities."
        )
    warm_up = signals.warm_up(theory, names, rows)
    readings = signals.read(settling(theory, output, warm_up), output, names, rows)
    marks, result_groups = fault_marks(output, readings.rows), readings.rows.groups
    assert result_groups is not None
    label_output = next(
        (field for field in theory.outputs if field.labels and not field.anomaly), None
    )
    labels = readings.rows.targets[label_output.name] if label_output else marks
    healthy_places = np.flatnonzero(~readings.ruled & (marks != 1) & (labels >= 0))
    healthy_places = healthy_places[np.argsort(result_groups[healthy_places], kind="stable")]
    worth = max(readings.overlap / signals.SLIDING_WORTH, 1)
    _check_count(len(healthy_places), worth, len(rows), share)

    due, x, labels = (
        readings.due[healthy_places],
        readings.values[healthy_places],
        labels[healthy_places],
    )
    inputs = rows.codes[due]
    sensors = sensor_faults.find(theory, names, rows, due, share)
    groups = np.unique(result_groups[healthy_places], return_inverse=True)[1]
    wider = _drifts(
        theory, names, x, inputs, groups if are_few(groups, share) else None, readings.overlap
    )
    logs, contrasts = signals.logarithms(theory, names), signals.contrasts(theory, names)
    healthy = Healthy(
        values=x,
        codes=inputs[:, [theory.inputs.index(field) for field in categorical]],
        labels=labels,
        groups=groups,
        columns=WatchedSignals(readings.steps, np.array(wider), logs, contrasts),
        overlap=readings.overlap,
        worth=worth,
        sliding=theory.block is None and readings.overlap > 1,
        inputs=len(theory.inputs),
        compared=(np.array(wider) <= WANDERING) & ~_uninformative_means(theory, names, x, rows),
    )
    faults = readings.values[marks == 1]
    fit = fit_ranges(healthy, faults, share, most_modes, most_prototypes, noun)

    ends = [box.ends(fit.reach) for box in fit.boxes]
    watched = [*names, DISTANCE] if fit.prototypes else names
    lines = [
        [
            *ranges(watched, box.weights, box_ends, sensors.limits),
            *labels_among(categorical, box.seen),
        ]
        for box, box_ends in zip(fit.boxes, ends, strict=True)
    ]
    if warm_up > theory.every:
        starts = signals.read_starts(theory, output, names, rows, due, warm_up)
        start_ends = _start_ranges([box_ends[:, : len(names)] for box_ends in ends], x, starts)
        tests = [*ranges(names, np.eye(len(names)), start_ends, sensors.limits), *sensors.tests]
        tests += labels_among(categorical, [*map(np.unique, healthy.codes.T)])
        theory = settling(theory, output, warm_up, tests)
    if fit.prototypes:
        theory = with_prototypes(theory, names, fit.prototypes)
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
        wandering=[name for name, by in zip(names, wider, strict=True) if by > WANDERING],
        notes=sensors.notes,
    )


def _start_ranges(ends: list[NDArray], steady: NDArray, starts: NDArray) -> NDArray:
    """The `ends` of all the modes together, moved out as far as healthy starts lie further out."""
    both = np.r_[steady, starts]
    low = np.min(ends, (0, 1)) - START_MARGIN * (steady.min(0) - both.min(0))
    high = np.max(ends, (0, 1)) + START_MARGIN * (both.max(0) - steady.max(0))
    return np.array([low, high])


def _uninformative_means(
    theory: Theory, names: list[str], x: NDArray, rows: Rows
) -> NDArray[np.bool_]:
    """Marks the means of the inputs that only swing around a fixed level."""
    idle, columns = np.zeros(len(names), bool), {f.name: k for k, f in enumerate(theory.inputs)}
    for k, name in enumerate(names):
        match theory.quantities.get(name):
            case Feature("mean", str(source)) if source in columns:
                deviation = (
                    rows.codes[:, columns[source]].std() * theory.inputs[columns[source]].step
                )
                idle[k] = x[:, k].var() < LEAST_MEAN_VARIANCE * deviation**2
    return idle


def _drifts(
    theory: Theory,
    names: list[str],
    x: NDArray,
    codes: NDArray,
    groups: NDArray | None,
    overlap: float,
) -> list[float]:
    """The factor by which each signal's range is widened for drift.

    A change of level between `groups` does not count as drift.
    """
    if groups is not None:
        x, codes = without_levels(x, groups), without_levels(codes, groups)
    return [_drift_widening(theory, name, codes, x[:, k], overlap) for k, name in enumerate(names)]


def _drift_widening(
    theory: Theory, name: str, codes: NDArray, values: NDArray, overlap: float
) -> float:
    """The factor by which one signal's range is widened for its drift.

    A sliding mean drifts as its input does, so the input is tested, whose noise tells more.
    """
    inputs = [field.name for field in theory.inputs]
    match theory.quantities.get(name):
        case Feature("mean", str(source)) if theory.block is None and source in inputs:
            return widening(values, codes[:, inputs.index(source)].astype(float), 1)
    return widening(values, values, 1 if name in inputs else math.ceil(overlap))


def _check_count(count: int, worth: float, rows: int, share: float) -> None:
    """Refuses healthy results that are too few to show a false-alarm rate of `share`.

    A new reading exceeds the highest of `n` independent ones once in `n + 1`.
    """
    if count < (needed := (1 / share - 1) * worth):
        if not count:
            raise LnnError("No result is due on a healthy row. Bring longer healthy recordings.")
        wanted = math.ceil(round(needed * rows / count, 6))
        least = math.ceil(1000 / (count / worth + 1)) / 1000
        other = f", or give --false-alarms {least:g} or more" if least <= 0.5 else ""
        raise LnnError(
            f"A false-alarm rate of {share:g} needs {wanted:,} rows like these, and there are "
            f"{rows:,}. Bring more healthy ones{other}."
        )
