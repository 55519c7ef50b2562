"""Runs the palindrome study of Łuczak et al. (2021), and prints it beside the paper's Table 1.

python train/palindromes.py --out build/study
"""

import time
from itertools import product
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer
from study.jobs import OURS, OURS_BARE, Job, run
from study.networks import EPOCHS, PLAIN, train_alone
from study.task import Trial

from lnn_hw.learn.sweep import sweep
from lnn_hw.nn.loss import HybridLoss
from lnn_hw.progress import say

SIZES, IMPAIRMENTS = (128, 256, 512, 1024, 1372), (0.01, 0.05, 0.1, 0.25, 0.5)
METHODS = ("hybrid", "L-only", *PLAIN, OURS, OURS_BARE)
MOST_IN_A_BATCH = 125
# Table 1: mean J, by impairment and then by size.
PUBLISHED = {
    "hybrid": [
        [0.83, 0.94, 1.00, 1.00, 1.00],
        [0.69, 0.87, 0.99, 1.00, 1.00],
        [0.41, 0.68, 0.95, 0.97, 0.99],
        [0.19, 0.39, 0.86, 0.94, 0.95],
        [0.08, 0.24, 0.74, 0.91, 0.93],
    ],
    "L-only": [
        [0.96, 0.96, 0.95, 0.96, 0.96],
        [0.69, 0.82, 0.79, 0.77, 0.81],
        [0.49, 0.61, 0.71, 0.72, 0.72],
        [0.22, 0.25, 0.48, 0.59, 0.54],
        [0.11, 0.20, 0.41, 0.48, 0.49],
    ],
}


def jobs_for(
    method: str, sizes: list[int], trials: int, loss: HybridLoss, epochs: int
) -> list[Job]:
    impairments = (0.0,) if method in (*PLAIN, OURS_BARE) else IMPAIRMENTS
    jobs = []
    for size in sizes:
        all_trials = [Trial(size, k, number) for number, k in product(range(trials), impairments)]
        if method in (OURS, OURS_BARE):
            jobs += [Job(method, (trial,)) for trial in all_trials]
        else:
            starts = range(0, len(all_trials), MOST_IN_A_BATCH)
            jobs += [
                Job(method, tuple(all_trials[k:][:MOST_IN_A_BATCH]), loss, epochs) for k in starts
            ]
    return jobs


def search_loss(rounds: int, epochs: int) -> HybridLoss:
    """The paper's Parzen search, on trials that the study does not use."""
    import optuna

    trials = tuple(Trial(256, k, 1_000_000 + number) for k in IMPAIRMENTS for number in range(8))
    ranges = {"alpha": (1e-2, 1e2), "n": (1e-2, 1e2), "l2": (1e-7, 1e-2)}

    def mean_j(guess: optuna.Trial) -> float:
        loss = HybridLoss(**{k: guess.suggest_float(k, *r, log=True) for k, r in ranges.items()})
        records = run(Job("hybrid", trials, loss, epochs))
        return float(np.mean([record["j"] for record in records if record["method"] == "hybrid"]))

    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(mean_j, rounds)
    return HybridLoss(**study.best_params)


def report(records: pd.DataFrame) -> None:
    """Prints each method's mean J by impairment and size, beside the paper's where it has one."""
    for method, results in records.groupby("method", sort=False):
        table = results.pivot_table("j", "impairment", "size")
        cells = table.map("{:.2f}".format)
        print(
            f"\n{method}: mean J {table.mean(axis=None):.3f}, {results['number'].nunique()} trials"
        )
        if method in PUBLISHED:
            paper = pd.DataFrame(PUBLISHED[str(method)], IMPAIRMENTS, SIZES).reindex_like(table)
            cells += paper.map(" ({:.2f})".format)
            gap = (table - paper).abs().mean(axis=None)
            print(
                f"Table 1 in brackets: mean {paper.mean(axis=None):.3f}, mean difference {gap:.3f}"
            )
        print(cells.to_string())
        if method in (OURS, OURS_BARE):
            print("Share of trials that find the exact function:")
            print(
                results.pivot_table("exact", "impairment", "size").map("{:.2f}".format).to_string()
            )


def race(records: pd.DataFrame, loss: HybridLoss, epochs: int) -> None:
    """Prints the CPU time of a hybrid trial in a batch, beside that in a plain PyTorch loop."""
    size = int(records["size"].median() if records["size"].nunique() % 2 else records["size"].min())
    together = records.query("method == 'hybrid' and size == @size")["seconds"].mean()
    train_alone(Trial(size, 0.1, 0), loss, 1)
    start = time.process_time()
    train_alone(Trial(size, 0.1, 0), loss, epochs)
    alone = time.process_time() - start
    print(
        f"\nCPU time of one hybrid trial on {size} rows: {together:.2f} s in a batch, "
        f"{alone:.2f} s in a plain PyTorch loop ({alone / together:.1f} times as long)"
    )


def plot(records: pd.DataFrame, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((15, 3.6), layout="constrained")
    for axes, impairment in zip(figure.subplots(1, 5, sharey=True), IMPAIRMENTS, strict=True):
        shown = records[records["impairment"].isin([0, impairment])]
        for method, results in shown.groupby("method", sort=False):
            j = results.groupby("size")["j"]
            (line,) = axes.plot(j.mean(), "o-", markersize=3, label=method)
            low, high = j.mean() - j.sem(), j.mean() + j.sem()
            axes.fill_between(low.index, low, high, color=line.get_color(), alpha=0.15)
            if method in PUBLISHED:
                paper = PUBLISHED[str(method)][IMPAIRMENTS.index(impairment)]
                axes.plot(SIZES, paper, ":", color=line.get_color(), label=f"{method}, Table 1")
        axes.set(title=f"impairment {impairment}", xlabel="training rows", xscale="log")
        axes.set_xticks(SIZES[:4], map(str, SIZES[:4]))
        axes.minorticks_off()
    figure.axes[0].set_ylabel("Youden's J")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right")
    figure.savefig(path)


def main(
    out: Annotated[Path, typer.Option(help="Results go here. A second run resumes.")] = Path(
        "build/study"
    ),
    trials: int = 25,
    our_trials: Annotated[int, typer.Option(help="Trials of our own method.")] = 25,
    method: Annotated[list[str] | None, typer.Option(help=f"Only these of {METHODS}.")] = None,
    size: Annotated[list[int] | None, typer.Option(help="Only these numbers of rows.")] = None,
    epochs: int = EPOCHS,
    search: Annotated[int, typer.Option(help="Rounds of search for the loss weights.")] = 0,
    workers: int = -1,
    scheduler: Annotated[str | None, typer.Option(help="A Dask scheduler's address.")] = None,
) -> None:
    if unknown := set(method or ()) - set(METHODS):
        raise typer.BadParameter(f"no method is called {unknown.pop()!r}. Choose from {METHODS}.")
    loss = search_loss(search, epochs) if search else HybridLoss()
    say(f"Training with {loss}")
    jobs = []
    for name in method or METHODS:
        count = our_trials if name in (OURS, OURS_BARE) else trials
        jobs += jobs_for(name, size or list(SIZES), count, loss, epochs)
    results = sweep(run, jobs, out / "jobs", workers=workers, scheduler=scheduler)
    records = pd.DataFrame([record for result in results for record in result])
    records.to_csv(out / "trials.csv", index=False)
    report(records)
    if "hybrid" in (method or METHODS):
        race(records, loss, epochs)
    plot(records, out / "youden.png")


if __name__ == "__main__":
    typer.run(main)
