"""`init` and `train` on labelled clips and blocks, beside a random forest and MiniRocket.

    python benchmarks/streams.py STREAMS [SET ...] [--out DIR] [--rams 6] [--run] [--ucr FOLDER]

STREAMS holds a folder for each set of stream_sets.py. `developed` and `held-out` each name half of
them. Any other SET is read from SET_TRAIN.tsv and SET_TEST.tsv of the UCR archive in FOLDER.

No feature is written by hand, and the iCEBreaker is a limit, as it is in `run`. All sides make the
same decisions, and a score is their balanced accuracy. Cells and RAMs are training's estimate for
the core. With `--run` they are those of the bitstream, and the time is that of the whole `run`.
The peers' scores are kept in DIR, and are not computed again.
"""

import argparse
import json
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from clock import isolated
from stream_sets import DEVELOPED, HELD_OUT, SETS, StreamSet, find_set, labelled_places, windows

import lnn_hw
from lnn_hw.data.reader import rows_for
from lnn_hw.rules.parser import parse

BOARD = "icebreaker"
HALVES = {"developed": DEVELOPED, "held-out": HELD_OUT}
PEER_COLUMNS = "Set", "Decisions", "Forest", "MiniRocket"
COLUMNS = *PEER_COLUMNS, "lnn-hw", "Its validation", "Model", "Cells", "RAMs", "CPU s", "GB"


def score_peers(data: StreamSet) -> dict[str, Any]:
    """Each peer's score, and the number of test decisions with each label."""
    import stream_peers
    from sklearn.metrics import balanced_accuracy_score

    theory, parts = parse(data.draft()), []
    (output,) = theory.outputs
    for folder in (data.train, data.test):
        rows = rows_for(theory, folder)
        places = labelled_places(theory, rows)
        parts.append((windows(data.name, theory, rows, places), rows.targets[output.name][places]))
    (train, labels), (test, truth) = parts
    return {
        "counts": np.bincount(truth, minlength=len(output.labels)).tolist(),
        "forest": balanced_accuracy_score(truth, stream_peers.forest(train, labels, test)),
        "minirocket": balanced_accuracy_score(truth, stream_peers.minirocket(train, labels, test)),
    }


def cached_peers(data: StreamSet, out: Path) -> dict[str, Any]:
    path = out / f"{data.name}.peers.json"
    if not path.exists():
        path.write_text(json.dumps(isolated(score_peers, data)[0]))
    return json.loads(path.read_text())


def score_ours(
    rules: Path, data: StreamSet, out: Path, rams: int | None, whole: bool
) -> tuple[dict[str, Any], dict[str, int]]:
    """The report's `train` section, and the resources that the model takes."""
    options: dict[str, Any] = {"test": data.test, "out": out, "board": BOARD, "rams": rams}
    if whole:
        report = lnn_hw.run(rules, data.train, **options)
        return report["train"], report["build"]
    section = lnn_hw.train(rules, data.train, fill=False, **options)
    return section, section["cost"]


def measure(
    data: StreamSet, counts: list[int], out: Path, rams: int | None, whole: bool
) -> tuple[float, list[str]]:
    """Our test score, and our cells of the table. The peers were scored on `counts` decisions."""
    rules = out / f"{data.name}.rules"
    rules.write_text(isolated(data.draft)[0])
    folder = out / (f"{data.name}-{rams}-rams" if rams else data.name)
    (section, used), seconds, megabytes = isolated(score_ours, rules, data, folder, rams, whole)
    scored = [label["count"] for label in section["per_label"].values()]
    if scored != counts:
        raise SystemExit(
            f"{data.name}: lnn-hw was scored on {scored} decisions of each label, and the peers on "
            f"{counts}. If the set has changed, delete {data.name}.peers.json in {out}."
        )
    return section["test_score"], [
        f"{section['test_score']:.3f}",
        f"{section['validation_score']:.3f}",
        section["chosen"],
        f"{used['cells']:,}",
        str(used["rams"]),
        f"{seconds:.0f}",
        f"{megabytes / 1024:.1f}",
    ]


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def compare(
    sets: Iterable[StreamSet], out: Path, rams: int | None = None, whole: bool = False
) -> None:
    """Prints a line for each set. A `whole` run goes on to a verified bitstream."""
    out.mkdir(parents=True, exist_ok=True)
    print_row(*COLUMNS)
    print_row(*["---"] * len(COLUMNS))
    leads = {}
    for data in sets:
        peers = cached_peers(data, out)
        scores = peers["forest"], peers["minirocket"]
        ours, cells = measure(data, peers["counts"], out, rams, whole)
        leads[data.name] = ours - max(scores)
        print_row(data.name, f"{sum(peers['counts']):,}", *(f"{x:.3f}" for x in scores), *cells)
    worst = min(leads, key=leads.__getitem__)
    mean = f"{np.mean(list(leads.values())):+.3f} on average"
    print(f"\nAgainst the better peer: {mean}, and at worst {leads[worst]:+.3f}, on {worst}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("streams", type=Path)
    parser.add_argument("sets", nargs="*", default=list(SETS))
    parser.add_argument("--out", type=Path, help="keeps the models and the peers' scores here")
    parser.add_argument("--ucr", type=Path, help="a folder of the UCR archive's .tsv files")
    parser.add_argument("--rams", type=int, help="is passed to train")
    parser.add_argument("--run", action="store_true", help="goes on to a verified bitstream")
    given = parser.parse_args()
    names = [name for word in given.sets for name in HALVES.get(word, [word])]
    with tempfile.TemporaryDirectory() as scratch:
        sets = (find_set(name, given.streams, given.ucr, Path(scratch)) for name in names)
        compare(sets, given.out or Path(scratch, "out"), given.rams, given.run)


if __name__ == "__main__":
    main()
