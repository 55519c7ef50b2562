"""The worst error of each imported rule base against the table that its own tool computed.

    python benchmarks/fuzzy.py --data FOLDER

Beside each .fcl or .fis file lies fuzzylite's NAME.fld, or jFuzzyLogic's NAME.txt, which holds each
value times 100. A table lists the inputs and then the outputs, with nan where no rule fires.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from lnn_hw import predict, train
from lnn_hw.rules.parser import read
from lnn_hw.rules.theory import gap


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    print("| Rule base | Output | Rows | Worst error, of the range | Wrong flags |")
    for path in sorted(parser.parse_args().data.rglob("*.f[ci][ls]")):
        theory = read(path)
        if path.with_suffix(".fld").exists():
            table = np.loadtxt(path.with_suffix(".fld"), skiprows=1)
        else:
            table = np.loadtxt(path.with_suffix(".txt"), skiprows=1) / 100
        readings, expected = np.split(table, [len(theory.inputs)], 1)
        with tempfile.TemporaryDirectory() as out:
            train(path, out=out)
            found = predict(out, readings)
        for output, wanted in zip(theory.outputs, expected.T, strict=True):
            worst = np.nanmax(np.abs(found[output.name] - wanted)) / float(output.high - output.low)
            wrong = np.sum(found.get(gap(output), 0) != np.isnan(wanted))
            print(f"| {path.name} | {output.name} | {len(table):,} | {worst:.2%} | {wrong} |")


if __name__ == "__main__":
    main()
