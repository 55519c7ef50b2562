"""A network as integer units. Every choice of a range, a step or a weight's precision is here.

With `bits` bits, a value's step is its spread (four deviations either way) over `2**bits`, and the
rounding of its weights adds as much error again. Both hold on the typical examples and on those
from all over the declared ranges. The steps are powers of two, so rescaling is a shift.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lnn_hw.errors import LnnError
from lnn_hw.importers.integer.forests import ForestThresholds, QuantisedForest
from lnn_hw.importers.integer.timing import SignalTiming
from lnn_hw.importers.source import SourceHead
from lnn_hw.importers.symbolic import network as real
from lnn_hw.importers.symbolic.network import (
    AffineExpression,
    ImportedNetwork,
    NetworkSignal,
    ValueStatistics,
)
from lnn_hw.importers.symbolic.rounding import common_factor
from lnn_hw.importers.symbolic.values import NEGLIGIBLE
from lnn_hw.model.network import extend, trace
from lnn_hw.model.quantise import round_with_feedback
from lnn_hw.model.tracer import Tracer
from lnn_hw.model.units.basic import (
    Combine,
    LNeuron,
    Ramp,
    Recent,
    Sum,
    Unit,
)
from lnn_hw.model.units.imported import Tick
from lnn_hw.model.units.neurons import Knots, Neuron, Saturation
from lnn_hw.model.units.recurrent import drive_steps, gated_cell
from lnn_hw.rules.fields import Field
from lnn_hw.rules.limits import MAX_TRUTH_BITS
from lnn_hw.rules.structure import unused

# A value is exact up to this many times the most that it reached on any example. Its proven range
# is nearly always less, and then it never saturates. In a deep network that range explodes.
HEADROOM = 16
# A value that hardly moves on the typical rows is taken to move by this share of its wide spread.
LEAST_SPREAD = 1 / 256
# Beyond this many weights, a few hundred examples say too little about how the inputs are related.
MAX_FEEDBACK_INPUTS = 1024
# From this many bits on, a curve's table goes twice as far.
LONG_TAIL_BITS = 14
# From this many bits on, a quantised model keeps its own weights and rounds just as it did.
EXACT_BITS = 8
# No sum is computed more finely than this share of the step of its result. Without that floor,
# weights that have decayed to nearly nothing would ask for any number of bits.
FINEST_SHARE = 2.0**-10


class ScaledSignal(NamedTuple):
    """An integer signal, and the worth of one step of it."""

    name: str
    step: float


@dataclass(frozen=True)
class _RoundedForm:
    """An affine expression with rounded weights.

    The weights apply to the codes of the signals in `names`, and are multiples of `unit`.
    """

    names: list[str]
    weights: NDArray[np.float64]
    bias: float
    unit: float

    def integer_weights(self, unit: float) -> dict[str, int]:
        weights = defaultdict[str, int](int)
        for name, weight in zip(self.names, (self.weights / unit).tolist(), strict=True):
            weights[name] += round(weight)
        return {name: weight for name, weight in weights.items() if weight}

    def in_steps(self, step: float) -> tuple[dict[str, int], int, int]:
        """The weights, bias and shift of a sum that gives the nearest number of steps."""
        unit = min(self.unit, step)
        shift = round(math.log2(step / unit))
        return self.integer_weights(unit), math.floor((self.bias + step / 2) / unit), shift


def power_of_two(value: float) -> float:
    return 2.0 ** round(math.log2(value))


def _spreads(extent: NDArray | ValueStatistics, least: NDArray | float) -> NDArray[np.float64]:
    """The typical and the wide deviation, as the first axis."""
    _, typical, wide, _ = np.asarray(extent).T
    wide = np.maximum(np.maximum(wide, typical * LEAST_SPREAD), least)
    return np.array([np.maximum(typical, wide * LEAST_SPREAD), wide])


class Quantiser:
    """A converter of a real-valued network to integer units, at one number of bits.

    It writes the units that the `heads` need after the given `units`, which compute the readings.

    `forests` holds each forest's thresholds, by signal, since those do not depend on the bits.
    """

    def __init__(
        self,
        network: ImportedNetwork,
        heads: Sequence[SourceHead],
        inputs: Sequence[Field],
        units: Sequence[Unit],
        taken: Iterable[str],
        forests: dict[int, ForestThresholds],
        bits: int,
    ) -> None:
        self.network, self.forests, self.bits = network, forests, bits
        self.units, self.taken = list(units), {*taken, *(unit.name for unit in units)}
        self.extents = np.array([signal.extent for signal in network.signals])
        self.steps = np.ones(len(network.signals))
        self.names: dict[tuple[int, int], str] = {}
        self.states: dict[int, list[list[ScaledSignal]]] = {}
        self.quantised_forests: dict[int, QuantisedForest] = {}
        self.features: dict[int, dict[int, ScaledSignal]] = {}
        self.counts = defaultdict[str, int](int)
        self.ticks: dict[tuple[int, int], str] = {}
        self._tracer, self._traced, self.stem = trace(inputs, []), 0, ""
        self.timing = SignalTiming(network, [form for head in heads for form in head.scores])
        for number, forms in self.timing.forms.items():
            signal = network.signals[number]
            self.stem = "layer " + signal.layer.split("'")[1] if "'" in signal.layer else "layer"
            if code := self._signal(number, signal, forms):
                self._delay(number, code)
        self.heads = {head.output.name: list(map(self.timing.final, head.scores)) for head in heads}

    def fresh(self, stem: str = "") -> str:
        stem = stem or self.stem
        self.counts[stem] += 1
        self.taken.add(name := unused(f"{stem} {self.counts[stem]}", self.taken))
        return name

    def add(self, unit: Unit) -> str:
        self.units.append(unit)
        return unit.name

    def result(self, head: SourceHead) -> tuple[str, ...]:
        """A number's code, or a score for each declared label, of which the highest wins."""
        forms = self.heads[head.output.name]
        if not head.codes:
            return (self.add(Sum(self.fresh("estimate"), *self._terms(forms[0], 1))),)
        # Any common scale will do. This one keeps scores exact that only add up whole signals.
        sizes = (np.abs(f.weights * self.steps[f.signals]).max(initial=0) for f in forms)
        largest = max(sizes) or 1
        forms = [form.scaled(1 / largest) for form in forms]
        step = max((self._resolution(f).min() for f in forms if len(f.signals)), default=0)
        rounded = [self._rounded(form, step) for form in forms]
        unit = min(score.unit for score in rounded)
        # Rounded up, so that a score beats the first exactly where its real value does.
        biases = [math.ceil((score.bias - rounded[0].bias) / unit - 1e-6) for score in rounded]
        sums = [score.integer_weights(unit) for score in rounded]
        common = math.gcd(*(w for weights in sums for w in weights.values())) or 1
        common = common if len(sums) == 2 else math.gcd(common, *biases)
        # Where the declared order is not the source's, the low bits let its first class win a tie.
        room = 1 if head.codes == sorted(head.codes) else 1 << (len(sums) - 1).bit_length()
        scores = {}
        for place, (code, weights, bias) in enumerate(zip(head.codes, sums, biases, strict=True)):
            weights = {name: weight // common * room for name, weight in weights.items()}
            bias = -(-bias // common) * room - place % room
            scores[code] = self.add(Sum(self.fresh("score"), weights, bias))
        labels = range(len(head.output.labels))
        if len(scores) < len(labels):
            g = self._tracing()
            least = min(g.range(g.names[name]).lo for name in scores.values())
            scores = (
                dict.fromkeys(labels, self.add(Sum(self.fresh("score"), {}, least - 1))) | scores
            )
        return tuple(scores[label] for label in labels)

    def _delay(self, number: int, code: ScaledSignal) -> None:
        """Adds a signal's delay lines, which shift only on the samples on which it is needed."""
        (period, phase), names = self.timing.ticks(number), {0: code.name}
        self.steps[number] = code.step
        for delay in sorted(self.timing.delays[number]):
            if (ticks := -(-delay // period)) not in names:
                self.taken.add(name := unused(f"{code.name} ago {delay}", self.taken))
                when = self._tick(period, phase)
                names[ticks] = self.add(Recent(name, "ago", code.name, ticks, when or 1))
            self.names[number, delay] = names[ticks]

    def _signal(
        self, number: int, signal: NetworkSignal, forms: Sequence[AffineExpression]
    ) -> ScaledSignal | None:
        match op := signal.op:
            case real.InputSignal():
                return ScaledSignal(op.name, float(op.step))
            case real.Clip():
                return self._clipped(forms[0], op)
            case real.SmoothFunction():
                knots, step, worth = _knots(op, self.bits)
                terms = self._terms(forms[0], step)
                return ScaledSignal(self.add(Neuron(self.fresh(), *terms, knots)), worth)
            case real.Round() if self.bits < EXACT_BITS:
                return self._clipped(forms[0], real.Clip(op.least, op.most))
            case real.Round():
                return self._requantised(forms[0], op)
            case real.LookupSignal():
                terms, knots = self._terms(forms[0], 1), Knots(op.least, 0, op.values)
                return ScaledSignal(self.add(Neuron(self.fresh(), *terms, knots)), 1)
            case real.Positive():
                rounded = self._rounded(forms[0], 0)
                # The bias is rounded up, so that the sum is at least 1 where the form is positive.
                terms = (
                    rounded.integer_weights(rounded.unit),
                    math.ceil(rounded.bias / rounded.unit),
                    0,
                )
                return ScaledSignal(self.add(Neuron(self.fresh(), *terms, Saturation(0, 1))), 1)
            case real.Greatest():
                names, step = self._on_common_step(forms)
                return ScaledSignal(self.add(Combine(self.fresh(), "max", names)), step)
            case real.Product():
                a, b = map(self._factor, forms)
                return ScaledSignal(
                    self.add(Combine(self.fresh(), "*", (a.name, b.name))), a.step * b.step
                )
            case real.TapReduction():
                return self._tap_reduction(number, op, forms[0])
            case real.Logic():
                return self._logic(op, forms)
            case real.RecurrentCell():
                self.states[number] = self._cell(op, forms)
            case real.HiddenState():
                return self.states[forms[0].signals[0]][op.step][op.place]
            case real.Turns():
                return self._turns(forms)
            case real.Forest():
                forest = self.forests[number]
                self.features[number] = features = {
                    k: self._feature(forms[k]) for k in forest.features
                }
                self.quantised_forests[number] = forest.quantise(
                    features, self.bits, self.fresh, self.add
                )
            case real.Vote():
                quantised_forests = self.quantised_forests[forms[0].signals[0]]
                return ScaledSignal(quantised_forests.sums[op.column], quantised_forests.step)
            case real.Softmax():
                raise LnnError(
                    f"{signal.layer} is a softmax, which can only be the last layer of a label's "
                    "scores. Remove it."
                )
        return None

    def taps(self, form: AffineExpression) -> list[str]:
        pairs = zip(form.signals.tolist(), form.delays.tolist(), strict=True)
        return [self.names[pair] for pair in pairs]

    def _resolution(self, form: AffineExpression) -> NDArray[np.float64]:
        """The error that a form may have, on typical examples and on wide ones."""
        least = np.abs(form.weights * self.steps[form.signals]).max(initial=0) / 64
        least = max(least, abs(form.bias) * NEGLIGIBLE) if least else abs(form.bias) / 64
        return 8 * _spreads(form.extent, least or 1) / 2**self.bits

    def _terms(self, form: AffineExpression, step: float) -> tuple[dict[str, int], int, int]:
        """The weights, bias and shift of a sum that gives a form in some steps."""
        return self._rounded(form, step).in_steps(step)

    def _rounded(self, form: AffineExpression, step: float) -> _RoundedForm:
        """Rounds a form's weights. `step` is the step of its result, or 0 if that has none."""
        if not len(form.signals):
            return _RoundedForm(
                [], form.weights, form.bias, 1.0 if not form.bias else 2.0**-self.bits
            )
        steps, extents = self.steps[form.signals], self.extents[form.signals]
        exact = form.weights * steps
        # A neuron that was silent on every example may still fire.
        least = np.maximum(extents[:, 3] * LEAST_SPREAD, np.abs(steps) / 2)
        spreads = _spreads(extents, least) / np.abs(steps)
        # Each weight may add an equal share of the error, but none is finer than one grid for all.
        allowed = np.maximum(self._resolution(form), step * FINEST_SHARE)
        per_weight = (allowed[:, None] / spreads).min(0) / math.sqrt(len(exact))
        even = (allowed / np.linalg.norm(spreads, axis=1)).min()
        grids, weights = 2.0 ** np.log2(np.maximum(per_weight, even)).round(), exact
        if form.taps is not None and 2 < len(exact) <= MAX_FEEDBACK_INPUTS:
            factors, sizes = self.network.gptq_factors(form.taps), np.abs(grids / steps).tolist()
            weights = steps * round_with_feedback(
                form.weights, factors, lambda k, weight: round(weight / sizes[k]) * sizes[k]
            )
        weights = (weights / grids).round() * grids
        # The bias takes up what the rounding changes on average.
        bias = form.bias + float((exact - weights) @ (extents[:, 0] / steps))
        unit = grids[weights != 0].min(initial=grids.max())
        return _RoundedForm(self.taps(form), weights, bias, float(unit))

    def _clipped(self, form: AffineExpression, limits: real.Clip, step: float = 0) -> ScaledSignal:
        finest = min(self._resolution(form).min(), (limits.most - limits.least) / 2**self.bits)
        step = step or power_of_two(finest or 1)
        stated = [abs(end) for end in (limits.least, limits.most) if math.isfinite(end)]
        reach = 1 << math.ceil(max([HEADROOM * form.extent.reach, *stated]) / step).bit_length()
        ends = round(max(limits.least / step, -reach)), round(min(limits.most / step, reach - 1))
        return ScaledSignal(
            self.add(Neuron(self.fresh(), *self._terms(form, step), Saturation(*ends))), step
        )

    def _requantised(self, form: AffineExpression, op: real.Round) -> ScaledSignal:
        """Rounds a form as a quantised model does: small integer weights, then one multiplier."""
        steps, names = self.steps[form.signals], self.taps(form)
        exact, means = form.weights * steps, self.extents[form.signals, 0] / steps
        if len(names) > 2 and (factor := common_factor(exact)):
            integers = _RoundedForm(names, exact, 0, factor).integer_weights(factor)
            names, means = (
                [self.add(Sum(self.fresh(), integers))],
                np.array([exact @ means / factor]),
            )
            exact = np.array([factor])
        grid = power_of_two(np.abs(exact).max(initial=FINEST_SHARE**2)) / 2 ** (self.bits + 2)
        weights = (exact / grid).round() * grid
        bias = form.bias + float((exact - weights) @ means) + grid / 2
        terms = _without_zero_bits(*_RoundedForm(names, weights, bias, grid).in_steps(1))
        return ScaledSignal(
            self.add(Neuron(self.fresh(), *terms, Saturation(op.least, op.most))), 1
        )

    def _on_common_step(self, forms: Sequence[AffineExpression]) -> tuple[tuple[str, ...], float]:
        """Returns a signal for each form, and the step that all those signals share."""
        if all(len(form.signals) == 1 and not form.bias for form in forms):
            worths = {float(form.weights[0] * self.steps[form.signals[0]]) for form in forms}
            are_rounded = all(
                isinstance(self.network.signals[f.signals[0]].op, real.Round) for f in forms
            )
            if are_rounded and len(worths) == 1 and min(worths) > 0:
                return tuple(self.taps(form)[0] for form in forms), worths.pop()
        step = power_of_two(min(self._resolution(form).min() for form in forms))
        return tuple(self._clipped(form, real.Clip(), step).name for form in forms), step

    def _factor(self, form: AffineExpression) -> ScaledSignal:
        if len(form.signals) == 1 and not form.bias:
            step = float(form.weights[0] * self.steps[form.signals[0]])
            if 8 * abs(step) >= self._resolution(form).min():
                return ScaledSignal(self.taps(form)[0], step)
        return self._clipped(form, real.Clip())

    def _feature(self, form: AffineExpression) -> ScaledSignal:
        """Returns the signal that a forest compares. A single reading is its unscaled code."""
        if len(form.signals) == 1:
            return ScaledSignal(self.taps(form)[0], 0)
        return self._clipped(form, real.Clip())

    def _tracing(self) -> Tracer:
        for unit in self.units[self._traced :]:
            extend(self._tracer, unit)
        self._traced = len(self.units)
        return self._tracer

    def _logic(self, op: real.Logic, forms: Sequence[AffineExpression]) -> ScaledSignal:
        """An L-neuron as a plain gate, or as a blend of an `and` and an `or` (equation 11)."""
        alpha = min(max(op.alpha, 0), 1)
        gates = {self._gate(op, forms, z): w for z, w in ((1, alpha), (0, 1 - alpha)) if w}
        trues = {name: self._tracing().truths[name].true for name in gates}
        if len(gates) == 1:
            ((name, true),) = trues.items()
            return ScaledSignal(name, 1 / true)
        shift = min(self.bits, MAX_TRUTH_BITS) + 1
        one = 1 << self.bits + shift
        weights = {name: round(share * one / trues[name]) for name, share in gates.items()}
        return ScaledSignal(
            self.add(Sum(self.fresh(), weights, 1 << shift - 1, shift)), 2.0**-self.bits
        )

    def _gate(self, op: real.Logic, forms: Sequence[AffineExpression], z: int) -> str:
        """The `and` of an L-neuron's conditioned inputs if `z` is 1, or else their `or`."""
        literals = []
        for form, n in zip(forms, np.clip(op.n, 0, 1).tolist(), strict=True):
            if n in (0, 1):
                literals.append((self._truth(form), Fraction(n)))
            elif n != 0.5:
                # For a given `n` and `z`, variable conditioning (equation 5) is a straight line.
                line = form.scaled((1 - 2 * n) ** 3)
                bias = line.bias + (1 - 2 * n) ** 2 * n + 4 * n * (1 - n) * z
                literals.append((self._truth(replace(line, bias=bias)), Fraction(0)))
        return self.add(LNeuron(self.fresh(), tuple(literals), Fraction(z)))

    def _truth(self, form: AffineExpression) -> str:
        if len(form.signals) == 1 and form.weights[0] == 1 and not form.bias:
            source, (name,) = self.network.signals[form.signals[0]], self.taps(form)
            if name in self._tracing().truths:
                return name
            if source.op == real.Clip(0, 1) and not form.delays[0]:
                form = source.forms[0]
        bits = min(self.bits, MAX_TRUTH_BITS)
        terms = self._terms(form.scaled((1 << bits) - 1), 1)
        return self.add(Ramp(self.fresh(), self.add(Sum(self.fresh(), *terms)), 1, 0, 0, bits))

    def _tick(self, period: int, phase: int) -> str | None:
        if period > 1 and (key := (period, phase % period)) not in self.ticks:
            self.ticks[key] = self.add(Tick(self.fresh("tick"), *key))
        return self.ticks.get((period, phase % period))

    def _tap_reduction(
        self, number: int, run: real.TapReduction, form: AffineExpression
    ) -> ScaledSignal:
        taps, step, op = self.taps(form), self.steps[form.signals[0]], run.op
        if step < 0 and op != "sum":
            op = "min" if op == "max" else "max"
        if len(taps) == 1:
            when = self._tick(run.spacing, self.timing.ticks(number)[1])
            return ScaledSignal(
                self.add(Recent(self.fresh(), op, taps[0], run.count, when or 1)), step
            )
        if op == "sum":
            return ScaledSignal(self.add(Sum(self.fresh(), dict(Counter(taps)))), step)
        return ScaledSignal(self.add(Combine(self.fresh(), op, tuple(taps))), step)

    def _cell(
        self, op: real.RecurrentCell, forms: Sequence[AffineExpression]
    ) -> list[list[ScaledSignal]]:
        steps = drive_steps(op.kind, op.weights.shape[1], self.bits)
        drives = [
            tuple(
                self.add(Sum(self.fresh(), *self._terms(form, step)))
                for form, step in zip(forms[start:], steps, strict=False)
            )
            for start in range(0, len(forms), len(steps))
        ]
        endless = op.schedule and not op.schedule.turns
        memory = max(op.steps, self.network.longest if endless else 0)
        cell = gated_cell(
            self.fresh(), op.kind, drives, op.weights, op.biases, self.bits, memory, op.start
        )
        self.taken.update(name for names in cell.states for name in names)
        if loop := op.schedule:
            start = loop.turn * self.network.every - 1 - loop.lead
            restart = self._tick(loop.turns * self.network.every, start) if loop.turns else None
            cell = replace(cell, looped=True, restart=restart, when=self._tick(loop.spacing, start))
        self.add(cell)
        return [[ScaledSignal(name, 2.0**-self.bits) for name in names] for names in cell.states]

    def _turns(self, forms: Sequence[AffineExpression]) -> ScaledSignal:
        """Returns a signal that takes each form in turn, for one decision each."""
        every, gated = self.network.every, []
        for turn, form in enumerate(forms, 1):
            due = str(self._tick(len(forms) * every, turn * every - 1))
            gated.append(self.add(Combine(self.fresh(), "*", (due, *self.taps(form)))))
        step = self.steps[forms[0].signals[0]]
        top = self._tracing().range(self._tracer.names[gated[0]])
        return ScaledSignal(
            self.add(Neuron(self.fresh(), dict.fromkeys(gated, 1), 0, 0, Saturation(*top))), step
        )


def _without_zero_bits(
    weights: dict[str, int], bias: int, shift: int
) -> tuple[dict[str, int], int, int]:
    """The same shifted sum, without the low bits that are zero in every weight."""
    idle = math.gcd(1 << shift, *weights.values()).bit_length() - 1
    return {name: weight >> idle for name, weight in weights.items()}, bias >> idle, shift - idle


@cache
def _knots(curve: real.SmoothFunction, bits: int) -> tuple[Knots, float, float]:
    """A curve in integers, and the worth of one step of its argument and of its value."""
    step = curve.reach / 2**bits
    worth = step * curve.slope
    # In fine steps, a sigmoid still rises by several of them beyond its reach.
    span = 2 if bits >= LONG_TAIL_BITS else 1
    return Knots.of(lambda x: curve.function(x * step) / worth, bits + 1, span), step, worth
