"""Runs the comparison with alkaid on several models, and prints its tables.

    python benchmarks/peers_suite.py --work FOLDER [DIR ...]

With no DIR it takes the models in benchmarks/models, but for those with so few bits of input that
they become one lookup table. An interrupted run resumes from FOLDER.
"""

import argparse
import json
import statistics
from pathlib import Path

from peers import compare

from lnn_hw.flow.folder import Folder
from lnn_hw.hdl.parallel.cones import MAX_INDEX_BITS

SIDES = "lnn_hw", "alkaid"


def describe(result: dict) -> str:
    blocks = [
        f" + {result[k]} {name}" for k, name in (("rams", "RAM"), ("dsps", "DSP")) if result[k]
    ]
    return f"{result['cells']:,}{''.join(blocks)}"


def print_tables(found: dict[str, dict]) -> None:
    print("| Model | lnn-hw | alkaid | Ratio |")
    print("| --- | --- | --- | --- |")
    for name, row in found.items():
        best = (row[side]["densest"] for side in SIDES)
        designs = " | ".join(f"{describe(result)} at {result['mhz']:.0f} MHz" for result in best)
        print(f"| {name} | {designs} | {row['throughput_per_cell_ratio']:.1f} |")
    mean = statistics.geometric_mean(row["throughput_per_cell_ratio"] for row in found.values())
    print(f"| Geometric mean | | | {mean:.1f} |")
    print()
    print("| Model | lnn-hw | Million a second | alkaid | Million a second |")
    print("| --- | --- | --- | --- | --- |")
    for name, row in found.items():
        best = (row[side]["smallest"] for side in SIDES)
        designs = " | ".join(f"{describe(each)} | {each['rate'] / 1e6:.2g}" for each in best)
        print(f"| {name} | {designs} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", type=Path, nargs="*", metavar="DIR")
    parser.add_argument("--work", type=Path, required=True, help="where the tools' files are kept")
    args = parser.parse_args()
    folders = args.folders or [
        folder
        for folder in sorted(Path(__file__).with_name("models").iterdir())
        if sum(Folder(folder).model.graph.inputs) > MAX_INDEX_BITS
    ]
    found = {folder.name: compare(folder, args.work) for folder in folders}
    (args.work / "results.json").write_text(json.dumps(found, indent=1))
    print_tables(found)


if __name__ == "__main__":
    main()
