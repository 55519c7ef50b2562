"""The errors of imported rule bases against their own tools' answers.

    python benchmarks/fuzzy.py --data FOLDER

Beside an .fcl or .fis file may lie fuzzylite's NAME.fld, or jFuzzyLogic's NAME.txt, which holds
each value times 100. A table lists the inputs and then the outputs, with nan where no rule fires.
For a file with no table, the program `fuzzylite` answers random readings. tests/rule_bases.py
writes random files.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.reader import read_rows
from lnn_hw.errors import LnnError
from lnn_hw.graph.evaluate import evaluate
from lnn_hw.model.compiler.knowledge import compile_rules
from lnn_hw.rulebases import fcl, fis
from lnn_hw.rulebases.rulebase import RuleBase
from lnn_hw.rules.parser import read
from lnn_hw.rules.source import SourceText, read_text

READINGS = 2000


def table_of(path: Path, base: RuleBase) -> NDArray:
    if path.with_suffix(".fld").exists():
        return np.loadtxt(path.with_suffix(".fld"), skiprows=1)
    if path.with_suffix(".txt").exists():
        return np.loadtxt(path.with_suffix(".txt"), skiprows=1) / 100
    low, high = np.array([variable.span for variable in base.inputs], float).T
    with tempfile.TemporaryDirectory() as folder:
        readings = Path(folder, "readings.fld")
        np.savetxt(readings, np.random.default_rng(1).uniform(low, high, (READINGS, len(low))))
        options = ["-if", path.suffix[1:], "-of", "fld", "-decimals", "12", "-d", readings]
        table = subprocess.check_output(["fuzzylite", "-i", path, *options], text=True)
    return np.loadtxt(table.splitlines(), skiprows=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    print("| Rule base | Output | Rows | Worst error, of the range | Rows over 1% | CPU seconds |")
    for path in sorted(parser.parse_args().data.rglob("*.f[ci][ls]")):
        start = time.process_time()
        try:
            model = compile_rules(read(path))
        except LnnError as error:
            print(f"| {path.name} | Refused: {str(error).split(': ', 1)[1][:60]} |")
            continue
        seconds, reader = time.process_time() - start, fcl if path.suffix == ".fcl" else fis
        base = reader.readings(SourceText.of(read_text(path), path.name))[0]
        readings, expected = np.split(table_of(path, base), [len(base.inputs)], 1)
        codes = evaluate(model.graph, read_rows(readings, model.inputs).codes)
        for k, (output, field) in enumerate(zip(base.outputs, model.outputs, strict=False)):
            size = output.span[1] - output.span[0] or field.high - field.low
            errors = np.nan_to_num(abs(field.values(codes[:, k]) - expected[:, k])) / float(size)
            figures = f"{len(errors):,} | {errors.max():.2%} | {(errors > 0.01).sum()}"
            print(f"| {path.name} | {output.name} | {figures} | {seconds:.1f} |")


if __name__ == "__main__":
    main()
