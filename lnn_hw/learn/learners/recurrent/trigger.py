"""Learns rules that find clips in a continuous stream: bursts of motion between rests."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.learn.frontend.signals import Probe
from lnn_hw.learn.learners.recurrent.frames import is_slow
from lnn_hw.rules.spelling import shortest
from lnn_hw.rules.structure import names_in, unused
from lnn_hw.rules.theory import (
    RECORDING,
    AnySignal,
    Arithmetic,
    Concept,
    Feature,
    Gate,
    Last,
    Latch,
    Lately,
    Literal,
    Quantity,
    Theory,
)

# The share of clips that may be too faint or too brief to make an event, or pause too long.
FAINT, HALTING = 0.005, 0.001
# Motion goes on until it has fallen to this share of what starts an event.
HYSTERESIS = 1 / 3
# A burst may be this much fainter and briefer than those clips.
MARGIN = 0.9


def with_trigger(theory: Theory, rows: Rows, period: int) -> tuple[Theory, str | None]:
    """A theory that decides after each burst, and the name of a signal that is true in rests.

    A recording that is no longer than one of these still has just one result, on its last sample.
    """
    taken, terms = names_in(theory) | theory.reserved(), list[Quantity]()
    for field, codes in zip(theory.inputs, rows.codes.T, strict=True):
        if field.kind == "number" and np.ptp(codes):
            change = Feature("change", field.name, 1)
            if is_slow(codes, period):  # A steady drift is no motion.
                change = Feature("change", Feature("change", field.name, period), period)
            spread = Fraction(2) ** round(math.log2(codes.std() * field.step))
            terms.append(Arithmetic("/", (Arithmetic("abs", (change,)), spread)))
    if not terms:
        return theory, None
    motion = unused("motion", taken)
    total = Arithmetic("+", tuple(terms)) if terms[1:] else terms[0]
    moved = replace(theory, quantities={**theory.quantities, motion: total})
    values = Probe.of(replace(moved, due=None), [motion]).values(rows)[1][:, 0]
    clips = np.split(values, rows.bounds()[1:-1])
    if (faint := np.quantile([clip.max() for clip in clips], FAINT)) <= 0:
        return theory, None
    strong, weak = (shortest(x, x / 20) for x in (MARGIN * faint, HYSTERESIS * faint))
    stirring = [clip for clip in clips if clip.max() > float(strong)]
    bursts = [_burst(clip, float(strong), float(weak)) for clip in stirring]
    spans, pauses = zip(*bursts, strict=True)
    patience = max(math.ceil(np.quantile(pauses, 1 - HALTING)), period)
    least = patience + math.floor(MARGIN * np.quantile(spans, FAINT))
    signals = dict(theory.signals)

    def add(stem: str, signal: AnySignal, named: bool = False) -> Literal:
        signals[name := unused(stem, taken)] = replace(signal, named=named)
        return Literal(name)

    def gate(stem: str, op: str, *literals: Literal, named: bool = False) -> Literal:
        return add(stem, Gate("and" if op == "and" else "or", literals), named)

    quiet = add("quiet", Lately("for", add("faint", Concept(motion, "<=", weak)), patience), True)
    always, longest = gate("ever", "and"), max(map(len, clips))
    long = add("longer_than_a_clip", Lately("for", always, longest + 1), True)
    resting = gate("resting", "and", quiet, long, named=True)
    moving = add("moving", Latch(add("strong", Concept(motion, ">", strong)), resting), True)
    lasting = add("more_than_a_knock", Lately("for", moving, least), True)
    found = add("clip_ends", Lately("ends", lasting), True)
    owed = gate("owed", "or", lasting, ~add("found", Lately("any", found, RECORDING)))
    due = gate("event", "or", found, gate("cut", "and", add("final", Last()), owed))
    return replace(moved, signals=signals, due=due, longest=0), resting.name


def _burst(motion: NDArray, strong: float, weak: float) -> tuple[int, int]:
    """How long a clip stirs from its first strong motion, and its longest pause up to the last."""
    first, last = np.flatnonzero(motion > strong)[[0, -1]]
    stirs = np.flatnonzero(motion[first:] > weak)
    return int(stirs[-1]), int(np.diff(stirs[stirs <= last - first]).max(initial=0))
