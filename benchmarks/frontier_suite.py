"""Runs `frontier.py` on three splits of ten public tables, and prints and plots the result.

    python benchmarks/frontier_suite.py DATA --work FOLDER [--plot docs/frontier.png]

The first split of a tuned table is its usual one, and the others deal all its rows again. An
interrupted run resumes from FOLDER. Delete a JSON file there to train on that split again.
"""

import argparse
import json
import statistics
from pathlib import Path

import sets
from frontier import PEERS, US, compare
from frontier_levels import LEVELS
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

TUNED = "beans", "segment", "phoneme", "robot24", "machine", "occupancy"
SETS = *TUNED, *sets.UNTUNED
SIDES = {"lnn_hw": (US, "#0072b2", "o"), "peer": ("The better peer", "#d55e00", "s")}


def mean_ratio(splits: list[dict]) -> float:
    return statistics.geometric_mean(found["cells_ratio"] for found in splits)


def print_table(results: dict[str, list[dict]]) -> None:
    """The cells at each level are those of the first split, as ours against the peers'."""
    levels = " | ".join(f"{level:g} below" for level in LEVELS)
    print(f"| Set | Best score | {levels} | By split | `cells_ratio` |")
    print("| --- " * (len(LEVELS) + 4) + "|")
    for name, splits in results.items():
        cells = (
            " : ".join(f"{level[side]['cells']:,}" if level[side] else "none" for side in SIDES)
            for level in splits[0]["levels"]
        )
        ratios = ", ".join(f"{found['cells_ratio']:.2f}" for found in splits)
        best = f"{splits[0]['best_score']:.4f}"
        print(f"| {name} | {best} | {' | '.join(cells)} | {ratios} | {mean_ratio(splits):.2f} |")
    for title, names in (("tuned", TUNED), ("untuned", sets.UNTUNED)):
        if ratios := [mean_ratio(results[name]) for name in names if name in results]:
            mean = statistics.geometric_mean(ratios)
            print(f"\nThe geometric mean over {len(ratios)} {title} tables is {mean:.2f}.")


def plot(results: dict[str, list[dict]], path: Path) -> None:
    """The designs that were the smallest at the levels, on each table's first split."""
    figure = Figure(figsize=(13, 5.5), layout="constrained")
    for number, (name, (found, *_)) in enumerate(results.items(), 1):
        axes = figure.add_subplot(2, (len(results) + 1) // 2, number)
        for side, (label, colour, marker) in SIDES.items():
            points = [level[side] for level in reversed(found["levels"]) if level[side]]
            line = [point["cells"] for point in points], [point["score"] for point in points]
            axes.step(*line, where="post", label=label, color=colour, marker=marker, markersize=4)
        axes.set(title=name, xscale="log")
        axes.xaxis.set(major_formatter="{x:,.0f}", minor_formatter=NullFormatter())
        axes.set_xlim(axes.get_xlim()[0] / 2, axes.get_xlim()[1] * 2)
        axes.grid(alpha=0.3)
    figure.supxlabel("Logic cells of an iCE40 UP5K")
    figure.supylabel("Balanced accuracy on test rows")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, metavar="DATA", help="the folder of the data sets")
    parser.add_argument("--work", type=Path, required=True, help="where results are kept")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--no-simulation", action="store_true", help="check no Verilog")
    parser.add_argument("--plot", type=Path, help="the picture to write")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    results: dict[str, list[dict]] = {name: [] for name in args.sets}
    for split in range(args.splits):
        for name in args.sets:
            kept = args.work / f"{name}-{split}-{'-'.join(args.peers)}.json"
            if not kept.exists():
                rows = sets.dealt(args.data, name, split)
                found = compare(*rows, args.work, args.peers, not args.no_simulation)
                kept.write_text(json.dumps(found))
            results[name].append(json.loads(kept.read_text()))
    print_table(results)
    if args.plot:
        plot(results, args.plot)


if __name__ == "__main__":
    main()
