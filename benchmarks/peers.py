"""Compares our hardware for a model with alkaid's hardware for the same integer network.

    python benchmarks/peers.py DIR [--json] [--work FOLDER]

The densest designs have no RAM or multiplier block on either side. Each side's settings are
searched with one placement seed, and its densest design is then placed with three. alkaid's
designs go through Yosys both with and without carry chains, and the better one counts.
"""

import argparse
import json
import tempfile
from pathlib import Path

from peer import ours, theirs
from peer.harness import Bench

import lnn_hw
from lnn_hw.flow.folder import Folder
from lnn_hw.hdl.prices import sum_cells
from lnn_hw.tools.devices import ECP5_85K, UP5K


def compare(folder: Path, work: Path) -> dict:
    """On a UP5K, or on an ECP5 where either side's pipeline does not fit that."""
    hopeless = sum_cells(Folder(folder).model.graph) > 2 * UP5K.cells
    for device in (UP5K, ECP5_85K)[hopeless:]:
        sides = {"alkaid": theirs.search(folder, Bench(device, work))}
        sides["lnn_hw"] = ours.search(folder, Bench(device, work))
        if all(all(side.values()) for side in sides.values()):
            break
    else:
        raise SystemExit("The network fits neither device.")
    a, b = sides["lnn_hw"], sides["alkaid"]
    return {
        "device": device.name,
        "throughput_per_cell_ratio": round(_density(a["densest"]) / _density(b["densest"]), 2),
        "cells_ratio": round(b["smallest"]["cells"] / a["smallest"]["cells"], 2),
        **sides,
    }


def _density(result: dict) -> float:
    return result["rate"] / result["cells"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, metavar="DIR", help="the folder of a model")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--work", type=Path, help="keep the tools' files here, and resume from them"
    )
    args = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            found = compare(args.folder, args.work or Path(scratch))
    except lnn_hw.LnnError as error:
        raise SystemExit(str(error)) from None
    if args.json:
        print(json.dumps(found))
        return
    for goal in ("densest", "smallest"):
        for best in (found["lnn_hw"][goal], found["alkaid"][goal]):
            blocks = f"{best['rams']} RAMs, {best['dsps']} DSPs"
            print(
                f"{goal}: {best['label']}: {best['cells']} cells, {blocks}, {best['rate']:,.0f}/s"
            )
    print(f"On the {found['device']}: {found['throughput_per_cell_ratio']}x the results a second")
    print(f"per cell, and {found['cells_ratio']}x fewer cells.")


if __name__ == "__main__":
    main()
