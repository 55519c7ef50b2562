"""A trigger's settings, and the rules that they stand for."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Literal as OneOf

import numpy as np
from numpy.typing import NDArray

from lnn_hw.learn.events.trigger.bands import REGISTER_PRICE, Band, BandPass, smoothed
from lnn_hw.learn.events.writing import RuleWriter
from lnn_hw.rules.elements import Arithmetic, Concept, Feature, Gate, Lately, Literal, Quantity
from lnn_hw.rules.spelling import shortest
from lnn_hw.rules.theory import Theory

Polarity = OneOf["either", "up", "down"]
POLARITIES: tuple[Polarity, ...] = "either", "up", "down"
# The floor is at least so many steps of the level. Finer steps would only widen the hardware.
FLOOR_STEPS = 32


@dataclass(frozen=True)
class BandTerm:
    """A `band` of the input in a `column`. Its codes count `2**weight` times."""

    column: int
    band: Band
    weight: int = 0


@dataclass(frozen=True)
class TriggerLevel:
    """The signal that a trigger watches: a sum of rectified bands, in a moving average.

    The average is over `smoothing` samples. With the `polarity` "either", a band counts by its
    magnitude. With "up" or "down", only its swings in that direction count.
    """

    terms: tuple[BandTerm, ...]
    smoothing: int = 1
    polarity: Polarity = "either"

    @property
    def price(self) -> float:
        bands = sum(term.band.price + REGISTER_PRICE for term in self.terms)
        averaged = 1 if self.smoothing > 1 else 0
        # One polarity alone is no dearer, but it would miss an event of the other.
        one_sided = 0 if self.polarity == "either" else 2
        return bands + REGISTER_PRICE * (averaged + one_sided)

    def values(self, filtered: Callable[[int, Band], NDArray], bounds: NDArray) -> NDArray:
        """The level in codes, where `filtered` gives a band of a column."""
        total = None
        for term in self.terms:
            band = filtered(term.column, term.band)
            if self.polarity == "either":
                part = np.abs(band)
            else:
                part = np.maximum(band if self.polarity == "up" else -band, 0)
            if term.weight:
                part *= np.float32(2.0**term.weight)
            total = part if total is None else np.add(total, part, out=total)
        assert total is not None
        return smoothed(total, bounds, self.smoothing)

    def written(self, rules: RuleWriter, resolution: float) -> tuple[str, Fraction]:
        """Writes the level with a step of about `resolution` codes.

        Returns its name, and what a code is worth in its unit.
        """
        inputs = rules.theory.inputs
        code = inputs[self.terms[0].column].step
        step = Fraction(2) ** math.floor(math.log2(resolution))
        rectified: list[Quantity] = []
        for term in self.terms:
            field, weight = inputs[term.column], Fraction(2) ** term.weight
            band = term.band.quantity(field.name)
            if isinstance(band, Arithmetic):  # Moving averages have far more bits than are needed.
                band = Feature("round", band, None, (step / weight * field.step,))
            elif isinstance(term.band, BandPass) and self.smoothing > 1:
                # A filter's gain takes a multiplication, which is narrowest before the average.
                band = Feature("round", band, None, (field.step,))
            name = rules.quantity(f"{field.name}_band", band)
            part = _rectified(name, self.polarity)
            if weight * code != field.step or len({inputs[t.column].unit for t in self.terms}) > 1:
                part = Arithmetic("*", (weight * code / field.step, part))
            rectified.append(part)
        level = Arithmetic("+", tuple(rectified)) if rectified[1:] else rectified[0]
        if self.smoothing > 1:
            level = Feature("round", Feature("ema", level, self.smoothing), None, (step * code,))
        return rules.quantity("level", level), code


@dataclass(frozen=True)
class Picker:
    """The settings by which the peaks of a level are told from its other samples.

    A top is as high as the earlier peaks, which fade over `decay` samples. It is a peak if no other
    follows within `wait` samples, which is the dead time too. The threshold follows the level over
    `memory` samples.
    """

    level: TriggerLevel
    wait: int
    decay: int
    memory: int


@dataclass(frozen=True)
class TriggerThreshold:
    """The threshold of a trigger.

    A top must be above a `floor` in codes, and above `factor` times what the level `follows`.
    """

    floor: float
    follows: OneOf["ema", "peak"] | None = None
    factor: Fraction = Fraction(0)


@dataclass(frozen=True)
class Trigger:
    """All the settings of a trigger. Its events peak `lag` samples after their marks."""

    picker: Picker
    threshold: TriggerThreshold
    lag: int

    def written(self, theory: Theory, delay: int) -> Theory:
        """The theory in which a result is due `delay` samples after each peak."""
        rules, picker, threshold = RuleWriter(theory), self.picker, self.threshold
        level, code = picker.level.written(rules, threshold.floor / FLOOR_STEPS)
        floor = Fraction(threshold.floor) * code
        tests = [Concept(level, ">", shortest(floor, floor / 50))]
        if threshold.follows:
            followed = Feature(threshold.follows, level, picker.memory)
            limit = rules.quantity("threshold", Arithmetic("*", (threshold.factor, followed)))
            tests.append(Concept(Arithmetic("-", (level, limit)), ">", Fraction(0)))
        loud = rules.signal("loud", Gate("and", tuple(map(rules.part, tests))))
        lead = Arithmetic("-", (level, Feature("peak", level, picker.decay)))
        highest = rules.part(Concept(lead, ">=", Fraction(0)))
        top = rules.signal("top", Gate("and", (loud, highest)))
        due = rules.signal("event", rules.after(top, picker.wait))
        if (rest := delay - picker.wait) > 0:
            due = rules.part(_later(rules, due, rest, picker.wait))
        return replace(rules.theory, due=due)


def _later(rules: RuleWriter, event: Literal, samples: int, dead_time: int) -> Gate | Lately:
    """The signal that follows an event by so many samples.

    A counter is cheaper than a delay line, but only holds one event at a time.
    """
    return rules.after(event, samples) if samples <= dead_time else Lately("ago", event, samples)


def _rectified(band: str, polarity: Polarity) -> Quantity:
    if polarity == "either":
        return Arithmetic("abs", (band,))
    signed = band if polarity == "up" else Arithmetic("neg", (band,))
    return Arithmetic("max", (signed, Fraction(0)))
