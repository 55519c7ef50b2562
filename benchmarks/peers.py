"""Compares our hardware for a model with alkaid's hardware for the same integer network.

    python benchmarks/peers.py DIR [--json] [--work FOLDER]

Each side's settings are searched with one placement seed, and its best designs are then placed
with three. The two sides run side by side, one on each of two cores.
"""

import argparse
import json
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from peer import ours, theirs
from peer.harness import Bench

import lnn_hw
from lnn_hw.flow.folder import Folder
from lnn_hw.hdl.parallel.costs import sum_cells
from lnn_hw.tools.devices import ECP5_85K, UP5K


def compare(folder: Path, work: Path, jobs: int = 2) -> dict:
    """On a UP5K, or on an ECP5 where the peer's pipeline does not fit that."""
    hopeless = sum_cells(Folder(folder).model.graph) > 2 * UP5K.cells
    for device in (UP5K, ECP5_85K)[hopeless:]:
        bench = Bench(device, work)
        with ProcessPoolExecutor(jobs) as pool:
            searches = [pool.submit(side.search, folder, bench) for side in (theirs, ours)]
            if (b := searches[0].result()) and (a := searches[1].result()):
                break
            searches[1].cancel()
    else:
        raise SystemExit("The network fits neither device.")
    ours_density, peer_density = (s["densest"]["rate"] / s["densest"]["cells"] for s in (a, b))
    return {
        "device": device.name,
        "throughput_per_cell_ratio": round(ours_density / peer_density, 2),
        "cells_ratio": round(b["smallest"]["cells"] / a["smallest"]["cells"], 2),
        "lnn_hw": a,
        "alkaid": b,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, metavar="DIR", help="the folder of a model")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--work", type=Path, help="keep the tools' files here, and resume from them"
    )
    parser.add_argument("--jobs", type=int, default=2, help="1 runs the sides one after the other")
    args = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            found = compare(args.folder, args.work or Path(scratch), args.jobs)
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
