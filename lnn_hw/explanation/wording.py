"""Puts the reason for one result into words, given the conditions that hold."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Generic, TypeVar

from lnn_hw.model.network import Model
from lnn_hw.model.splice import read_by
from lnn_hw.model.stored import advised, without_examples
from lnn_hw.model.units.basic import Choice, Unit
from lnn_hw.model.units.fuzzy import Number
from lnn_hw.model.units.imported import Tree
from lnn_hw.model.units.recurrent import Part
from lnn_hw.model.units.transitions import Transitions
from lnn_hw.rules.elements import Bound, Estimate, Gate, Literal, Points, Restriction, Rule
from lnn_hw.rules.fields import Field
from lnn_hw.rules.printer import Printer
from lnn_hw.rules.theory import Theory

Line = TypeVar("Line", Rule, Estimate, Restriction)


def causes(theory: Theory, condition: Literal) -> list[Literal]:
    """A condition and, if it is an `or` with no name, its branches."""
    gate = theory.signals.get(condition.name)
    if isinstance(gate, Gate) and gate.op == "or" and not (gate.named or condition.negated):
        return [condition, *gate.literals]
    return [condition]


class _Index(Generic[Line]):
    """Finds the lines that fire without a look at those that do not."""

    def __init__(self, lines: Sequence[Line]) -> None:
        self.lines: Sequence[Line] = lines
        self.places: dict[Literal | None, list[int]] = defaultdict(list)
        for place, line in enumerate(lines):
            self.places[line.condition].append(place)

    def fired(self, output: Field, true: set[Literal]) -> list[Line]:
        places = sorted(place for condition in true for place in self.places.get(condition, ()))
        return [self.lines[k] for k in places if self.lines[k].output == output.name]


class ReasonWording:
    """Puts the reasons for the results of one model into words.

    `theory` holds the learned rules of the `model`, and `ruled` decides by them alone. In each
    method, `true` holds the conditions that are over one half, and `points` the lines of points
    that count most.
    """

    def __init__(self, theory: Theory, model: Model, ruled: Model) -> None:
        self.theory, self.printer = theory, Printer(theory)
        self.rules, self.estimates = _Index(theory.rules), _Index(theory.estimates)
        self.restrictions = _Index(theory.restrictions)
        self.condition = cache(self.printer.condition)
        self.written = cache(lambda test: self.printer.believed(theory.tripping(test)))
        beliefs = [rule for rule in theory.rules if not (rule.always or rule.first)]
        estimates = [rule for rule in theory.estimates if not rule.first]
        self.believed = {(rule.output, rule.label) for rule in beliefs if rule.condition}
        self.fallbacks = {(rule.output, rule.label) for rule in beliefs if not rule.condition}
        self.defaulted = {rule.output for rule in estimates if rule.condition is None}
        self.scored = {line.output for line in theory.points}
        with_rules = self.scored | {rule.output for rule in beliefs} | {r.output for r in estimates}
        # By output: what decides where it has no rules, and otherwise what can overrule them.
        self.deciders, self.rivals = dict[str, str](), dict[str, str]()
        self.heads = heads = heads_of(without_examples(model), ruled)
        for output in theory.outputs:
            head, examples = heads.get(output.name, []), output == advised(model)
            self.rivals[output.name] = f"{rival(head)} or the examples" if examples else rival(head)
            if output.name in heads and output.name not in with_rules:
                trees = any(isinstance(unit, Tree) for unit in head)
                self.deciders[output.name] = "the trees decide" if trees else "the network decides"

    def label(
        self, output: Field, by_rules: int, decided: int, true: set[Literal], points: list[Points]
    ) -> str:
        """The reason for a label.

        `by_rules` is the code that the rules alone give, and `decided` the model's.
        """
        label = output.labels[decided if output.name in self.deciders else by_rules]
        text = self._ruling(output, label, true, points)
        if label != output.labels[decided]:
            return f"{self.rivals[output.name]}, overruling {label} ({text})"
        return text

    def fault(self, output: Field, decided: int, true: set[Literal]) -> str:
        """The reason for an anomaly's result if a rule of the user's gives it, and else empty."""
        label = output.labels[decided]
        ruled = any(rule.label == label for rule in self.rules.fired(output, true))
        return self._ruling(output, label, true, []) if ruled else ""

    def number(
        self,
        output: Field,
        moved: bool,
        true: set[Literal],
        some: set[Literal],
        points: list[Points],
        met: list[Bound],
    ) -> str:
        """The reason for a number.

        `some` holds the conditions above zero, and `met` the bounds that equal the result.
        """
        if bounded := self._bounding(output, met, true):
            return bounded
        first = any(rule.first for rule in self.estimates.fired(output, true))
        if output.name in self.deciders and not first:
            return self.deciders[output.name]
        reasons = [self._because(rule, some) for rule in self.estimates.fired(output, some)]
        if not reasons and output.name in self.defaulted:
            reasons = ["otherwise"]
        if not first:
            reasons += [f"{self._test(p)} ({float(p.amounts[0][1]):+.4g} if true)" for p in points]
        text = "; ".join(reasons) or "no rule fires"
        return f"{text}, corrected by the dense side" if moved else text

    def _ruling(self, output: Field, label: str, true: set[Literal], points: list[Points]) -> str:
        fired = self.rules.fired(output, true)
        if lock := next((rule for rule in fired if rule.always), None):
            return f"always if {self._because(lock, true)}"
        for_label = [rule for rule in fired if rule.label == label]
        if first := next((rule for rule in for_label if rule.first), None):
            reasons = [self._because(first, true)]
        else:
            reasons = [*(self._because(rule, true) for rule in for_label), *map(self._test, points)]
        limits = [
            self.printer.rule(lock)
            for lock in self.restrictions.fired(output, true)
            if not reasons or any(rule.label not in lock.labels for rule in fired)
        ]
        if not reasons and output.name in self.deciders:
            reasons = [self.deciders[output.name]]
        return "; ".join([*reasons, *limits]) or self._silence(output, label, bool(fired))

    def _silence(self, output: Field, label: str, others_fired: bool) -> str:
        if output.name in self.scored:
            return "no points favour another label enough"
        if (output.name, label) in self.fallbacks and not others_fired:
            return "no rule fires"
        if (output.name, label) in self.believed:
            return "no rule is over one half, and this label comes closest"
        return "the rules that fire are too weak" if others_fired else "no rule fires"

    def _bounding(self, output: Field, met: list[Bound], true: set[Literal]) -> str:
        """The first interlock in force whose value the result has. The first has the last word."""
        for bound in met:
            if bound.output == output.name and (bound.condition is None or bound.condition in true):
                result = self.printer.rule(Bound(None, bound.output, bound.op, bound.value))
                if bound.condition is None:
                    return result
                test = f"always if {self._because(bound, true)}"
                return test if bound.op == "is" else f"{test} then {result.removeprefix('always ')}"
        return ""

    def _test(self, line: Points) -> str:
        return self.condition(line.condition)

    def _because(self, line: Rule | Estimate | Bound, true: set[Literal]) -> str:
        """A line's condition. Of an `or`, only the branches that hold."""
        assert line.condition
        branches = [cause for cause in causes(self.theory, line.condition)[1:] if cause in true]
        return "; ".join(map(self.condition, branches or [self.written(line.condition)]))


def heads_of(model: Model, ruled: Model) -> dict[str, list[Unit]]:
    """For each output that the rules do not decide alone, the units that it needs beyond theirs."""
    known, heads = {unit.name: unit for unit in ruled.units}, {}
    for unit in model.units:
        if (scores := _scores(unit)) != _scores(known.get(unit.name)):
            read = read_by(model.units, scores)
            heads[unit.name] = [u for u in model.units if u.name in read and u.name not in known]
    return heads


def _scores(unit: Unit | None) -> Sequence[str]:
    if isinstance(unit, Number):
        return (unit.source,)
    return unit.scores if isinstance(unit, Choice) else ()


def rival(head: list[Unit]) -> str:
    """What a head is called where it overrules the rules."""
    sequence = next((unit for unit in head if isinstance(unit, Transitions)), None)
    if sequence is None:
        return "the dense side"
    of_sequence = {sequence.name, *sequence.scores}
    dense = any(unit.name not in of_sequence and not isinstance(unit, Part) for unit in head)
    return "the dense side or the sequence of labels" if dense else "the sequence of labels"
