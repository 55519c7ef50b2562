"""The last unit of each output: its beliefs, its points, and what overrides them."""

from dataclasses import replace
from fractions import Fraction

from lnn_hw.model.compiler.linear import Linear, total
from lnn_hw.model.compiler.quantities import Quantities
from lnn_hw.model.units.basic import Allowed, Choice, Interlock
from lnn_hw.model.units.fuzzy import Number, Override
from lnn_hw.model.units.signals import Clamped
from lnn_hw.rules.elements import Formula, Literal
from lnn_hw.rules.fields import Field
from lnn_hw.rules.reserved import score, verdict
from lnn_hw.rules.theory import Theory

# A number's points are added to within one part in this many of a code, before rounding.
POINTS_SLACK = 256


def choice(q: Quantities, theory: Theory, output: Field) -> Choice:
    """The unit that chooses an output's label. If the output has points, appends its scores."""
    rules = [(rule, rule.condition) for rule in theory.rules if rule.output == output.name]
    codes = {label: code for code, label in enumerate(output.labels)}
    interlocks = tuple(
        Interlock(*q.deciding(test), codes[r.label]) for r, test in rules if test and r.always
    )
    firsts = tuple(Interlock(*test, codes[r.label]) for r, test in rules if test and r.first)
    allowed = tuple(
        Allowed(*q.deciding(lock.condition), tuple(codes[label] for label in lock.labels))
        for lock in theory.restrictions
        if lock.output == output.name
    )
    scores = [verdict(output, label) for label in output.labels]
    if points := _points(q, theory, output):
        believed = bool(theory.beliefs(output))
        sums = {
            score(output, label): total(
                q.linear(Literal(name), name).times(believed), *points.get(label, [])
            )
            for label, name in zip(output.labels, scores, strict=True)
        }
        units, _ = q.together(list(sums.values()), output.name)
        scores = [q.append(replace(unit, name=k)) for k, unit in zip(sums, units, strict=True)]
    return Choice(output.name, tuple(scores), interlocks, firsts, allowed)


def number(q: Quantities, theory: Theory, output: Field, believed: Number) -> Number:
    """Adds the points and the `first` rules to a number as its beliefs and bounds decide it."""
    source = believed.source
    if points := _points(q, theory, output):
        codes = total(Linear({source: Fraction(1)}), total(*points[""]).times(1 / output.step))
        source = q.rounded(codes, score(output), slack=POINTS_SLACK)
    firsts = (r.condition for r in theory.estimates if r.output == output.name and r.first)
    first_overrides = (
        Override("is", believed.source, test) for test in dict.fromkeys(firsts) if test
    )
    return replace(believed, source=source, overrides=(*believed.overrides, *first_overrides))


def formula(q: Quantities, line: Formula) -> Field:
    """Appends the output of a formula: the nearest code to its value, within its range."""
    output = line.output
    codes = q.linear(line.value, output.name).plus(-output.low).times(1 / output.step)
    nearest = q.part(q.rounding(codes, slack=POINTS_SLACK), output.name)
    q.append(Clamped(output.name, nearest, 0, output.top))
    return output


def _points(q: Quantities, theory: Theory, output: Field) -> dict[str, list[Linear]]:
    points: dict[str, list[Linear]] = {}
    for line in theory.points:
        if line.output == output.name:
            truth = q.linear(line.condition or Fraction(1), output.name)
            for label, amount in line.amounts:
                points.setdefault(label, []).append(truth.times(amount))
    return points
