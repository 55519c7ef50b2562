"""Whether the validation score of `train` predicts the score on new groups.

    python benchmarks/validation.py noise|coverage|scaling [--results DIR]
    python benchmarks/validation.py sensors STREAMS

Each job's result is kept in DIR, so a run that was stopped goes on where it was.
"""

import shutil
import tempfile
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer
from clock import cpu

import lnn_hw
from lnn_hw.learn.sweep import sweep

app = typer.Typer(add_completion=False)
Results = Annotated[Path, typer.Option(help="Where each job's result is kept.")]
RESULTS = Path("build/validation")
NOISE = "clips 8", "clips 24", "clips 200", "lengths 24", "table 30", "table 200", "stream 8"
SENSORS: dict[str, dict[str, Any]] = {
    "activity": {"rate": 50, "every": 64, "target": "activity"},
    "terrain": {},
    **{f"gait {split}": {"rate": 100, "every": 100} for split in range(3)},
}
TEST_GROUPS = 200


def rules(inputs: int, labels: int, more: str = "") -> str:
    names = ", ".join(f"x{k}" for k in range(inputs))
    choices = " | ".join(f"y{k}" for k in range(labels))
    return f"input {names}: -16 .. 16 step 0.01\noutput y: {choices}\n{more}"


def table(values: np.ndarray, labels: np.ndarray, **more: np.ndarray) -> pd.DataFrame:
    columns = {f"x{k}": column for k, column in enumerate(values.T)}
    return pd.DataFrame(columns | {"y": np.char.add("y", labels.astype(str))} | more)


def trained(text: str | Path, data: Any, test: Any = None, out: Path | None = None) -> dict:
    start = cpu()
    with tempfile.TemporaryDirectory() as folder:
        options = {"test": test, "out": out or folder, "board": "icebreaker", "fill": False}
        section = lnn_hw.train(text, data, **options)
    keys = "validation_score", "validation_interval", "test_score", "float_score", "chosen", "cost"
    flagged = any("told from chance" in note for note in section["notes"])
    return {key: section[key] for key in keys} | {"flagged": flagged, "seconds": cpu() - start}


def of_noise(job: tuple[str, int]) -> dict:
    """Two labels on noise: clips, clips whose lengths go with the label, rows or recordings."""
    (kind, count), rng = job[0].split(), np.random.default_rng(job[1])
    labels = np.arange(int(count)) % 2
    if kind == "table":
        return trained(rules(6, 2), table(rng.normal(size=(len(labels), 6)), labels))
    lengths, timing = np.full(len(labels), 128), "every recording up to 512"
    if kind == "lengths":
        lengths = rng.integers(100, 150, len(labels)) * (1 + 2 * labels)
    if kind == "stream":
        lengths, timing = np.full(len(labels), 2048), "every 64"
    take = np.repeat(np.arange(len(labels)), lengths)
    # Every recording of a stream has the first label and then the second.
    labels = np.arange(len(take)) % 2048 // 1024 if kind == "stream" else labels[take]
    text = rules(3, 2, f"rate 100 Hz\n{timing}\nrecording from take\n")
    return trained(text, table(rng.normal(size=(len(take), 3)), labels, take=take))


def with_group_effects(seed: int) -> dict:
    """A task of rows or of clips, in which each group shifts all readings, and each label's."""
    rng = np.random.default_rng([25, seed])
    groups, labels, each = rng.integers(5, 21), rng.integers(2, 5), rng.integers(4, 13)
    size, cue, effect = 4, rng.uniform(0.6, 1.6), rng.uniform(0.2, 0.9)
    centres = cue * rng.normal(size=(labels, size))

    def draw(count: int, each: int) -> pd.DataFrame:
        group, y = np.divmod(np.arange(count * labels).repeat(each), labels)
        x = centres[y] + effect * rng.normal(size=(count, size))[group]
        x += effect / 2 * rng.normal(size=(count, labels, size))[group, y]
        x += 0.7 * rng.normal(size=x.shape)
        if seed % 2:
            return table(x, y, person=group)
        # The four numbers are the levels and the offsets of two channels of noise.
        clips = (
            np.exp(0.25 * x[:, None, :2]) * rng.normal(size=(len(x), 64, 2)) + x[:, None, 2:] / 2
        )
        take = np.arange(len(x)).repeat(64)
        return table(clips.reshape(-1, 2), y[take], person=group[take], take=take)

    more = "" if seed % 2 else "rate 100 Hz\nevery recording up to 64\nrecording from take\n"
    text = rules(size if seed % 2 else 2, labels, f'groups from "person"\n{more}')
    return trained(text, draw(groups, each), draw(TEST_GROUPS, 2))


def of_sensor(job: tuple[Path, str, Path | None]) -> dict:
    """`gait` has no test set, so each third of its persons takes a turn."""
    streams, case, models = job
    name, *split = case.split()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) if split else streams / name
        for path in (streams / name).glob("*/person*.csv") if split else ():
            tested = (int(path.stem.removeprefix("person")) - 1) // 4 == int(split[0])
            copy = folder / ("test" if tested else "train") / path.parent.name / path.name
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
        text = lnn_hw.init(folder / "train", **SENSORS[case])
        return trained(text, folder / "train", folder / "test", models and models / name)


def of_size(job: tuple[int, int]) -> dict:
    """So many clips of so many labels, each a noisy tone of its label's pitch."""
    (count, kinds), rng = job, np.random.default_rng(0)
    labels, time = np.arange(count) % kinds, np.arange(128)
    take = np.arange(count).repeat(len(time))

    def draw() -> pd.DataFrame:
        turns = (0.04 + 0.4 * labels[:, None] / kinds) * time + rng.random((count, 1))
        clips = np.sin(2 * np.pi * turns) + 1.5 * rng.normal(size=turns.shape)
        return table(clips.reshape(-1, 1), labels[take], take=take)

    text = rules(1, kinds, "rate 1000 Hz\nevery recording up to 128\nrecording from take\n")
    return trained(text, draw(), draw())


def records(function: Any, jobs: list, results: Path, workers: int) -> pd.DataFrame:
    return pd.DataFrame(sweep(function, jobs, results, workers=workers))


@app.command()
def noise(draws: int = 20, results: Results = RESULTS, workers: int = -1) -> None:
    """The validation score of pure noise, which should be one half."""
    jobs = [(case, seed) for seed, case in product(range(draws), NOISE)]
    found = records(of_noise, jobs, results, workers).assign(case=[case for case, _ in jobs])
    columns = {"validation_score": ["mean", "sem"], "flagged": "mean", "seconds": "mean"}
    print(found.groupby("case", sort=False).agg(columns).round(3).to_string())


@app.command()
def coverage(tasks: int = 40, results: Results = RESULTS, workers: int = -1) -> None:
    """How often the 90% interval holds the score on new groups."""
    found = records(with_group_effects, list(range(tasks)), results, workers)
    low, high = np.array(found.validation_interval.tolist()).T
    gaps, lost = found.validation_score - found.test_score, found.float_score - found.test_score
    print(f"Held: {((low <= found.test_score) & (found.test_score <= high)).sum()} of {tasks}")
    print(f"Mean width: {np.mean(high - low):.3f}")
    print(f"Validation less test: {gaps.mean():+.3f} +- {gaps.sem():.3f}")
    print(f"Lost to integers: {lost.mean():.4f} on average, and at most {lost.max():.4f}")


@app.command()
def sensors(
    streams: Path, models: Path | None = None, results: Results = RESULTS, workers: int = -1
) -> None:
    """Validation against the test on new persons and runs. `models` keeps what was trained."""
    found = records(of_sensor, [(streams, case, models) for case in SENSORS], results, workers)
    print(found.set_axis(list(SENSORS)).round(3).to_string())
    print(f"Validation less test: {(found.validation_score - found.test_score).mean():+.3f}")


@app.command()
def scaling(results: Results = RESULTS, workers: int = 1) -> None:
    """The CPU seconds of `train` as clips and labels grow."""
    jobs = [(500, 4), (2000, 4), (800, 10), (800, 40)]
    found = records(of_size, jobs, results, workers).set_axis(jobs)
    print(found[["validation_score", "test_score", "chosen", "seconds"]].round(3).to_string())


if __name__ == "__main__":
    app()
