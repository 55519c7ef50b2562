"""Names the signals of a model that mean something to its user, and gives their values in units."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from lnn_hw.errors import LnnError
from lnn_hw.learn.frontend.wording import describe_feature
from lnn_hw.model.compiler.knowledge import compiled_signals
from lnn_hw.model.compiler.quantities import Quantities
from lnn_hw.model.network import Model
from lnn_hw.model.normal import DISTANCE
from lnn_hw.model.splice import Head, chained, read_by
from lnn_hw.rules.elements import (
    Concept,
    Feature,
    Latch,
    Lately,
    Literal,
    Previous,
    Quantity,
    ShapeMembership,
    Tunable,
    Was,
    parts,
)
from lnn_hw.rules.fields import Field
from lnn_hw.rules.parser import theory_of
from lnn_hw.rules.phrases import Phrases
from lnn_hw.rules.structure import names_in
from lnn_hw.rules.theory import Theory

# A feature whose description is longer than this goes by its name, if it has one.
LONGEST_TEXT = 80
_WITH_PAST = Lately | Latch | Was
_BASES = {"ln": np.e, "log10": 10.0}


@dataclass(frozen=True)
class NamedFeature:
    """A signal of a model that an engineer can read: an input, a quantity or a condition.

    Attributes:
        name: That of its unit in the model.
        text: What it measures.
        signals: The inputs that it is made from.
        offset: Its value is `offset + step * code`, or a `base` to that power if it has one.
        labels: Those of an input that has them.
        is_condition: Whether its value is a truth, from 0 to 1.
        quantity: Its formula, where it has one.
        meaning: What it measures, if the `text` is only its name.
    """

    name: str
    text: str
    signals: tuple[str, ...]
    unit: str = ""
    offset: float = 0.0
    step: float = 1.0
    base: float | None = None
    labels: tuple[str, ...] = ()
    is_condition: bool = False
    quantity: Quantity | None = None
    meaning: str = ""

    @property
    def parts(self) -> tuple[str, ...]:
        """The signals of the model from which `values` are computed."""
        return (self.name,)

    def values(self, codes: NDArray) -> NDArray[np.float64]:
        """Its value for each row of the codes of its `parts`."""
        values = self.offset + self.step * codes[:, 0]
        return values if self.base is None else self.base**values

    def shown(self, value: float, with_unit: bool = True, digits: int = 3) -> str:
        if self.labels:
            return self.labels[min(max(round(value), 0), len(self.labels) - 1)]
        text = amount(value, digits)
        if self.unit == "%":
            return f"{text}%"
        return f"{text} {self.unit}" if self.unit and with_unit else text


def amount(value: float, digits: int = 3) -> str:
    """A value to so many digits, or whole where it has more before the point."""
    return f"{value:.0f}" if 10**digits - 1 < abs(value) < 1e9 else f"{value + 0.0:.{digits}g}"


def contrasted(feature: NamedFeature, first: float, second: float) -> tuple[str, str]:
    """Two values with the digits that tell them apart. Only the first has the unit."""
    digits = next((k for k in (3, 4) if amount(first, k) != amount(second, k)), 5)
    return feature.shown(first, digits=digits), feature.shown(second, False, digits)


def named_features(model: Model) -> dict[str, NamedFeature]:
    """By the name of its unit, each signal that the model's rules give a meaning.

    Units are matched by what they compute, since a head may read one under another name.
    """
    by_unit = {field.name: named_input(field) for field in model.inputs}
    theories, written_names = [theory_of(model)], names_written(model)
    if model.written not in ("", model.learned):
        theories.append(theory_of(model, written=True))
    for theory in filter(_computes_features, theories):
        with suppress(LnnError):  # Rules that left something to training may not compile alone.
            compiled = compiled_signals(theory)
            features = [f for f in _of_theory(theory, compiled, written_names) if f]
            ours = Head(model.units, tuple(unit.name for unit in model.units))
            theirs = Head(tuple(compiled.units), tuple(feature.name for feature in features))
            firsts = chained(model.inputs, [ours, theirs])[1] if features else []
            meanings = dict(zip(firsts[len(ours.scores) :][::-1], features[::-1], strict=True))
            for name, first in zip(ours.scores, firsts, strict=False):
                if first in meanings:
                    by_unit.setdefault(name, replace(meanings[first], name=name))
    return by_unit


def _computes_features(theory: Theory) -> bool:
    """Whether rules do more than test inputs. Those of a large forest need not be compiled."""
    if theory.quantities:
        return True
    return any(isinstance(part, Feature | Previous | _WITH_PAST) for part in theory.parts())


def names_written(model: Model) -> set[str]:
    """The names in the user's own rule file."""
    return names_in(theory_of(model, written=True)) if model.written else set()


def named_input(field: Field) -> NamedFeature:
    feature = NamedFeature(field.name, field.name, (field.name,), quantity=field.name)
    if field.kind == "number":
        return replace(feature, unit=field.unit, offset=float(field.low), step=float(field.step))
    if field.kind == "bit":
        return replace(feature, is_condition=True)
    return replace(feature, labels=field.labels)


def _of_theory(
    theory: Theory, compiled: Quantities, written_names: set[str]
) -> Iterator[NamedFeature | None]:
    """Named quantities, then those that are written inline, then conditions that have a past."""
    for name, quantity in theory.quantities.items():
        if not isinstance(quantity, Tunable):
            yield _of_quantity(theory, compiled, name, name in written_names)
    tests = {k: s for k, s in theory.signals.items() if isinstance(s, Concept | ShapeMembership)}
    inline = {test.quantity: None for test in tests.values() if _has_features(test.quantity)}
    inline |= {part: None for part in theory.parts() if isinstance(part, Feature | Previous)}
    for quantity in inline:
        yield _of_quantity(theory, compiled, quantity, False)
    units, phrases = {unit.name: unit for unit in compiled.units}, Phrases(theory)
    for name, signal in theory.signals.items():
        is_opaque = isinstance(signal, _WITH_PAST)
        if name in tests and any(map(_has_features, theory.inside([name]))):
            # An exact comparison of a root or a ratio never computes the quantity itself.
            source = compiled.scaled(tests[name].quantity, name).name
            is_opaque = source not in read_by([units[name]], [name])
        if is_opaque:
            text = phrases.condition(theory.tripping(Literal(name)))
            step = 1 / compiled.tracer.truths[name].true
            signals = inputs_of(theory, name) or (text,)
            yield NamedFeature(name, text, signals, step=step, is_condition=True)


def _has_features(root: object) -> bool:
    return any(isinstance(part, Feature) for part in parts(root))


def _of_quantity(
    theory: Theory, compiled: Quantities, quantity: Quantity, is_written: bool
) -> NamedFeature | None:
    """The feature of a quantity, or None for a constant."""
    if isinstance(quantity, Fraction) or not compiled.linear(quantity, "feature").terms:
        return None
    scaled, named = (
        compiled.scaled(quantity, "feature"),
        named_quantity(theory, quantity, is_written),
    )
    return replace(named, name=scaled.name, offset=float(scaled.offset), step=float(scaled.step))


def named_quantity(theory: Theory, quantity: Quantity, is_written: bool) -> NamedFeature:
    """A quantity in words. One that `is_written` goes by the name that the user gave it."""
    words, base, meaning = describe_feature(theory, quantity), None, ""
    # A window that two parts share is said once.
    shared_window = r"( over [\w. ]+?| from [\w. ]+? ago)( relative to .*\1)$"
    text, unit = re.sub(shared_window, r"\2", words.text), words.unit
    formula = theory.quantities.get(quantity, quantity) if isinstance(quantity, str) else quantity
    kind, _, inner = unit.partition(" ")
    is_logarithm = isinstance(formula, Feature) and formula.op in ("log", "log10")
    # A sum whose words spell out its logarithms keeps its value as a logarithm too.
    is_ratio = inner == "ratio" and f"{kind}(" not in text
    if kind in _BASES and (is_logarithm or is_ratio) and not is_written:
        text, base = text.removeprefix("logarithm of "), _BASES[kind]
        unit = "times" if inner == "ratio" else inner
    if isinstance(quantity, str) and is_written:
        text = quantity
    elif quantity == DISTANCE:
        text, unit = "distance from the nearest healthy prototype", ""
    elif isinstance(quantity, str) and len(text) > LONGEST_TEXT:
        text, meaning = quantity, text
    signals = inputs_of(theory, quantity) or (text,)
    return NamedFeature(text, text, signals, unit, base=base, quantity=formula, meaning=meaning)


def inputs_of(theory: Theory, root: Quantity | Literal) -> tuple[str, ...]:
    read = theory.sources([root])
    return tuple(field.name for field in theory.inputs if field.name in read)
