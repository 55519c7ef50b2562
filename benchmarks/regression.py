"""Test RMSE of the integer model for a number, from 64 rows and from all.

    python benchmarks/regression.py --data FOLDER [--draws 10] [SET...]

Each set is a folder with SET.rules, train.csv and test.csv. Times are CPU seconds.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

from lnn_hw import train
from lnn_hw.data.reader import read_rows
from lnn_hw.rules.parser import read

FEW = 64


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sets", nargs="*", default=["power", "toxicity"])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--draws", type=int, default=10)
    args = parser.parse_args()
    print("| Set | Rows | Rules as written | Tuned rules | Float | Integer | Seconds |")
    for name in args.sets:
        rules = args.data / name / f"{name}.rules"
        theory = read(rules)
        rows, test = (
            read_rows(rules.with_name(table), theory.inputs, theory.outputs)
            for table in ("train.csv", "test.csv")
        )
        draws = [
            rows.take(np.sort(np.random.default_rng(seed).choice(len(rows), FEW, replace=False)))
            for seed in range(args.draws)
        ]
        for tables in filter(None, (draws, [rows])):
            start = time.process_time()
            with tempfile.TemporaryDirectory() as out:
                runs = [train(rules, t, test=test, out=out, seed=k) for k, t in enumerate(tables)]
            keys = "rules_score", "learned_rules_score", "float_score", "test_score"
            scores = " | ".join(f"{np.mean([run[key] for run in runs]):.3f}" for key in keys)
            seconds = (time.process_time() - start) / len(runs)
            print(f"| {name} | {len(tables[0]):,} | {scores} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
