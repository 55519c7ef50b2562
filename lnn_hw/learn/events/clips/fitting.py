"""Measures clips, to see how a stream could be cut into others like them."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.learn.events.clips.framing import BackToBackClips, Bursts, Framing
from lnn_hw.learn.events.trigger.bands import Band, Bend, Change
from lnn_hw.learn.events.trigger.form import BandTerm, TriggerLevel
from lnn_hw.learn.frontend.lengths import steady_clips
from lnn_hw.learn.frontend.spectra import is_slow
from lnn_hw.rules.limits import MAX_WINDOW
from lnn_hw.rules.theory import Theory

# A clip of the usual length is looked at in so many parts. It needs a sample for each.
PARTS = 16
# The share of clips that may be too faint or too brief to be found, or pause too long.
FAINT, HALTING = 0.005, 0.001
# A burst goes on until it has fallen to this share of what starts one.
HYSTERESIS = 1 / 3
# A burst may be this much fainter and briefer than those clips.
MARGIN = 0.9
# A rest may be this much louder than the usual background of a sound.
REST_RATIO = 1.5
# The level follows so many inputs, whose peaks stand out at least this share as far as any do.
MOST_INPUTS, CREST = 8, 0.25


def part_of(clips: Rows) -> int:
    """The samples in one part of a usual clip."""
    return min(max(round(np.median(np.diff(clips.bounds())) / PARTS), 1), MAX_WINDOW)


def framings(theory: Theory, clips: Rows, labels: NDArray, longest: int) -> list[Framing]:
    """The framings worth trying, for some `clips` with these `labels`, of up to `longest` samples.

    Clips of a steady signal have nothing to trigger on, and so are cut back to back.
    """
    lengths = np.diff(clips.bounds())
    # Where lengths vary, a new clip may be somewhat longer than any of these.
    clip_length = min(longest + (longest - int(np.median(lengths))) // 2, theory.longest)
    steady, level = steady_clips(clips, labels), _level(theory, clips)
    if steady.all() or not level.terms or np.median(lengths) < PARTS:
        return [BackToBackClips(clip_length)]

    def filtered(column: int, band: Band) -> NDArray:
        return band.filtered(clips.codes[:, column].astype(np.float64), clips.bounds())

    courses = np.split(level.values(filtered, clips.bounds()), clips.bounds()[1:-1])
    peaks = np.array([course.max() for course in courses])
    # A steady label that is far quieter than the others is their rest, such as "idle".
    wanted = ~steady
    for label in np.unique(labels[steady]):
        wanted |= (labels == label) & (
            2 * np.median(peaks[labels == label]) > np.median(peaks[~steady])
        )
    mostly_steady = 2 * len(np.unique(labels[steady & wanted])) >= len(np.unique(labels[wanted]))
    faint = float(np.quantile(peaks[wanted], FAINT))
    if mostly_steady or faint <= 0:
        return [BackToBackClips(clip_length)]
    courses = [course for course, is_wanted in zip(courses, wanted, strict=True) if is_wanted]
    return _bursts(level, courses, faint, part_of(clips), clip_length, theory.longest) or [
        BackToBackClips(clip_length)
    ]


def _level(theory: Theory, clips: Rows) -> TriggerLevel:
    """The motion of the inputs that come in bursts, each in proportion to its own spread."""
    part, spreads, crests = part_of(clips), clips.codes.std(0), dict[BandTerm, float]()
    for column, field in enumerate(theory.inputs):
        if field.kind != "labels" and spreads[column]:
            codes = clips.codes[:, column].astype(np.float64)
            band = Bend(part) if is_slow(codes, part) else Change(1)
            low, high = np.quantile(np.abs(band.filtered(codes, clips.bounds())), [0.25, 0.99])
            crests[BandTerm(column, band, -round(math.log2(spreads[column])))] = (high + 1) / (
                low + 1
            )
    ranked = sorted(crests, key=crests.__getitem__, reverse=True)[:MOST_INPUTS]
    terms = [term for term in crests if term in ranked and crests[term] > CREST * crests[ranked[0]]]
    weighed = tuple(replace(term, weight=term.weight - terms[0].weight) for term in terms)
    if all(isinstance(term.band, Bend) for term in terms):
        return TriggerLevel(weighed)
    return TriggerLevel(weighed, 1 << max(part.bit_length() - 3, 0))


def _bursts(
    level: TriggerLevel,
    courses: list[NDArray],
    faint: float,
    part: int,
    clip_length: int,
    most: int,
) -> list[Framing]:
    """The framings that end a burst in different ways. No clip has over `most` samples."""
    weak = HYSTERESIS * faint
    if level.smoothing > 1:
        stretches = (np.array_split(course, max(len(course) // part, 1)) for course in courses)
        backgrounds = [min(stretch.max() for stretch in pieces) for pieces in stretches]
        weak = max(weak, REST_RATIO * float(np.median(backgrounds)))
    strong = max(MARGIN * faint, REST_RATIO * weak)
    if not (courses := [course for course in courses if course.max() > strong]):
        return []
    spans, pauses = np.array([_burst(course, strong, weak) for course in courses]).T
    patience = max(math.ceil(np.quantile(pauses, 1 - HALTING)), part)
    least = patience + math.floor(MARGIN * np.quantile(spans, FAINT))
    lengths = np.array([len(course) for course in courses])
    usual, latest = int(np.median(lengths)), min(clip_length + patience, most)
    bursts: list[Framing] = []
    for eager in (True, False):
        lead = np.median([np.argmax(course > (weak if eager else strong)) for course in courses])
        rest = max(usual - int(lead), 2)
        # A clip may end once it is at rest. If these are all of about one length, it may also last
        # as long as they do, or end as long after its start.
        ends = [(2, latest)]
        if np.ptp(lengths) <= usual / 4:
            ends += [(usual, usual), (rest, rest)]
        settings = level, strong, weak, patience, least, clip_length, eager
        bursts += [Bursts(*settings, *end) for end in dict.fromkeys(ends)]
    return bursts


def _burst(course: NDArray, strong: float, weak: float) -> tuple[int, int]:
    """The length of a clip's burst from its first strong level, and its longest pause.

    Only pauses before its last strong level count.
    """
    first, last = np.flatnonzero(course > strong)[[0, -1]]
    stirs = np.flatnonzero(course[first:] > weak)
    return int(stirs[-1]), int(np.diff(stirs[stirs <= last - first]).max(initial=0))
