"""What stored examples add to a plain network on the wall-following robot's 24 sonars.

    python benchmarks/examples.py --data FOLDER [--out DIR]

FOLDER holds robot24/ with robot24.rules, train.csv and test.csv.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import lnn_hw
from lnn_hw.data.reader import read_rows
from lnn_hw.flow.folder import Folder
from lnn_hw.graph.evaluate import evaluate
from lnn_hw.model.stored import without_examples


def measure(data: Path, out: Path, seed: int) -> None:
    rules, train, test = (
        data / "robot24" / name for name in ("robot24.rules", "train.csv", "test.csv")
    )
    lnn_hw.train(rules, train, out=out, seed=seed, network="plain", neighbours=256)
    model = Folder(out).model
    plain = without_examples(model)
    rows = read_rows(test, plain.inputs, plain.outputs)
    (labels,) = rows.targets.values()
    decided, _, unsure = evaluate(model.graph, rows.codes).T
    before, after = evaluate(plain.graph, rows.codes)[:, 0] != labels, decided != labels
    errors = f"{before.sum()} | {after.sum()} of {len(labels)}"
    print(f"| {seed} | {errors} | {unsure.mean():.1%} | {np.mean(unsure[after]):.0%} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, help="keep the last model here")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    print("| Seed | Errors alone | With examples | Rows flagged | Errors flagged |")
    with tempfile.TemporaryDirectory() as scratch:
        for seed in range(args.seeds):
            measure(args.data, args.out or Path(scratch), seed)


if __name__ == "__main__":
    main()
