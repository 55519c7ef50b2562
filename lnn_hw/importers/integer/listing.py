"""An imported model in the rule language, as far as it is made of trees or is linear."""

import math
import re
from collections.abc import Iterator, Mapping
from fractions import Fraction
from itertools import combinations

import numpy as np

from lnn_hw.importers.integer.forests import ForestThresholds, Leaf, Node, SplitTest, TreeSplit
from lnn_hw.importers.integer.quantise import Quantiser
from lnn_hw.importers.integer.translation import Quantised
from lnn_hw.importers.source import SourceHead
from lnn_hw.importers.symbolic.network import AffineExpression, ImportedNetwork, InputSignal
from lnn_hw.rules import limits, spelling, units
from lnn_hw.rules.printer import to_text
from lnn_hw.rules.structure import names_in, unused
from lnn_hw.rules.theory import Theory

APART = "trees.rules"
_TOKEN = re.compile(r"[\w.]+|[<>+]=|\S")


def listing(
    theory: Theory, title: str, outputs: Mapping[str, Quantised], remark: str = ""
) -> tuple[str, str]:
    """The learned rules, and the whole listing if it is beyond the limits of a rule file.

    `outputs` holds those that the imported model decides. The `theory` has the rules of any others.
    """
    translation = next(iter(outputs.values())).translation
    feed = translation.feed
    title = title.partition(" in ")[0]
    opening = f"Imported from {'an' if title[0] in 'OX' else 'a'} {title}"
    opening += "." if feed.hybrid else f", which reads {feed}."
    if remark:
        opening += f"\n{remark}"
    writer = _ListingWriter(theory, translation.network)
    by_output = [
        None if feed.hybrid else writer.output(head, quantised.quantiser)
        for name, quantised in outputs.items()
        for head in quantised.translation.heads
        if head.output.name == name
    ]
    if None in by_output:
        note = (
            "A network decides, within any `always` and `first` rules. `explain --dense` reads it."
        )
        return to_text(theory, header=f"{opening}\n{note}"), ""
    lines = [*writer.definitions.values(), *(line for rules in by_output for line in rules or ())]
    text = to_text(theory, header=opening) + "\n" + "\n".join(lines) + "\n"
    if (
        len(lines) + len(theory.conclusions) <= limits.MAX_RULES
        and len(text.encode()) <= limits.MAX_FILE_BYTES
        and len(_TOKEN.findall(text)) + text.count("\n") <= limits.MAX_TOKENS
    ):
        return text, ""
    note = f"Its {len(lines):,} rules are more than a rule file may hold. They are in {APART}."
    return to_text(theory, header=f"{opening}\n{note}"), text


class _ListingWriter:
    """A writer of the rules that state a linear model or a forest, one output at a time."""

    def __init__(self, theory: Theory, network: ImportedNetwork) -> None:
        self.network, self.taken = network, names_in(theory) | theory.reserved()
        self.inputs = {field.name: field for field in theory.inputs}
        self.quantities = theory.quantities
        # A weight beside units such as V and mV would be refused as a doubtful conversion.
        declared = {field.unit for field in (*theory.inputs, *theory.outputs) if field.unit}
        changes = (units.conversion(*pair) for pair in combinations(declared, 2))
        self.unitless = "1 * " if any(c not in (None, (1, 0)) for c in changes) else ""
        self.definitions: dict[object, str] = {}
        self._tests: dict[tuple[ForestThresholds, SplitTest], tuple[str, str]] = {}

    def output(self, head: SourceHead, quantiser: Quantiser) -> list[str] | None:
        read = [self.network.signals[k] for form in head.scores for k in form.signals]
        if all(isinstance(s.op, InputSignal) and self._is_number(s.op) for s in read):
            return list(self._linear(head))
        forest = head.forest(self.network)
        return None if forest is None else list(self._trees(head, quantiser, forest))

    def _is_number(self, reading: InputSignal) -> bool:
        """Whether the rule language can do arithmetic with it."""
        field = self.inputs.get(reading.title)
        return field.kind != "labels" if field else reading.title in self.quantities

    def _tap(self, signal: int, delay: int) -> tuple[InputSignal, str]:
        reading = self.network.signals[signal].op
        assert isinstance(reading, InputSignal)
        name, field = spelling.name(reading.title), self.inputs.get(reading.title)
        if delay and field and field.kind == "bit":
            name = _as_number(name)
        return reading, f"{name} ago {delay}" if delay else name

    def _sum(self, form: AffineExpression, factor: float = 1, constant: float = 0) -> str:
        terms, constant = [], constant + form.bias * factor
        for signal, delay, weight in zip(
            form.signals, form.delays, form.weights * factor, strict=True
        ):
            reading, text = self._tap(signal, delay)
            terms.append(f"{weight:.7g} * {self.unitless}{text}")
            constant -= weight * float(reading.offset)
        return " + ".join([*terms, f"{constant:.7g}"]).replace("+ -", "- ")

    def _defined(self, stem: str, form: AffineExpression) -> str:
        if form not in self.definitions:
            self.taken.add(name := unused(re.sub(r"\W", "_", stem), self.taken))
            self.definitions[form] = f"{spelling.name(name)} = {self._sum(form)}"
        return self.definitions[form].partition(" = ")[0]

    def _conclusion(self, head: SourceHead, code: int) -> str:
        name = spelling.name(head.output.name)
        if head.output.kind == "bit":
            return name if code else f"not {name}"
        return f"{name} is {spelling.label(head.output.labels[code])}"

    def _linear(self, head: SourceHead) -> Iterator[str]:
        output = head.output
        if not head.codes:
            value = self._sum(head.scores[0], float(output.step), float(output.low))
            yield f"otherwise {spelling.name(output.name)} is {value}"
            return
        names = [
            self._defined(f"{output.name}_score_{output.labels[code]}", form)
            if len(form.signals)
            else f"{form.bias:.7g}"
            for code, form in zip(head.codes, head.scores, strict=True)
        ]
        for k, code in enumerate(head.codes[1:], 1):
            wins = (
                f"{names[k]} {'>' if n < k else '>='} {name}"
                for n, name in enumerate(names)
                if n != k
            )
            yield f"if {' and '.join(wins)} then {self._conclusion(head, code)}"
        yield f"otherwise {self._conclusion(head, head.codes[0])}"

    def _trees(self, head: SourceHead, quantiser: Quantiser, number: int) -> Iterator[str]:
        forest, rounded = quantiser.forests[number], quantiser.quantised_forests[number]
        # What one step of each column adds to each score.
        worth = head.votes(self.network, len(rounded.biases)) * rounded.step
        biases = rounded.biases @ worth + [form.bias for form in head.scores]
        output, name = head.output, spelling.name(head.output.name)
        if head.codes:
            point = np.abs(worth).max() or 1
            worth, biases = worth / point, biases / point
            yield f"# A point is {point:.4g} of the source's score."
        else:
            worth, biases = (
                worth * float(output.step),
                biases * float(output.step) + float(output.low),
            )
        trees = [(worth[k : k + _width(node)], node) for k, node in rounded.trees]
        trees = [(tree_worth, node) for tree_worth, node in trees if tree_worth.any()]
        if head.codes and len(trees) == 1:
            for condition, leaf in self._paths(forest, trees[0][1], {}, {}):
                code = head.codes[(leaf @ trees[0][0] + biases).round(6).argmax()]
                yield f"if {condition} then {self._conclusion(head, code)}"
            return
        labels = [spelling.label(output.labels[code]) + " " for code in head.codes] or [""]
        if head.codes != sorted(head.codes) or 0 < len(head.codes) < len(output.labels):
            # The source's first class wins a tie, and a label that it lacks never wins.
            lowest = sum(np.abs(tree_worth).max() * 2.0**quantiser.bits for tree_worth, _ in trees)
            biases += (
                math.ceil(lowest - biases.min()) if len(head.codes) < len(output.labels) else 0
            )
            biases += np.arange(len(biases), 0, -1) / 1000

        def points(amounts: np.ndarray) -> str:
            pairs = zip(labels, amounts.round(6 if head.codes else 12).tolist(), strict=True)
            return ", ".join(f"{label}{amount:.12g}" for label, amount in pairs if amount)

        if head.output.kind == "bit" and head.codes == [0, 1] and not worth[:, 0].any():
            labels = ["0 ", ""]
        yield f"{name} += {points(biases) or labels[-1] + '0'}"
        for tree_worth, node in trees:
            for condition, leaf in self._paths(forest, node, {}, {}):
                if amounts := points(leaf @ tree_worth):
                    yield f"if {condition} then {name} += {amounts}"

    def _paths(
        self, forest: ForestThresholds, node: Node, low: dict[int, str], high: dict[int, str]
    ) -> Iterator[tuple[str, Leaf]]:
        """Each leaf and its condition. A later test of a feature is tighter than an earlier one."""
        if not isinstance(node, TreeSplit):
            tests = (side[k] for k in sorted({*low, *high}) for side in (low, high) if k in side)
            yield " and ".join(tests), node
            return
        if (forest, node.test) not in self._tests:
            self._tests[forest, node.test] = self._test(forest, node.test)
        no, yes = self._tests[forest, node.test]
        yield from self._paths(forest, node.no, low, high | {node.test.feature: no})
        yield from self._paths(forest, node.yes, low | {node.test.feature: yes}, high)

    def _test(self, forest: ForestThresholds, test: SplitTest) -> tuple[str, str]:
        """A test's two sides, with the source's own comparison and threshold in the user's unit."""
        form, (threshold, strict) = forest.forms[test.feature], forest.spelled[test]
        if not forest.readings[test.feature]:
            name = self._defined(f"feature_{test.feature + 1}", form)
            return _sides(name, str(np.float32(threshold)), strict)
        reading, name = self._tap(form.signals[0], form.delays[0])
        below, at = sorted(reading.offset + reading.step * int(test.at + k) for k in (-1, 0))
        if not self._is_number(reading):
            return self._labels(reading, int(form.delays[0]), int(test.at))
        strict ^= bool(form.weights[0] < 0)
        value = str(np.float32((threshold - form.bias) / form.weights[0] + float(reading.offset)))
        # Rounding to 32 bits can put a reading on the other side than exact arithmetic would.
        if not (below < Fraction(value) <= at if strict else below <= Fraction(value) < at):
            edge = at if strict else below
            value = f"{float(edge):.15g}"
            value = value if Fraction(value) == edge else f"{float(below + at) / 2:.15g}"
        low, high = _sides(name, value, strict)
        return (low, high) if reading.step > 0 else (high, low)

    def _labels(self, reading: InputSignal, delay: int, at: int) -> tuple[str, str]:
        """A test of a label's number, or of a condition's truth."""
        name, ago = spelling.name(reading.title), f" ago {delay}" if delay else ""
        if field := self.inputs.get(reading.title):
            tests = [f"{name} is {spelling.label(label)}" for label in field.labels]
            low, high = f"({' or '.join(tests[:at])})", f"({' or '.join(tests[at:])})"
            return _sides(_as_number(high) + ago, "0.5", True) if delay else (low, high)
        number = _as_number(name) + ago if delay else f"mean({name} over 1)"
        return _sides(number, f"{(at - 0.5) * float(reading.step):.6g}", True)


def _as_number(condition: str) -> str:
    """Returns a condition as a number that, like a tap, has its first value before the stream."""
    return f"(1 - mean((not {condition}) over 1))"


def _sides(name: str, value: str, strict: bool) -> tuple[str, str]:
    value = value.removesuffix(".0")
    return (
        (f"{name} < {value}", f"{name} >= {value}")
        if strict
        else (f"{name} <= {value}", f"{name} > {value}")
    )


def _width(node: Node) -> int:
    return _width(node.no) if isinstance(node, TreeSplit) else len(node)
