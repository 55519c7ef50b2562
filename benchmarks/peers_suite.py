"""Runs the comparison with alkaid on several models, prints its table and draws its plot.

    python benchmarks/peers_suite.py --work FOLDER [--plot FILE] [DIR ...]

With no DIR it takes the models in benchmarks/models. An interrupted run resumes from FOLDER.
"""

import argparse
import json
import statistics
from pathlib import Path

import matplotlib.pyplot as plt
from peers import compare

SIDES = {"lnn_hw": ("lnn-hw", "#0b6e99", "o"), "alkaid": ("alkaid", "#c2571a", "s")}


def describe(result: dict) -> str:
    blocks = [
        f" + {result[k]} {name}" for k, name in (("rams", "RAM"), ("dsps", "DSP")) if result[k]
    ]
    return f"{result['cells']:,}{''.join(blocks)}"


def density(result: dict) -> float:
    return result["rate"] / result["cells"]


def print_tables(found: dict[str, dict]) -> None:
    print("| Model | Chip | lnn-hw | alkaid | Ratio | Ratio with no RAM on our side |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name, row in found.items():
        best, bare = [row[side]["densest"] for side in SIDES], row["lnn_hw"]["without_rams"]
        designs = " | ".join(f"{describe(result)} at {result['mhz']:.0f} MHz" for result in best)
        plain = f"{density(bare) / density(best[1]):.1f}" if bare else "not run"
        ratio = row["throughput_per_cell_ratio"]
        print(f"| {name} | {row['device']} | {designs} | {ratio:.1f} | {plain} |")
    mean = statistics.geometric_mean(row["throughput_per_cell_ratio"] for row in found.values())
    print(f"| Geometric mean | | | | {mean:.1f} | |\n")
    print("| Model | lnn-hw | Samples a second | alkaid | Ratio |")
    print("| --- | --- | --- | --- | --- |")
    for name, row in found.items():
        ours, theirs = (row[side]["smallest"] for side in SIDES)
        sizes = f"{describe(ours)} | {ours['rate']:,.0f} | {describe(theirs)}"
        print(f"| {name} | {sizes} | {row['cells_ratio']:.1f} |")


def plot(found: dict[str, dict], path: Path) -> None:
    columns = -(-len(found) // 2)
    figure, panels = plt.subplots(
        2, columns, figsize=(2.9 * columns, 5.6), sharey=True, squeeze=False, layout="constrained"
    )
    for panel in panels.flat[len(found) :]:
        panel.remove()
    for panel, (name, row) in zip(panels.flat, found.items(), strict=False):
        for side, (label, colour, marker) in SIDES.items():
            placed = [result for result in row[side]["tried"] if result["rate"]]
            points = ([result[key] for result in placed] for key in ("cells", "rate"))
            panel.scatter(*points, label=label, color=colour, marker=marker, s=22, alpha=0.8)
        panel.set(title=f"{name}, {row['device']}", xscale="log", yscale="log", xlim=(5, 60_000))
        panel.grid(alpha=0.3)
    panels.flat[0].legend(loc="lower right")
    figure.supxlabel("Logic cells")
    figure.supylabel("Results a second")
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", type=Path, nargs="*", metavar="DIR")
    parser.add_argument("--work", type=Path, required=True, help="where the tools' files are kept")
    parser.add_argument("--plot", type=Path, help="the picture to write")
    parser.add_argument("--jobs", type=int, default=2, help="1 runs the sides one after the other")
    args = parser.parse_args()
    folders = args.folders or sorted(Path(__file__).with_name("models").iterdir())
    found = {folder.name: compare(folder, args.work, args.jobs) for folder in folders}
    (args.work / "results.json").write_text(json.dumps(found, indent=1))
    print_tables(found)
    if args.plot:
        plot(found, args.plot)


if __name__ == "__main__":
    main()
