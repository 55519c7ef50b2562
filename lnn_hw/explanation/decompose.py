"""Turns an integer network into rules, neuron by neuron."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.explanation.subsets import m_of_n, subset
from lnn_hw.learn.concepts import axes_of
from lnn_hw.learn.drafts import ALL, Term, TheoryDraft
from lnn_hw.model.network import Model
from lnn_hw.model.units.basic import Choice, Sum
from lnn_hw.model.units.neurons import Neuron
from lnn_hw.nn.signals import read_truths
from lnn_hw.rules.elements import Is, Literal, Rule
from lnn_hw.rules.structure import gates_of, labelled
from lnn_hw.rules.theory import Theory

CUTS = 3
# A test, where it holds, and by how many codes its source is higher there.
Step = tuple[Term, NDArray[np.bool_], float]


def dense_choices(model: Model) -> list[Choice]:
    sums = {unit.name for unit in model.units if isinstance(unit, Sum)}
    choices = (unit for unit in model.units if isinstance(unit, Choice))
    return [unit for unit in choices if sums >= set(unit.scores)]


class Decomposer:
    """Reads the neurons of a model as rules.

    `theory` holds the model's rules, and `read` gives its signals on the rows `view`.
    """

    def __init__(
        self, model: Model, read: Callable[[Sequence[str]], NDArray], theory: Theory, view: Rows
    ) -> None:
        self.theory, self.view, self.choices = theory, view, dense_choices(model)
        scores = {name for choice in self.choices for name in choice.scores}
        self.units = {
            unit.name: unit
            for unit in model.units
            if isinstance(unit, Neuron | Sum) and (isinstance(unit, Neuron) or unit.name in scores)
        }
        names = list(
            dict.fromkeys([*self.units, *(k for u in self.units.values() for k in u.weights)])
        )
        self.codes = dict(zip(names, read(names).T, strict=True))
        self.features, self.numbers = axes_of(theory, view)

    def rules(self, method: str, flat: bool = False) -> Theory:
        """The model's dense side as rules, by the `method` "subset" or "m-of-n".

        With `flat`, the hidden layers are first merged into the scores at their mean slopes.
        """
        draft, rules = TheoryDraft(self.theory), list[Rule]()
        steps = self._sources(draft)
        for name, unit in self.units.items():
            if isinstance(unit, Neuron):
                inputs, codes = self._weighed(unit.weights, steps), self.codes[name]
                if flat:
                    sums = sum((holds * rise for _, holds, rise in inputs), np.zeros(len(codes)))
                    slope = np.cov(sums, codes)[0, 1] / max(sums.var(ddof=1), 1e-30)
                    steps[name] = [(term, holds, rise * slope) for term, holds, rise in inputs]
                else:
                    term, holds = _logic(draft, method, inputs, codes > _midway(codes))
                    steps[name] = _steps([draft.name(term, name)], [holds], codes)
        choices = {choice.name: choice for choice in self.choices}
        for output in labelled(self.theory):
            if (choice := choices.get(output.name)) is None:
                rules += self.theory.beliefs(output)
                continue
            decisions = np.argmax([self.codes[score] for score in choice.scores], 0)
            usual = 0 if len(choice.scores) == 2 else np.bincount(decisions).argmax()
            for k, label in enumerate(output.labels):
                if k != usual:
                    inputs = self._weighed(self._margin(choice.scores, k), steps)
                    if term := _logic(draft, method, inputs, decisions == k)[0]:
                        rules.append(Rule(draft.literal(term), output.name, label))
            rules.append(Rule(None, output.name, output.labels[usual]))
        return draft.finish(rules, keep_names=False)

    def _margin(self, scores: Sequence[str], k: int) -> dict[str, float]:
        """The weights of one score less the mean of the others."""
        weights: dict[str, float] = {}
        for j, score in enumerate(scores):
            for name, weight in self.units[score].weights.items():
                weights[name] = weights.get(name, 0) + weight * (
                    1 if j == k else 1 / (1 - len(scores))
                )
        return weights

    def _weighed(
        self, weights: dict[str, int] | dict[str, float], steps: dict[str, list[Step]]
    ) -> list[Step]:
        merged: dict[Term, Step] = {}
        for name, weight in weights.items():
            for term, holds, rise in steps[name]:
                merged[term] = term, holds, weight * rise + merged.get(term, (0, 0, 0.0))[2]
        return list(merged.values())

    def _sources(self, draft: TheoryDraft) -> dict[str, list[Step]]:
        """Each signal that the dense side reads, as tests on whatever in the theory it follows.

        Signals with no name are named anew each time that rules are read, so they are matched by
        value.
        """
        theory, tests = self.theory, list[tuple[Term, NDArray]]()
        for field, column in zip(theory.inputs, self.view.codes.T, strict=True):
            if field.kind == "bit":
                tests.append((Literal(field.name), column))
            for code, label in enumerate(field.labels if field.kind == "labels" else ()):
                tests.append((draft.add(Is(field.name, label)), column == code))
        joined: dict[str, Term] = {name: Literal(name) for name in theory.signals}
        for name, gate in gates_of(theory).items():
            if name not in joined:
                inner = ((joined.get(a.name, Literal(a.name)), a.negated) for a in gate.literals)
                terms = [draft.negate(term) if negated else term for term, negated in inner]
                joined[name] = draft.gate(ALL if gate.op == "and" else 1, terms)
        tests += zip(joined.values(), read_truths(theory, list(joined), self.view).T, strict=True)
        bank = np.column_stack([self.numbers, *(column for _, column in tests)]).astype(float)
        bank = (bank - bank.mean(0)) / np.maximum(bank.std(0), 1e-30)
        steps = {}
        for name, codes in self.codes.items():
            if name not in self.units:
                best = int(np.abs((codes - codes.mean()) @ bank).argmax())
                if best >= len(self.features):
                    term, truth = tests[best - len(self.features)]
                    steps[name] = _steps([term], [truth > 0.5], codes)
                else:
                    steps[name] = self._stairs(draft, best, codes)
        return steps

    def _stairs(self, draft: TheoryDraft, k: int, codes: NDArray) -> list[Step]:
        column = self.numbers[:, k]
        cuts = np.unique(np.quantile(column, np.arange(1, CUTS + 1) / (CUTS + 1), method="lower"))
        terms = [draft.concept(self.features[k].concept(">", (c, c))) for c in cuts.tolist()]
        return _steps(terms, [column > cut for cut in cuts], codes)


def _steps(terms: Sequence[Term], holds: Sequence[NDArray], codes: NDArray) -> list[Step]:
    """The staircase of tests that is nearest to a signal."""
    design = np.column_stack([*holds, np.ones(len(codes))])
    rises = np.linalg.lstsq(design, codes.astype(float))[0]
    return [step for step in zip(terms, holds, rises, strict=False) if step[1].std() > 0]


def _midway(codes: NDArray) -> float:
    """Halfway between a neuron's usual low and its usual high."""
    high = codes > codes.mean()
    return float(codes[high].mean() + codes[~high].mean()) / 2 if high.any() else float(codes[0])


def _logic(
    draft: TheoryDraft, method: str, steps: list[Step], fires: NDArray
) -> tuple[Term, NDArray]:
    """The logic that is nearest to a weighted sum of tests, and where it holds."""
    terms = [term if rise > 0 else draft.negate(term) for term, _, rise in steps]
    truths = (
        np.array([holds == (rise > 0) for _, holds, rise in steps], bool).reshape(-1, len(fires)).T
    )
    weights = np.array([abs(rise) for _, _, rise in steps])
    if method == "subset":
        clauses = subset(weights, truths, fires)
        holds = np.any(
            [np.zeros(len(fires), bool), *(truths[:, clause].all(1) for clause in clauses)], 0
        )
        return draft.gate(
            1, [draft.gate(ALL, [terms[k] for k in clause]) for clause in clauses]
        ), holds
    listed, need = m_of_n(weights, truths, fires)
    term = draft.gate(need, [terms[k] for k in listed]) if need > 0 else True
    return term, truths[:, listed].sum(1) >= need
