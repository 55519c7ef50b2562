"""What training achieves with default settings, with scikit-learn's learners beside it.

python benchmarks/accuracy.py sets ../shared/data

The public sets are scored on a part of their training rows, unless `--test` is given. Settle any
choice without it.
"""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer
from sets import TABLES, WITH_RULES, demo, promoter_fold, public
from sklearn import ensemble, linear_model, svm
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from synthetic import SHAPES, monks, sensor_task

from lnn_hw.data.rows import Rows
from lnn_hw.explanation.extract import agreement, extract, rule_count
from lnn_hw.learn.active_learning import doubts, ranked
from lnn_hw.learn.options import Options
from lnn_hw.learn.results import due_results, results, score
from lnn_hw.learn.select import select
from lnn_hw.learn.sweep import sweep
from lnn_hw.learn.training import Trained, learn
from lnn_hw.nn.signals import read_signals
from lnn_hw.rules.printer import to_text

app = typer.Typer(help=__doc__)
Data = Annotated[Path, typer.Argument(help="The folder of the public data sets.")]
settings: dict[str, Any] = {}
TASKS: dict[str, Any] = {f.__name__: f for f in (public, promoter_fold, demo, monks, sensor_task)}
PEERS = "logistic", "SVM", "forest", "boosting"
# The kinds of candidate that the ablation leaves out in turn, by the start of their names.
FAMILIES = "thresholds", "repaired", "truth", "one-input", "hybrid", "joint", "kbann", "plain"


@app.callback()
def main(
    out: Annotated[Path, typer.Option(help="Results go here. A second run resumes.")] = Path(
        "build/accuracy"
    ),
    workers: int = -1,
) -> None:
    settings.update(folder=out, workers=workers)


@dataclass(frozen=True)
class Run:
    """`task` names one of `TASKS`, which is called with `arguments` and then the seed."""

    task: str
    arguments: tuple[Any, ...]
    seed: int = 0
    options: Options = field(default_factory=Options)
    unlabelled: int = 0


def measure(run: Run) -> dict[str, Any]:
    theory, train, test = TASKS[run.task](*run.arguments, run.seed)
    others, (output,) = None, theory.outputs
    if run.unlabelled:
        every = public(*run.arguments[:2], None, True, run.seed)[1].codes
        others = Rows(np.random.default_rng(run.seed).permutation(every)[: run.unlabelled], {})
    start = time.process_time()
    trained = learn(theory, train, run.options, run.seed, others)
    seconds = time.process_time() - start
    section = results(theory, trained.model, train, test, trained)
    matrix = np.array(section.get("confusion", {}).get(output.name, [[0]]))
    cost = trained.choices[output.name].chosen.cost
    return {
        "score": section["test_score"],
        "float": section["float_score"],
        "rules": section["rules_score"],
        "errors": int(matrix.sum() - matrix.trace()),
        "cells": cost.cells,
        "rams": cost.rams,
        "dsps": cost.dsps,
        "validation": section["validation_score"],
        "seconds": seconds,
        "chosen": section["chosen"],
        **peer_scores(theory, train, test),
        **ablated(trained, test),
    }


def peer_scores(theory: Any, train: Rows, test: Rows) -> dict[str, float]:
    """With class weights and otherwise their defaults. They read the declared inputs."""
    (output,), balanced = theory.outputs, {"class_weight": "balanced"}
    train, test = (rows.take(np.flatnonzero(rows.known(output.name))) for rows in (train, test))
    models = [
        linear_model.LogisticRegression(max_iter=2000, **balanced),
        svm.SVC(**balanced),
        ensemble.RandomForestClassifier(random_state=0, **balanced),
        ensemble.HistGradientBoostingClassifier(random_state=0, **balanced),
    ]
    if not output.labels:
        models = [
            linear_model.Ridge(),
            svm.SVR(C=train.targets[output.name].std()),
            ensemble.RandomForestRegressor(random_state=0),
            ensemble.HistGradientBoostingRegressor(random_state=0),
        ]

    def columns(rows: Rows) -> np.ndarray:
        pairs = zip(theory.inputs, rows.codes.T[..., None], strict=True)
        return np.hstack([x == np.arange(f.top + 1) if f.labels else x for f, x in pairs]) * 1.0

    scores = {}
    for name, model in zip(PEERS, models, strict=True):
        pipeline = make_pipeline(StandardScaler(), model)
        found = pipeline.fit(columns(train), train.targets[output.name]).predict(columns(test))
        codes = found if output.labels else (found - float(output.low)) / float(output.step)
        scores[name] = score(output, test.targets[output.name], codes)
    return scores


def ablated(trained: Trained, test: Rows) -> dict[str, float]:
    """What each family adds to the score. A network that was not compressed counts in floats."""
    ((name, choice),), rows = trained.choices.items(), trained.view.decisions(test)
    task, rows = choice.task, rows.take(np.flatnonzero(rows.known(name)))

    whole_models = [c for c in choice.tried if c.cost or c.floats]

    def without(family: str) -> float:
        chosen = select(task, [c for c in whole_models if not c.kind.startswith(family)])
        if chosen.cost is None and chosen.floats:
            codes = task.objective.results(chosen.floats(rows))
        else:
            model = task.model(chosen.theory, chosen.head)
            codes = read_signals(model.inputs, model.units, [name], rows)[:, 0]
        kept_score = score(task.output, rows.targets[name], codes)
        return kept_score if task.output.labels else -np.log(kept_score)

    whole = without("none")
    return {family: whole - without(family) for family in FAMILIES}


def table(
    runs: Iterable[tuple[str, Run]], function: Callable[[Run], Any] = measure
) -> pd.DataFrame:
    cases, jobs = zip(*runs, strict=True)
    records = pd.DataFrame(sweep(function, jobs, **settings))
    return records.assign(case=cases, seed=[job.seed for job in jobs])


def show(records: pd.DataFrame, *columns: str) -> None:
    groups = records.groupby("case", sort=False)
    means = groups[[*columns, "seconds"]].mean().round(4)
    usual = groups["chosen"].agg(lambda kinds: f"{kinds.mode()[0]} ({kinds.value_counts().max()})")
    print(means.assign(runs=groups.size(), chosen=usual).to_string())
    if FAMILIES[0] in records:
        gains = records[list(FAMILIES)].agg(["mean", "sem"]).round(4)
        print(f"What each kind of candidate adds:\n{gains.to_string()}")


@app.command()
def sets(
    data: Data,
    only: list[str] | None = None,
    draws: int = 10,
    whole: int = 1,
    test: bool = False,
    cells: int | None = None,
) -> None:
    """Every public set: `draws` of 64 rows, and all its rows with `whole` seeds.

    With `cells`, training keeps the best model that fits in so many, and not the knee.
    """
    options = Options(cells=cells)
    for size, count in ((64, draws), (None, whole)):
        if runs := list(product(only or (*WITH_RULES, *TABLES), range(count))):
            print(f"\n{size or 'All'} rows")
            records = table(
                (k, Run("public", (data, k, size, test), seed, options)) for k, seed in runs
            )
            show(records, "rules", "score", "float", "cells", "rams", "dsps", *PEERS)


@app.command()
def promoters(data: Data, shuffles: int = 5) -> None:
    """Errors in 106, by ten-fold cross-validation."""
    folds = product(range(shuffles), range(10))
    records = table((f"shuffle {k}", Run("promoter_fold", (data, fold), k)) for k, fold in folds)
    errors = records.groupby("seed")["errors"].sum()
    print(f"Errors by shuffle: {errors.tolist()}, mean {errors.mean():.1f}")
    show(records.assign(case="promoters"), "score", "float", *PEERS)


@app.command("monks")
def monk_problems(draws: int = 5) -> None:
    """Errors in 432 on the three MONK's problems, with no rules."""
    problems = product((1, 2, 3), range(draws))
    show(table((f"MONK {k}", Run("monks", (k,), seed)) for k, seed in problems), "errors")


@app.command()
def distil(data: Data, draws: int = 10) -> None:
    """A plain network from 16 labelled rows, with and without 2,000 unlabelled ones."""
    base = Run("public", (data, "occupancy", 16, True), options=Options(network="plain"))
    runs = product((0, 2000), range(draws))
    show(table((f"{n} unlabelled", replace(base, seed=k, unlabelled=n)) for n, k in runs), "score")


@app.command()
def synthetic(draws: int = 20, first_seed: int = 2000) -> None:
    """Tasks that are unkind to the rules or to the networks."""
    cases = [
        *((shape, rules, 20, 0.0) for shape in ("box", "slope") for rules in ("rough", "wrong")),
        *(("box", "exact", 20, noise) for noise in (0.0, 0.2)),
        *((shape, "rough", 200, 0.3) for shape in ("box", "slope")),
        *((shape, "wrong", 200, 0.0) for shape in SHAPES),
        ("rare", "rough", 100, 0.0),
    ]
    runs = (
        (" ".join(map(str, case)), Run("sensor_task", case, first_seed + k))
        for case, k in product(cases, range(draws))
    )
    print("shape, rules, rows, share of random labels")
    show(table(runs), "rules", "score", "cells", *PEERS)


def read_out(run: Run) -> dict[str, Any]:
    theory, train, test = TASKS[run.task](*run.arguments, run.seed)
    trained = learn(theory, train, run.options, run.seed)
    model = replace(trained.model, learned=to_text(trained.theory))
    start = time.process_time()
    found = extract(model, train)
    return {
        "agreement": agreement(model, found.theory, test).mean(),
        "rules": rule_count(found.theory),
        "seconds": time.process_time() - start,
        "chosen": found.method,
    }


@app.command()
def extraction(data: Data, folds: int = 10) -> None:
    """Rules read from a network, against that network on test rows."""
    plain, kbann = Options(network="plain"), Options(network="kbann")
    runs = [("robot, plain", Run("public", (data, "robot", None, True), options=plain))]
    runs += [("promoters", Run("promoter_fold", (data, k), options=kbann)) for k in range(folds)]
    show(table(runs, read_out), "agreement", "rules")


def labels_needed(job: tuple[Path, bool, int]) -> int:
    """From 8 random rows, labels 8 more at a time until the robot's rules reach 0.97."""
    data, guided, seed = job
    theory, pool, test = public(data, "robot", None, True, seed)
    rng, (output,) = np.random.default_rng(seed), theory.outputs
    known = rng.choice(len(pool), 8, replace=False)
    while True:
        model = learn(theory, pool.take(np.sort(known)), Options(network="rules"), seed).model
        codes = due_results(model, test)[1][output.name]
        if score(output, test.targets[output.name], codes) >= 0.97 or len(known) >= 400:
            return len(known)
        order = ranked(*doubts(model, pool, rng), rng) if guided else rng.permutation(len(pool))
        known = np.append(known, order[~np.isin(order, known)][:8])


@app.command()
def suggest(data: Data, draws: int = 10) -> None:
    """Labels needed on the robot, with `suggest` and at random."""
    for title, guided in (("suggested", True), ("random", False)):
        counts = sweep(labels_needed, [(data, guided, seed) for seed in range(draws)], **settings)
        print(f"{title}: mean {np.mean(counts):.0f} of {counts}")


if __name__ == "__main__":
    app()
