"""Searches for the cheapest trigger that finds the marked events and little else.

Every kind of band is tried on an excerpt. The best of each kind are then improved one setting at a
time, and the winner once more on many more samples.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lnn_hw.learn.events.trigger.bands import Band, BandPass, coarse_bands
from lnn_hw.learn.events.trigger.excerpt import CONTEXT, Marks, TriggerExcerpt
from lnn_hw.learn.events.trigger.form import POLARITIES, BandTerm, Picker, Trigger, TriggerLevel
from lnn_hw.learn.events.trigger.tones import tone_bands
from lnn_hw.learn.events.trigger.trials import Trials
from lnn_hw.learn.split import FINAL, MEMBERS
from lnn_hw.rules.limits import MAX_WINDOW

# The samples on which all bands are tried, and those on which the winner is settled.
COARSE_SAMPLES, FINE_SAMPLES = 1 << 19, 1 << 24
# So many inputs are searched in full, and a level adds up so many bands.
SEARCHED_INPUTS, MOST_TERMS = 3, 4
# The rounds of changing each setting, on the excerpt and afterwards.
COARSE_ROUNDS, FINE_ROUNDS = 6, 2
# A change must lower the loss by this much.
LEAST_GAIN = 1e-4
SHORTEST_DECAY = 4


class TriggerSearch:
    """The search for a trigger that finds some `marks` in the inputs of some `columns`.

    Band-pass filters are tried only if there is a `rate`.
    """

    def __init__(self, marks: Marks, columns: Sequence[int], rate: Fraction | None) -> None:
        self.marks, self.columns, self.rate = marks, columns, rate
        self.coarse = self.fine = TriggerExcerpt.of(marks, COARSE_SAMPLES)
        if len(self.coarse) < len(marks.rows):
            self.fine = TriggerExcerpt.of(marks, FINE_SAMPLES // min(len(columns), SEARCHED_INPUTS))
        # No event is taken to last longer than this.
        self.longest = int(np.clip(marks.gap() // 2, 8, CONTEXT[1]))
        self.wait = int(np.clip(marks.gap(0.25) // 4, 1, self.longest // 2))

    def triggers(self, caution: float = 1.0) -> list[Trigger]:
        """By member, the best trigger on its own folds. A miss costs `caution` false events."""
        trials = Trials(self.coarse, caution)
        ranked = sorted(self._coarse(trials), key=lambda picker: _loss(trials, picker))
        terms = _best_by(ranked, lambda term: (term.column, round(np.log2(term.band.period))))
        spare = [picker.level.terms[0] for picker in terms[: 2 * MOST_TERMS]]
        starts = _best_by(
            ranked, lambda term: (type(term.band), getattr(term.band, "rectified", 0))
        )
        best = [self._improved(trials, start, spare, COARSE_ROUNDS) for start in starts[:3]]
        if self.fine is not self.coarse:
            trials = Trials(self.fine, caution)
            start = min(best, key=lambda picker: _loss(trials, picker))
            self._improved(trials, start, [], FINE_ROUNDS)
        pickers = list(trials.made)
        winners = np.array([trial.losses for trial in trials.made.values()]).argmin(0)
        return [_with_slack(trials, pickers[winners[member]], member) for member in MEMBERS]

    def _coarse(self, trials: Trials) -> Iterator[Picker]:
        bands = coarse_bands(self.longest, self.rate)
        columns = list(self.columns)
        tones = {k: tone_bands(self.coarse, k, self.rate) if self.rate else [] for k in columns}
        if len(columns) > SEARCHED_INPUTS:
            # A few bands of each input tell which inputs matter.
            few = [band for band in bands if not isinstance(band, BandPass)][::2]
            losses = {}
            for column in columns:
                pickers = [self._pickers(column, band)[-2:][0] for band in (*few, *tones[column])]
                losses[column] = min(_loss(trials, picker) for picker in pickers)
                yield from pickers
            columns = sorted(columns, key=losses.__getitem__)[:SEARCHED_INPUTS]
        for column in columns:
            for band in (*bands, *tones[column]):
                yield from self._pickers(column, band)

    def _pickers(self, column: int, band: Band) -> list[Picker]:
        """The pickers that a band is first tried with, from little smoothing to much."""
        first = _power_of_two(band.period / 4)
        lengths = [first << k for k in range(0, 16, 3) if first << k <= max(self.wait, first)]
        settings = self.wait, max(_power_of_two(2 * self.wait), SHORTEST_DECAY)
        memory = _power_of_two(4 * self.marks.gap())
        return [
            Picker(TriggerLevel((BandTerm(column, band),), n), *settings, memory) for n in lengths
        ]

    def _improved(
        self, trials: Trials, picker: Picker, spare: list[BandTerm], rounds: int
    ) -> Picker:
        """Changes one setting at a time for as long as that helps, and may add a `spare` term."""
        bands = partial(_other_bands, self.longest)
        moves: list[Callable[[Picker], Iterable[Picker]]]
        moves = [_other_smoothings, bands, _other_waits, _other_decays, _other_memories]
        for _ in range(rounds):
            before = picker
            for move in moves:
                while (better := _best(trials, picker, move(picker))) != picker:
                    picker = better
            if trials.excerpt is self.coarse:
                picker = _best(trials, picker, _other_polarities(picker))
                picker = _best(trials, picker, self._other_terms(picker, spare))
            if picker == before:
                break
        return picker

    def _other_terms(self, picker: Picker, spare: list[BandTerm]) -> Iterator[Picker]:
        """Yields pickers with one more band, weighed so that its noise is like the first's."""
        terms = picker.level.terms
        if len(terms) >= MOST_TERMS:
            return
        alike = [BandTerm(column, terms[0].band) for column in {term.column for term in spare}]
        for term in dict.fromkeys([*alike, *spare]):
            if all((term.column, term.band) != (old.column, old.band) for old in terms):
                weight = round(np.log2(self._noise(terms[0]) / self._noise(term)))
                yield _with_level(picker, terms=(*terms, replace(term, weight=weight)))

    def _noise(self, term: BandTerm) -> float:
        band: NDArray = self.coarse.signal(term.column, term.band)
        return float(np.median(np.abs(band[:: len(band) // 4096 + 1]))) + 0.25


def _with_slack(trials: Trials, picker: Picker, member: int) -> Trigger:
    """A member's trigger, with a longer dead time if that adds no errors.

    The search leaves the dead time as short as it can be.
    """
    for wait in (max(2 * picker.wait, picker.decay // 2), 2 * picker.wait):
        longer = trials.of(replace(picker, wait=min(wait, MAX_WINDOW // 2)))
        if longer.errors[member] <= trials.of(picker).errors[member] + LEAST_GAIN:
            return longer.triggers[member]
    return trials.of(picker).triggers[member]


def _loss(trials: Trials, picker: Picker) -> float:
    return float(trials.of(picker).losses[FINAL])


def _best(trials: Trials, picker: Picker, others: Iterable[Picker]) -> Picker:
    rival = min(others, key=lambda other: _loss(trials, other), default=picker)
    return rival if _loss(trials, rival) < _loss(trials, picker) - LEAST_GAIN else picker


def _best_by(ranked: list[Picker], kind: Callable[[BandTerm], object]) -> list[Picker]:
    """The first picker for each `kind` of term."""
    firsts: dict[object, Picker] = {}
    for picker in ranked:
        firsts.setdefault(kind(picker.level.terms[0]), picker)
    return list(firsts.values())


def _with_level(picker: Picker, **changes: Any) -> Picker:
    return replace(picker, level=replace(picker.level, **changes))


def _other_bands(longest: int, picker: Picker) -> Iterator[Picker]:
    """Yields pickers with one band changed, in all the terms that share it."""
    terms = picker.level.terms
    for old in dict.fromkeys(term.band for term in terms):
        for new in old.neighbours(longest):
            changed = (replace(term, band=new) if term.band == old else term for term in terms)
            yield _with_level(picker, terms=tuple(changed))


def _other_smoothings(picker: Picker) -> Iterator[Picker]:
    return (_with_level(picker, smoothing=n) for n in _near(picker.level.smoothing, 2))


def _other_polarities(picker: Picker) -> Iterator[Picker]:
    return (_with_level(picker, polarity=polarity) for polarity in POLARITIES)


def _other_waits(picker: Picker) -> Iterator[Picker]:
    waits = (round(picker.wait * ratio) for ratio in (0.4, 0.75, 1.33, 2.5))
    return (replace(picker, wait=wait) for wait in waits if 1 <= wait <= MAX_WINDOW // 2)


def _other_decays(picker: Picker) -> Iterator[Picker]:
    return (replace(picker, decay=n) for n in _near(picker.decay, 2) if n >= SHORTEST_DECAY)


def _other_memories(picker: Picker) -> Iterator[Picker]:
    return (replace(picker, memory=n) for n in _near(picker.memory, 4) if n >= picker.decay)


def _near(length: int, ratio: int) -> list[int]:
    return [n for n in (length // ratio, length * ratio) if 1 <= n <= MAX_WINDOW]


def _power_of_two(length: float) -> int:
    """The power of two nearest to a length, within what a moving average can have."""
    return min(1 << max(round(np.log2(length)), 0), MAX_WINDOW)
