"""Anomaly outputs beside scikit-learn's isolation forest and nearest neighbours.

    python benchmarks/anomalies.py --data FOLDER [SET ...]

The sets are pump, bearing, robot24, synthetic and recordings. The last two need no data.
FOLDER holds the public sets: pump/ and bearing/ in streams/, and data/robot24/. The
peers get the features that we watch, and their limits are set on four held-out stretches.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.signal import lfilter

import lnn_hw
from lnn_hw.data.reader import rows_for
from lnn_hw.data.rows import Rows
from lnn_hw.graph.evaluate import decisions
from lnn_hw.learn.learners.anomaly import signals
from lnn_hw.learn.learners.anomaly.writing import without_normal
from lnn_hw.learn.options import Options
from lnn_hw.learn.training import learn
from lnn_hw.model.compiler.knowledge import compile_rules
from lnn_hw.rules.parser import parse
from lnn_hw.rules.theory import Theory

# For each detector, its flags and its scores where a result is due.
Results = dict[str, tuple[NDArray, NDArray]]


def compare(theory: Theory, train: Rows, test: Rows, rate: float = 0.01) -> tuple[NDArray, Results]:
    learned = learn(theory, train, Options(false_alarms=rate)).theory
    due, codes = decisions(compile_rules(learned).graph, test.codes, test.first)
    results = {"lnn-hw": (codes[:, 0] == 1, codes[:, 1])}
    names, (output,) = signals.numbers(without_normal(learned)), learned.outputs
    readings = signals.read(learned, output, names, train)
    x = readings.values[~readings.ruled & (readings.rows.targets.get(output.name, 0) == 0)]
    new = signals.read(learned, output, names, test, phases=1)
    for title, score in (("isolation forest", forest), ("nearest neighbours", neighbours)):
        folds = np.array_split(np.arange(len(x)), 4)
        held = np.concatenate([score(np.delete(x, fold, 0), x[fold]) for fold in folds])
        scores = score(x, new.values)
        results[title] = (scores > np.quantile(held, 1 - rate)) & ~new.ruled, scores
    return due, results


def forest(x: NDArray, new: NDArray) -> NDArray:
    from sklearn.ensemble import IsolationForest

    return -IsolationForest(n_estimators=50, random_state=0).fit(x).score_samples(new)


def neighbours(x: NDArray, new: NDArray) -> NDArray:
    from sklearn.neighbors import NearestNeighbors

    scale = x.std(0) + 1e-9
    return NearestNeighbors().fit(x / scale).kneighbors(new / scale)[0].mean(1)


def pump(data: Path) -> None:
    """The published protocol: a model for each run, from its first 400 rows."""
    counts: dict[str, NDArray] = {}
    for path in sorted((data / "streams" / "pump").glob("*/*.csv")):
        table = pd.read_csv(path, sep=";")
        readings = table.drop(columns=["datetime", "anomaly", "changepoint"])
        theory = parse(lnn_hw.init(readings[:400], healthy=True, rate=1))
        rows = rows_for(theory, readings, labelled=False, clamp=True)
        faulty = table["anomaly"].to_numpy(int)[400:]
        for title, (flags, _) in compare(theory, rows.take(slice(400)), rows, 0.02)[1].items():
            counts[title] = counts.get(title, 0) + np.bincount(
                2 * faulty + flags[400:], minlength=4
            )
    for title, (quiet, false, missed, found) in counts.items():
        f1 = found / (found + (false + missed) / 2)
        print(f"pump, {title}: F1 {f1:.3f} at {false / (false + quiet):.1%} false alarms")


def bearing(data: Path) -> None:
    folder = data / "streams" / "bearing"
    healthy = folder / "train" / "healthy"
    rules = lnn_hw.init(healthy, healthy=True, every=1024)
    theory = parse(rules)
    test = rows_for(theory, folder / "test", labelled=False, clamp=True)
    due, results = compare(theory, rows_for(theory, healthy, labelled=False), test)
    names = np.array(test.names)[test.recordings()[due]]
    for title, (flags, _) in results.items():
        shares = {name: flags[names == name].mean() for name in test.names}
        false = shares.pop("healthy/load0.wav")
        least = min(shares.values())
        print(f"bearing, {title}: {least:.1%} of the faintest fault, {false:.1%} of healthy blocks")
    with tempfile.TemporaryDirectory() as out:
        print(f"bearing: {lnn_hw.train(rules, healthy, out=out)['cells']} cells by the estimate")


def robot24(data: Path) -> None:
    folder = data / "data" / "robot24"
    for network in ("plain", "auto"):
        with tempfile.TemporaryDirectory() as out:
            rules, rows = folder / "robot24.rules", folder / "train.csv"
            lnn_hw.train(rules, rows, out=out, network=network, neighbours=256)
            found = lnn_hw.predict(out, folder / "test.csv")
        wrong = found["move"] != pd.read_csv(folder / "test.csv", header=None)[24]
        unsure = found["move_unsure"]
        caught = f"{unsure[wrong].mean():.0%} of {wrong.sum()} errors"
        print(f"robot24, {network}: {caught} in the {unsure.mean():.1%} of rows that are flagged")


def _slow(rng: np.random.Generator, n: int) -> NDArray:
    return lfilter([0.4], [1, -0.9], rng.normal(size=(n, 2)), axis=0)


def _walk(rng: np.random.Generator, n: int) -> NDArray:
    return rng.normal(size=(n, 2)) + [0.2, 0] * rng.normal(size=(n, 2)).cumsum(0)


def _modes(rng: np.random.Generator, n: int) -> NDArray:
    speed = rng.integers(3, size=n // 50 + 1).repeat(50)[:n, None]
    return rng.normal(size=(n, 6)) + speed * [10, 6, 0, 0, -8, 0]


def _related(rng: np.random.Generator, n: int) -> NDArray:
    return rng.normal(size=(n, 6)) + rng.normal(size=(n, 1)) * [6, 5, -4, 0, 0, 3]


def _hum(rng: np.random.Generator, n: int) -> NDArray:
    return (rng.normal(size=n) + 2 * np.sin(0.3 * np.arange(n)))[:, None]


# Each task's healthy rows, how many are learned from, and the options of `init`.
TASKS: dict[str, tuple[Callable[[np.random.Generator, int], NDArray], int, dict]] = {
    "few rows": (lambda rng, n: rng.normal(size=(n, 6)), 150, {}),
    "heavy tails": (lambda rng, n: rng.standard_t(3, (n, 6)), 1000, {}),
    "three speeds": (_modes, 1000, {}),
    "related inputs": (_related, 1000, {}),
    "slow noise": (_slow, 1000, {"rate": 1}),
    "a random walk": (_walk, 1000, {"rate": 1}),
    "40 blocks of hum": (_hum, 40 * 64, {"rate": 1000, "every": 64}),
}


def synthetic(draws: int, seed: int) -> None:
    """False alarms on fresh healthy rows, and alarms once the last input is 5 units higher."""
    for name, (draw, count, options) in TASKS.items():
        shares: dict[str, list] = {}
        for rng in (np.random.default_rng([seed, k]) for k in range(draws)):
            fresh = 2000 * options.get("every", 1)
            x = draw(rng, count + 2 * fresh)
            x[count + fresh :, -1] += 5
            table = pd.DataFrame(x.round(2)).add_prefix("x")
            theory = parse(lnn_hw.init(table[:count], healthy=True, **options))
            rows = rows_for(theory, table, labelled=False, clamp=True)
            due, results = compare(theory, rows.take(slice(count)), rows.take(slice(count, None)))
            for title, (flags, _) in results.items():
                shares.setdefault(title, []).append(
                    (flags[due < fresh].mean(), flags[due >= fresh].mean())
                )
        for title, results_by_draw in shares.items():
            (false, found), worst = np.mean(results_by_draw, 0), np.max(results_by_draw, 0)[0]
            alarms = f"{false:.2%} false alarms (at worst {worst:.1%})"
            print(f"{name}, {title}: {alarms}, {found:.0%} of faults", flush=True)


FAN = """
input x: -16 .. 16 bits 16
output anomaly: anomaly
rate 2000
recording from run
every 256
"""
# The healthy recordings that are learned from, how their level and speed vary, and their speeds.
FLEETS = {
    "5 recordings": (5, 0.1, 0.01, (50,)),
    "5 that differ more": (5, 0.25, 0.05, (50,)),
    "5 that are alike": (5, 0, 0, (50,)),
    "3 recordings": (3, 0.1, 0.01, (50,)),
    "8 at two speeds": (8, 0.1, 0.01, (50, 120)),
    "20 recordings": (20, 0.1, 0.01, (50,)),
}
# What each fault multiplies the level by, and the whine that it adds.
FAULTS = {"healthy": (1, 0), "whine": (1, 0.2), "3 times as loud": (3, 0), "a tenth": (0.1, 0)}


def _fans(
    rng: np.random.Generator, fleet: tuple, count: int, blocks: int, gain: float, whine: float
) -> pd.DataFrame:
    _, level, speed, speeds = fleet
    phase = 2 * np.pi * np.arange(256 * blocks) / 2000
    hertz = np.resize(speeds, (count, 1)) * (1 + speed * rng.normal(size=(count, 1)))
    x = np.sin(hertz * phase) + whine * np.sin(700 * phase)
    x += 0.1 * rng.normal(size=x.shape)
    x *= gain * np.exp(level * rng.normal(size=(count, 1)))
    return pd.DataFrame({"x": x.ravel(), "run": np.arange(count).repeat(len(phase))})


def recordings(draws: int, seed: int) -> None:
    """Alarms on new recordings of a synthetic fan, whose level and speed differ each time."""
    theory = parse(FAN)

    def read(table: pd.DataFrame) -> Rows:
        return rows_for(theory, table, labelled=False)

    for name, fleet in FLEETS.items():
        shares = []
        for rng in (np.random.default_rng([seed, k]) for k in range(draws)):
            try:
                found = learn(theory, read(_fans(rng, fleet, fleet[0], 40, 1, 0)), Options())
            except lnn_hw.LnnError:
                continue
            rates = [found.detector.false_alarms]
            for fault, change in FAULTS.items():
                new = read(_fans(rng, fleet, 100 if fault == "healthy" else 10, 8, *change))
                rates.append(decisions(found.model.graph, new.codes, new.first)[1][:, 0].mean())
            shares.append(rates)
        line = f"{name}: {draws - len(shares)} of {draws} refused"
        if shares:
            means = zip(("printed", *FAULTS), np.mean(shares, 0), strict=True)
            line += "".join(f", {title} {mean:.2%}" for title, mean in means)
            line += f", healthy at worst {np.max(shares, 0)[1]:.1%}"
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=Path())
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    sets = {"pump": pump, "bearing": bearing, "robot24": robot24}
    parser.add_argument("sets", nargs="*", default=[*sets, "synthetic", "recordings"])
    args = parser.parse_args()
    sets["synthetic"] = lambda _: synthetic(args.draws, args.seed)
    sets["recordings"] = lambda _: recordings(args.draws, args.seed)
    for name in args.sets:
        sets[name](args.data)


if __name__ == "__main__":
    main()
