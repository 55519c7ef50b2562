"""Keeps the user's rules in force wherever the rows do not contradict them.

A learner knows only what rows show, so it could silence a rule for a label or a situation that no
row has. Such rules, and the parts of rules, are added to what it learned as `first` rules.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.learn.drafts import ALL, TheoryDraft, merge_theories, unconcluded, with_bits
from lnn_hw.learn.objectives import Objective
from lnn_hw.learn.sampling import anywhere
from lnn_hw.nn.signals import decide, read_truths, read_values, value_ranges
from lnn_hw.rules.elements import SHARED, Concept, Gate, Literal, Quantity, Rule
from lnn_hw.rules.spelling import shortest
from lnn_hw.rules.theory import Theory

MAX_PARTS, PROBES = 64, 4000
# Learned rules that agree with a rule on this many random readings where it holds already obey it.
CONVINCING = 20
Conjunction = tuple[Literal, ...]


@dataclass(frozen=True)
class Protection:
    """The user's rules that no row refutes, which are added to whatever is learned.

    `theory` holds those rules, with crisp copies of all that they read. `fires` tells on which rows
    each part of a rule that was tried holds, and `labels` what it concludes, so that validation can
    repeat the choice with each member's rows alone.
    """

    theory: Theory
    probes: Rows
    targets: NDArray
    fires: NDArray[np.bool_]
    labels: list[int]

    @classmethod
    def of(
        cls, theory: Theory, rows: Rows, objective: Objective, rng: np.random.Generator
    ) -> "Protection":
        probes, output = anywhere(theory.inputs, PROBES, rng), objective.output
        if not output.labels:
            tests = {rule.condition for rule in theory.estimates if rule.condition}
            holds = _holding(theory, list(tests), rows)
            unseen = {test for test in tests if not holds[test].any()}
            estimates = tuple(r for r in theory.estimates if r.condition in unseen)
            return cls(
                replace(theory, estimates=estimates),
                probes,
                objective.targets,
                np.zeros(0, bool),
                [],
            )
        finder = _UnrefutedFinder(with_bits(theory, 1), rows, probes, objective)
        rules = [rule for belief in finder.ungrouped for rule in finder.unrefuted(belief)]
        crisp = replace(theory, signals=finder.draft.signals, rules=tuple(dict.fromkeys(rules)))
        return cls(crisp, probes, objective.targets, np.array(finder.fires), finder.labels)

    def applied(self, results: NDArray, folds: NDArray, training: NDArray) -> NDArray:
        """Held-out results, overridden by each rule that the member's own rows did not refute."""
        for fires, label in zip(self.fires[::-1], self.labels[::-1], strict=True):
            stands = ~(training & fires & (self.targets != label)).any(1)
            results = np.where(fires & stands[folds], label, results)
        return results

    def added(self, learned: Theory, has_head: bool) -> Theory:
        """A learned theory with those of the protected rules that it might not obey."""
        scored = has_head or bool(learned.points)
        if not learned.outputs[0].labels:
            unseen = {rule.condition for rule in self.theory.estimates} if scored else ()
            rules = (replace(r, first=r.first or r.condition in unseen) for r in learned.estimates)
            return replace(learned, estimates=tuple(rules))
        wanted = list(self.theory.rules)
        if wanted and not scored:
            decided, labels = decide(learned, self.probes)[:, 0], learned.outputs[0].labels
            holds = _holding(self.theory, [r.condition for r in wanted if r.condition], self.probes)
            for rule in self.theory.rules:
                where_it_holds = decided[holds[rule.condition]]
                if (
                    len(where_it_holds) >= CONVINCING
                    and (where_it_holds == labels.index(rule.label)).all()
                ):
                    wanted.remove(rule)
        return merge_theories(learned, replace(unconcluded(self.theory), rules=tuple(wanted)))


class _UnrefutedFinder:
    """Finds the parts of a theory's beliefs that no row contradicts."""

    def __init__(self, theory: Theory, rows: Rows, probes: Rows, objective: Objective) -> None:
        self.theory, self.rows, self.objective = theory, rows, objective
        self.draft, self.output = TheoryDraft(theory), objective.output
        names = [*theory.signals, *(f.name for f in theory.inputs if f.kind == "bit")]
        both = Rows(np.vstack([rows.codes, probes.codes]), {})
        beliefs = theory.beliefs(self.output)
        self.holds = _holding(theory, list(map(Literal, names if beliefs else ())), both)
        self.conditions = [rule.condition for rule in beliefs if rule.condition]
        # A belief in a group names no one label, and yields to the rules of its members.
        shares = {name for name, signal in theory.signals.items() if signal == SHARED}
        self.ungrouped = [
            rule
            for rule in beliefs
            if not (shares and rule.condition and shares & theory.cone([rule.condition.name]))
        ]
        self.beliefs = [(rule.condition, rule.label) for rule in self.ungrouped if rule.condition]
        self.fires: list[NDArray] = []
        self.labels: list[int] = []

    def unrefuted(self, rule: Rule) -> Iterator[Rule]:
        labels, targets = self.output.labels, self.objective.targets
        label, count = labels.index(rule.label), len(self.rows)
        start = (rule.condition,) if rule.condition else tuple(~c for c in self.conditions)
        if not rule.condition and label in targets and self._all(start)[:count].any():
            return
        # Of two rules that hold, that of the earlier label wins.
        rivals = [c for c, other in self.beliefs if labels.index(other) < label]
        unless = tuple(~c for c in rivals if self._all((*start, c)).any())
        pending, budget = [start], MAX_PARTS
        while pending:
            part, budget = pending.pop(), budget - 1
            fires = self._all(part + unless)[:count] & (self.objective.low < self.objective.high)
            self.fires.append(fires)
            self.labels.append(label)
            wrong = (targets[fires] != label).sum()
            flat, branches = self._split(part)
            unrefuted_parts: list[Conjunction] = []
            if not wrong:
                unrefuted_parts = [part]
            elif branches and len(branches) <= budget - len(pending):
                pending += branches[::-1]
            elif 2 * wrong < fires.sum() or label not in targets:
                unrefuted_parts = list(self._beyond(flat, fires))
            for tests in unrefuted_parts:
                if condition := self.draft.gate(ALL, tests + unless):
                    yield Rule(self.draft.literal(condition), rule.output, rule.label, first=True)

    @cached_property
    def _readings(self) -> dict[Quantity, tuple[NDArray, list[float]]]:
        """What each concept compares: its values on the rows, and the ends of its range."""
        concepts = (s for s in self.theory.signals.values() if isinstance(s, Concept))
        quantities = list(dict.fromkeys(concept.quantity for concept in concepts))
        values, ends = (
            read_values(self.theory, quantities, self.rows).T,
            value_ranges(self.theory, quantities),
        )
        return dict(zip(quantities, zip(values, ends, strict=True), strict=True))

    def _all(self, part: Conjunction) -> NDArray[np.bool_]:
        holds = np.ones(len(self.rows) + PROBES, bool)
        for name, negated in part:
            holds &= self.holds[Literal(name)] != negated
        return holds

    def _split(self, part: Conjunction) -> tuple[Conjunction, list[Conjunction]]:
        """Flattens a conjunction, and gives a branch for each side of its first `or`."""
        flat, pending, choice = list[Literal](), list(part), None
        while pending:
            gate = self.theory.signals.get((literal := pending.pop(0)).name)
            if not isinstance(gate, Gate) or gate.op not in ("and", "or"):
                flat.append(literal)
                continue
            inner = [~a if literal.negated else a for a in gate.literals]
            if len(inner) == 1 or (gate.op == "and") != literal.negated:
                pending[:0] = [a for a in inner if a not in flat and a not in pending]
            else:
                choice = choice or (literal, inner)
                flat.append(literal)
        if choice is None:
            return tuple(flat), []
        return tuple(flat), [(*(a for a in flat if a != choice[0]), side) for side in choice[1]]

    def _beyond(self, part: Conjunction, fires: NDArray) -> Iterator[Conjunction]:
        """The conjunction with each threshold in turn moved past all the rows on which it holds."""
        for literal in part:
            if not isinstance(concept := self.theory.signals.get(literal.name), Concept):
                continue
            rising = (concept.op[0] == ">") != literal.negated
            sign, (values, ends) = 1 if rising else -1, self._readings[concept.quantity]
            values, farthest = sign * values, ends[1] if rising else ends[0]
            # Another row of the same kind would seldom lie this far out.
            margin = Fraction(max(np.ptp(values) / 20, 1e-9))
            if (edge := Fraction(values[fires].max()) + margin) + margin < sign * farthest:
                at, spread = sign * shortest(edge, margin / 2), shortest(margin, margin / 2)
                test = Concept(concept.quantity, ">" if rising else "<", at, spread, 1)
                yield tuple(self.draft.add(test) if a == literal else a for a in part)


def _holding(theory: Theory, tests: list[Literal], rows: Rows) -> dict[Literal | None, NDArray]:
    truths = read_truths(theory, [test.name for test in tests], rows).T
    return {a: (truth > 0.5) != a.negated for a, truth in zip(tests, truths, strict=True)}
