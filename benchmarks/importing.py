"""Measures imported models: agreement with their source, cells against alkaid, fit and time.

    python benchmarks/importing.py agreement|trees|tuning|cnn|speed [--data FOLDER] [--work FOLDER]

`agreement`, `trees` and `tuning` read NAME-train.csv and NAME-test.csv from the data folder, for
beans, segment and phoneme. `cnn` reads the folders `train` and `test` of the activity recordings.
"""

import argparse
import json
import math
import tempfile
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from clock import cpu
from lightgbm import LGBMClassifier
from peer.logic import logic_cells
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn
from xgboost import XGBClassifier

import lnn_hw
from lnn_hw.flow.folder import Folder
from lnn_hw.flow.lower import read_examples

TABLES = ("beans", "segment", "phoneme")
# The rounds and the depth of boosters that fit a UP5K on both sides.
BOOSTERS = {"beans": (3, 3), "segment": (3, 3), "phoneme": (20, 3)}
CLOCKS, STAGES = (65, 105, 125), (2, 4, 6, 11)
WINDOW, EPOCHS, LABELLED = 128, 12, 200


def table(data: Path, name: str, bits: int) -> tuple[str, list[np.ndarray]]:
    """A rule file, and the training and test rows and labels, with readings as whole codes."""
    train, test = (pd.read_csv(data / f"{name}-{part}.csv") for part in ("train", "test"))
    low, high, top = train.iloc[:, :-1].min(), train.iloc[:, :-1].max(), (1 << bits) - 1
    classes, parts = np.unique(train.iloc[:, -1]), []
    for rows in (train, test):
        codes = ((rows.iloc[:, :-1] - low) / (high - low).replace(0, 1) * top).round().clip(0, top)
        parts += [codes.to_numpy(), np.searchsorted(classes, rows.iloc[:, -1])]
    inputs, labels = (f"x{k}" for k in range(len(low))), map(str, range(len(classes)))
    return f"input {', '.join(inputs)}: 0 .. {top} step 1\noutput y: {' | '.join(labels)}\n", parts


def agreeing(folder: Path, x: np.ndarray, wanted: np.ndarray) -> float:
    return float((lnn_hw.predict(folder, x)["y"].astype(int) == wanted).mean())


def agreement(data: Path, work: Path) -> None:
    for name in TABLES:
        rules, (x, y, unseen, _) = table(data, name, 10)
        for model in (
            RandomForestClassifier(30, random_state=0),
            HistGradientBoostingClassifier(max_iter=15, random_state=0),
            XGBClassifier(n_estimators=15, max_depth=4, n_jobs=1),
            LGBMClassifier(n_estimators=15, n_jobs=1, verbose=-1),
            make_pipeline(StandardScaler(), LogisticRegression()),
            make_pipeline(StandardScaler(), MLPClassifier((32, 16), max_iter=60, random_state=0)),
        ):
            bits = lnn_hw.lower(model.fit(x, y), rules, x, out=work)["bits"]
            kind = type(model[-1] if hasattr(model, "steps") else model).__name__
            share = agreeing(work, unseen, model.predict(unseen))
            print(f"{name:8} {kind:32} {bits:2} bits, {share:.2%} of {len(unseen):,} test rows")


def trees(data: Path, work: Path) -> None:
    """Both sides get the same booster, with whole leaves from qxgb or with XGBoost's own."""
    from alkaid.converter import trace_model
    from peer import ours, theirs
    from peer.dataset import HARDWARE, SOLVER, Classifier, Dataset, symbolic_inputs
    from peer.harness import Bench
    from qxgb import QXGBClassifier

    from lnn_hw.tools.devices import UP5K

    bench, folder = Bench(UP5K, work), work / "model"
    for name, (rounds, depth) in BOOSTERS.items():
        rules, parts = table(data, name, 8)
        (x, y, unseen, _), dataset = parts, Dataset((8,) * parts[0].shape[1], *parts)
        classes = {"objective": "multi:softmax", "num_class": dataset.classes}
        options = {"n_estimators": rounds, "max_depth": depth, "gamma": 5, "n_jobs": 1}
        options |= {"learning_rate": 0.5, "base_score": 0.5}
        whole = QXGBClassifier(scale=4, bias=-4, **options, **classes).fit(x, y, verbose=False)
        plain = XGBClassifier(**options, **classes).fit(x, y).get_booster()
        for kind, booster, tolerance in (
            ("whole", whole.ibooster(), None),
            ("float", plain, None),
            ("rounded", plain, 0.005),
        ):
            bits = lnn_hw.lower(booster, rules, x, out=folder, tolerance=tolerance)["bits"]
            margins = booster.inplace_predict(unseen, predict_type="margin").reshape(
                len(unseen), -1
            )
            wanted = margins.argmax(1)
            # The peer rounds to a power of two, and gets the one that is no finer than our step.
            step = 1 if kind == "whole" else 2.0 ** math.ceil(math.log2(_widest(booster)) - bits)
            inputs = symbolic_inputs(dataset)
            _, scores = trace_model(
                booster,
                HARDWARE,
                SOLVER,
                inputs=inputs,
                mode="mux",
                leaf_quantizer=lambda leaves, step=step: ((leaves / step).round() * step, 0.0),
            )
            if dataset.classes == 2:
                scores = scores[1:] - scores[:1] - step
            logic = Classifier.traced("XGBoost", name, math.nan, inputs, scores, dataset).logic
            peer = (logic.predict(unseen, n_threads=1).ravel() == wanted).mean()
            entry = theirs.entry_of("alkaid", logic, 1, ram=False)
            cells = [
                bench.pack(ours.free_running("lnn-hw", folder)),
                *(bench.pack(replace(entry, carry=carry)) for carry in (True, False)),
            ]
            print(
                f"{name}, {kind} leaves: {cells[0]} cells against {cells[1]}, "
                f"or {cells[2]} with no carry chains, at {bits} bits. The source's label on "
                f"{agreeing(folder, unseen, wanted):.2%} and {peer:.2%} of test rows."
            )
            if kind == "whole":
                parallel = {"style": "parallel", "rams": 0, "dsps": 0}
                entries = (
                    [
                        ours.streaming(f"lnn-hw, {mhz} MHz", folder, mhz=mhz, **parallel)
                        for mhz in CLOCKS
                    ],
                    [theirs.entry_of(f"alkaid, {n} stages", logic, n, ram=False) for n in STAGES],
                )
                a, b = (
                    max(bench.measure(e).rate_per_cell for e in maker_entries)
                    for maker_entries in entries
                )
                print(f"{name}, {kind} leaves: {a / b:.2f}x the results a second per cell")


def _widest(booster) -> float:
    """The greatest difference between two leaves of one tree."""
    leaves = booster.trees_to_dataframe().query("Feature == 'Leaf'").groupby("Tree")["Gain"]
    return float((leaves.max() - leaves.min()).max())


def tuning(data: Path, work: Path) -> None:
    """A booster that has seen all but a few training rows, and those few as the labelled ones."""
    for name in TABLES:
        rules, (x, y, *test) = table(data, name, 8)
        few, rest = np.split(np.random.default_rng(0).permutation(len(x)), [LABELLED])
        booster = XGBClassifier(n_estimators=20, max_depth=4, n_jobs=1).fit(x[rest], y[rest])
        rows, tested = (
            pd.DataFrame(readings).add_prefix("x").assign(y=labels)
            for readings, labels in ((x[few], y[few]), test)
        )
        for title, run in (
            ("imported", partial(lnn_hw.lower, booster)),
            ("with --tune", partial(lnn_hw.lower, booster, tune=True, network="weighted")),
            ("with no teacher", partial(lnn_hw.train, network="weighted")),
        ):
            section = run(rules, rows, test=tested, out=work)
            cells, score = logic_cells(Folder(work).model.graph), section["test_score"]
            print(f"{name}, {title}: {score:.3f} in {cells:,} cells ({section['chosen']})")


class Normalised(nn.Module):
    def __init__(self, x: torch.Tensor) -> None:
        super().__init__()
        self.mean, self.deviation = x.mean((0, 2))[:, None], x.std((0, 2))[:, None]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (x - self.mean) / self.deviation


def trained_cnn(rules: str, data: Path) -> nn.Module:
    """Its shape and its training were fixed beforehand, and nothing is chosen by the test rows."""
    x, names = read_examples(rules, data / "train", shape=(6, WINDOW))
    x, y = torch.tensor(x).float(), torch.tensor(np.unique(names, return_inverse=True)[1])
    torch.manual_seed(0)
    model = nn.Sequential(
        Normalised(x),
        *(nn.Conv1d(6, 16, 5), nn.BatchNorm1d(16), nn.ReLU(), nn.MaxPool1d(2)),
        *(nn.Conv1d(16, 24, 5), nn.BatchNorm1d(24), nn.ReLU(), nn.MaxPool1d(2)),
        *(nn.Conv1d(24, 32, 3), nn.BatchNorm1d(32), nn.ReLU()),
        *(nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(32, 6)),
    )
    adam = torch.optim.AdamW(model.parameters(), 0.003)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(adam, EPOCHS)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(x)).split(64):
            adam.zero_grad()
            nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
            adam.step()
        schedule.step()
    return model.eval()


def cnn(data: Path, work: Path) -> None:
    rules = lnn_hw.init(data / "train", "activity", rate=50, every=64)
    if not (kept := work / "cnn.onnx").exists():
        example = (torch.zeros(1, 6, WINDOW),)
        axes = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}
        torch.onnx.export(trained_cnn(rules, data), example, kept, dynamo=False, **axes)
    start, folder = cpu(), work / "cnn"
    # At the default tolerance it takes one RAM more than the board has.
    options = {"test": data / "test", "tolerance": 0.01, "out": folder}
    section = lnn_hw.lower(kept, rules, data / "train", **options)
    print(f"Imported at {section['bits']} bits in {cpu() - start:.0f} s.")
    print(f"Balanced accuracy {section['test_score']:.4f}, in floats {section['float_score']:.4f}.")
    print(json.dumps(lnn_hw.build(folder, board="icebreaker", rate=50), indent=1))
    lnn_hw.verify(folder)


def speed(_: Path, work: Path) -> None:
    """On synthetic rows with noisy labels, so that every tree grows to its full depth."""
    rng, columns = np.random.default_rng(0), 20
    x = rng.integers(1024, size=(20_000, columns)).astype(float)
    y = (np.sin(x / 150).sum(1) + rng.normal(0, 2, len(x)) > 0).astype(int)
    rules = f"input {', '.join(f'x{k}' for k in range(columns))}: 0 .. 1023 step 1\noutput y: bit\n"
    torch.manual_seed(0)
    layers = nn.Linear(columns, 256), nn.ReLU(), nn.Linear(256, 176), nn.ReLU(), nn.Linear(176, 1)
    layers[0].weight.data /= 300
    layers[-1].bias.data -= nn.Sequential(*layers)(torch.tensor(x).float()).median().item()
    network = nn.Sequential(*layers)
    for title, model in (
        ("5 trees", XGBClassifier(n_estimators=5, max_depth=3, n_jobs=1).fit(x, y)),
        ("500 trees", XGBClassifier(n_estimators=500, max_depth=6, n_jobs=1).fit(x, y)),
        ("50,352 weights", network),
    ):
        start = cpu()
        bits = lnn_hw.lower(model, rules, x[:10_000], out=work)["bits"]
        seconds, unseen = cpu() - start, rng.integers(1024, size=x.shape).astype(float)
        if model is network:
            wanted = network(torch.tensor(unseen).float())[:, 0].detach().numpy() > 0
        else:
            wanted = model.predict(unseen)
        print(f"{title}: {seconds:.1f} s, {bits} bits, {agreeing(work, unseen, wanted):.3%} agree")


def main() -> None:
    parts = {part.__name__: part for part in (agreement, trees, tuning, cnn, speed)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("--data", type=Path, default=Path(), help="the folder of the data")
    parser.add_argument("--work", type=Path, help="keep models and the tools' files here")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        (work := args.work or Path(scratch)).mkdir(parents=True, exist_ok=True)
        parts[args.part](args.data, work)


if __name__ == "__main__":
    main()
