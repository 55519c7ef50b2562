"""Compares the cells that a test score takes, from table to chip, with XGBoost's and HGQ2's.

    python benchmarks/frontier.py TRAIN TEST --target COLUMN [--json] [--work FOLDER]

Every maker gets the same input codes and weighs the classes equally. Its designs are those on its
own validation frontier, each through its best flow: mapped for the fewest LUTs, with carry chains
or without. Every design has one stage, gives a label number, and is packed for an iCE40 UP5K with
no RAM or multiplier block.

The levels lie .005, .01, .02 and .04 below the best test score of any design. At each, the peers'
fewest cells are divided by ours, within 1/4 to 4, and a side that misses the level loses by 4.
`cells_ratio` is the geometric mean of the four ratios.
"""

import argparse
import importlib
import json
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from clock import cpu
from frontier_levels import LEVELS, cells_ratio
from peer import ours, theirs
from peer.dataset import Classifier, Dataset, swept, validation_frontier
from peer.harness import Bench, Entry
from peer.logic import logic_cells

import lnn_hw
from lnn_hw.data.reader import rows_for
from lnn_hw.data.rows import Rows
from lnn_hw.flow.folder import Folder
from lnn_hw.graph.reference import reference_results
from lnn_hw.learn.select import frontier
from lnn_hw.learn.training import learn
from lnn_hw.model.network import Model
from lnn_hw.rules.parser import parse, read
from lnn_hw.rules.printer import to_text
from lnn_hw.rules.theory import Theory
from lnn_hw.tools.devices import UP5K

US = "lnn-hw"
# Each peer's module in `peer`.
PEERS = {"XGBoost": "boosting", "HGQ2": "networks"}
# An estimate ranks designs only roughly. So at each level, so many of a maker's smallest are
# packed, if they are estimated within this ratio of the smallest.
CONTENDERS, DOUBT = 2, 1.3
# A network takes minutes to synthesise, so none is packed whose estimate by alkaid is over so many
# times the cells of another peer's design.
HOPELESS = 1.5
SIMULATED_ROWS = 200


@dataclass(frozen=True, eq=False)
class Design:
    """A design on its maker's validation frontier, with that maker's own `estimate` of its size.

    `entry` makes its Verilog, and `check` simulates that. `carry_chains` are the flows to try.
    """

    maker: str
    label: str
    validation: float
    score: float
    estimate: float
    entry: Callable[[], Entry] = field(repr=False)
    check: Callable[[], object] = field(repr=False)
    carry_chains: tuple[bool, ...] = (True,)


@dataclass(frozen=True)
class Point:
    """A design that was packed, with its test score and its cells in its better flow."""

    maker: str
    label: str
    score: float
    cells: int


def compare(
    theory: Theory, train: Rows, test: Rows, work: Path, peers: Sequence[str] = tuple(PEERS),
    simulate: bool = True,
) -> dict:  # fmt: skip
    """The ratio, the smallest design of each side at each level, and every frontier.

    With `simulate`, the Verilog of each side's smallest design at the highest level is checked.
    """
    data, start = Dataset.of(theory, train, test), cpu()
    our_frontier, default = our_designs(theory, train, data)
    makers, seconds = {US: our_frontier}, {US: round(cpu() - start)}
    for name in peers:
        peer = importlib.import_module(f"peer.{PEERS[name]}")
        sweep, spent = swept(peer, data, work)
        makers[name] = [
            _peer_design(c, data, peer.CARRY_CHAINS) for c in validation_frontier(sweep)
        ]
        seconds[name] = round(spent)

    packer = Packer(work)
    best = max(design.score for designs in makers.values() for design in designs)
    sides = {"lnn_hw": [our_frontier], "peer": [makers[name] for name in peers]}
    smallest = {
        side: [packer.smallest(designs, best - level) for level in LEVELS]
        for side, designs in sides.items()
    }
    for designs in smallest.values() if simulate else ():
        if highest := next(filter(None, designs), None):
            highest.check()
    cells = {side: [d and packer.point(d).cells for d in each] for side, each in smallest.items()}
    levels = [
        {"score": best - level}
        | {side: each[k] and asdict(packer.point(each[k])) for side, each in smallest.items()}
        for k, level in enumerate(LEVELS)
    ]
    return {
        "cells_ratio": round(cells_ratio(cells["peer"], cells["lnn_hw"]), 2),
        "best_score": best,
        "levels": levels,
        "default": _listed(default),
        "seconds": seconds,
        "frontiers": {maker: list(map(_listed, designs)) for maker, designs in makers.items()},
    }


class Packer:
    """Packs designs only as far as they may be the smallest at a level."""

    def __init__(self, work: Path) -> None:
        self.bench = Bench(UP5K, work)

    def smallest(self, makers: Sequence[Sequence[Design]], score: float) -> Design | None:
        """Of some makers' designs, the one with the fewest cells that reaches a test score."""
        contenders = []
        for designs in makers:
            reaching = sorted((d for d in designs if d.score >= score), key=lambda d: d.estimate)
            close = [d for d in reaching[:CONTENDERS] if d.estimate <= DOUBT * reaching[0].estimate]
            contenders += close[:1] if designs and designs[0].maker == US else close
        best: Design | None = None
        for design in contenders:
            is_rival = best is not None and best.maker != design.maker
            if is_rival and design.estimate > HOPELESS * self.point(best).cells:
                continue
            if best is None or self.point(design).cells < self.point(best).cells:
                best = design
        return best

    def point(self, design: Design) -> Point:
        entries = (replace(design.entry(), carry=carry, area=True) for carry in design.carry_chains)
        cells = min(map(self.bench.pack, entries))
        return Point(design.maker, design.label, design.score, cells)


def our_designs(theory: Theory, train: Rows, data: Dataset) -> tuple[list[Design], Design]:
    """The frontier of one default run of training, and the model that it keeps."""
    (choice,) = learn(theory, train).choices.values()
    task, designs = choice.task, {}
    models = frontier(task, choice.eligible)
    for candidate in (*models, choice.chosen):
        learned, model = task.assemble([candidate], reprinted=True)
        model = replace(model, learned=to_text(learned))
        designs[id(candidate)] = Design(
            US,
            candidate.kind,
            task.objective.score(candidate.error),
            data.score(reference_results(model.graph, np, data.test_codes)[:, 0]),
            logic_cells(model.graph),
            cache(partial(_our_entry, model)),
            partial(_our_entry, model, verified=True),
        )
    return [designs[id(candidate)] for candidate in models], designs[id(choice.chosen)]


def _our_entry(model: Model, verified: bool = False) -> Entry:
    with tempfile.TemporaryDirectory() as scratch:
        Folder(scratch).save(model, {})
        entry = ours.free_running(US, Path(scratch))
        if verified:
            lnn_hw.verify(scratch)
    return entry


def _peer_design(found: Classifier, data: Dataset, carry_chains: tuple[bool, ...]) -> Design:
    entry = cache(partial(theirs.entry_of, found.label, found.logic, 1, ram=False))

    def check() -> None:
        codes = data.test_codes[:SIMULATED_ROWS]
        expected = found.logic.predict(codes.astype(float), n_threads=1).astype(int)
        theirs.simulate(entry(), found.logic, 1, codes, expected)

    figures = found.validation, found.score, found.cost
    return Design(found.maker, found.label, *figures, entry, check, carry_chains)


def _listed(design: Design) -> dict:
    return {key: getattr(design, key) for key in ("label", "validation", "score", "estimate")}


def described(point: dict | None) -> str:
    return f"{point['cells']:,} ({point['maker']}, {point['score']:.4f})" if point else "none"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("train", type=Path, metavar="TRAIN")
    parser.add_argument("test", type=Path, metavar="TEST")
    start = parser.add_mutually_exclusive_group(required=True)
    start.add_argument("--target", metavar="COLUMN", help="draft the rule file with `init`")
    start.add_argument("--rules", type=Path, help="a rule file, whose inputs the peers get too")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--work", type=Path, help="keep the sweeps and the tools' files here")
    args = parser.parse_args()
    try:
        theory = read(args.rules) if args.rules else parse(lnn_hw.init(args.train, args.target))
        train, test = rows_for(theory, args.train), rows_for(theory, args.test, clamp=True)
        with tempfile.TemporaryDirectory() as scratch:
            found = compare(theory, train, test, args.work or Path(scratch), args.peers)
    except (lnn_hw.LnnError, OSError) as error:
        raise SystemExit(str(error)) from None
    if args.json:
        print(json.dumps(found))
        return
    for level in found["levels"]:
        sides = f"{described(level['lnn_hw'])} against {described(level['peer'])}"
        print(f"Fewest cells for {level['score']:.4f}: {sides}")
    print(f"The peers take {found['cells_ratio']} times our cells.")


if __name__ == "__main__":
    main()
