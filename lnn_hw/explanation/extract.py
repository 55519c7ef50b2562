"""Rules out of a trained network: the reading that agrees with it best in few rules."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal as OneOf
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.explanation.decompose import Decomposer, dense_choices
from lnn_hw.graph.evaluate import decisions
from lnn_hw.learn.drafts import TheoryDraft, merge_theories, unconcluded, with_bits
from lnn_hw.learn.frontend.view import hide_windows
from lnn_hw.learn.learners.repair.search import RepairSearch, searchable
from lnn_hw.learn.make_task import make_task, only
from lnn_hw.learn.options import Options
from lnn_hw.learn.results import due_results
from lnn_hw.learn.sampling import crossed, stratified
from lnn_hw.learn.split import FINAL
from lnn_hw.model.compiler.knowledge import compile_rules
from lnn_hw.model.network import Model
from lnn_hw.nn.signals import answers, decide
from lnn_hw.rules.elements import Concept
from lnn_hw.rules.parser import theory_of
from lnn_hw.rules.structure import labelled
from lnn_hw.rules.theory import Theory

Method = OneOf["best", "m-of-n", "subset", "search"]
MAX_RULES, MAX_ROWS = 15, 4000
# The cost in nats of disagreeing on every row. The more it is, the more rules the search finds.
DISAGREEMENT_NATS = (4000, 1200)
RULE_WORTH = 0.001


@dataclass(frozen=True)
class Extracted:
    """The rules that were read out of a network, and the `method` that gave them."""

    theory: Theory
    method: str


def rule_count(theory: Theory) -> int:
    """The `if` lines and the named gates. A concept is one comparison, and is not counted."""
    gates = sum(s.named and not isinstance(s, Concept) for s in theory.signals.values())
    return gates + sum(rule.condition is not None for rule in theory.rules)


def agreement(model: Model, theory: Theory, rows: Rows) -> NDArray[np.bool_]:
    """For each result that is due, whether the rules give the model's labels."""
    ours, theirs = (due_results(decider, rows)[1] for decider in (model, compile_rules(theory)))
    return np.all([ours[output.name] == theirs[output.name] for output in theory.outputs], 0)


def extract(model: Model, rows: Rows, method: Method = "best", seed: int = 0) -> Extracted:
    """Extracts rules that agree with a model's network.

    `rows` show where the network matters. It is asked about them, and about similar rows.
    """
    if method not in get_args(Method):
        raise LnnError(f"There is no method '{method}'. Choose from {', '.join(get_args(Method))}.")
    if not dense_choices(model):
        raise LnnError(
            "No dense side decides a label of this model alone. Its rules, or what it remembers "
            "of earlier results, say it all: drop --dense."
        )
    rng, stateful = np.random.default_rng(seed), theory_of(model)
    stateful = replace(
        stateful,
        outputs=tuple(labelled(stateful)),
        estimates=(),
        bounds=(),
        points=(),
        inference={},
    )
    for name in sorted(stateful.recalled() - {output.name for output in stateful.outputs}):
        raise LnnError(
            f"--dense gives rules for labels alone, and these read an earlier result of '{name}'. "
            "Drop --dense, and use `predict --why`."
        )
    hiding = hide_windows(stateful)
    asked = rows if stateful.timed else _with_synthetic_rows(model, stateful, rows, rng)
    view = hiding.decisions(asked)
    if not len(view):
        raise LnnError("No result is due on any of these rows. Bring longer recordings.")
    sampled = stratified(np.zeros(len(view), int), 10 * MAX_ROWS, rng)

    def read(names: Sequence[str]) -> NDArray:
        return decisions(model.graph, asked.codes, asked.first, signals=names)[1][sampled]

    labels = read(names := [output.name for output in stateful.outputs])
    view = replace(view.take(sampled), targets=dict(zip(names, labels.T, strict=True)))

    crisp, by_method = with_bits(hiding.theory, 1), dict[str, Theory]()
    reader = Decomposer(model, read, crisp, view)
    if method in ("best", "m-of-n"):
        by_method["M-of-N"] = reader.rules("m-of-n")
        by_method["M-of-N, with the layers merged"] = reader.rules("m-of-n", flat=True)
    if method in ("best", "subset"):
        by_method["SUBSET"] = reader.rules("subset")

    def merit(theory: Theory) -> float:
        agrees, count = (decide(theory, view) == labels).all(1).mean(), rule_count(theory)
        return float(agrees - RULE_WORTH * count - (count > MAX_RULES))

    if method in ("best", "search"):
        starts = {"search": crisp}
        if by_method:
            nearest = max(by_method, key=lambda title: merit(by_method[title]))
            starts[f"{nearest}, then search"] = by_method[nearest]
        for title, start in starts.items():
            if searchable(start):
                by_method[title] = max(_searched(start, view, rng), key=merit)
    if not by_method:
        raise LnnError("The model has too many rules to search. Use the method m-of-n.")
    best = max(by_method, key=lambda title: merit(by_method[title]))
    return Extracted(hiding.restored(by_method[best]), best)


def _with_synthetic_rows(
    model: Model, theory: Theory, rows: Rows, rng: np.random.Generator
) -> Rows:
    """Where rows are few, those that get the same answer are crossed to make more."""
    real = rows.take(stratified(np.zeros(len(rows), int), MAX_ROWS, rng))
    count, blocks = max(MAX_ROWS - len(real), 400) // 2, [real.codes]
    _, kinds = np.unique(answers(model, real), axis=0, return_inverse=True)
    for members in (kinds >= 0, *(kinds == kind for kind in range(kinds.max() + 1))):
        blocks.append(
            crossed(theory.inputs, real.codes[members], int(count * members.mean()), 0.5, rng).codes
        )
    return Rows(np.concatenate(blocks), {})


def _searched(theory: Theory, rows: Rows, rng: np.random.Generator) -> list[Theory]:
    """Repairs rules until they give the network's answers. Every row counts the same."""
    theories = [replace(unconcluded(theory), signals={})] * len(DISAGREEMENT_NATS)
    for output in theory.outputs:
        of_output = [only(theory, output)] * len(DISAGREEMENT_NATS)
        if np.ptp(rows.targets[output.name]):
            search = RepairSearch.of(
                make_task(theory, output, rows, Options(metric="accuracy")), rng
            )
            start = search.thresholds(FINAL)
            chains = (
                search.repair(FINAL, nats / len(search.chosen), start, 3)
                for nats in DISAGREEMENT_NATS
            )
            of_output = [search.theory(search.best(FINAL, chain)[0]) for chain in chains]
        theories = list(map(merge_theories, theories, of_output))
    return [TheoryDraft(merged).finish(merged.rules, keep_names=False) for merged in theories]
