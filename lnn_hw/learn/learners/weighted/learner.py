"""Lowers the price of a cell step by step, and writes each model as rules with points."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.learn.drafts import TheoryDraft
from lnn_hw.learn.learners.weighted.path import MAX_LINKS, AdditiveFit
from lnn_hw.learn.learners.weighted.rounding import RoundedTerms, rounded
from lnn_hw.learn.learners.weighted.terms import CrispFeature, Features, Term
from lnn_hw.learn.objectives import Regression
from lnn_hw.learn.readings import Cuts, FeatureReadings
from lnn_hw.learn.select import select
from lnn_hw.learn.split import FINAL, each_member
from lnn_hw.learn.task import Candidate, Task
from lnn_hw.model.compiler.outputs import POINTS_SLACK
from lnn_hw.rules.elements import Concept, Inference, Literal, Points
from lnn_hw.rules.spelling import shortest
from lnn_hw.rules.theory import Theory

KIND = "one-input tables"
# A cell first costs this share of the loss with no rule, and less by `FALL` at each step.
FIRST_PRICE, FALL, LAST_PRICE = 0.008, 0.5, 0.02
# The path ends after so many steps that validation finds no better.
PATIENCE = 2
# A bit or a digit is priced lower than a term: at the full price, rounding lost more than it saved.
ROUNDING = 0.2


class PathStep(NamedTuple):
    """One step of the path: each member's model at one price, its scores and the held-out error."""

    error: float
    models: Sequence[RoundedTerms]
    scores: NDArray


def one_input_tables(task: Task, earlier: Sequence[Candidate]) -> list[Candidate]:
    """Sums of ramps for each label. With the widest ramps alone, that is a sparse linear score."""
    if not (task.output.labels and adds_points(task)):
        return []
    return sums_of_ramps(task, select(task, earlier))


def adds_points(task: Task) -> bool:
    """Whether the options and the rules allow for lines with points."""
    if not task.options.repair and task.network != "weighted":
        return False
    # Points would move a number's result where the user has declared it.
    return task.theory.inference.get(task.output.name, Inference()).default is None


def sums_of_ramps(task: Task, rules: Candidate) -> list[Candidate]:
    """The steps of the path, the smallest first. For a number, the finished ones have `members`."""
    members, steps = _path(task, rules)
    last, candidates = members[FINAL], list[Candidate]()
    for error, models, scores in steps:
        if any(earlier.error <= error for earlier in candidates):
            # A cheaper step did as well, so this one cannot be chosen.
            candidates.append(task.candidate(KIND, task.theory, scores, finished=False))
            continue
        pairs = list(zip(members, models, strict=True))
        unrounded = [member.float_scores(model) for member, model in pairs]
        candidates.append(
            replace(
                task.candidate(KIND, last.written(models[FINAL]), scores),
                floats=partial(last.float_scores, models[FINAL]),
                float_error=task.errors(task.pooled(unrounded)).sum(),
                members=() if task.output.labels else tuple(m.written(model) for m, model in pairs),
            )
        )
    return candidates


def _path(task: Task, rules: Candidate) -> tuple[Sequence["_AdditiveMember"], list[PathStep]]:
    """The members, and their models as the price falls until validation stops improving."""
    members: Sequence[_AdditiveMember] = each_member(
        lambda m: _AdditiveMember.of(task, rules.members[m], m)
    )
    steps: list[PathStep] = []
    price = FIRST_PRICE * members[FINAL].fit.loss
    while True:
        settled = each_member(partial(_step, members, price, len(task.rows)))
        members, models, scores = zip(*settled, strict=True)
        if models[FINAL].weights[1:].any():
            steps.append(PathStep(task.errors(task.pooled(scores)).sum(), models, np.array(scores)))
        errors, price = [step.error for step in steps], price * FALL
        patience = PATIENCE
        if len(errors) < 6:
            patience += 1
        if task.few_rows:
            patience += 1
        stalled = len(errors) - np.argmin([*errors, np.inf]) > patience
        if price < LAST_PRICE or stalled or len(members[FINAL].fit.links) > 0.8 * MAX_LINKS:
            return members, steps


def _step(
    members: Sequence["_AdditiveMember"], price: float, count: int, number: int
) -> tuple["_AdditiveMember", RoundedTerms, NDArray]:
    member = members[number]
    member.fit.settle(price, member.offered)
    model = rounded(member.fit, price * ROUNDING)
    return member, model, (member.fit.offset + model.scores(member.fit.features))[:count]


@dataclass(frozen=True)
class _AdditiveMember:
    """One member's fit to some `readings`, with the terms that are always `offered` to it."""

    task: Task
    readings: FeatureReadings
    fit: AdditiveFit
    offered: list[Term]

    @classmethod
    def of(cls, task: Task, theory: Theory, number: int) -> "_AdditiveMember":
        data, objective = task.dataset, task.objective
        readings = FeatureReadings.of(replace(theory, points=()), task.rows)
        base, axes = readings.base, readings.axes
        weights, offset = data.weights[number] * data.evidence, _offset(task, base, data.rows)
        wanted = data.wanted[number]
        if isinstance(objective, Regression):
            # This puts the loss in nats, assuming that the points will explain three quarters of
            # the variance that the rules leave.
            variance = np.cov((wanted - offset).T, aweights=weights + 1e-12, ddof=0)
            weights = weights * 4 / max(variance, objective.unit**-2)
        codes = readings.codes(data.rows)
        features = Features(codes, Cuts.of(codes, readings.tops, weights))
        offered: list[Term] = [r for k in range(len(axes)) for r in features.ramps(k)]
        offered += [
            CrispFeature(k) for k in range(len(axes), len(codes)) if len(features.cuts.codes[k])
        ]
        if not weights.any():
            weights = weights + 1e-9
        fit = AdditiveFit(features, objective, wanted, weights, offset)
        return cls(task, readings, fit, offered)

    def float_scores(self, model: RoundedTerms, rows: Rows | None = None) -> NDArray:
        """A model's scores before rounding, on any `rows` or else on the task's own."""
        features, offset = self.fit.features, self.fit.offset
        if rows is not None:
            features = Features(self.readings.codes(rows), features.cuts)
            offset = _offset(self.task, self.readings.base, rows)
        scores = offset + np.stack([features.column(t) for t in model.terms], 1) @ model.exact
        return scores[: len(rows or self.task.rows)]

    def written(self, model: RoundedTerms) -> Theory:
        """The theory with a line of points for each of a model's terms."""
        output, objective, draft = self.task.output, self.task.objective, self.readings.draft()
        point, slack, labels = Fraction(1), Fraction(0), output.labels[-objective.size :] or ("",)
        if isinstance(objective, Regression):
            point = Fraction(model.unit * objective.unit) * output.step
            # The compiler rounds each amount back to its binary fraction of a code.
            slack = output.step / (8 * POINTS_SLACK * len(model.terms))
        lines = []
        for term, bits, weights in zip(model.terms, model.bits, model.weights, strict=True):
            worth = point * ((1 << bits) - 1)
            # The bias leans up by more than the others can add up to, so that halves round up.
            lean = Fraction(0) if term else 2 * slack * len(model.terms)
            amounts = (shortest(worth * Fraction(w) + lean, lean / 2 or slack) for w in weights)
            label_amounts = tuple((y, a) for y, a in zip(labels, amounts, strict=True) if a)
            if label_amounts:
                lines.append(Points(self._condition(draft, term, bits), output.name, label_amounts))
        lines.sort(key=lambda a: (not a.condition, labels.index(a.amounts[0][0]), -a.amounts[0][1]))
        draft.theory = replace(self.readings.base, points=tuple(lines))
        return draft.finish(self.readings.base.beliefs(output))

    def _condition(self, draft: TheoryDraft, term: Term, bits: int) -> Literal | None:
        if term is None:
            return None
        if isinstance(term, CrispFeature):
            return self.readings.literal(draft, term.feature, 1, below=False)
        axis, half = self.readings.axes[term.feature], 1 << (term.width - 1)
        middle = self.readings.lows[term.feature] + term.low + half - 1
        # A spread of just under a power of two in codes makes the ramp a slice of the bits.
        slack = Fraction(half, 1 << bits) * axis.scale.step
        spread = shortest(half * axis.scale.step - slack / 2, slack / 2 * Fraction(99, 100))
        at = axis.threshold(">=", (middle, middle))
        return draft.concept(Concept(axis.quantity, ">=", at, spread, bits))


def _offset(task: Task, base: Theory, rows: Rows) -> NDArray:
    """What the beliefs add to the scores. A verdict is one point at most, and is left out."""
    if task.output.labels:
        return np.zeros((len(rows), task.objective.size))
    return task.objective.rule_scores(base, rows)
