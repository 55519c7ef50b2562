"""Tries one way of picking peaks on an excerpt, with every threshold at once."""

from dataclasses import dataclass, field
from fractions import Fraction
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d

from lnn_hw.learn.events.trigger.bands import REGISTER_PRICE
from lnn_hw.learn.events.trigger.excerpt import TriggerExcerpt
from lnn_hw.learn.events.trigger.form import Picker, Trigger, TriggerLevel, TriggerThreshold
from lnn_hw.learn.events.trigger.kernels import add_spans, count_events, find_tops, highest_near
from lnn_hw.learn.split import FOLDS, MEMBERS

# So many floors are tried, of which so many make an octave.
FLOORS, FLOORS_AN_OCTAVE = 128, 8
# A threshold's error is averaged over its neighbours, so that it keeps a margin on both sides.
# These are the deviations of a narrow and of a wide average in octaves, and the share of the wide.
NARROW, WIDE, WIDE_SHARE = 0.08, 0.5, 0.02
# The heights of events are blurred by this share of the width that Scott's rule gives a kernel.
BLUR_SHARE = 0.7
# The price of each doubling in the scatter of the peaks about their marks.
JITTER_PRICE = 0.002
# The price of each doubling of the dead time and of the decay. In the field, events may come closer
# together than they did in the recordings.
DEAFNESS_PRICE = 0.0002
# With so few marks, the prices of hardware and of deafness double, since a gain may be luck.
FEW_MARKS = 200
# A floor lies above this quantile of the level, or a silent input would give events.
QUIET = 0.1
# Each of these takes one adder at most.
_FACTORS = [Fraction(2) ** k * Fraction(m, 4) for k in range(-5, 5) for m in (4, 5, 6)]
_FOLLOWED: list[tuple[Literal["ema", "peak"] | None, list[Fraction]]] = [
    (None, [Fraction(0)]),
    ("ema", [factor for factor in _FACTORS if factor >= 1]),
    ("peak", [factor for factor in _FACTORS if 1 / 16 <= factor < 1.5]),
]
_TRAINING_FOLDS = np.array(MEMBERS)[:, None] != np.arange(FOLDS)


@dataclass(frozen=True)
class TriggerTrial:
    """The outcome of trying one picker: for each member, its best trigger and its loss.

    Both come from the member's own folds. The `errors` are one less the F1. The `losses` add the
    prices of hardware, jitter and deafness.
    """

    triggers: tuple[Trigger, ...]
    errors: NDArray[np.float64]
    losses: NDArray[np.float64]


@dataclass
class Trials:
    """The trials on an excerpt, where a missed mark is as bad as `caution` false events."""

    excerpt: TriggerExcerpt
    caution: float = 1.0
    made: dict[Picker, TriggerTrial] = field(default_factory=dict)
    _level: tuple[TriggerLevel, NDArray] | None = None

    def of(self, picker: Picker) -> TriggerTrial:
        if picker not in self.made:
            self.made[picker] = self._tried(picker)
        return self.made[picker]

    def values(self, level: TriggerLevel) -> NDArray:
        if self._level is None or self._level[0] != level:
            self._level = level, level.values(self.excerpt.signal, self.excerpt.bounds)
        return self._level[1]

    def _tried(self, picker: Picker) -> TriggerTrial:
        excerpt, level = self.excerpt, self.values(picker.level)
        places, tops = find_tops(level, excerpt.bounds, picker.decay, picker.memory)
        ends = excerpt.bounds[np.searchsorted(excerpt.bounds, places, "right")]
        in_time = places + picker.wait < ends
        places, tops = places[in_time], tops[in_time]
        reach = max(excerpt.whole.gap() // 2, 1)
        nearest = highest_near(places, tops[:, 0], excerpt.places, reach)
        if not (seen := nearest >= 0).any():
            silent = Trigger(picker, TriggerThreshold(1), 0)
            return TriggerTrial((silent,) * len(MEMBERS), *np.full((2, len(MEMBERS)), np.inf))
        lags = places[nearest[seen]] - excerpt.places[seen]
        lag = int(np.median(lags))
        jitter = np.quantile(np.abs(lags - lag), [0.25, 0.5, 0.75, 0.9]).mean()
        thrift = 1 + FEW_MARKS / len(excerpt.whole.places)
        price = picker.level.price + DEAFNESS_PRICE * np.log2(picker.wait * picker.decay)
        price = thrift * price + JITTER_PRICE * np.log2(1 + jitter)

        heights = tops[nearest[seen], 0]
        # New events may be weaker than any of a few marked ones, the more so if those vary widely.
        octaves = BLUR_SHARE * np.log2(heights + 1e-9).std() * len(excerpt.whole.places) ** -0.2
        floors = float(np.quantile(heights, 0.9)) * 2 ** (
            np.arange(1 - FLOORS, 1) / FLOORS_AN_OCTAVE
        )
        quiet = max(
            np.quantile(level[:: len(level) // 4096 + 1], QUIET), 1 / picker.level.smoothing
        )
        counts = _DetectionCounts(excerpt, places, tops[:, 0], floors, lag, picker.wait)
        thresholds, tables = [], []
        for column, (follows, factors) in enumerate(_FOLLOWED):
            passing = [tops[:, 0] > np.float32(factor) * tops[:, column] for factor in factors]
            errors = np.where(floors < quiet, 1, counts.errors(passing, self.caution, octaves))
            tables.append(_with_margins(errors) + (2 * REGISTER_PRICE * thrift if follows else 0))
            thresholds += [(follows, factor) for factor in factors]
        losses = np.concatenate(tables, 1).reshape(len(MEMBERS), -1)
        best = (divmod(int(k), FLOORS) for k in losses.argmin(1))
        chosen = (TriggerThreshold(float(floors[floor]), *thresholds[kind]) for kind, floor in best)
        triggers = tuple(Trigger(picker, threshold, lag) for threshold in chosen)
        return TriggerTrial(triggers, losses.min(1), losses.min(1) + price)


class _DetectionCounts:
    """Counts the marks that some tops find and the false events that they give, for each floor."""

    def __init__(
        self,
        excerpt: TriggerExcerpt,
        places: NDArray,
        heights: NDArray,
        floors: NDArray,
        lag: int,
        wait: int,
    ) -> None:
        marks = excerpt.places + lag
        owners = np.searchsorted((marks[:-1] + marks[1:]) / 2, places)
        near = np.abs(places - marks[owners]) <= excerpt.whole.tolerance
        mark_zones = excerpt.zone_of(excerpt.places)
        zones = np.where(near, mark_zones[owners], excerpt.zone_of(places))
        self.tops = places, np.searchsorted(floors, heights)
        self.wait = wait
        self.owners = np.where(near, owners, -1), excerpt.folds[zones], excerpt.weights[zones]
        self.folds, self.weights = excerpt.folds[mark_zones], excerpt.weights[mark_zones]
        self.worth = self.weights * excerpt.whole.weights[excerpt.marks]

    def errors(self, passing: list[NDArray], caution: float, octaves: float) -> NDArray:
        """One less the F1 by member, test and floor. Each test marks the tops that are `passing`.

        The heights of the marked events are blurred by so many `octaves`.
        """
        false, found = np.zeros((2, len(passing), FOLDS, FLOORS + 1))
        spans, refund = np.empty((len(self.folds), 2), np.int64), -self.weights
        for test, passes in enumerate(passing):
            spans[:] = FLOORS, 0
            count_events(*self.tops, passes, self.wait, *self.owners, false[test], spans)
            add_spans(spans, self.folds, refund, false[test])
            add_spans(spans, self.folds, self.worth, found[test])
        false, found = (
            (_TRAINING_FOLDS @ x.cumsum(2)[..., :-1]).swapaxes(0, 1) for x in (false, found)
        )
        blurred = gaussian_filter1d(found, octaves * FLOORS_AN_OCTAVE + 1e-3, 2, mode="nearest")
        found = np.minimum(found, blurred)
        wanted = (_TRAINING_FOLDS @ np.bincount(self.folds, self.worth, FOLDS))[:, None, None]
        wrong = caution * (wanted - found) + false.clip(0)
        return wrong / ((1 + caution) * found + wrong + 1e-9)


def _with_margins(errors: NDArray) -> NDArray:
    """Errors by member, factor and floor, each averaged over the thresholds near it."""

    def averaged(octaves: float) -> NDArray:
        along_floors = gaussian_filter1d(errors, octaves * FLOORS_AN_OCTAVE, 2, mode="nearest")
        return gaussian_filter1d(along_floors, octaves * 3, 1, mode="nearest")

    return (1 - WIDE_SHARE) * averaged(NARROW) + WIDE_SHARE * averaged(WIDE)
