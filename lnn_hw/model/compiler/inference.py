"""Turns the rules for a numeric output into integer units: Sugeno and Mamdani inference."""

from collections import defaultdict
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

from lnn_hw.errors import LnnError
from lnn_hw.model.compiler.centroids import (
    cells_of,
    finest_cells,
    middles,
    preference,
    quantised,
    sampled,
)
from lnn_hw.model.compiler.linear import Linear, total
from lnn_hw.model.compiler.logarithms import Logarithms
from lnn_hw.model.compiler.quantities import Quantities
from lnn_hw.model.units.basic import AtLeast, Between, Combine, LNeuron, Ramp
from lnn_hw.model.units.defuzzifiers import Defuzzifier
from lnn_hw.model.units.fuzzy import Number, Override, Quotient, Zadeh
from lnn_hw.model.units.memory import Demanded
from lnn_hw.rules.elements import (
    DEFAULT_MEMBER_BITS,
    RECORDING,
    Bound,
    Estimate,
    Inference,
    Literal,
    Quantity,
)
from lnn_hw.rules.fields import BIT_LABELS, Field
from lnn_hw.rules.limits import MAX_FIELDS, MAX_MEMBER_BITS
from lnn_hw.rules.reserved import estimate, gap, silence
from lnn_hw.rules.shapes import Shape
from lnn_hw.rules.theory import FORMAT, Theory

# The ratios of rule weights are kept to nearly the bits of the strengths, within these bounds.
LEAST_WEIGHT_BITS, MOST_WEIGHT_BITS = 10, 16
# Faint strengths are doubled until the greatest is this many octaves below true. Rules that are
# joined by `or` or `bounded sum` must stay so weak that they still just add up.
HEADROOM = {"or": 8, "bounded sum": 8, "sum": 1, "max": 1}


class _Strength(NamedTuple):
    """The truth and the weight with which a rule, or a group of rules, fires."""

    truth: Literal
    weight: Fraction


def effective(theory: Theory, output: Field) -> list[Estimate]:
    """The rules for an output, except those with no weight or whose shape is out of range."""
    how = theory.inference.get(output.name, Inference())
    cells, least = finest_cells(output, how), 1e-12 if how.samples else 1e-3
    rules = (rule for rule in theory.estimates if rule.output == output.name and rule.weight)
    return [
        r for r in rules if not isinstance(r.value, Shape) or sampled(r.value, *cells).max() > least
    ]


def is_scaled_sum(how: Inference) -> bool:
    """Whether each shape acts as its area at its own centre, so that it needs no cells."""
    return (how.implication, how.aggregation, how.method) == ("product", "sum", "centroid")


def infer(
    q: Quantities, theory: Theory, output: Field, order: Callable[[Literal], Any]
) -> tuple[Number, Field | None]:
    """The output as the rules alone decide it, and the flag for where none fires, if one is needed.

    Appends the units up to `estimate(output)`. `order` sorts conditions by their meaning.
    """
    compiler = _InferenceCompiler(q, output, theory.inference.get(output.name, Inference()))
    rules = effective(theory, output)
    fired = [(_Strength(r.condition or Literal(silence(output)), r.weight), r.value) for r in rules]
    fired.sort(key=lambda pair: (order(pair[0].truth), pair[0].weight))
    source = fallback = compiler.code(theory.default(output))
    flag, overrides = None, []
    if not rules:
        _refuse_lines(theory, output)
    else:
        source = compiler.conclude(theory, fired)
        conditions = {rule.condition for rule in rules}
        if not any(c is None or ~c in conditions for c in conditions):
            q.append(Between(gap(output), compiler.firing, None, 0))
            place = MAX_FIELDS + output.position
            flag = Field(gap(output), gap(output), "bit", BIT_LABELS, position=place)
            overrides.append(Override("is", fallback, (gap(output), False)))
    q.append(Number(estimate(output), source, output.top, tuple(overrides)))
    bounds = (_override(compiler, theory, b) for b in theory.bounds if b.output == output.name)
    return Number(output.name, estimate(output), output.top, tuple(bounds)), flag


def _override(compiler: "_InferenceCompiler", theory: Theory, bound: Bound) -> Override:
    """The override by which an interlock sets or bounds a number.

    An interlock that has to wait for its result keeps the value that it tripped with.
    """
    q, guard = compiler.q, bound.condition
    code = compiler.code(bound.value, {"is": 0, "<=": -1, ">=": 1}[bound.op])
    if guard and theory.format == FORMAT and theory.holds_value(bound):
        period = None if theory.block == RECORDING else theory.block
        demand = Demanded("", bound.op, code, theory.tripping(guard), compiler.output.top, period)
        code = q.part(demand, compiler.owner)
    elif guard and guard in q.waiting and q.linear(bound.value, compiler.owner).terms:
        demand = Demanded("", bound.op, code, guard, compiler.output.top, q.waiting[guard])
        code = q.part(demand, compiler.owner)
    return Override(bound.op, code, q.deciding(guard) if guard else None)


def _refuse_lines(theory: Theory, output: Field) -> None:
    """Refuses an output that would be constant since its shapes have no width."""
    shapes = [r.value for r in theory.estimates if r.output == output.name and r.weight]
    if any(isinstance(s, Shape) and len({x for x, _ in s.corners()}) == 1 for s in shapes):
        raise LnnError(
            f"The shapes for '{output.name}' have no width, so they have no centre. "
            "Widen them, or conclude plain numbers in their place."
        )


class _InferenceCompiler:
    """A compiler of the units that infer one numeric output from its rules.

    Its public methods return the name of a signal that holds an output code. After `conclude`, the
    signal `firing` is zero where no rule fires.
    """

    def __init__(self, q: Quantities, output: Field, how: Inference) -> None:
        self.q, self.output, self.how, self.owner = q, output, how, estimate(output)
        self.firing = ""
        self.boost: str | None = None

    def conclude(self, theory: Theory, fired: list[tuple[_Strength, Any]]) -> str:
        shaped = isinstance(fired[0][1], Shape)
        aggregation = self.how.aggregation or ("max" if shaped else "or")
        strengths, logarithms = [strength for strength, _ in fired], None
        if self.how.strengths == "logarithmic" or self.how.cutoff:
            bits = min(self._bits(strengths) + HEADROOM[aggregation] - 1, MAX_MEMBER_BITS)
            logarithms = Logarithms(self.q, theory, self.output, strengths, bits)
            if shaped or self.how.total == "average":
                self.boost = logarithms.boost(HEADROOM[aggregation])
            strengths = [_Strength(x, Fraction(1)) for x in logarithms.truths(self.boost)]
        groups = defaultdict(list)
        for strength, (_, value) in zip(strengths, fired, strict=True):
            groups[value].append(strength)
        result = (self.mamdani if shaped else self.sugeno)(groups, aggregation)
        if logarithms:
            self.firing = logarithms.firing()
        return result

    def code(self, value: Quantity, side: int = 0) -> str:
        return self._coded(self.q.linear(value, self.owner), side)

    def sugeno(self, groups: dict[Any, list[_Strength]], aggregation: str) -> str:
        q = self.q
        if aggregation != "sum":
            groups = {value: [self._joined(group, aggregation)] for value, group in groups.items()}
        if self.how.total == "average":
            return self._average(groups)
        masses = {
            value: total(*(q.linear(s.truth, self.owner).times(s.weight) for s in group))
            for value, group in groups.items()
        }
        self.firing = self._integer_signal(
            total(*(self._codes(s.truth) for g in groups.values() for s in g))
        )
        terms = (
            q.product(w, q.linear(value, self.owner), self.owner) for value, w in masses.items()
        )
        return self._coded(total(*terms))

    def mamdani(self, groups: dict[Any, list[_Strength]], aggregation: Any) -> str:
        q, how = self.q, self.how
        if is_scaled_sum(how):
            return self._average(self._point_masses(groups))
        if aggregation == "max":
            groups = {shape: [self._joined(group, "max")] for shape, group in groups.items()}
        fired = [(shape, strength) for shape, group in groups.items() for strength in group]
        bits = self._bits([strength for _, strength in fired])
        names = tuple(self._weighted(strength, bits) for _, strength in fired)
        (low, high), cells = cells_of(groups, self.output, how)
        boost = self.boost if how.implication == "min" else None
        peaked = how.method not in ("centroid", "bisector")
        shapes, exponents = zip(
            *(
                quantised(shape, (low, high), cells, bits, peaked, bool(boost))
                for shape, _ in fired
            ),
            strict=True,
        )
        in_range = (name for name, shape in zip(names, shapes, strict=True) if any(shape))
        self.firing = self._integer_signal(
            total(*(self._codes(Literal(name)) for name in in_range))
        )
        key = preference(how.method, middles((low, high), cells))
        op: Any = how.method if key is None else "maximum"
        order = () if key is None else tuple(key.argsort(kind="stable").tolist())
        top = max(1, round((high - low) / self.output.step))
        implied = names, shapes, how.implication, aggregation, bits
        place = q.append(
            Defuzzifier(
                q.fresh(self.owner), *implied, top, op, order, boost, exponents if boost else ()
            )
        )
        if op in ("bisector", "maximum"):
            return self._coded(
                Linear({place: (high - low) / cells}, low + (high - low) / cells / 2)
            )
        return self._coded(Linear({place: (high - low) / top}, low))

    def _point_masses(self, groups: dict[Any, list[_Strength]]) -> dict[Any, list[_Strength]]:
        span, cells = finest_cells(self.output, self.how)
        points: dict[Fraction, list[_Strength]] = defaultdict(list)
        for shape, group in groups.items():
            y = sampled(shape, span, cells)
            centre = Fraction(y @ middles(span, cells) / y.sum())
            points[centre] += [_Strength(s.truth, s.weight * Fraction(y.sum())) for s in group]
        return points

    def _average(self, groups: dict[Any, list[_Strength]]) -> str:
        """The weighted average of the rules' values.

        Rules with the same value share a multiplier. A constant total weight needs no divider.
        """
        q, output = self.q, self.output
        code_weights = {
            s: s.weight / q.tracer.truths[s.truth.name].true for g in groups.values() for s in g
        }
        bits = min(max(LEAST_WEIGHT_BITS, self._bits([*code_weights]) - 2), MOST_WEIGHT_BITS)
        unit = _common_unit(set(code_weights.values()), bits)
        masses = {
            value: total(
                *(self._codes(s.truth).times(round(code_weights[s] / unit)) for s in group)
            )
            for value, group in groups.items()
        }
        denominator = total(*masses.values())
        self.firing = self._integer_signal(denominator)
        if len(groups) == 1:
            return self.code(*groups)
        terms = []
        for value, mass in masses.items():
            if isinstance(value, Fraction):
                terms.append(mass.times(round((value - output.low) / output.step)))
            else:
                factors = self._integer_signal(mass), self.code(value)
                product = q.append(Combine(q.fresh(self.owner), "*", factors))
                terms.append(Linear({product: Fraction(1)}))
        if not denominator.terms:
            return self._integer_signal(total(*terms).times(1 / denominator.constant))
        numerator = self._integer_signal(total(*terms))
        return q.append(Quotient(q.fresh(self.owner), numerator, self.firing, output.top))

    def _joined(self, group: list[_Strength], aggregation: str) -> _Strength:
        """One strength for the rules that share a conclusion."""
        if len(group) == 1:
            return group[0]
        literals: list[tuple[str, bool]] = [strength.truth for strength in group]
        if any(strength.weight != 1 for strength in group):
            literals = [(self._weighted(strength, self._bits(group)), False) for strength in group]
        name = self.q.fresh(self.owner)
        if aggregation == "max":
            self.q.append(Zadeh(name, "max", tuple(literals)))
        elif aggregation == "or":
            self.q.append(LNeuron(name, tuple((k, Fraction(n)) for k, n in literals), Fraction(0)))
        else:
            self.q.append(AtLeast(name, tuple(literals), 1))
        return _Strength(Literal(name), Fraction(1))

    def _weighted(self, strength: _Strength, bits: int) -> str:
        """A strength as one truth value, rounded up so that it fires wherever its rule does."""
        q, codes = self.q, self._codes(strength.truth)
        ratio = strength.weight * ((1 << bits) - 1) / q.tracer.truths[strength.truth.name].true
        shift = 0 if ratio.denominator == 1 else bits + 1
        gain = max(1, round(ratio * (1 << shift)))
        return q.append(
            Ramp(
                q.fresh(self.owner),
                self._integer_signal(codes),
                gain,
                (1 << shift) - 1,
                shift,
                bits,
            )
        )

    def _bits(self, strengths: list[_Strength]) -> int:
        truths = self.q.tracer.truths
        return max(DEFAULT_MEMBER_BITS, *(truths[s.truth.name].bits for s in strengths))

    def _codes(self, literal: Literal) -> Linear:
        return self.q.linear(literal, self.owner).times(self.q.tracer.truths[literal.name].true)

    def _integer_signal(self, value: Linear) -> str:
        return self.q.rounded(value, self.q.fresh(self.owner))

    def _coded(self, value: Linear, side: int = 0) -> str:
        codes = value.plus(-self.output.low).times(1 / self.output.step)
        return self.q.rounded(codes, self.q.fresh(self.owner), side)


def _common_unit(weights: set[Fraction], bits: int) -> Fraction:
    """The largest unit of which every weight is nearly a multiple."""
    least = min(weights)
    ratios, tolerance = [float(weight / least) for weight in weights], 2.0**-bits
    return next(
        least / k
        for k in range(1, (1 << bits) + 1)
        if all(abs(round(k * ratio) - k * ratio) <= k * ratio * tolerance for ratio in ratios)
    )
