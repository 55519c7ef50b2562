"""Neagu's (2004) modules for a number: the rules, two networks, and a way to combine them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.learn.concepts import axes_of
from lnn_hw.learn.drafts import TheoryDraft
from lnn_hw.learn.learners.dense import wiring
from lnn_hw.learn.learners.dense.combiners import STRATEGIES, combiner, module_field
from lnn_hw.learn.learners.dense.learner import best_rules, dense, plain
from lnn_hw.learn.objectives import Regression
from lnn_hw.learn.split import FINAL
from lnn_hw.learn.task import Candidate, Task
from lnn_hw.model.compiler.knowledge import compile_knowledge, compile_rules
from lnn_hw.model.splice import Head, chained
from lnn_hw.model.units import fuzzy as fuzzy_units
from lnn_hw.rules.elements import Concept
from lnn_hw.rules.theory import Theory

FUZZY_BITS, MAX_SETS = 5, 64


def ensemble(task: Task, earlier: Sequence[Candidate]) -> list[Candidate]:
    """The one candidate that `--combine` names."""
    how, rules = task.options.combine, best_rules(task, earlier)
    if how in ("rules", "plain"):
        return [rules] if how == "rules" else plain(task, earlier)
    theories = [_fuzzified(theory, task.rows) for theory in rules.members]
    fuzzified = dense(task, "fuzzified", theories, partial(wiring.layered, task=task), theories)
    floats = [*plain(task, earlier), fuzzified] if how in STRATEGIES else [fuzzified]
    compressed = [replace(c.compress(task.options.tolerance)) for c in floats if c.compress]
    if how not in STRATEGIES:
        return [replace(compressed[0], theory=task.protection.added(rules.theory, True))]
    return [_combined(task, how, rules, compressed)]


def _fuzzified(theory: Theory, rows: Rows) -> Theory:
    """Adds overlapping ramps along each number, at quantiles of its readings."""
    draft, (axes, codes) = TheoryDraft(theory), axes_of(theory, rows)
    sets = max(2, min(int(np.clip(len(rows) ** 0.25, 3, 8)), MAX_SETS // max(len(axes), 1)))
    for axis, column in zip(axes, codes.T, strict=True):
        for a, b in pairwise(np.unique(np.quantile(column, np.linspace(0.01, 0.99, sets + 1)))):
            # A width of a power of two codes makes the ramp a mere slice of the reading's bits.
            spread = axis.scale.step * 2 ** max(0, math.ceil(math.log2((b - a) / 2)))
            centre = axis.scale.offset + axis.scale.step * round((a + b) / 2)
            draft.concept(Concept(axis.quantity, ">=", centre, Fraction(spread), FUZZY_BITS))
    return replace(theory, signals=draft.signals)


def _combined(task: Task, how: str, rules: Candidate, networks: list[Candidate]) -> Candidate:
    """The candidate that combines the rules and the networks by the strategy `how`.

    Each member's combiner learns from the modules' results on rows that they had not seen.
    """
    objective, output = task.objective, task.output
    assert isinstance(objective, Regression)
    modules = [module_field(output, title) for title in ("rules", "plain", "fuzzified")]
    shared = np.flatnonzero(task.offered.all(0))
    places = [k for k in shared if task.theory.inputs[k].kind != "labels"]
    readings, joined = [task.theory.inputs[k] for k in places], module_field(output, "all")

    def table(scores: Sequence[NDArray], rows: Rows) -> Rows:
        return Rows(np.c_[*map(objective.results, scores), rows.codes[:, places]].astype(int), {})

    unseen, theories = table([c.scores for c in (rules, *networks)], task.rows), []
    for training in task.weights > 0:
        training = training if training.any() else np.ones_like(training)
        examples = unseen.codes[training], objective.targets[training]
        theories.append(combiner(how, modules, readings, joined, *examples, task.rng(how)))
    knowledge = compile_knowledge(rules.theory)
    heads = [
        Head(knowledge.units, (knowledge.numbers[0].source,)),
        *(c.head for c in networks if c.head),
    ]
    units, sources = chained(task.theory.inputs, heads)
    units += [
        fuzzy_units.Number(m.name, k, output.top) for m, k in zip(modules, sources, strict=True)
    ]
    last = Head(compile_rules(theories[FINAL]).units, (joined.name,))
    units, sources = chained(
        task.theory.inputs, [Head(tuple(units), tuple(m.name for m in modules)), last]
    )

    def floats(rows: Rows) -> NDArray:
        scores = [
            objective.rule_scores(rules.theory, rows),
            *(c.floats(rows) for c in networks if c.floats),
        ]
        return objective.rule_scores(theories[FINAL], table(scores, rows))

    head = Head(tuple(units), (sources[-1],))
    scores = [objective.rule_scores(theory, unseen) for theory in theories]
    return replace(
        task.candidate(how, rules.theory, scores, head),
        floats=floats,
        rules_error=rules.error,
    )
