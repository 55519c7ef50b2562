"""Seeded random rule files, integer models and input codes."""

import random
from dataclasses import replace
from fractions import Fraction

import numpy as np

from lnn_hw.model.compiler.knowledge import compile_knowledge
from lnn_hw.model.network import trace
from lnn_hw.model.units.basic import LNeuron, Sum
from lnn_hw.model.units.neurons import Knots, Neuron
from lnn_hw.rules.parser import parse

AWKWARD_NAMES = ["wire", "clk", "Temp °C", "a b", "a_b", "*/", 'say "hi"', "温度", "int", "if"]
AWKWARD_LABELS = ["low", "Sharp-Turn", "=SUM(A1)", "<b>", "2", "a b", "not"]


def quote(text):
    return '"' + text.replace('"', '\\"') + '"'


def random_rules(seed, *, numbers=False, time=False, small=False, signals=False):
    """The text of a rule file. `numbers` adds a numeric output, and `time` windows.

    `signals` adds features, memory, events, groups and a tunable.
    A `small` one has at most 12 bits of input.
    """
    return _Writer(random.Random(seed), numbers, time, small, signals).text()


def random_model(seed, **options):
    """The model of `random_rules`, with fractional L-neurons and dense layers on top."""
    text = random_rules(seed, **options)
    theory, rng = parse(text), random.Random(seed)
    knowledge = compile_knowledge(theory)
    units = list(knowledge.units)
    truths = list(trace(theory.inputs, units).truths)
    for k in range(rng.randint(0, 2)):
        literals = [(name, Fraction(rng.randint(0, 8), 8)) for name in _some(rng, truths, 3)]
        units.append(LNeuron(f"soft {k}", tuple(literals), Fraction(rng.randint(0, 4), 4)))
        truths.append(f"soft {k}")
    sources = [field.name for field in theory.inputs] + _some(rng, truths[::-1][:4], 3)
    for layer in range(rng.randint(1, 2)):
        g = trace(theory.inputs, units)
        neurons = [_neuron(rng, g, f"n{layer}.{k}", sources) for k in range(rng.randint(1, 3))]
        units += neurons
        sources = [neuron.name for neuron in neurons] + _some(rng, truths, 2)
    for choice in knowledge.choices:
        scores = [
            Sum(f"score {verdict}", _weights(rng, [*sources, verdict]), rng.randint(-20, 20))
            for verdict in choice.scores
        ]
        units += [*scores, replace(choice, scores=tuple(score.name for score in scores))]
    for number in knowledge.numbers:
        weights = _weights(rng, sources) | {number.source: 8}
        units.append(Sum(f"{number.name} total", weights, 4, 3))
        units.append(replace(number, source=units[-1].name))
    return knowledge.model(theory, units, text, text)


def random_codes(fields, rows, seed=0):
    """Any bit patterns of the ports, with many at the ends of each range."""
    rng = np.random.default_rng(seed)
    columns = [
        np.where(
            rng.random(rows) < 0.2,
            rng.choice([0, field.top], rows),
            rng.integers(0, 1 << field.width, rows),
        )
        for field in fields
    ]
    return np.stack(columns, 1)


def _some(rng, items, most):
    return rng.sample(items, rng.randint(1, min(most, len(items))))


def _weights(rng, names):
    return {name: rng.randint(-40, 40) for name in names}


def _neuron(rng, g, name, sources):
    weights = _weights(rng, sources)
    least, most = g.range(g.scaled_sum(weights, 0, 0))
    half, top = 1 << rng.randint(1, 5), (1 << rng.randint(1, 6)) - 1
    shift = max(0, (most - least).bit_length() - half.bit_length() - 1)
    table = tuple(round(top / (1 + np.exp(-4 * k / half))) for k in range(-half, half))
    return Neuron(name, weights, -(least + most) // 2, shift, Knots(-half, 0, table))


class _Writer:
    def __init__(self, rng, numbers, time, small, signals):
        self.signals = signals
        self.rng, self.numbers, self.time, self.small = rng, numbers, time, small
        self.names = iter(map(quote, rng.sample(AWKWARD_NAMES, len(AWKWARD_NAMES))))
        self.ranges, self.truths, self.lines = {}, [], []

    def text(self):
        rng = self.rng
        for _ in range(rng.randint(1, 2 if self.small else 3)):
            self.number_input()
        if self.signals:
            self.lines += ["rate 100 Hz", "tunable knob = 1 in 0 .. 3 step 0.25"]
            self.ranges["knob"] = 0, 3
        if rng.random() < 0.7:
            self.truths.append(next(self.names))
            self.lines.append(f"input {self.truths[-1]}: bit")
        if rng.random() < 0.5:
            labels = [quote(label) for label in rng.sample(AWKWARD_LABELS, 3)]
            self.lines.append(f"input grade: {' | '.join(labels)}")
            self.truths += [f"grade is {labels[0]}", f"grade is not {labels[2]}"]
        if rng.random() < 0.5:
            text, *span = self.quantity(2)
            self.lines.append(f"derived = {text}")
            self.ranges["derived"] = span
        for k in range(rng.randint(1, 3)):
            self.lines.append(f"{rng.choice(['', '', 'fixed '])}c{k} = {self.condition(1)}")
            self.truths.append(f"c{k}")
        for _ in range(rng.choice([1, 1, 2])):
            self.label_output()
        if self.numbers:
            self.number_output()
        if self.signals and rng.random() < 0.5:
            self.lines.append(
                rng.choice(["every recording up to 99", f"decide when {self.test()}"])
            )
        elif self.time and rng.random() < 0.3:
            self.lines.append(f"every {rng.randint(2, 5)}")
        return "\n".join(self.lines) + "\n"

    def number_input(self):
        rng, name = self.rng, next(self.names)
        low, size = rng.choice([0, 0, -5, 2.5, -40]), rng.choice([1, 3, 10])
        grids = [f"bits {rng.randint(2, 4)}", f"step {size / 10}"]
        grid = rng.choice(grids if self.small else [*grids, "", "", f"step {size / 100}"])
        self.lines.append(f"input {name}: {low} .. {low + size} {rng.choice(['', 'V'])} {grid}")
        self.ranges[name] = low, low + size

    def quantity(self, depth):
        """Its text, and roughly its range."""
        rng = self.rng
        if not depth or rng.random() < 0.4:
            name = rng.choice(list(self.ranges))
            return name, *self.ranges[name]
        (a, a0, a1), (b, b0, b1) = self.quantity(depth - 1), self.quantity(0)
        products = [x * y for x in (a0, a1) for y in (b0, b1)]
        options = [
            (f"({a} + {b})", a0 + b0, a1 + b1),
            (f"({a} - {b} + 1)", a0 - b1 + 1, a1 - b0 + 1),
            (f"({a} * {b})", min(products), max(products)),
            (f"(-{a} * 1.5)", -1.5 * a1, -1.5 * a0),
            (f"({a} / 3)", a0 / 3, a1 / 3),
            (f"abs({a} - {(a0 + a1) / 2:.2f})", 0, (a1 - a0) / 2),
            (f"min({a}, {b})", min(a0, b0), min(a1, b1)),
            (f"max({a}, {b}, 0)", max(a0, b0, 0), max(a1, b1, 0)),
        ]
        if self.time and rng.random() < 0.6:
            n = rng.choice([2, 4, 8])
            options = [(f"{op}({a} over {n + 1})", a0, a1) for op in ("mean", "min", "max")]
            options += [
                (f"{op}({a} over {n})", (a0 - a1) / 2, (a1 - a0) / 2) for op in ("change", "haar")
            ]
            options += [(f"ema({a} over {n})", a0, a1), (f"({a} ago {n - 1})", a0, a1)]
            options.append((f"sum({a} over 3)", 3 * a0, 3 * a1))
        if self.signals and rng.random() < 0.5:
            half, top = (a1 - a0) / 2, max(-a0, a1, 1)
            options = [
                (f"lowpass({a}, 20 Hz)", a0, a1),
                (f"bandpass({a}, 10 Hz .. 30 Hz)", -half, half),
                (
                    f"(highpass(decimate({a}, 2), 9 Hz) + 0 * {next(iter(self.ranges))})",
                    -half,
                    half,
                ),
                (f"log(rms({a} over 4))", -1, np.log(top)),
                (f"std({a} over 5)", 0, half),
                (f"mean({a} over recording)", a0, a1),
                (f"({a} / {b})", -2, 2),
                (f"crossings({a} - {a0 + half:.2f} over 6)", 0, 4),
            ]
        return rng.choice(options)

    def points(self, low, high, count):
        return sorted(round(self.rng.uniform(low, high), 2) for _ in range(count))

    def shape(self, low, high):
        (a, b, c, d), width = self.points(low, high, 4), round((high - low) / 5 + 0.01, 2)
        return self.rng.choice(
            [
                f"triangle({a - width:.2f}, {b}, {d + width:.2f})",
                f"trapezoid({a}, {a}, {c}, {d + width:.2f})",
                f"points({a}: 1, {b}: 0.4, {d}: 0.7)",
                f"gaussian({b}, {width})",
                f"bell({c}, {width}, 2)",
                f"sigmoid({b}, {self.rng.choice([-4, 4]) / width:.3g})",
            ]
        )

    def test(self):
        rng = self.rng
        if self.truths and rng.random() < 0.5:
            return rng.choice(self.truths)
        text, low, high = self.quantity(1)
        if self.numbers and rng.random() < 0.4:
            return f"{text} is {self.shape(low, high)} bits {rng.randint(4, 8)}"
        a, b = self.points(low, high, 2)
        spread = f" +- {rng.uniform(0.05, 0.4) * (high - low):.2f}"
        soft = rng.choice(["", spread, f"{spread} bits {rng.randint(1, 8)}"])
        if rng.random() < 0.2:
            return f"{text} in {a} .. {b}{soft}"
        return f"{text} {rng.choice(['>', '>=', '<', '<='])} {rng.choice([a, b])}{soft}"

    def condition(self, depth):
        rng = self.rng
        if not depth or rng.random() < 0.25:
            return self.test()
        a, b, c = (f"({self.condition(depth - 1)})" for _ in range(3))
        count = f"{rng.choice(['at least', 'at most', 'exactly'])} {rng.randint(0, 3)}"
        options = [
            f"{a} and {b}",
            f"{a} or {b}",
            f"{a} and not {b} and {c}",
            f"not {a} or {b} or {c}",
        ]
        options += [
            f"{a} xor {b}",
            f"{a} implies {b}",
            f"{a} == {b}",
            f"{count} of ({a}, {b}, {c})",
        ]
        if self.numbers:
            options += [f"min({a}, not {b})", f"max({a}, {b}, {c})"]
        if self.time:
            options += [f"any({a} over 5)", f"all({a} over 2)", f"{a} ago 2 and {b}"]
            options.append(f"mean({a} over 6) > 0.4 +- 0.2")
        if self.signals and rng.random() < 0.5:
            options = [f"{a} for 2", f"{a} for 2 decisions", f"{a} until {b}", f"starts({a})"]
            options += [f"ends({a})", f"since({a}) > 2"]
        return rng.choice(options)

    def label_output(self):
        rng, name = self.rng, next(self.names)
        labels = [quote(label) for label in rng.sample(AWKWARD_LABELS, rng.randint(2, 4))]
        results = [f"{name} is {label}" for label in labels]
        if rng.random() < 0.5:
            labels, results = ["bit"], [name, name, f"not {name}"]
        self.lines.append(f"output {name}: {' | '.join(labels)}")
        for mode in ["if"] * rng.randint(1, 3) + _some(rng, ["fixed if", "always if", "if"], 1):
            self.lines.append(
                f"{mode} {self.condition(rng.randint(0, 2))} then {rng.choice(results)}"
            )
        if rng.random() < 0.5:
            self.lines.append(f"otherwise {rng.choice(results)}")
        if self.signals:
            earlier = f"{name} was {labels[0] if labels[1:] else 'true'}"
            self.lines.append(f"if {earlier} and {self.test()} then {results[-1]}")
            if labels[2:]:
                several = f"{name} is {labels[0]} | {labels[2]}"
                self.lines.append(f"{rng.choice(['always ', ''])}if {earlier} then {several}")

    def number_output(self):
        rng, shaped = self.rng, self.rng.random() < 0.5
        self.lines.append(f"output level: -10 .. 20 bits {rng.randint(4, 8)}")
        self.lines.append(
            f"infer level: implication {rng.choice(['min', 'product'])}, "
            f"aggregation {rng.choice(['max', 'max', 'sum', 'bounded sum', 'or'])}, "
            f"total {rng.choice(['average', 'average', 'sum'])}, default {rng.randint(-10, 20)}"
        )

        def value():
            if shaped:
                return self.shape(-10, 20)
            return rng.choice([f"{rng.randint(-10, 20)}", f"0.1 * {self.quantity(0)[0]} + 3"])

        for _ in range(rng.randint(1, 3)):
            weight = rng.choice(["", " weight 0.5", " weight 0.3"])
            self.lines.append(f"if {self.condition(1)} then level is {value()}{weight}")
        extras = [f"otherwise level is {value()}", "always level <= 15.5", "always level >= -7"]
        self.lines += _some(rng, [*extras, f"always if {self.test()} then level is 1"], 2)
