"""Features of an event among earlier ones: its interval, and how it differs from what is usual."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from lnn_hw.learn.frontend.proposals import (
    Context,
    Proposal,
    Scales,
    Stretch,
    less,
    roughness,
    total,
)
from lnn_hw.rules.elements import Arithmetic, EachEvent, Feature, Quantity, parts
from lnn_hw.rules.fields import Field
from lnn_hw.rules.limits import MAX_DURATION

# What is usual is an average over so many events, or over fewer where recordings are short.
USUAL_EVENTS, RECENT_EVENTS, MEDIAN_EVENTS = 128, 16, 5
# A longer interval than this many usual ones is a rest, and reads the same however long it is.
LONGEST_INTERVAL = 3
# Irregularity below this, as a share of the interval, is all alike.
STEADY = Fraction(1, 16)
# A shape is compared by the slopes between so many parts.
SHAPE_PARTS = 6
# Labels are in order if those of up to so many earlier events save this share of wrong guesses.
MOST_EARLIER, ORDERLY = 4, 0.5


def in_order(targets: NDArray, recordings: NDArray) -> bool:
    """Whether the labels or numbers of earlier events in a recording tell that of the next.

    They do where each recording has one label, and where labels were recorded in runs or in turns.
    A model that saw earlier events would learn that order, which the field will not keep.
    """
    for count in range(1, min(MOST_EARLIER + 1, len(targets))):
        within = np.flatnonzero(recordings[count:] == recordings[:-count]) + count
        earlier = targets[within[:, None] - np.arange(1, count + 1)]
        if len(within) and _errors_saved(earlier, targets[within]) > ORDERLY:
            return True
    return False


def _errors_saved(earlier: NDArray, targets: NDArray) -> float:
    """The share of a blind guess's errors that is saved by knowing the `earlier` targets."""
    if targets.dtype.kind == "f":
        return 1 - np.mean(np.square(targets - earlier[:, -1])) / (targets.var() or 1)
    histories = np.unique(earlier, axis=0, return_inverse=True)[1]
    counts = np.zeros((histories.max() + 1, targets.max() + 1))
    np.add.at(counts, (histories, targets), 1)
    # Each event is guessed from the others with its history, and a tie counts as wrong.
    rivals = counts[histories]
    agreeing = rivals[np.arange(len(targets)), targets] - 1
    rivals[np.arange(len(targets)), targets] = 0
    blind = len(targets) - np.bincount(targets).max()
    return 1 - np.count_nonzero(agreeing <= rivals.max(axis=1)) / blind if blind else 1


def reads_earlier_events(quantity: Quantity) -> bool:
    """Whether a feature holds an interval or a window over events."""
    features = (part for part in parts(quantity) if isinstance(part, Feature))
    return any(feature.events or feature.op == "period" for feature in features)


def contexts(inputs: Sequence[Field], window: int, scales: Scales) -> Iterator[Proposal]:
    context = scales.context
    if context is None or window != scales.windows[0]:
        return
    yield from _intervals(context, scales.rate)
    if context.compares and scales.extent:
        for x in scales.shaped:
            for zoom, stretch in (scales.extent.zooms() | scales.extent.flanks()).items():
                yield from _comparisons(f"{x}_{zoom}", x, stretch, _usual_events(context))


def _intervals(context: Context, rate: float | None) -> Iterator[Proposal]:
    longest = min((1 << (LONGEST_INTERVAL * context.interval).bit_length()) - 1, MAX_DURATION)
    period = Feature("period", EachEvent(), longest)
    interval = Feature("log", period)
    yield Proposal(0, "interval", interval)
    if context.is_number:
        # A rate is linear in itself, and not in the interval or its logarithm.
        minute, name = (Fraction(60), "events_a_minute") if rate else (Fraction(1), "event_rate")
        yield Proposal(0, "plain_interval", period)
        yield Proposal(0, name, Feature("ratio", minute, others=(period,)))
        for op, count in ("mean", 4), ("mean", 8), ("median", MEDIAN_EVENTS):
            usual = _over(op, period, count)
            yield Proposal(1, f"{name}_{op}_of_{count}", Feature("ratio", minute, others=(usual,)))
    step = _over("change", interval, 1)
    yield Proposal(0, "interval_to_last", step)
    for name, count in ("usual", _usual_events(context)), ("recent", RECENT_EVENTS):
        relative = less(interval, _over("ema", interval, count))
        yield Proposal(0, f"interval_to_{name}", relative)
        yield Proposal(1, f"last_interval_to_{name}", _over("ago", relative, 1))
    # A median ignores a single odd interval, so it tells an irregular rhythm from an early event.
    median = _over("median", Arithmetic("abs", (step,)), MEDIAN_EVENTS)
    jitter = Arithmetic("+", (_over("ema", median, RECENT_EVENTS), STEADY))
    yield Proposal(1, "irregularity", Feature("log", jitter))
    # An early or a late event says much in a steady rhythm, and little in an irregular one.
    relative = less(interval, _over("ema", interval, _usual_events(context)))
    for name, deviation in ("earliness", Arithmetic("neg", (relative,))), ("lateness", relative):
        excess = Arithmetic("+", (Arithmetic("max", (deviation, Fraction(0))), jitter))
        yield Proposal(0, name, less(Feature("log", excess), Feature("log", jitter)))


def _comparisons(name: str, x: str, stretch: Stretch, usual: int) -> Iterator[Proposal]:
    """Features of how a stretch differs from that of earlier events.

    No gain, offset or sign moves them.
    """
    pieces = stretch.parts(SHAPE_PARTS)
    slopes = [Feature("haar", part.of(x), 2 * part.length) for part in pieces[1:]]
    if not slopes:
        return
    size, rough = _size(slopes), roughness(stretch.of(x), stretch.length)
    usual_size = _over("ema", size, usual)
    from_usual = _size([less(slope, _over("ema", slope, usual)) for slope in slopes])
    from_last = _size([_over("change", slope, 1) for slope in slopes])
    yield Proposal(0, f"{name}_unlike_usual", less(from_usual, usual_size))
    yield Proposal(0, f"{name}_unlike_last", less(from_last, usual_size))
    yield Proposal(0, f"{name}_size_to_usual", less(size, usual_size))
    for what, measure in ("roughness", rough), ("smoothness", less(size, rough)):
        yield Proposal(1, f"{name}_{what}_to_usual", less(measure, _over("ema", measure, usual)))


def _usual_events(context: Context) -> int:
    """A power of two, within which an average forgets the start of most of a recording."""
    return min(USUAL_EVENTS, 1 << max((context.events // 4).bit_length() - 1, 2))


def _size(values: Sequence[Quantity]) -> Quantity:
    return Feature("log", total([Arithmetic("abs", (value,)) for value in values]))


def _over(op: str, value: Quantity, events: int) -> Quantity:
    return Feature(op, value, events, events=True)
