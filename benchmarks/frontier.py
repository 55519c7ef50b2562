"""Compares the cells that a test score takes, from table to chip, with XGBoost's and HGQ2's.

    python benchmarks/frontier.py TRAIN TEST --target COLUMN [--json] [--work FOLDER]

Every maker gets the same input codes and weighs the classes equally. Every design has one stage,
gives a label number, and is packed for an iCE40 UP5K with no RAM or multiplier block. The peers
may choose their designs by test score, and we may not.
"""

import argparse
import json
import math
import tempfile
from dataclasses import asdict, dataclass, replace
from operator import attrgetter
from pathlib import Path

import numpy as np
from clock import cpu
from peer import boosting, networks, ours, theirs
from peer.dataset import Classifier, Dataset, swept
from peer.harness import NO_CARRY, Bench, Entry
from peer.pareto import front

import lnn_hw
from lnn_hw.data.reader import rows_for
from lnn_hw.data.rows import Rows
from lnn_hw.flow.folder import Folder
from lnn_hw.learn.select import frontier
from lnn_hw.learn.training import learn
from lnn_hw.model.network import Model
from lnn_hw.rules.parser import parse, read
from lnn_hw.rules.printer import to_text
from lnn_hw.rules.theory import Theory
from lnn_hw.tools.devices import UP5K

US = "lnn-hw"
# A peer has reached our score if it is at most this far below.
SLACK = 0.003
# alkaid's estimate ranks designs only roughly, so this many of a peer's cheapest are packed.
CONTENDERS = 3
# For the plot, a peer's cheapest design is packed at each of these distances below its best.
LEVELS = (0.003, 0.01, 0.025, 0.06)
SIMULATED_ROWS = 200
ADD_CONSTANT = 4


@dataclass(frozen=True)
class Point:
    maker: str
    label: str
    score: float
    cells: int


def compare(theory: Theory, train: Rows, test: Rows, work: Path) -> dict:
    """Where no peer reaches our score, `reached` is false, and the best one's design stands in."""
    data, bench = Dataset.of(theory, train, test), Bench(UP5K, work)
    start = cpu()
    trained = learn(theory, train)
    seconds, (choice,) = cpu() - start, trained.choices.values()
    model = replace(trained.model, learned=to_text(trained.theory))
    default, entry = pack_model(choice.chosen.kind, model, data, bench, verified=True)
    others = [
        pack_model(other.kind, choice.task.model(other.theory, other.head), data, bench)[0]
        for other in frontier(choice.task, choice.eligible)
        if other is not choice.chosen
    ]

    (trees, tree_seconds), (nets, net_seconds) = (
        swept(p, data, work) for p in (boosting, networks)
    )
    best = max(found.score for found in (*trees, *nets))
    goal = min(best, default.score - SLACK)
    packed = pack_sweep(trees, goal, bench) | pack_sweep(nets, goal, bench)
    in_luts = pack_sweep(trees, goal, Bench(NO_CARRY, work))
    rival, tuned = (
        min((point for point in each if point.score >= goal), key=attrgetter("cells"))
        for each in (packed, packed | in_luts)
    )
    logic, codes = packed[rival].logic, data.test_codes[:SIMULATED_ROWS]
    expected = logic.predict(codes.astype(float), n_threads=1).astype(int)
    theirs.simulate(_entry(packed[rival]), logic, 1, codes, expected)
    return {
        "cells_ratio": round(rival.cells / default.cells, 2),
        "cells_ratio_no_carry": round(tuned.cells / default.cells, 2),
        "reached": best >= default.score - SLACK,
        "lnn_hw": asdict(default) | {"mhz": bench.measure(entry).mhz},
        "peer": asdict(rival) | {"mhz": bench.measure(_entry(packed[rival])).mhz},
        "peer_no_carry": asdict(tuned),
        "seconds": {US: round(seconds), "XGBoost": round(tree_seconds), "HGQ2": round(net_seconds)},
        "points": [asdict(point) for point in (default, *others, *packed, *in_luts)],
    }


def pack_model(
    kind: str, model: Model, data: Dataset, bench: Bench, verified: bool = False
) -> tuple[Point, Entry]:
    with tempfile.TemporaryDirectory() as scratch:
        Folder(scratch).save(model, {})
        entry = ours.free_running(f"{US}, {kind}", Path(scratch))
        if verified:
            lnn_hw.verify(scratch)
    score = data.score(model.graph.results(np, data.test_codes)[:, 0])
    return Point(US, kind, score, bench.pack(entry)), entry


def fronts(found: dict) -> dict[str, list[Point]]:
    """Each maker's designs that no smaller one of its own matches."""
    points = [Point(**point) for point in found["points"]]
    return {
        maker: front((p for p in points if p.maker == maker), *map(attrgetter, ("cells", "score")))
        for maker in dict.fromkeys(point.maker for point in points)
    }


def pack_sweep(sweep: list[Classifier], goal: float, bench: Bench) -> dict[Point, Classifier]:
    """Packs only the designs that may be the smallest at the goal, or at one of the levels."""
    chains = bench.device is not NO_CARRY
    ranked = sorted(sweep, key=lambda found: found.cost + chains * _chained_bits(found))
    best = max(found.score for found in sweep)
    chosen = [found for found in ranked if found.score >= goal][:CONTENDERS]
    chosen += [next(found for found in ranked if found.score >= best - level) for level in LEVELS]
    suffix = "" if chains else ", no carry chains"
    return {
        Point(found.maker + suffix, found.label, found.score, bench.pack(_entry(found))): found
        for found in chosen
    }


def _chained_bits(found: Classifier) -> float:
    """alkaid counts next to nothing for adding a constant, which takes a cell a bit on a chain."""
    sums = (op.qint for op in found.logic.ops if op.opcode == ADD_CONSTANT)
    return sum(math.log2((q.max - q.min) / q.step + 1) for q in sums)


def _entry(found: Classifier) -> Entry:
    return theirs.entry_of(f"{found.maker}, {found.label}", found.logic, 1, ram=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("train", type=Path, metavar="TRAIN")
    parser.add_argument("test", type=Path, metavar="TEST")
    start = parser.add_mutually_exclusive_group(required=True)
    start.add_argument("--target", metavar="COLUMN", help="draft the rule file with `init`")
    start.add_argument("--rules", type=Path, help="a rule file, whose inputs the peers get too")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--work", type=Path, help="keep the sweeps and the tools' files here")
    args = parser.parse_args()
    try:
        theory = read(args.rules) if args.rules else parse(lnn_hw.init(args.train, args.target))
        train, test = rows_for(theory, args.train), rows_for(theory, args.test, clamp=True)
        with tempfile.TemporaryDirectory() as scratch:
            found = compare(theory, train, test, args.work or Path(scratch))
    except (lnn_hw.LnnError, OSError) as error:
        raise SystemExit(str(error)) from None
    if args.json:
        print(json.dumps(found))
        return
    for maker, points in fronts(found).items():
        for point in points:
            print(f"{maker:24} {point.score:.4f} in {point.cells:5,} cells  {point.label}")
    rival = (
        "The smallest peer at our score" if found["reached"] else "The best peer scores less, and"
    )
    print(f"{rival} takes {found['cells_ratio']} times our cells,")
    print(f"or {found['cells_ratio_no_carry']} times if it may also go without carry chains.")


if __name__ == "__main__":
    main()
