"""What each member may choose from. That depends on the labels of its own decisions alone."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.learn.frontend import bank
from lnn_hw.learn.frontend.extent import snippet_index
from lnn_hw.learn.frontend.proposals import Band, EventExtent, Proposal, Scales
from lnn_hw.learn.frontend.sample import DecisionSample, Lesson
from lnn_hw.learn.frontend.screening import glances, most_telling
from lnn_hw.learn.frontend.spectra import Spectra, spectra, telling_bands
from lnn_hw.learn.frontend.templates import fit_templates
from lnn_hw.rules.elements import Quantity
from lnn_hw.rules.fields import Field
from lnn_hw.rules.theory import Theory

# The most features that one member is offered.
MOST_PROPOSALS = 480
# Up to so many inputs all get every family. Of more, only the leading few do, and the next ones
# get the basic features.
FEW_INPUTS, LEADING_INPUTS, LISTED_INPUTS = 10, 3, 24
PEAKS = 6


@dataclass(frozen=True)
class Offer:
    """The features that one member may choose from.

    `held_out` has the values of its templates on its own decisions.
    """

    proposals: list[Proposal] = field(default_factory=list)
    held_out: dict[Quantity, NDArray] = field(default_factory=dict)


def offers(
    theory: Theory,
    sample: DecisionSample,
    lessons: Sequence[Lesson | None],
    scales: Scales,
    clips: Rows | None,
) -> list[Offer]:
    """An offer for each lesson. For events, `clips` holds the samples before each decision."""
    inputs = [port for port in theory.inputs if port.kind != "labels"]
    measures = None
    if len(inputs) > FEW_INPUTS or (scales.extent and len(inputs) > LEADING_INPUTS):
        columns = [theory.inputs.index(port) for port in inputs]
        measures = glances(sample.rows, columns, sample.places, scales.span)
    bands, by_lesson = _Bands(theory, sample, scales, clips), []
    for lesson in lessons:
        if lesson is None:
            by_lesson.append(Offer())
            continue
        listed = inputs
        if measures is not None:
            order = most_telling(measures[..., lesson.index], lesson.targets, LISTED_INPUTS)
            listed = [inputs[k] for k in order]
        by_lesson.append(_offer(theory, sample, lesson, scales, listed, bands))
    return by_lesson


def _offer(
    theory: Theory,
    sample: DecisionSample,
    lesson: Lesson,
    scales: Scales,
    listed: Sequence[Field],
    bands: "_Bands",
) -> Offer:
    """The offer for one member's lesson.

    `listed` are the inputs that are worth a feature, the most telling first.
    """
    leading = listed if len(listed) <= FEW_INPUTS else listed[:LEADING_INPUTS]
    shaped = [port for port in listed if port.kind == "number"][:LEADING_INPUTS]
    peaks = {port.name: bands.telling(port, lesson) for port in leading if port.kind == "number"}
    scales = replace(scales, peaks=peaks, shaped=tuple(port.name for port in shaped))
    proposals = bank.propose([port for port in theory.inputs if port in leading], scales)
    if len(leading) < len(listed):
        proposals += bank.propose_few([port for port in theory.inputs if port in listed], scales)

    offer = Offer(_in_turns(theory, proposals)[:MOST_PROPOSALS])
    for port in shaped if scales.extent else ():
        assert scales.extent
        snippets = _snippets(sample, lesson, theory.inputs.index(port), scales.extent)
        for proposal, held_out in fit_templates(
            port.name, snippets, scales.extent, sample.output, lesson
        ):
            offer.proposals.append(proposal)
            offer.held_out[proposal.quantity] = held_out
    return offer


def _in_turns(theory: Theory, proposals: Sequence[Proposal]) -> list[Proposal]:
    """The proposals by rank. Within a rank the inputs take turns, so a cut falls on all alike."""
    turns, keyed = Counter[tuple[int, frozenset[str]]](), list[tuple[int, int, int]]()
    for proposal in proposals:
        owner = proposal.rank, frozenset(theory.sources([proposal.quantity]))
        turns[owner] += 1
        keyed.append((proposal.rank, turns[owner], len(keyed)))
    return [proposals[place] for *_, place in sorted(keyed)]


def _snippets(sample: DecisionSample, lesson: Lesson, column: int, extent: EventExtent) -> NDArray:
    """An input's codes before each decision of a lesson, the newest first."""
    index = snippet_index(sample.rows, sample.places[lesson.index], extent.whole.reach)
    return sample.rows.codes[index[:, ::-1], column]


class _Bands:
    """Finds the bands in which an input's spectra differ by label. It keeps the spectra."""

    def __init__(
        self, theory: Theory, sample: DecisionSample, scales: Scales, clips: Rows | None
    ) -> None:
        self.theory, self.name = theory, sample.output.name
        self.length = min(scales.span // 4, 512) if theory.longest else min(scales.span, 4096)
        self.rows, self.places = sample.rows, sample.places
        if clips is not None:
            self.rows, self.places = clips, clips.bounds()[1:] - 1
        self.usable = self.rows.known(self.name) if clips is None else clips.last()
        self.is_label = bool(sample.output.labels)
        self.by_input: dict[str, tuple[Spectra, NDArray]] = {}

    def telling(self, field: Field, lesson: Lesson) -> Sequence[Band]:
        if not self.theory.rate or self.length < 32:
            return ()
        if field.name not in self.by_input:
            self.by_input[field.name] = self._spectra(field, float(self.theory.rate))
        blocks, decisions = self.by_input[field.name]
        in_lesson = np.isin(decisions, lesson.index)
        seen = replace(blocks, power=blocks.power[in_lesson], rows=blocks.rows[in_lesson])
        return telling_bands(seen, self.rows.targets[self.name][seen.rows], PEAKS)

    def _spectra(self, field: Field, rate: float) -> tuple[Spectra, NDArray]:
        """An input's spectra, and the number of the decision that each belongs with, or -1."""
        rows, places, targets = self.rows, self.places, self.rows.targets[self.name]
        blocks = spectra(rows, self.theory.inputs.index(field), self.length, rate, self.usable)
        # A block belongs with the next decision, if that is of its own recording and label.
        following = np.searchsorted(places, blocks.rows).clip(max=len(places) - 1)
        ours, theirs = np.searchsorted(rows.bounds(), [blocks.rows, places[following]], "right")
        belongs = ours == theirs
        if self.is_label:
            belongs &= targets[blocks.rows] == targets[places[following]]
        return blocks, np.where(belongs, following, -1)
