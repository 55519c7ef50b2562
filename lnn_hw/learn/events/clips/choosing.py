"""Chooses how a model cuts a stream into clips, by trying it on its own clips laid end to end."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.graph.evaluate import decisions
from lnn_hw.learn.cost import Budget
from lnn_hw.learn.events.clips.fitting import framings, part_of
from lnn_hw.learn.events.clips.framing import BackToBackClips, Framing
from lnn_hw.learn.frontend.spectra import is_slow
from lnn_hw.model.compiler.knowledge import compile_rules
from lnn_hw.model.network import Model
from lnn_hw.rules.elements import Feature, LastSampleSignal, Latch, Lately, Previous, Was
from lnn_hw.rules.fields import Field
from lnn_hw.rules.theory import Theory

# So many clips and readings are measured and joined.
LEAST_CLIPS, MOST_CLIPS, MOST_READINGS = 32, 2000, 1_000_000
# A framing is cheap if a core of it alone takes no more than this share of any resource.
CHEAP = 0.25
# A result too many is as bad as so many more clips with a wrong one.
FALSE_RESULT = 4
# Two numbers agree if they differ by no more than this share of the results' deviation.
AGREEMENT = 0.25


def obstacle(theory: Theory) -> str:
    """Why the model of some rules for clips cannot be put to work on a stream, if it cannot."""
    if theory.events.rate:
        return "an event rate has it queue whole clips. For a stream, use `init --events`"
    if theory.interlocks:
        return "a trip of its interlocks waits for that sample"
    if any(output.anomaly for output in theory.outputs):
        return "it has an anomaly output"
    ends = [name for name, signal in theory.signals.items() if isinstance(signal, LastSampleSignal)]
    read = (theory.reads(name) for name in (*theory.quantities, *theory.signals))
    if len(ends) > 1 or any(name in ends for names in read for name in names):
        return "its rules read 'last_sample'"
    for part in theory.parts():
        waits = isinstance(part, Lately) and part.op == "decisions"
        counts = isinstance(part, Feature) and part.op == "since"
        if waits or counts or isinstance(part, Latch | Was | Previous):
            return "its rules have a memory that would outlast a clip"
    return ""


class ClipFinder:
    """Finds the `framings` that suit the clips in some `rows`, and chooses among them."""

    def __init__(self, theory: Theory, rows: Rows) -> None:
        lengths, self.theory = np.diff(rows.bounds()), theory
        affordable = max(MOST_READINGS * len(lengths) // rows.codes.size, LEAST_CLIPS)
        count = min(MOST_CLIPS, len(lengths), affordable)
        chosen = np.isin(np.arange(len(lengths)), np.arange(count) * len(lengths) // count)
        self.clips = clips = rows.take(np.flatnonzero(chosen.repeat(lengths)))
        output, labels = theory.outputs[0], np.zeros(count, np.int64)
        if output.labels:
            labels = clips.targets[output.name][clips.last()]
        self.framings = framings(theory, clips, labels, int(lengths.max()))

    def is_cheap(self, budget: Budget) -> bool:
        """Whether learners can leave room for a framing, and hardly be the worse for it."""
        cost = budget.cost(compile_rules(self.framings[0].written(self.theory)).graph, "folded")
        return budget.load(cost) <= CHEAP

    def best(self, model_with: Callable[[Framing | None], Model]) -> tuple[Framing, str]:
        """The framing under which a stream's results are most like its clips', and a note on it."""
        first, clips = self.framings[0], self.clips
        if isinstance(first, BackToBackClips):
            return first, (
                "The clips hold no burst to trigger on, so a longer recording or an endless stream "
                f"gets a result for every {first.length:,} samples."
            )
        alone = decisions(model_with(None).graph, clips.codes, clips.first)[1][:, 0]
        stream, starts = _joined(clips, first.whole + first.patience)
        endless, shares, extras = np.zeros(len(stream), bool), [], []
        for framing in self.framings:
            due, codes = decisions(model_with(framing).graph, stream, last=endless)
            owners = (np.searchsorted(starts, due) - 1).clip(0)
            shares.append(_agreement(self.theory.outputs[0], alone, owners, codes[:, 0]))
            extras.append((len(owners) - len(np.unique(owners))) / len(starts))
        best = int(np.argmax(np.array(shares) - FALSE_RESULT * np.array(extras)))
        return self.framings[best], (
            "A longer recording or an endless stream gets a result after each burst. With "
            f"synthetic rests between {len(starts):,} of the training clips, {shares[best]:.1%} "
            "get the one result that they get alone."
        )


def _agreement(output: Field, alone: NDArray, owners: NDArray, codes: NDArray) -> float:
    """The share of the clips that own just one result, like the one that they get `alone`."""
    slack = 0 if output.labels else AGREEMENT * alone.std()
    single = np.bincount(owners, minlength=len(alone))[owners] == 1
    return float((single & (np.abs(codes - alone[owners]) <= slack)).sum() / len(alone))


def _joined(clips: Rows, rest: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """One stream with a synthetic rest before and after each clip, and where each clip starts.

    In a rest, a slow input stays where it was, and then glides to where the next clip starts. Any
    other repeats its quietest stretch.
    """
    part, pieces, starts = part_of(clips), list[NDArray](), [rest]
    slow = np.array([is_slow(codes, part) for codes in clips.codes.T])
    recordings = np.split(clips.codes, clips.bounds()[1:-1])
    glide = np.interp(np.arange(3 * rest), [rest, 3 * rest], [0, 1])[:, None]
    firsts = [np.where(slow, clip[0], clip.mean(0)) for clip in recordings]
    pieces.append(np.tile(firsts[0], (rest, 1)))
    for clip, following in zip(recordings, [*firsts[1:], firsts[-1]], strict=True):
        stretches = np.array_split(clip, max(len(clip) // part, 1))
        quietest = min(stretches, key=lambda stretch: stretch[:, ~slow].var(0).sum())
        noise = np.pad(quietest - quietest.mean(0), ((0, 3 * rest), (0, 0)), "symmetric")
        last = np.where(slow, clip[-1], clip.mean(0))
        pieces += [clip, last + glide * (following - last) + noise[: 3 * rest] * ~slow]
        starts.append(starts[-1] + len(clip) + 3 * rest)
    stream = np.vstack([piece.round().astype(np.int64) for piece in pieces])
    return stream.clip(clips.codes.min(0), clips.codes.max(0)), np.array(starts[:-1])
