"""Writes what was learned as `normal` lines, and as a rule that excuses a stream's start."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lnn_hw.learn.learners.anomaly.prototypes import GRAIN, Prototypes
from lnn_hw.model.normal import DISTANCE, LEARN, learns, spelled_with_ends
from lnn_hw.rules import spelling
from lnn_hw.rules.fields import Field
from lnn_hw.rules.parser import parse_learned
from lnn_hw.rules.printer import to_text
from lnn_hw.rules.structure import names_in, unused
from lnn_hw.rules.theory import Theory

# Rounding moves the end of a range by at most this share of its width, and only outward.
ROUNDING = 0.01
# The names of the two conditions by which the start of a stream is judged.
SETTLED, HEALTHY_START = "windows_full", "like_a_healthy_start"
# How the name of the distance to one prototype starts.
PROTOTYPE = "distance_to_prototype"


class Limits(NamedTuple):
    """The lowest and the highest reading of an input that may be normal."""

    field: Field
    least: Fraction
    most: Fraction


def with_exact_steps(theory: Theory) -> Theory:
    """The theory with the steps that its inputs get once a `normal` line reads them.

    Rows must be read in those steps, or their codes would mean other numbers to the detector.
    """
    free = [f.name for f in theory.inputs if f.kind == "number" and f.grid == "default"]
    if not free:
        return theory
    facts = " and ".join(f"{spelling.name(name)} > 0" for name in free)
    name = unused("facts", names_in(theory) | theory.reserved())
    return replace(theory, inputs=_extended(theory, [f"{name} = {facts}"]).inputs)


def without_normal(theory: Theory) -> Theory:
    """The theory without its `normal` lines, its prototypes and its excuse for a stream's start.

    A line or a quantity that something else reads stays, as a plain definition.
    """
    if not theory.normal:
        return theory
    anomalies = {output.name for output in theory.outputs if output.anomaly}
    rules = tuple(
        rule
        for rule in theory.rules
        if not (rule.output in anomalies and rule.label == "0")
        or SETTLED not in theory.sources([rule.condition])
    )
    theory, learned = replace(theory, rules=rules), {*theory.normal, SETTLED, HEALTHY_START}
    others = [name for name, sign in theory.signals.items() if sign.named and name not in learned]
    roots = [line.condition for line in theory.conclusions] + [theory.due]
    values = [formula.value for formula in theory.formulas]
    distances = theory.reads(DISTANCE)
    generated = {
        DISTANCE,
        *distances,
        *(name for distance in distances for name in theory.reads(distance)),
    }
    if not all(name.startswith(PROTOTYPE) for name in distances):  # The user wrote it.
        generated = set()
    user_quantities = [name for name in theory.quantities if name not in generated]
    read = theory.sources([*roots, theory.events.restart, *values, *user_quantities, *others])
    quantities = {name: quantity for name, quantity in theory.quantities.items() if name in read}
    signals = {name: signal for name, signal in theory.signals.items() if name in read}
    return replace(theory, quantities=quantities, signals=signals, normal=())


def settling(theory: Theory, output: Field, span: int, tests: Sequence[str] = ()) -> Theory:
    """Excuses the first results of a stream, whose windows reach back before its start.

    They are excused only if they pass the `tests` of a healthy start, or while the chip learns.
    """
    if span <= theory.every:
        return theory
    taken = names_in(theory) | theory.reserved()
    settled, healthy = unused(SETTLED, taken), unused(HEALTHY_START, taken)
    lines, excused = [f"{settled} = true for {span}"], f"not {settled}"
    if tests:
        lines.append(f"{healthy} = {' and '.join(tests)}")
        excused += f" and ({healthy} or {LEARN})" if learns(theory) else f" and {healthy}"
    return _extended(theory, [*lines, f"if {excused} then not {spelling.name(output.name)}"])


def with_prototypes(theory: Theory, names: list[str], prototypes: Prototypes) -> Theory:
    """The theory with the coordinates, the distance to each prototype, and the least of those."""
    taken, lines = names_in(theory) | theory.reserved(), list[str]()

    def define(title: str, text: str) -> str:
        taken.add(name := unused(title, taken))
        lines.append(f"{spelling.name(name)} = {text}")
        return spelling.name(name)

    coordinates = []
    for row, offset in zip(prototypes.weights, prototypes.offsets, strict=True):
        used = np.flatnonzero(row)[::-1]
        terms = " ".join(_term(Fraction(str(row[k])), names[k]) for k in used).removeprefix("+ ")
        text = f"round({_less(terms, offset)}, {GRAIN})"
        coordinates.append(define(f"{names[used[0]]}_whitened", text))
    distances = []
    for number, centre in enumerate(prototypes.centres, 1):
        gaps = (f"abs({_less(*pair)})" for pair in zip(coordinates, centre, strict=True))
        distances.append(define(f"{PROTOTYPE}_{number}", " + ".join(gaps)))
    define(DISTANCE, f"min({', '.join(distances)})")
    return _extended(theory, lines)


def _less(text: str, amount: float) -> str:
    """The text of an expression minus an `amount`."""
    sign = "-" if amount >= 0 else "+"
    return f"{text} {sign} {spelling.number(Fraction(abs(amount)))}" if amount else text


def with_normal(theory: Theory, titles: list[str], lines: list[list[str]]) -> Theory:
    """The theory with a `normal` line for each list of conditions. Equal titles get numbers."""
    texts, taken = [], names_in(theory) | theory.reserved()
    for k, (title, tests) in enumerate(zip(titles, lines, strict=True)):
        if len(titles) == 1:
            title = "healthy"
        elif titles.count(title) > 1:
            title += f"_{titles[:k].count(title) + 1}"
        taken.add(title := unused(title, taken))
        texts.append(f"normal {spelling.name(title)} = {' and '.join(tests or ['true'])}")
    return _extended(theory, texts)


def _extended(theory: Theory, lines: list[str]) -> Theory:
    return parse_learned("\n".join([to_text(theory), *lines]))


def ranges(
    names: list[str], weights: NDArray, ends: NDArray, limits: Mapping[str, Limits]
) -> Iterator[str]:
    """A condition for each row of `weights`. The first rows are the named signals themselves.

    The range of an input stays within its `limits`.
    """
    ends = np.where(np.isinf(ends), 0, ends)  # A distance has no lower end but zero.
    widths, middles = ends[1] - ends[0], ends.mean(0)
    for k, row in enumerate(weights):
        used = sorted(np.flatnonzero(row), key=lambda j: row[j] != 1)
        rounded = {
            j: spelling.shortest(row[j], min(ROUNDING * widths[k] / widths[j], 0.1 * abs(row[j])))
            for j in used
        }
        shift = sum((weight - row[j]) * middles[j] for j, weight in rounded.items())
        slack = ROUNDING * widths[k] / 2
        low = spelling.shortest(ends[0, k] + shift - slack, slack)
        high = spelling.shortest(ends[1, k] + shift + slack, slack)
        terms = " ".join(_term(weight, names[j]) for j, weight in rounded.items())
        if k < len(names) and names[k] == DISTANCE:
            low = Fraction(0)
        if k < len(names) and names[k] in limits:
            field, least, most = limits[names[k]]
            low, high = min(max(low, least), most), max(min(high, most), least)
            terms = spelled_with_ends(field, low, high)
        yield f"{terms.removeprefix('+ ')} in {spelling.number(low)} .. {spelling.number(high)}"


def labels_among(listed: list[Field], seen: Sequence[NDArray]) -> list[str]:
    """The conditions that keep each of the `listed` inputs to the codes that were `seen`."""
    return [*filter(None, map(_among, listed, seen))]


def _term(weight: Fraction, name: str) -> str:
    factor = f"{spelling.number(abs(weight))} * " if abs(weight) != 1 else ""
    return f"{'+' if weight > 0 else '-'} {factor}{spelling.name(name)}"


def _among(field: Field, seen: NDArray) -> str:
    """The condition that an input has one of the codes `seen`, or "" if all were seen."""
    name = spelling.name(field.name)
    if len(seen) == len(field.labels):
        return ""
    if field.kind == "bit":
        return name if seen[0] else f"not {name}"
    return "(" + " or ".join(f"{name} is {spelling.label(field.labels[k])}" for k in seen) + ")"
