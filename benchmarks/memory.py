"""Clips that are found in a stream, and label sequences, on public recordings.

    python benchmarks/memory.py STREAMS [wand speech activity] [--out DIR] [--build]

STREAMS holds `wand`, `speech` and `activity`, each with the folders `train` and `test`.
"""

import argparse
import resource
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from knowledge import accuracy
from numpy.typing import NDArray

import lnn_hw
from lnn_hw.data.reader import rows_for
from lnn_hw.data.rows import Rows
from lnn_hw.learn.results import due_results, score
from lnn_hw.model import file
from lnn_hw.model.network import Model
from lnn_hw.model.units.transitions import Transitions
from lnn_hw.rules.parser import parse

DRAFTS: dict[str, dict] = {
    "wand": {"rate": 100},
    "speech": {"rate": 8000},
    "activity": {"rate": 50, "every": 64, "target": "activity"},
}
# In seconds, and as a share of an input's deviation.
RESTS, LATE, NOISE = (0.5, 3), 0.25, 0.01


def clips_of(rows: Rows) -> tuple[list[NDArray], NDArray]:
    return np.split(rows.codes, rows.bounds()[1:-1]), rows.targets["label"][rows.last()]


def started_late(model: Model, rows: Rows) -> float:
    """The accuracy of each clip's last result, after a synthetic rest before it."""
    clips, labels = clips_of(rows)
    rest = round(LATE * model.rate)
    clips = [np.pad(clip, ((rest, 0), (0, 0)), "edge") for clip in clips]
    late = Rows(np.vstack(clips), {}, np.concatenate([np.arange(len(c)) == 0 for c in clips]))
    due, codes = due_results(model, late)
    latest = np.searchsorted(due, late.bounds()[1:]) - 1
    return score(model.outputs[0], labels, codes["label"][latest])


def joined(model: Model, rows: Rows, drifting: bool) -> tuple[float, float]:
    """The share of clips that are found and right in one stream, and false events in 100 rests.

    A synthetic rest holds the last reading, or drifts to the next clip's first, and has noise.
    Every result after the first between the starts of two clips is false.
    """
    (clips, labels), rng, parts = clips_of(rows), np.random.default_rng(0), []
    order = rng.permutation(len(clips))
    for now, following in zip(order, np.roll(order, -1), strict=True):
        end = clips[following][0] if drifting else clips[now][-1]
        rest = np.linspace(clips[now][-1], end, round(rng.uniform(*RESTS) * model.rate))
        rest += rng.normal(0, NOISE * rows.codes.std(0), rest.shape)
        parts.append(np.vstack([clips[now], rest.round().astype(np.int64)]))
    due, codes = due_results(model, Rows(np.vstack(parts), {}))
    owners = np.searchsorted(np.cumsum([len(part) for part in parts]), due, "right")
    found, firsts = np.unique(owners, return_index=True)
    right = codes["label"][firsts] == labels[order[found]]
    return right.sum() / len(clips), 100 * (len(due) - len(found)) / len(clips)


def changes(model: Model, rows: Rows) -> str:
    """Between neighbours among the decisions that have a label."""
    (output,), (due, codes) = model.outputs, due_results(model, rows)
    known = rows.known(output.name)[due]
    follows = np.diff(rows.recordings()[due][known]) == 0
    made, real = (
        follows & (np.diff(x[known]) != 0)
        for x in (codes[output.name], rows.targets[output.name][due])
    )
    return (
        f"{accuracy(model, rows):.3f}, {made.sum()} changes for {real.sum()} real ones, "
        f"{(made & ~real).sum()} where the label stays"
    )


def without_sequences(model: Model) -> Model:
    def free(unit: Transitions) -> Transitions:
        return replace(unit, costs=tuple((0,) * len(row) for row in unit.costs))

    units = (free(unit) if isinstance(unit, Transitions) else unit for unit in model.units)
    return replace(model, units=tuple(units))


def measure(streams: Path, name: str, out: Path, build: bool) -> None:
    draft = lnn_hw.init(streams / name / "train", **DRAFTS[name])
    start = time.process_time()
    report = lnn_hw.train(draft, streams / name / "train", out=out)
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"{name}: {report['chosen']}, in {seconds:.0f} s of CPU and {peak / 1e6:.1f} GB")
    model = file.load(out / "model.json")
    test = rows_for(parse(draft), streams / name / "test", clamp=True)
    print(f"  validation {report['validation_score']:.3f}, test {accuracy(model, test):.3f}")
    if name == "activity":
        print(f"  with label sequences: {changes(model, test)}")
        print(f"  without: {changes(without_sequences(model), test)}")
    else:
        print(f"  starting {LATE} s late: {started_late(model, test):.3f}")
    for drifting in (False, True) if name == "wand" else ():
        right, false = joined(model, test, drifting)
        kind = "drifting" if drifting else "still"
        print(f"  joined by {kind} rests: {right:.3f}, {false:.2f} false events in 100 rests")
    if build:
        lnn_hw.generate(out)
        built = lnn_hw.build(out, board="icebreaker")
        print(f"  {built['cells']} cells with the link, {built['rams']} RAMs")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("streams", type=Path)
    parser.add_argument("parts", nargs="*", default=list(DRAFTS))
    parser.add_argument("--out", type=Path, help="keeps the models here")
    parser.add_argument("--build", action="store_true", help="places and routes them too")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as spare:
        for part in given.parts:
            measure(given.streams, part, (given.out or Path(spare)) / part, given.build)


if __name__ == "__main__":
    main()
