"""Holds every recording to one rate: the declared one, or else that of the first."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from lnn_hw.data import stamps
from lnn_hw.data.cells import folded
from lnn_hw.data.columns import Wanted
from lnn_hw.data.stamps import StampStep
from lnn_hw.errors import LnnError
from lnn_hw.rules import spelling, units
from lnn_hw.rules.conventions import Conventions

# A logger's clock may be off by this share. 44.1 and 48 kHz lie further apart.
RATE_TOLERANCE = 0.05
# Stamps are measured in stretches of so many rows, and in at most so many of a block of rows.
STRETCH_ROWS, STRETCHES = 500, 4
_RESAMPLE = "To resample it, give `init` the option --resample, or the rules the line 'resample'."


def stretches(rows: int) -> list[slice]:
    """Stretches from all over some rows, the first and the last among them."""
    count = min(STRETCHES, -(-rows // STRETCH_ROWS))
    starts = np.linspace(0, max(rows - STRETCH_ROWS, 0), count).astype(int).tolist()
    return [slice(start, start + STRETCH_ROWS) for start in starts]


def time_columns(
    wanted: Wanted, header: Sequence[str], stated_units: Sequence[str], cells: Callable[[int], Any]
) -> list[int]:
    """The columns that may hold a table's stamps. One that the rules read is a reading.

    They show it by their title, by a unit of time, or by `cells` that are dates or times of day.
    """
    titles = list(map(folded, header))
    if (declared := folded(wanted.conventions.time_column)) and declared in titles:
        return [titles.index(declared)]
    fields = replace(wanted, fields=(*wanted.fields, *wanted.unread))
    read = {k for places in fields.matches(header) for k in places}
    titled = [k for k, title in enumerate(header) if stamps.is_time(title)]
    if wanted.closed:
        titled = [k for k in titled if k not in read]
    return titled + [
        k
        for k, unit in enumerate(stated_units[: len(header)])
        if k not in read and k not in titled and stamps.look_like_stamps(cells(k), unit)
    ]


class RateCheck:
    """A check that all recordings have one rate.

    `steps` gathers each time column's title and step.

    The rows of a `stream` must also come oldest first.
    """

    def __init__(
        self, conventions: Conventions | None, rate: Fraction | float | None, stream: bool
    ) -> None:
        self.stream = stream or bool(rate)
        self.conventions = conventions or Conventions()
        self.rate, self.source = float(rate) if rate else None, "the rate declared"
        self.steps: list[tuple[str, StampStep]] = []
        self.first_place = self.latest_place = ""

    def check_stated(self, place: str, rate: float, exact: bool) -> None:
        """Checks the rate that a file states.

        A .wav file's rate is `exact`, except that it is rounded to a whole number.
        """
        if self.rate is None:
            self.rate, self.source = rate, f"that of {place}"
        if abs(rate - self.rate) >= (1 if exact else RATE_TOLERANCE * self.rate):
            raise self._other_rate(place, f"it has {rate:,.10g} samples a second")

    def check_limits(self, place: str, lowest: float, highest: float) -> None:
        """Refuses a file whose rounded rate lies between limits that leave out the known one."""
        if self.rate and not lowest <= self.rate <= highest:
            raise LnnError(
                f"{place}: it has {span_of_rates(lowest, highest)} samples a second, and "
                f"{self.source} is {self.rate:,.10g}. Correct the rate, or leave it out. To "
                "resample it, state its exact rate in a signals.toml beside it."
            )

    def check_stamps(
        self,
        place: str,
        header: Sequence[str],
        columns: Sequence[int],
        cells: Callable[[int], Any],
        stated_units: Sequence[str] = (),
        line: int = 0,
    ) -> None:
        """Checks the stamps in one stretch of a table.

        `cells` gives the cells of each of the time `columns`.

        `line` is where the stretch starts, unless that is at the top.
        """
        declared = folded(self.conventions.time_column)
        candidates = []
        for k in columns:
            unit = stamps.unit_in("".join(stated_units[k : k + 1])) or stamps.unit_in(header[k])
            if folded(header[k]) == declared:
                unit = unit or self.conventions.time_unit
            candidates.append((header[k], cells(k), unit))
        if not (finest := stamps.finest_step(candidates)):
            self._check_order(place, candidates)
            return
        title, step = finest
        is_new, self.latest_place = place != self.latest_place, place
        place += f":{line}" if line else ""
        if self.rate:
            self._check_rate(place, title, step, self.rate)
        elif self.conventions.time_step and folded(title) == declared:
            self._check_step(place, step, float(self.conventions.time_step), "the rules say")
        elif self.steps and is_new:
            self._check_like_first(place, step, self.steps[0][1])
        self.steps.append(finest)
        self.first_place = self.first_place or place

    def found(self) -> Fraction | None:
        """The rate of the recordings so far, if they state it or their stamps show it."""
        if self.rate:
            return Fraction(str(self.rate))
        steps = [step for _, step in self.steps]
        if len({step.unit for step in steps}) != 1 or not steps[0].unit:
            return None
        settled = settled_step(steps)
        return (
            rounded(1 / (settled * float(units.SECONDS[steps[0].unit])), steps) if settled else None
        )

    def _check_order(self, place: str, candidates: Sequence[tuple[str, Any, str]]) -> None:
        for title, column, unit in candidates if self.stream else ():
            if stamps.runs_backwards(column, unit):
                raise LnnError(
                    f"{place}: the times in its column '{title}' fall, so its newest row comes "
                    "first. Reverse the rows, or remove that column if it holds no time stamps."
                )

    def _check_rate(self, place: str, title: str, step: StampStep, rate: float) -> None:
        if fitting_units(step, rate):
            return
        if step.unit:
            cause = (
                f"by its column '{title}' it has {_figure(step.rate(step.unit))} samples a second"
            )
        else:
            cause = (
                f"its column '{title}' rises by {step.steady:.4g} a row, which is "
                f"{_figure(step.rate('s'))} samples a second if that is in s, or "
                f"{_figure(step.rate('ms'))} in ms"
            )
        raise self._other_rate(place, cause)

    def _check_like_first(self, place: str, step: StampStep, first: StampStep) -> None:
        if first.unit == step.unit and not step.fits(first.overall, RATE_TOLERANCE + first.doubt):
            source = f"those of {self.first_place} by"
            self._check_step(place, step, first.steady, source, first.doubt)

    def _check_step(
        self, place: str, step: StampStep, expected: float, source: str, doubt: float = 0
    ) -> None:
        if not step.fits(expected, RATE_TOLERANCE + doubt):
            raise LnnError(
                f"{place}: it has another rate: its times rise by {step.steady:.4g} a row, and "
                f"{source} {expected:.4g}. Leave it out. {_RESAMPLE}"
            )

    def _other_rate(self, place: str, cause: str) -> LnnError:
        return LnnError(
            f"{place}: {cause}, and {self.source} is {self.rate:,.10g}. "
            f"Correct the rate, or leave it out. {_RESAMPLE}"
        )


def _figure(rate: float) -> str:
    return f"{float(f'{rate:.4g}'):,.10g}"


def span_of_rates(lowest: float, highest: float) -> str:
    return f"{_figure(lowest)} to {_figure(highest)}"


def fitting_units(step: StampStep, rate: float) -> list[str]:
    """The units in which some stamps could be, if their rows come at a rate."""
    possible = [step.unit] if step.unit else list(units.SECONDS)
    return [u for u in possible if step.fits(1 / (rate * float(units.SECONDS[u])), RATE_TOLERANCE)]


def settled_step(steps: Sequence[StampStep]) -> float | None:
    """The step that the stamps of some recordings plainly show, or None if it is in doubt."""
    weights = [step.rows for step in steps]
    steady = float(np.average([step.steady for step in steps], weights=weights))
    even = [step.overall <= step.steady * (1 + 3 * RATE_TOLERANCE) for step in steps]
    if np.average(even, weights=weights) < 0.5:
        return None  # The long steps may be gaps, or the pauses between bursts of rows.
    return steady if all(step.fits(steady, RATE_TOLERANCE) for step in steps) else None


def rounded(value: float, steps: Sequence[StampStep]) -> Fraction:
    """A rate or a step, with no more digits than the stamps can show."""
    doubt = float(np.mean([step.doubt for step in steps])) / len(steps) ** 0.5
    return spelling.shortest(value, value * min(max(doubt, 1e-5), RATE_TOLERANCE / 5))
