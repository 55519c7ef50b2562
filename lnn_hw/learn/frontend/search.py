"""Finds the features of a stream, for each member from its own training rows alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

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
from lnn_hw.learn.frontend.offers import offers
from lnn_hw.learn.frontend.proposals import Proposal
from lnn_hw.learn.frontend.proxy import Floats, LinearProxy, standardised, with_abs_deviation
from lnn_hw.learn.frontend.sample import Lesson, Sample
from lnn_hw.learn.frontend.scales import decision_scales, marks_events
from lnn_hw.learn.frontend.selection import Caution, paying_features
from lnn_hw.learn.frontend.signals import Probe, compilable, with_quantities
from lnn_hw.learn.frontend.view import trigger_only
from lnn_hw.learn.split import FINAL, MEMBERS, each_member
from lnn_hw.rules.theory import Quantity, Theory, verdict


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
        sample = Sample.of(theory, samples, labelled, scales)
        lessons = [sample.lesson(member) for member in members]
        # Filters settle in the first half of an event's clip.
        clips = as_clips(samples, sample.places, 2 * scales.span) if marks_events(theory) else None
        offered = offers(theory, sample, lessons, scales, clips)
    every_proposal = [each for offer in offered[::-1] for each in offer.proposals]
    proposed, knowledge = compilable(theory, named(theory, every_proposal))
    if not proposed:
        return [[] for _ in members]
    timing = trigger_only(theory)
    given = [k for k in theory.quantities if k in knowledge.quantities and k not in timing]
    given += [verdict(output, label) for output in theory.outputs for label in output.labels]
    probe = Probe.of(with_quantities(theory, proposed), [*given, *proposed], knowledge)

    fitted = {quantity for offer in offered for quantity in offer.held_out}
    computed = {name: quantity for name, quantity in proposed.items() if quantity not in fitted}
    values = _values(theory, probe, given, computed, sample, scales.warm_up, clips)
    blind = dict.fromkeys(proposed, True)
    if uncut is not None:
        ends = uncut.bounds()[1:][samples.recordings()[sample.sources]] - 1
        whole = measured(probe, [*given, *computed], uncut, ends)
        moved = moved_by_cutting(values.T, whole.T)[len(given) :]
        blind |= dict(zip(computed, ~moved, strict=True))
    columns = standardised(values[: len(given)])
    if theory.every == 1 and not theory.due:  # Learners read the inputs themselves, too.
        columns = np.vstack([columns, standardised(sample.decided.codes.T.astype(np.float32))])
    columns = with_abs_deviation(columns).reshape(-1, len(sample.places))
    features = np.zeros((len(proposed), len(sample.places)), np.float32)
    features[[name in computed for name in proposed]] = values[len(given) :]

    numbers = {q: number for number, (name, q) in enumerate(proposed.items()) if blind[name]}
    menus = [
        _Menu(
            lesson,
            {numbers[p.quantity]: p for p in offer.proposals[::-1] if p.quantity in numbers},
            {numbers[q]: held_out for q, held_out in offer.held_out.items() if q in numbers},
        )
        for lesson, offer in zip(lessons, offered, strict=True)
    ]
    prices = FeaturePrices(probe.graph, len(given), budget)
    search = _Search(columns[columns.any(axis=1)], features, sample.overlap, prices, menus)
    return each_member(partial(_chosen, search), range(len(members)))


def _values(
    theory: Theory,
    probe: Probe,
    given: list[str],
    features: Mapping[str, Quantity],
    sample: Sample,
    lead: int,
    clips: Rows | None,
) -> Floats:
    """The values on the sample's decisions of each `given` name, and then of each feature."""
    if clips is None:
        return measured(probe, [*given, *features], sample.rows, sample.places, lead, len(given))
    local = {k: q for k, q in features.items() if not reads_earlier_events(q)}
    streamed = [*given, *(name for name in features if name not in local)]
    rows = dict(zip(streamed, measured(probe, streamed, sample.rows, sample.places), strict=True))
    rows |= zip(local, measured_on_clips(theory, local, clips), strict=True)
    return np.array([rows[name] for name in (*given, *features)]).reshape(-1, len(sample.places))


@dataclass(frozen=True)
class _Menu:
    """The `proposals` that one member may choose, and the values of its templates, by number."""

    lesson: Lesson | None
    proposals: dict[int, Proposal]
    held_out: dict[int, NDArray]


@dataclass(frozen=True)
class _Search:
    """The columns of the user's `given` signals, and the values of all proposed `features`."""

    given: Floats
    features: Floats
    overlap: int
    prices: FeaturePrices
    menus: list[_Menu]


def _chosen(search: _Search, member: int) -> list[Proposal]:
    menu = search.menus[member]
    if (lesson := menu.lesson) is None or not menu.proposals:
        return []
    numbers = sorted(menu.proposals)
    values = [menu.held_out.get(k, search.features[k, lesson.index]) for k in numbers]
    features = with_abs_deviation(standardised(np.array(values, np.float32)))
    folds, training = lesson.split.folds, lesson.split.training[:FINAL]
    proxy = LinearProxy(lesson.targets, lesson.shares, folds, training, search.overlap)
    given, caution = search.given[:, lesson.index], None
    relative = np.array([reads_earlier_events(menu.proposals[k].quantity) for k in numbers])
    if relative.any() and lesson.split.held_out != "stretches":
        caution = Caution(relative, lesson.split.clusters)
    with one_thread():
        kept = paying_features(proxy, given, features, search.prices, np.array(numbers), caution)
        if not kept and not len(given):
            # A stream with nothing to go on still needs one feature, for learners to read.
            ones = np.ones((1, len(lesson.index)), np.float32)
            basic = np.array([menu.proposals[k].rank == 0 for k in numbers])
            affordable = basic & np.isfinite(search.prices.added([])[numbers])
            promise = proxy.promise(proxy.fit(ones), ones, features) * affordable
            kept = [numbers[promise.argmax()]] if promise.any() else []
    return [menu.proposals[k] for k in kept]
