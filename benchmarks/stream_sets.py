"""The labelled sets of clips and blocks that the benchmarks of streams share."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import lnn_hw
from lnn_hw.data.rows import Rows
from lnn_hw.learn.decisions import due_places
from lnn_hw.rules.theory import Theory

# What `init` is told of each set. Settings are chosen on the first five, and never on the others.
DEVELOPED: dict[str, dict[str, Any]] = {
    "emission": {"event_rate": 100},
    "emg": {},
    "terrain": {},
    "wake": {},
    "bearing": {"rate": 12000, "every": 1024},
}
HELD_OUT: dict[str, dict[str, Any]] = {
    "engine": {},
    "gait": {"rate": 100, "every": 100},
    "speech": {},
    "activity": {"target": "activity", "rate": 50, "every": 64},
    "wand": {"rate": 100},
}
SETS = DEVELOPED | HELD_OUT
GAIT_TEST = "person09", "person10", "person11", "person12"
# The UCR archive gives no rates.
UCR_RATE = 100
# A peer reads the block that ends on a decision, or the longer window that the set's authors use.
PEER_WINDOWS = {"activity": 128}


@dataclass(frozen=True)
class StreamSet:
    """A `folder` with recordings in `train` and `test`, and the `options` of `init` for them."""

    name: str
    folder: Path
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def train(self) -> Path:
        return self.folder / "train"

    @property
    def test(self) -> Path:
        return self.folder / "test"

    def draft(self) -> str:
        return lnn_hw.init(self.train, **self.options)


def find_set(name: str, streams: Path, ucr: Path | None, scratch: Path) -> StreamSet:
    """A set by its name. One that is not laid out as `train` and `test` is written to `scratch`."""
    if name == "gait":
        for path in (streams / name).glob("*/*.csv"):
            destination = (
                scratch / name / ("test" if path.stem in GAIT_TEST else "train") / path.parent.name
            )
            destination.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, destination / path.name)
        return StreamSet(name, scratch / name, SETS[name])
    if name in SETS:
        return StreamSet(name, streams / name, SETS[name])
    if ucr is None or not (ucr / f"{name}_TRAIN.tsv").exists():
        raise SystemExit(
            f"No set is called '{name}'. Name one of {', '.join(SETS)}, or give --ucr a folder "
            f"that holds {name}_TRAIN.tsv and {name}_TEST.tsv."
        )
    for part in ("train", "test"):
        _write_clips(ucr / f"{name}_{part.upper()}.tsv", scratch / name / part)
    return StreamSet(name, scratch / name, {"rate": UCR_RATE})


def _write_clips(source: Path, folder: Path) -> None:
    """Each line is a label and a clip. NaN pads a short clip, and stands for a missing reading."""
    for number, (label, *readings) in enumerate(np.loadtxt(source, delimiter="\t")):
        clip = pd.Series(readings, name="x").interpolate(limit_area="inside").dropna()
        label_folder = folder / f"class_{label:g}".replace("-", "minus_")
        label_folder.mkdir(parents=True, exist_ok=True)
        clip.to_csv(label_folder / f"{number:05}.csv", index=False)


def labelled_places(theory: Theory, rows: Rows) -> NDArray[np.int64]:
    """The samples on which a result is due and has a label, which are those that `train` scores."""
    due = due_places(theory, rows)
    return due[rows.known(theory.outputs[0].name)[due]]


def windows(name: str, theory: Theory, rows: Rows, places: NDArray) -> list[NDArray[np.float32]]:
    """What a peer reads for the decision at each place: readings by input and then by sample."""
    lows, steps = np.array([(each.low, each.step) for each in theory.inputs], float).T
    lengths = rows.ages()[places] + 1
    if theory.every > 1:
        lengths = np.minimum(lengths, PEER_WINDOWS.get(name, theory.every))
    return [
        (lows + steps * rows.codes[place + 1 - length : place + 1]).T.astype(np.float32)
        for place, length in zip(places, lengths, strict=True)
    ]
