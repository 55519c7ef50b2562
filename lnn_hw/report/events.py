"""Pictures of events: a stretch with its marks and results, each label's shape, and mistakes."""

from collections import Counter
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.learn.events.answers import Answers
from lnn_hw.learn.events.scores import NOTHING
from lnn_hw.nn.signals import read_values
from lnn_hw.report.curves import Points, Ticks, ticks
from lnn_hw.rules.elements import Arithmetic, Concept, Feature, Quantity
from lnn_hw.rules.fields import Field
from lnn_hw.rules.theory import Theory

MOST_INPUTS, MOST_SHAPES, MOST_MISTAKES, COLUMNS, SHAPE_COLUMNS = 3, 12, 8, 1000, 240
# A stretch shows so many events. It lies within so many samples of its recording's start if it
# can, since the trigger's level is computed from there.
STRETCH_EVENTS, STRETCH_REACH = 12, 50_000
# A label's shape is that of at most so many events, and of at least so many samples after each.
SHAPE_EVENTS, LEAST_SAMPLES = 500, 16
# A shape is drawn where the signal departs from rest by at least this share of its most.
ACTIVE_SHARE = 0.05


@dataclass(frozen=True)
class _ScoredEvents:
    """Every mark and result that is scored, in the order of time.

    `marks` and `results` are sample numbers, or `NOTHING`. `truths` and `answers` are label numbers
    or numbers, and NaN where there is none. `times` are those of the events themselves.
    """

    times: NDArray[np.int64]
    marks: NDArray[np.int64]
    results: NDArray[np.int64]
    truths: NDArray[np.float64]
    answers: NDArray[np.float64]


@dataclass(frozen=True)
class EventMarker:
    """A mark or a result. `label` is None for a number, and `sent` is where a result came."""

    place: float
    label: int | None
    text: str
    wrong: bool
    sent: float = 0.0


@dataclass(frozen=True)
class StretchPicture:
    """A stretch of one recording, with its marks and results.

    `traces` outline the inputs. `level` holds the trigger's level and threshold, or nothing.
    """

    name: str
    traces: dict[str, Points]
    level: list[Points]
    marks: list[EventMarker]
    results: list[EventMarker]
    times: Ticks


@dataclass(frozen=True)
class MeanShape:
    """The `mean` shape of `count` events of a label, with the `band` that holds eight in ten."""

    label: int | None
    count: int
    mean: Points
    band: Points


@dataclass(frozen=True)
class Mistake:
    """One example of a kind of mistake, with the event in the middle of its `trace`."""

    title: str
    place: str
    trace: Points


@dataclass(frozen=True)
class EventPictures:
    """All the pictures of the events of one output.

    Shapes and mistakes are those of the `input`. `shape_times` are in `shape_unit`.
    """

    output: Field
    input: str
    stretch: StretchPicture
    shapes: list[MeanShape]
    shape_times: Ticks
    shape_unit: str
    mistakes: list[Mistake]


def draw(theory: Theory, answers: Answers) -> EventPictures | None:
    """The pictures of a model's events, or None if there is none. The theory is the learned one."""
    output, rows = theory.ports[0], answers.samples
    delay = theory.events.delay or 0
    if output.name not in rows.targets or not len(
        (events := _events(output, answers, delay)).times
    ):
        return None
    watched = theory.sources([theory.due]) if theory.due else set()
    columns = sorted(range(len(theory.inputs)), key=lambda k: theory.inputs[k].name not in watched)
    columns.sort(key=lambda k: theory.inputs[k].kind != "number")
    gap = int(np.median(np.diff(events.times))) if len(events.times) > 1 else len(rows)
    after = max(delay, LEAST_SAMPLES)
    signal = rows.codes[:, columns[0]]
    offsets = _active_offsets(rows, signal, events.times, np.arange(-after // 2, after + 1))
    unit, scale = _time_unit(len(offsets), rows.rate)
    return EventPictures(
        output,
        theory.inputs[columns[0]].name,
        _stretch(theory, rows, events, columns[:MOST_INPUTS], max(gap, LEAST_SAMPLES)),
        _shapes(output, rows, signal, events, offsets),
        ticks(offsets[0] * scale, offsets[-1] * scale),
        unit,
        _mistakes(
            output, rows, signal, events, max(min(3 * gap // 2, 2 * len(offsets)), LEAST_SAMPLES)
        ),
    )


def _events(output: Field, answers: Answers, delay: int) -> _ScoredEvents:
    name, pairing, samples = output.name, answers.labelling.pairing, answers.samples
    found, missed, false = answers.due[answers.known(name)], answers.missed(name), pairing.false
    marks = np.full(len(found), NOTHING)
    if samples.marks is not None:
        marks = pairing.marks[np.searchsorted(pairing.results, found)]
    codes = answers.codes[name]
    values = codes if output.labels else output.values(codes)
    predicted = values[np.searchsorted(answers.due, np.r_[found, false])]
    starts = samples.bounds()[np.searchsorted(samples.bounds(), np.r_[found, false], "right") - 1]
    times = np.r_[missed, np.maximum(np.r_[found, false] - delay, starts)].clip(
        max=len(samples) - 1
    )
    truths = np.r_[
        samples.targets[name][missed], answers.targets(name), np.full(len(false), np.nan)
    ]
    columns = (
        times,
        np.r_[missed, marks, np.full(len(false), NOTHING)],
        np.r_[np.full(len(missed), NOTHING), found, false],
        truths,
        np.r_[np.full(len(missed), np.nan), predicted],
    )
    order = np.argsort(times, kind="stable")
    return _ScoredEvents(*(column[order] for column in columns))


def _stretch(
    theory: Theory, rows: Rows, events: _ScoredEvents, columns: list[int], gap: int
) -> StretchPicture:
    """The stretch that shows most labels, and of those the one nearest its recording's start."""
    output, bounds = theory.ports[0], rows.bounds()
    recordings = np.searchsorted(bounds, events.times, "right") - 1
    ages, length = events.times - bounds[recordings], STRETCH_EVENTS * gap
    ends = np.minimum(events.times + length - gap, bounds[recordings + 1])
    variety = np.zeros(len(ages))
    for label in range(len(output.labels)):
        label_times = events.times[events.truths == label]
        variety += np.searchsorted(label_times, ends) > np.searchsorted(label_times, events.times)
    # Filters and thresholds take a few events to settle.
    best = np.lexsort((ages, ages < 4 * gap, -variety, ages > STRETCH_REACH))[0]
    origin, limit = bounds[recordings[best]], bounds[recordings[best] + 1]
    start = max(origin, min(events.times[best] - gap // 2, limit - length))
    end = min(start + length, limit)

    def dot(k: int, sample: int, value: float) -> EventMarker:
        truth, answer = events.truths[k], events.answers[k]
        wrong = np.isnan(truth + answer) or (bool(output.labels) and truth != answer)
        place, sent = (min((x - start) / (end - start), 1) for x in (sample, events.results[k]))
        label = int(value) if output.labels else None
        return EventMarker(max(place, 0), label, _text(output, value), bool(wrong), sent)

    shown = np.flatnonzero((events.times >= start) & (events.times < end)).tolist()
    rate = float(rows.rate or 1)
    return StretchPicture(
        rows.names[recordings[best]] if rows.names else "",
        {theory.inputs[k].name: _outlines(rows.codes[None, start:end, k])[0] for k in columns},
        _trigger_level(theory, rows, max(origin, start - STRETCH_REACH), start, end),
        [dot(k, events.marks[k], events.truths[k]) for k in shown if events.marks[k] >= 0],
        [dot(k, events.times[k], events.answers[k]) for k in shown if events.results[k] >= 0],
        ticks((start - origin) / rate, (end - origin) / rate),
    )


def _trigger_level(theory: Theory, rows: Rows, origin: int, start: int, end: int) -> list[Points]:
    """The quantity that the trigger most often compares, and the highest of its limits."""
    limits: dict[Quantity, list[Quantity]] = {}
    for name in sorted(theory.sources([theory.due])) if theory.due else ():
        test = theory.signals.get(name)
        if not isinstance(test, Concept) or test.op not in (">", ">="):
            continue
        level, limit = test.quantity, test.threshold
        if isinstance(level, Arithmetic) and level.op == "-":
            level, other = level.operands
            # A level is compared with its own fading peak to find its tops, and not to pass it.
            if not (isinstance(other, Feature) and other.op == "peak"):
                limits.setdefault(level, []).append(Arithmetic("+", (other, limit)))
        elif not (isinstance(level, Feature) and level.op == "since"):
            limits.setdefault(level, []).append(limit)
    if not limits:
        return []
    level = max(limits, key=lambda quantity: len(limits[quantity]))
    moving = [limit for limit in limits[level] if not isinstance(limit, Fraction)]
    floor = max((float(x) for x in limits[level] if isinstance(x, Fraction)), default=-np.inf)
    part = Rows(rows.codes[origin:end], {})
    values = read_values(theory, [level, *moving], part)[start - origin :]
    return _outlines(np.array([values[:, 0], values[:, 1:].max(1, initial=floor)]))


def _active_offsets(rows: Rows, signal: NDArray, times: NDArray, offsets: NDArray) -> NDArray:
    """The offsets from the events at which the signal is not at rest, with a margin."""
    sizes = np.abs(_centred_windows(rows, signal, times, offsets)).mean(0)
    rest = np.quantile(sizes, 0.25)
    first, last = np.flatnonzero(sizes - rest >= ACTIVE_SHARE * (sizes.max() - rest))[[0, -1]]
    margin = max((last - first) // 2, LEAST_SAMPLES)
    return offsets[max(first - margin, 0) : last + margin]


def _centred_windows(rows: Rows, signal: NDArray, times: NDArray, offsets: NDArray) -> NDArray:
    """The `_windows` of a sample of the times, each less its own median."""
    windows = _windows(rows, signal, times[:: len(times) // SHAPE_EVENTS + 1], offsets)
    return windows - np.median(windows, axis=1, keepdims=True)


def _shapes(
    output: Field, rows: Rows, signal: NDArray, events: _ScoredEvents, offsets: NDArray
) -> list[MeanShape]:
    """The mean shapes of the events that were found, which the trigger has aligned.

    All have one scale.
    """
    found, curves = events.results >= 0, {}
    for label in range(min(len(output.labels), MOST_SHAPES)) or [None]:
        has_label = ~np.isnan(events.truths) if label is None else events.truths == label
        if len(times := events.times[found & has_label]):
            windows = _centred_windows(rows, signal, times, offsets)
            curves[label] = len(times), windows.mean(0), *np.quantile(windows, (0.1, 0.9), axis=0)
    if not curves:
        return []
    lines = _outlines(
        np.array([line for _, *label_curves in curves.values() for line in label_curves]),
        SHAPE_COLUMNS,
    )
    return [
        MeanShape(label, curves[label][0], mean, [*low, *reversed(high)])
        for label, mean, low, high in zip(curves, lines[::3], lines[1::3], lines[2::3], strict=True)
    ]


def _mistakes(
    output: Field, rows: Rows, signal: NDArray, events: _ScoredEvents, reach: int
) -> list[Mistake]:
    """The kinds that cost the score most, each shown in the recording that has most of them."""
    recordings = np.searchsorted(rows.bounds(), events.times, "right") - 1
    examples = _label_mistakes if output.labels else _number_mistakes
    mistakes, offsets = [], np.arange(-reach, reach + 1)
    for title, members in examples(output, events)[:MOST_MISTAKES]:
        in_recording = members[recordings[members] == np.bincount(recordings[members]).argmax()]
        k = in_recording[len(in_recording) // 2]
        age = events.times[k] - rows.bounds()[recordings[k]]
        time = f"{float(age / rows.rate):.6g} s" if rows.rate else f"sample {age + 1:,}"
        place = f"{rows.names[recordings[k]]} at {time}" if rows.names else f"At {time}"
        trace = _outlines(_windows(rows, signal, events.times[[k]], offsets), SHAPE_COLUMNS)[0]
        mistakes.append(Mistake(title, place, trace))
    return mistakes


def _label_mistakes(output: Field, events: _ScoredEvents) -> list[tuple[str, NDArray]]:
    """A title and the numbers of the events for each pair of a label and a wrong answer."""
    truths, answers = (
        np.nan_to_num(x, nan=NOTHING).astype(int) for x in (events.truths, events.answers)
    )
    totals = Counter([*truths.tolist(), *answers.tolist()])
    wrong = truths != answers
    kinds = Counter(zip(truths[wrong].tolist(), answers[wrong].tolist(), strict=True))
    costs = {pair: sum(n / totals[k] for k in pair if k != NOTHING) for pair, n in kinds.items()}
    examples = []
    for truth, answer in sorted(costs, key=costs.__getitem__, reverse=True)[:MOST_MISTAKES]:
        title = f"{output.labels[truth]} taken for {output.labels[answer]}"
        if truth == NOTHING:
            title = f"False {output.labels[answer]}"
        elif answer == NOTHING:
            title = f"Missed {output.labels[truth]}"
        members = np.flatnonzero((truths == truth) & (answers == answer))
        examples.append((f"{title}: {len(members):,}", members))
    return examples


def _number_mistakes(output: Field, events: _ScoredEvents) -> list[tuple[str, NDArray]]:
    """The missed and the false events, and then each of the greatest errors."""
    kinds = {"Missed": np.isnan(events.answers), "False": np.isnan(events.truths)}
    examples = [
        (f"{k}: {is_kind.sum():,}", np.flatnonzero(is_kind))
        for k, is_kind in kinds.items()
        if is_kind.any()
    ]
    errors = np.nan_to_num(np.abs(events.answers - events.truths))
    for k in np.argsort(-errors)[: min(MOST_MISTAKES, np.count_nonzero(errors))]:
        truth, answer = _text(output, events.truths[k]), _text(output, events.answers[k])
        examples.append((f"{truth} taken for {answer}", np.array([k])))
    return examples


def _windows(rows: Rows, signal: NDArray, times: NDArray, offsets: NDArray) -> NDArray:
    """The samples around some times. Beyond its recording, a window repeats the nearest one."""
    bounds = rows.bounds()
    following = np.searchsorted(bounds, times, "right")[:, None]
    return signal[(times[:, None] + offsets).clip(bounds[following - 1], bounds[following] - 1)]


def _outlines(series: NDArray, columns: int = COLUMNS) -> list[Points]:
    """Lines through some series of one scale, which keep every peak of more samples than fit."""
    length = series.shape[1]
    heights = (series - series.min()) / (np.ptp(series) or 1)
    across = np.arange(length) / max(length - 1, 1)
    if length > 2 * columns:
        edges = np.linspace(0, length, columns, endpoint=False).astype(int)
        ends = [extreme.reduceat(heights, edges, 1) for extreme in (np.minimum, np.maximum)]
        heights, across = np.stack(ends, -1).reshape(len(series), -1), across[edges].repeat(2)
    return [list(zip(across, line, strict=True)) for line in heights]


def _text(output: Field, value: float) -> str:
    return output.labels[int(value)] if output.labels else f"{value:.4g}"


def _time_unit(samples: int, rate: Fraction | None) -> tuple[str, float]:
    """A unit that suits so many samples, and what one sample is in it."""
    if not rate:
        return "samples", 1.0
    for unit, scale in ("seconds", 1.0), ("milliseconds", 1e3):
        if samples * scale >= 2 * rate:
            return unit, scale / float(rate)
    return "microseconds", 1e6 / float(rate)
