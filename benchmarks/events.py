"""From marked recordings to events that are found and labelled, with nothing written by hand.

    python benchmarks/events.py ecg STREAMS [--out DIR] [--no-build]
    python benchmarks/events.py kinds [KIND ...] [--held-back] [--out DIR]

STREAMS holds `ecg`, with .wav files and their label tracks in `train` and `test`. The kinds are
synthetic. Every test figure comes from `predict` and the scorer here, which shares no code with
the one behind `train`'s report. That one's figure is printed beside it.
"""

import argparse
import json
import tempfile
import wave
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from clock import command, cpu
from event_kinds import DEVELOPED, HELD_BACK
from numpy.typing import NDArray

import lnn_hw
from lnn_hw.flow.folder import Folder
from lnn_hw.learn.drafts import unconcluded
from lnn_hw.rules.parser import parse
from lnn_hw.rules.printer import to_text

ECG_TOLERANCE_S = 0.15
# The heart rate is that of the median of the last so many intervals.
BEATS = 5
RATE_RULE = f"pulse is 60 / median(period(each_event over 3 s) over {BEATS} events)"
TEST_RECORDINGS = 8


@dataclass
class Score:
    """Counts pairs of a mark's label and a result's. None stands for no mark, or for no result."""

    pairs: Counter[tuple[str | None, str | None]] = field(default_factory=Counter)

    def add(self, marks: list[tuple[int, str]], results: dict[int, str], tolerance: int) -> None:
        """Each mark in turn takes the nearest free result. One with no label is not counted."""
        times, free = np.array(sorted(results)), dict(results)
        for mark, label in marks:
            first, last = np.searchsorted(times, [mark - tolerance, mark + tolerance + 1])
            near = [time for time in times[first:last] if time in free]
            result = free.pop(min(near, key=lambda time: abs(time - mark))) if near else None
            if label:
                self.pairs[label, result] += 1
        self.pairs.update((None, result) for result in free.values())

    def _count(self, side: int, label: str | None) -> int:
        return sum(count for pair, count in self.pairs.items() if pair[side] == label)

    def figures(self) -> str:
        """The share of the marks that were found, the precision, and the mean of the labels' F1."""
        missed, false = self._count(1, None), self._count(0, None)
        found = self.pairs.total() - missed - false
        labels = {label for pair in self.pairs for label in pair if label}
        f1 = [2 * self.pairs[y, y] / (self._count(0, y) + self._count(1, y)) for y in labels]
        precision = found / max(found + false, 1)
        return f"{found / (found + missed):.4f} | {precision:.4f} | {np.mean(f1):.3f}"


def marks_of(recording: Path) -> tuple[list[tuple[int, str]], int]:
    """The sample and the label of each mark of a recording, and its samples a second."""
    with wave.open(str(recording)) as sound:
        rate = sound.getframerate()
    lines = (line.split("\t") for line in recording.with_suffix(".txt").read_text().splitlines())
    return [(round(float(start) * rate), label.strip()) for start, _, label in lines], rate


def delay_of(model: Path) -> int:
    return json.loads((model / "report.json").read_text())["train"]["event_delay"]


def results_of(model: Path, recording: Path, output: str, delay: int) -> dict:
    """By the sample of its event, each result that `predict` gives."""
    column = lnn_hw.predict(model, recording)[output].dropna()
    return dict(zip(column.index - delay, column, strict=True))


def scored(model: Path, folder: Path, tolerance: int) -> str:
    score = Score()
    for recording in sorted(folder.glob("*.wav")):
        score.add(
            marks_of(recording)[0],
            results_of(model, recording, "label", delay_of(model)),
            tolerance,
        )
    return score.figures()


def heart_rate_errors(model: Path, folder: Path, out: Path) -> NDArray:
    """How far each result of one rule on a model's trigger is from the rate of the marks."""
    learned = parse(Folder(model).model.learned)
    (pulse,) = parse("input x: bit\noutput pulse: 0 .. 300 step 0.5").outputs
    needed = learned.sources([learned.due])
    trigger = replace(
        unconcluded(learned),
        outputs=(pulse,),
        quantities={name: each for name, each in learned.quantities.items() if name in needed},
        signals={name: each for name, each in learned.signals.items() if name in needed},
        events=replace(learned.events, send_when=""),
    )
    lnn_hw.train(f"{to_text(trigger)}otherwise {RATE_RULE}\n", out=out)
    errors = []
    for recording in sorted(folder.glob("*.wav")):
        marks, rate = marks_of(recording)
        beats = np.array([sample for sample, _ in marks])
        for sample, pulse in results_of(out, recording, "pulse", delay_of(model)).items():
            recent = beats[: np.searchsorted(beats, sample + ECG_TOLERANCE_S * rate)][-BEATS - 1 :]
            errors.append(
                pulse - 60 * rate / np.median(np.diff(recent)) if recent[1:].size else np.inf
            )
    return np.abs(errors)


def ecg(folder: Path, out: Path, build: bool) -> None:
    rules, model = out / "ecg.rules", out / "ecg"
    rules.write_text(lnn_hw.init(folder / "train", events=True))
    options = "--test", folder / "test", "--out", model
    if build:
        seconds, memory = command("run", rules, folder / "train", *options, "--board", "icebreaker")
    else:
        seconds, memory = command("train", rules, folder / "train", *options)
    report = json.loads((model / "report.json").read_text())
    tolerance = round(ECG_TOLERANCE_S * marks_of(next((folder / "test").glob("*.wav")))[1])
    print("| Found | Precision | Mean F1 | Reported | Validation | CPU s | MB |")
    reported = " | ".join(
        f"{report['train'][key]:.3f}" for key in ("test_score", "validation_score")
    )
    figures = scored(model, folder / "test", tolerance)
    print(f"| {figures} | {reported} | {seconds:.0f} | {memory:.0f} |")
    if build:
        print(", ".join(f"{report['build'][key]:,} {key}" for key in ("cells", "rams", "dsps")))
    errors = heart_rate_errors(model, folder / "test", out / "pulse")
    print(f"The heart rate is within 5 beats a minute on {(errors <= 5).mean():.1%} of results.")


def kinds(names: list[str], out: Path) -> None:
    print(
        "| Kind | Marks | Found | Precision | Mean F1 | Reported | Validation | Gate | Cells "
        "| RAMs | CPU s |"
    )
    for name in names:
        kind, folder = (DEVELOPED | HELD_BACK)[name], out / name.replace(" ", "-")
        kind.write(folder / "train", seed=0)
        kind.write(folder / "test", seed=1, recordings=TEST_RECORDINGS)
        start, model = cpu(), folder / "model"
        draft = lnn_hw.init(folder / "train", events=True)
        report = lnn_hw.train(draft, folder / "train", test=folder / "test", out=model)
        seconds, gated = cpu() - start, "send when" in (model / "model.json").read_text()
        # The tolerance is a fifth of the usual gap, and no more than a second.
        figures = scored(model, folder / "test", min(round(np.mean(kind.gaps) / 5), kind.rate))
        print(
            f"| {name} | {kind.events * kind.recordings} | {figures} | "
            f"{report['test_score']:.3f} | "
            f"{report['validation_score']:.3f} | {'yes' if gated else 'no'} | "
            f"{report['cost']['cells']:,} | {report['cost']['rams']} | {seconds:.0f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=["ecg", "kinds"])
    parser.add_argument("names", nargs="*", help="the folder of streams, or some kinds")
    parser.add_argument(
        "--held-back", action="store_true", help="runs the kinds that were held back"
    )
    parser.add_argument("--no-build", action="store_true", help="trains, and makes no bitstream")
    parser.add_argument("--out", type=Path, help="keeps the models here")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (out := given.out or Path(scratch)).mkdir(parents=True, exist_ok=True)
        if given.part == "kinds":
            kinds(given.names or list(HELD_BACK if given.held_back else DEVELOPED), out)
        elif len(given.names) != 1:
            parser.error("name the folder that holds `ecg`")
        else:
            ecg(Path(given.names[0]) / "ecg", out, not given.no_build)


if __name__ == "__main__":
    main()
