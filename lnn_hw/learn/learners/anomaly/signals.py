"""The signals that an anomaly output watches, and their values where a result is due."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.learn.frontend.bank import Proposal, Scales, basics, correlations, magnitude, named
from lnn_hw.learn.frontend.signals import QuantityProbe, compilable
from lnn_hw.learn.learners.anomaly.results import result_marks
from lnn_hw.model.normal import BASES, LEARN, SIZES
from lnn_hw.rules.elements import RECORDING, Arithmetic, Feature, Previous, Quantity, Tunable
from lnn_hw.rules.fields import Field
from lnn_hw.rules.theory import Theory

MOST_FEATURES, MOST_WATCHED = 32, 256
FILTERS = "bandpass", "highpass", "lowpass", "bandstop", "energy", "envelope"
# Sliding windows give about so many independent readings in each window length.
SLIDING_WORTH = 3
# A stream of fewer than `FEW_BLOCKS` blocks is cut into blocks at `PHASES` different offsets.
FEW_BLOCKS, PHASES = 500, 8
# To see how a healthy stream starts, it is restarted so often, within so many rows in all.
RESTARTS, RESTARTED_ROWS = 500, 1_000_000
SHORTEST_WINDOW, SHORT_MEAN, SHORTEST_CORRELATION, LONGEST_WINDOW = 4, 8, 16, 64
# A signal has faded once it is so many times weaker than in any healthy result.
FADED = 3


@dataclass(frozen=True)
class WatchedReadings:
    """The `values` of the watched numbers, which move in `steps`, on the `rows` with a result.

    `due` holds the numbers of those rows in their stream. `ruled` marks where a rule decides the
    output. `overlap` is the number of neighbouring results whose windows share samples.
    """

    rows: Rows
    due: NDArray[np.int64]
    values: NDArray[np.float64]
    steps: NDArray[np.float64]
    ruled: NDArray[np.bool_]
    overlap: float


def proposed(theory: Theory, rows: Rows, false_alarms: float) -> dict[str, Quantity]:
    """The level, roughness, range and octave bands of each input, the most basic first.

    A window is a block, or else as long as leaves enough of them to set the false alarms.
    """
    window = theory.block
    if window is None or 0 < window < SHORTEST_WINDOW:
        longest = min(len(rows) * false_alarms * 1.5, np.median(np.diff(rows.bounds())) / 8)
        window = theory.every << int(np.log2(max(min(longest, LONGEST_WINDOW) / theory.every, 1)))
        if window < SHORTEST_WINDOW:
            return {}
    span = window or int(np.median(np.diff(rows.bounds())))
    scales = Scales(float(theory.rate) if theory.rate else None, (window,), span)
    inputs = [field for field in theory.inputs if field.name != LEARN]
    # A bit's share of ones is the same at any speed, so its changes are counted too.
    changes = [
        Proposal(0, f"{bit.name}_changes", magnitude(Feature("change", bit.name, 1), window))
        for bit in inputs
        if bit.kind == "bit"
    ]
    features = named(theory, [*changes, *basics(inputs, scales)])
    most = max(MOST_FEATURES, fewest_features(theory))
    return compilable(theory, dict(list(features.items())[:most]))[0]


def correlated(theory: Theory) -> dict[str, Quantity]:
    """The correlations between inputs over a clip or a block, as far as they can all be watched."""
    if theory.block is None or 0 < theory.block < SHORTEST_CORRELATION:
        return {}
    features = named(theory, correlations(theory.inputs, theory.block))
    room = min(MOST_FEATURES, MOST_WATCHED - width(theory))
    return compilable(theory, dict(list(features.items())[: max(room, 0)]))[0]


def width(theory: Theory) -> int:
    """The number of watched signals, in which each label of an input counts as one."""
    return len(numbers(theory)) + sum(len(field.labels) for field in categories(theory))


def fewest_features(theory: Theory) -> int:
    """How many proposals must stay. Of an input, a block shows only its level and roughness."""
    if theory.block is None:
        return 1
    count = sum(field.name != LEARN for field in theory.inputs)
    return min(2 * count, MOST_WATCHED - len(theory.quantities))


def numbers(theory: Theory) -> list[str]:
    """The named quantities that no other reads, and the inputs if each sample has a result.

    A short mean shows a spike too, and stands for its input, whose own tails may be long.
    """
    read = {name for quantity in theory.quantities for name in theory.reads(quantity)}
    means = (q for q in theory.quantities.values() if isinstance(q, Feature) and q.op == "mean")
    smoothed = {q.operand for q in means if 0 < (q.length or 0) <= SHORT_MEAN}
    inputs = [f.name for f in theory.inputs if f.kind == "number" and theory.block is None]
    return [name for name in inputs if name not in smoothed] + [
        name
        for name in theory.quantities
        if name not in read
        if not any(isinstance(p, Previous | Tunable) or p == LEARN for p in theory.inside([name]))
    ]


def categories(theory: Theory) -> list[Field]:
    """The inputs whose normal values are given as a list of labels, and not as a range."""
    kinds = ("labels", "bit") if theory.block is None else ("labels",)
    return [field for field in theory.inputs if field.kind in kinds and field.name != LEARN]


def logarithms(theory: Theory, names: list[str]) -> NDArray[np.float64]:
    """The natural logarithm of the base of each quantity that is a logarithm, and otherwise 0."""
    quantities = (theory.quantities.get(name) for name in names)
    bases = [BASES.get(q.op, 1) if isinstance(q, Feature) else 1 for q in quantities]
    return np.log(np.array(bases, float))


def floors(theory: Theory, names: list[str], healthy: NDArray) -> NDArray[np.float64]:
    """The lowest end that the range of each quantity may have, given its `healthy` values.

    The range of a signal's size would easily reach zero, and then let a fading signal pass.
    """

    def is_size(quantity: Quantity | None) -> bool:
        match quantity:
            case Feature("mean", Arithmetic("abs")):
                return True
        return isinstance(quantity, Feature) and quantity.op in SIZES

    sizes = [is_size(theory.quantities.get(name)) for name in names]
    least = healthy.min(0)
    return np.where(np.array(sizes, bool) & (least > 0), least / FADED, -np.inf)


def contrasts(theory: Theory, names: list[str]) -> NDArray[np.float64]:
    """The weights of the differences between neighbouring logarithms of the same inputs.

    They describe the shape of a spectrum, which stays as it is when only the level changes.
    """
    inputs, unit = {field.name for field in theory.inputs}, np.eye(len(names))
    latest, differences = dict[object, int](), []
    for k, log in enumerate(logarithms(theory, names)):
        if log:
            kind = log, frozenset(theory.sources([names[k]]) & inputs)
            if kind in latest:
                differences.append(unit[k] - unit[latest[kind]])
            latest[kind] = k
    return np.reshape(differences, (len(differences), len(names)))


def span(theory: Theory, names: list[str]) -> int:
    """The longest window under some quantities."""
    features = (part for part in theory.inside(names) if isinstance(part, Feature))
    return max((f.length or RECORDING for f in features if f.op != "since"), default=1) or 1


def warm_up(theory: Theory, names: list[str], rows: Rows) -> int:
    """The samples until the windows are full, and past the first one where a filter must settle.

    In short recordings, that settling is part of what is normal.
    """
    full = span(theory, names)
    filtered = any(isinstance(p, Feature) and p.op in FILTERS for p in theory.inside(names))
    return 2 * full - 1 if filtered and np.median(np.diff(rows.bounds())) >= 8 * full else full


def read(
    theory: Theory, output: Field, names: list[str], rows: Rows, phases: int = PHASES
) -> WatchedReadings:
    """The watched values on each result. Few blocks are also cut at up to `phases` offsets."""
    tests = [r.condition for r in theory.rules if r.output == output.name and r.condition]
    probe = QuantityProbe.of(theory, [*names, *(test.name for test in tests)])
    hop = theory.every
    hop = max(hop // phases, 1) if len(rows) < FEW_BLOCKS * hop else hop
    places, readings, marks = [], [], []
    for shift in range(0, theory.every - hop + 1, hop):
        # A slice shares the samples' memory. Only a stream of few blocks is shifted, and copied.
        selected = rows.ages() >= shift if shift else slice(None)
        shifted = rows.take(selected)
        due, values = probe.values(shifted)
        places.append(due if isinstance(selected, slice) else np.flatnonzero(selected)[due])
        readings.append(values)
        marks.append(result_marks(output, shifted, due))
    order = np.argsort(due := np.concatenate(places))
    values, truths = np.hsplit(np.concatenate(readings)[order], [len(names)])
    ruled = ((truths > 0.5) != np.array([test.negated for test in tests], bool)).any(1)
    hop = np.median(np.diff(due[order])) if theory.due and len(due) > 1 else hop
    overlap = max(span(theory, names), theory.every) / hop
    steps = probe.scales()[0][: len(names)]
    due_rows = rows.take(due[order])
    due_rows = replace(
        due_rows, targets=due_rows.targets | {output.name: np.concatenate(marks)[order]}
    )
    return WatchedReadings(due_rows, due[order], values, np.abs(steps), ruled, overlap)


def read_starts(
    theory: Theory, output: Field, names: list[str], rows: Rows, ends: NDArray, length: int
) -> NDArray[np.float64]:
    """The watched values on the results of a healthy stream that is not yet `length` samples old.

    Recordings have few starts, so the stream is also restarted before some of the rows in `ends`.
    """
    count = min(RESTARTS, max(RESTARTED_ROWS // length, 1))
    ages, bounds = rows.ages(), rows.bounds()
    starts = []
    for places in (bounds[:-1][np.diff(bounds) >= length], ends[ages[ends] >= length] - length):
        starts += list(places[:: len(places) // count + 1])
    if not starts:
        return np.zeros((0, len(names)))
    index = np.add.outer(starts, np.arange(length - 1))
    first = np.arange(index.size) % (length - 1) == 0
    restarted = replace(rows.take(index.ravel()), first=first, names=())
    readings = read(theory, output, names, restarted, phases=1)
    return readings.values[~readings.ruled & (readings.rows.targets[output.name] != 1)]
