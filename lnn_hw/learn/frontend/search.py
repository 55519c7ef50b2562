"""Finds the features of a stream, for each member from its own training rows alone."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.learn.cost import Budget, FeaturePrices
from lnn_hw.learn.decisions import Decisions
from lnn_hw.learn.descent import one_thread
from lnn_hw.learn.frontend.bank import named
from lnn_hw.learn.frontend.context import reads_earlier_events
from lnn_hw.learn.frontend.lengths import moved_by_cutting
from lnn_hw.learn.frontend.measuring import as_clips, measured, measured_on_clips
from lnn_hw.learn.frontend.offers import Offer, offers
from lnn_hw.learn.frontend.proposals import Proposal
from lnn_hw.learn.frontend.proxy import Floats, LinearProxy, standardised, with_abs_deviation
from lnn_hw.learn.frontend.sample import DecisionSample, Lesson
from lnn_hw.learn.frontend.scales import decision_scales, marks_events
from lnn_hw.learn.frontend.screening import most_telling
from lnn_hw.learn.frontend.selection import Caution, paying_features
from lnn_hw.learn.frontend.signals import QuantityProbe, compilable, with_quantities
from lnn_hw.learn.frontend.view import trigger_only
from lnn_hw.learn.split import FINAL, MEMBERS, each_member
from lnn_hw.rules.elements import Quantity
from lnn_hw.rules.reserved import verdict
from lnn_hw.rules.theory import Theory

# Proposals up to this rank always get a price and a fit, and so do so many of the most telling.
BASIC_RANK, MOST_SCREENED = 1, 40


def find_features(
    theory: Theory,
    samples: Rows,
    labelled: Decisions,
    budget: Budget,
    members: Sequence[int] = MEMBERS,
    uncut: Rows | None = None,
) -> list[list[Proposal]]:
    """By member, the features that tell an output beyond what the theory's own do.

    If the `samples` are clips that were cut short, `uncut` holds them whole.
    """
    with one_thread():
        scales = decision_scales(theory, samples, labelled, uncut)
        sample = DecisionSample.of(theory, samples, labelled, scales)
        lessons = [sample.lesson(member) for member in members]
        # Filters settle in the first half of an event's clip.
        clips = as_clips(samples, sample.places, 2 * scales.span) if marks_events(theory) else None
        offered = offers(theory, sample, lessons, scales, clips)
    every_proposal = [proposal for offer in offered[::-1] for proposal in offer.proposals]
    proposed, knowledge = compilable(theory, named(theory, every_proposal))
    if not proposed:
        return [[] for _ in members]
    timing = trigger_only(theory)
    written = [k for k in theory.quantities if k in knowledge.quantities and k not in timing]
    written += [verdict(output, label) for output in theory.outputs for label in output.labels]
    probe = QuantityProbe.of(with_quantities(theory, proposed), [*written, *proposed], knowledge)

    fitted = {quantity for offer in offered for quantity in offer.held_out}
    computed = {name: quantity for name, quantity in proposed.items() if quantity not in fitted}
    values = _values(theory, probe, written, computed, sample, scales.warm_up, clips)
    features = dict(zip(computed.values(), values[len(written) :], strict=True))
    if uncut is not None:
        ends = uncut.bounds()[1:][samples.recordings()[sample.sources]] - 1
        uncut_values = measured(probe, [*written, *computed], uncut, ends)
        moved = moved_by_cutting(values.T, uncut_values.T)[len(written) :]
        features = dict(compress(features.items(), ~moved))
    columns = standardised(values[: len(written)])
    if theory.every == 1 and not theory.due:  # Learners read the inputs themselves, too.
        columns = np.vstack([columns, standardised(sample.decided.codes.T.astype(np.float32))])
    columns = with_abs_deviation(columns).reshape(-1, len(sample.places))

    names = {quantity: name for name, quantity in proposed.items()}
    with one_thread():
        menus = [_menu(*pair, features, names) for pair in zip(lessons, offered, strict=True)]
    priced = list(
        dict.fromkeys(proposal.quantity for menu in menus if menu for proposal in menu.proposals)
    )
    if not priced:
        return [[] for _ in members]
    graph = probe.only([*written, *(names[quantity] for quantity in priced)]).graph
    search = _FeatureSearch(
        columns[columns.any(axis=1)],
        sample.overlap,
        FeaturePrices(graph, len(written), budget),
        {quantity: number for number, quantity in enumerate(priced)},
        menus,
    )
    return each_member(partial(_chosen, search), range(len(members)))


def _values(
    theory: Theory,
    probe: QuantityProbe,
    written: list[str],
    features: Mapping[str, Quantity],
    sample: DecisionSample,
    lead: int,
    clips: Rows | None,
) -> Floats:
    """The values on the sample's decisions of each `written` name, and then of each feature."""
    if clips is None:
        return measured(
            probe, [*written, *features], sample.rows, sample.places, lead, len(written)
        )
    local = {k: q for k, q in features.items() if not reads_earlier_events(q)}
    streamed = [*written, *(name for name in features if name not in local)]
    rows = dict(zip(streamed, measured(probe, streamed, sample.rows, sample.places), strict=True))
    rows |= zip(local, measured_on_clips(theory, local, clips), strict=True)
    return np.array([rows[name] for name in (*written, *features)]).reshape(-1, len(sample.places))


@dataclass(frozen=True)
class _Menu:
    """The `proposals` that one member may choose, with their `values` on its own decisions."""

    lesson: Lesson
    proposals: list[Proposal]
    values: Floats


def _menu(
    lesson: Lesson | None,
    offer: Offer,
    features: Mapping[Quantity, Floats],
    accepted: Container[Quantity],
) -> _Menu | None:
    """A member's basic proposals, and those of the others that a quick fit favours.

    Pricing a feature takes as long as computing it, so the rest are dropped before that.
    """
    if lesson is None:
        return None
    by_quantity: dict[Quantity, tuple[Proposal, NDArray]] = {}
    for offered in offer.proposals:
        if offered.quantity in offer.held_out and offered.quantity in accepted:
            by_quantity.setdefault(offered.quantity, (offered, offer.held_out[offered.quantity]))
        elif offered.quantity in features:
            by_quantity.setdefault(
                offered.quantity, (offered, features[offered.quantity][lesson.index])
            )
    if not by_quantity:
        return None
    proposals = [proposal for proposal, _ in by_quantity.values()]
    values = standardised(np.array([row for _, row in by_quantity.values()], np.float32))
    screened = np.array([proposal.rank <= BASIC_RANK for proposal in proposals])
    screened[most_telling(with_abs_deviation(values), lesson.targets, MOST_SCREENED)] = True
    return _Menu(lesson, list(compress(proposals, screened)), values[screened])


@dataclass(frozen=True)
class _FeatureSearch:
    """What the members share while each chooses its features.

    `written` holds the columns of the user's own signals, and `numbers` the place of each feature
    in `prices`.
    """

    written: Floats
    overlap: int
    prices: FeaturePrices
    numbers: dict[Quantity, int]
    menus: list[_Menu | None]


def _chosen(search: _FeatureSearch, member: int) -> list[Proposal]:
    if (menu := search.menus[member]) is None:
        return []
    lesson, features = menu.lesson, with_abs_deviation(menu.values)
    numbers = np.array([search.numbers[proposal.quantity] for proposal in menu.proposals])
    folds, training = lesson.split.folds, lesson.split.training[:FINAL]
    proxy = LinearProxy(lesson.targets, lesson.shares, folds, training, search.overlap)
    written, caution = search.written[:, lesson.index], None
    relative = np.array([reads_earlier_events(proposal.quantity) for proposal in menu.proposals])
    if relative.any() and lesson.split.held_out != "stretches":
        one_fold, every_row = np.zeros_like(folds), np.ones((1, len(folds)), bool)
        in_sample = LinearProxy(lesson.targets, lesson.shares, one_fold, every_row, search.overlap)
        caution = Caution(relative, in_sample, lesson.split.clusters)
    with one_thread():
        selected = paying_features(proxy, written, features, search.prices, numbers, caution)
        if not selected and not len(written):
            # A stream with nothing to go on still needs one feature, for learners to read.
            ones = np.ones((1, len(lesson.index)), np.float32)
            basic = np.array([proposal.rank == 0 for proposal in menu.proposals])
            affordable = basic & np.isfinite(search.prices.added([])[numbers])
            promise = proxy.promise(proxy.fit(ones), ones, features) * affordable
            selected = [int(promise.argmax())] if promise.any() else []
    return [menu.proposals[k] for k in selected]
