"""Follows each member down the price of a cell, and writes what it finds as rules with points."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.learn.concepts import Axis, axes_of, label_tests
from lnn_hw.learn.drafts import ALL, Draft, with_bits
from lnn_hw.learn.learners.weighted.path import MAX_LINKS, Fit
from lnn_hw.learn.learners.weighted.rounding import Rounded, rounded
from lnn_hw.learn.learners.weighted.terms import Features, Ramp, Term, Test
from lnn_hw.learn.objectives import Regression
from lnn_hw.learn.select import select
from lnn_hw.learn.split import FINAL, each_member
from lnn_hw.learn.task import Candidate, Task
from lnn_hw.model.knowledge import compile_knowledge
from lnn_hw.model.outputs import POINTS_SLACK
from lnn_hw.nn.signals import code_ranges, read_quantities, read_truths
from lnn_hw.rules.spelling import shortest
from lnn_hw.rules.theory import Concept, Inference, Literal, Points, Theory

# A cell first costs this share of the loss with no rule, and less by `FALL` at each step.
FIRST_PRICE, FALL, LAST_PRICE = 0.008, 0.5, 0.02
# The path ends after so many steps that validation finds no better.
PATIENCE = 2
# A bit or a digit is priced lower than a term: at the full price, rounding lost more than it saved.
ROUNDING = 0.2


def weighted_rules(task: Task, earlier: Sequence[Candidate]) -> list[Candidate]:
    """Conjunctions of thresholds, beside a few ramps."""
    return _path(task, select(task, earlier), "weighted rules", 1, conjunctions=True)


def one_input_tables(task: Task, earlier: Sequence[Candidate]) -> list[Candidate]:
    """Sums of ramps. With the widest ones alone, this is a sparse linear score."""
    return _path(task, select(task, earlier), "one-input tables", 2, conjunctions=False)


def _path(
    task: Task, rules: Candidate, kind: str, halvings: int, conjunctions: bool
) -> list[Candidate]:
    """Ramps are offered down to so many `halvings` of an input's range."""
    if not task.options.repair and task.network != "weighted":
        return []
    if rules.members[FINAL].inference.get(task.output.name, Inference()).default is not None:
        return []  # Points would move the result where the user has declared it.
    members = each_member(lambda m: _Member.of(task, rules.members[m], m, halvings, kind))
    steps: list[tuple[float, list[Rounded], NDArray]] = []
    price = FIRST_PRICE * members[FINAL].fit.loss
    while True:
        members, models, scores = zip(
            *each_member(partial(_step, members, price, conjunctions, len(task.rows))),
            strict=True,
        )
        error = task.errors(task.pooled(scores)).sum()
        if models[FINAL].weights[1:].any():
            steps.append((error, list(models), np.array(scores)))
        errors, price = [step[0] for step in steps], price * FALL
        stalled = (
            len(errors) - np.argmin([*errors, np.inf])
            > PATIENCE + (len(errors) < 6) + task.few_rows
        )
        if price < LAST_PRICE or stalled or len(members[FINAL].fit.links) > 0.8 * MAX_LINKS:
            break
    last, candidates = members[FINAL], list[Candidate]()
    for error, own, results in steps:
        if any(earlier.error <= error for earlier in candidates):
            # A cheaper step did as well, so this one cannot be chosen.
            candidates.append(task.candidate(kind, task.theory, results, finished=False))
            continue
        unrounded = [m.float_scores(r) for m, r in zip(members, own, strict=True)]
        candidates.append(
            replace(
                task.candidate(kind, last.written(own[FINAL]), results),
                floats=partial(last.float_scores, own[FINAL]),
                float_error=task.errors(task.pooled(unrounded)).sum(),
            )
        )
    return candidates


def _step(
    members: Sequence["_Member"], price: float, conjunctions: bool, count: int, number: int
) -> tuple["_Member", Rounded, NDArray]:
    member = members[number]
    member.fit.settle(price, member.offered, conjunctions, member.rng)
    model = rounded(member.fit, price * ROUNDING)
    return member, model, (member.fit.offset + model.scores(member.fit.features))[:count]


@dataclass(frozen=True)
class _Member:
    """The features are the `axes`, counted from their `lows`, and then the `tests` of `draft`.

    `base` is the theory that the points are added to.
    """

    task: Task
    base: Theory
    draft: Draft
    axes: list[Axis]
    lows: list[int]
    tests: list[str]
    fit: Fit
    offered: list[Term]
    rng: np.random.Generator

    @classmethod
    def of(cls, task: Task, theory: Theory, number: int, halvings: int, kind: str) -> "_Member":
        data, objective = task.dataset, task.objective
        # A label's beliefs become conditions to weigh, while a number's are corrected.
        rules = tuple(r for r in theory.rules if r.always or r.first or r.fixed)
        start = with_bits(theory, 1) if task.output.labels else theory
        base = replace(start, rules=rules, points=())
        draft = Draft(base, label_tests(base))
        whole = replace(base, signals=draft.signals)
        truths = compile_knowledge(whole).tracer.truths
        bits = [f.name for f in base.inputs if f.kind == "bit"]
        tests = [k for k in (*bits, *whole.signals) if truths[k].bits == 1]
        axes, _ = axes_of(base, task.rows)
        ranges = code_ranges(base, [axis.quantity for axis in axes])
        lows, tops = [low for low, _ in ranges], [high - low for low, high in ranges]
        weights, offset = data.weights[number] * data.evidence, _offset(task, base, data.rows)
        wanted = data.wanted[number]
        if isinstance(objective, Regression):
            # In nats, if the points will explain three quarters of what the rules leave.
            weights = (
                weights
                * 4
                / max(
                    np.cov((wanted - offset).T, aweights=weights + 1e-12, ddof=0),
                    objective.unit**-2,
                )
            )
        codes = _codes(whole, axes, lows, tests, data.rows)
        features = Features.of(codes, tops + [1] * len(tests), weights)
        offered: list[Term] = [r for k in range(len(axes)) for r in features.ramps(k, halvings)]
        offered += [
            (Test(k, 0, False),) for k in range(len(axes), len(codes)) if len(features.cuts[k])
        ]
        fit = Fit(features, objective, wanted, weights + 1e-9 * (not weights.any()), offset)
        return cls(task, base, draft, axes, lows, tests, fit, offered, task.rng(kind, number))

    def float_scores(self, model: Rounded, rows: Rows | None = None) -> NDArray:
        """With no bits lost, for any rows or else for the task's own."""
        features, offset = self.fit.features, self.fit.offset
        if rows is not None:
            whole = replace(self.base, signals=self.draft.signals)
            features = features.at(_codes(whole, self.axes, self.lows, self.tests, rows))
            offset = _offset(self.task, self.base, rows)
        scores = offset + np.stack([features.column(t) for t in model.terms], 1) @ model.exact
        return scores[: len(rows or self.task.rows)]

    def written(self, model: Rounded) -> Theory:
        output, objective, draft = self.task.output, self.task.objective, copy.deepcopy(self.draft)
        point, slack, labels = Fraction(1), Fraction(0), output.labels[-objective.size :] or ("",)
        if isinstance(objective, Regression):
            point = Fraction(model.unit * objective.unit) * output.step
            # The compiler rounds each amount back to its binary fraction of a code.
            slack = output.step / (8 * POINTS_SLACK * len(model.terms))
        lines = []
        for term, bits, weights in zip(model.terms, model.bits, model.weights, strict=True):
            worth = point * ((1 << bits) - 1)
            # The bias leans up by more than the others can add up to, so that halves round up.
            lean = 2 * slack * len(model.terms) * (not term)
            amounts = (shortest(worth * Fraction(w) + lean, lean / 2 or slack) for w in weights)
            own = tuple((y, a) for y, a in zip(labels, amounts, strict=True) if a)
            if own:
                lines.append(Points(self._condition(draft, term, bits), output.name, own))
        lines.sort(key=lambda a: (not a.condition, labels.index(a.amounts[0][0]), -a.amounts[0][1]))
        draft.theory = replace(self.base, points=tuple(lines))
        return draft.finish(self.base.beliefs(output))

    def _condition(self, draft: Draft, term: Term, bits: int) -> Literal | None:
        if not isinstance(term, Ramp):
            tests = [self._literal(draft, test) for test in term]
            return draft.literal(draft.gate(ALL, tests)) if tests else None
        axis, half = self.axes[term.feature], 1 << (term.width - 1)
        middle = self.lows[term.feature] + term.low + half - 1
        # A spread of just under a power of two in codes makes the ramp a slice of the bits.
        slack = Fraction(half, 1 << bits) * axis.scale.step
        spread = shortest(half * axis.scale.step - slack / 2, slack / 2 * Fraction(99, 100))
        at = axis.threshold(">=", (middle, middle))
        return draft.concept(Concept(axis.quantity, ">=", at, spread, bits))

    def _literal(self, draft: Draft, test: Test) -> Literal:
        if test.feature >= len(self.axes):
            return Literal(self.tests[test.feature - len(self.axes)], test.below)
        axis, cut = self.axes[test.feature], self.fit.features.cuts[test.feature][test.cut]
        code = self.lows[test.feature] + int(cut) - 1
        at = axis.threshold(">=", (code, code))
        return draft.add(Concept(axis.quantity, "<" if test.below else ">=", at, Fraction(0)))


def _codes(
    theory: Theory, axes: list[Axis], lows: list[int], tests: list[str], rows: Rows
) -> NDArray[np.int64]:
    numbers = read_quantities(theory, [axis.quantity for axis in axes], rows)[0] - np.array(
        lows, int
    )
    kind = np.int32 if np.abs(numbers).max(initial=0) < 1 << 29 else np.int64
    return np.c_[numbers, read_truths(theory, tests, rows).astype(int)].T.astype(kind, "C")


def _offset(task: Task, base: Theory, rows: Rows) -> NDArray:
    """What the beliefs add to the scores. A verdict is one point at most, and is left out."""
    if task.output.labels:
        return np.zeros((len(rows), task.objective.size))
    return task.objective.rule_scores(base, rows)
