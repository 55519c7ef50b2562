"""Learns "no event": a hidden bit that withholds the results of false triggers.

Where a trigger alone makes too many mistakes, a more eager one is tried with such a gate behind
it. The pair is kept only if it makes clearly fewer mistakes on held-out recordings.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lnn_hw.data.rows import MARK_LABEL, UNLABELLED, Rows
from lnn_hw.graph.evaluate import decisions
from lnn_hw.learn.assembly import SendGate, joined
from lnn_hw.learn.cost import Budget
from lnn_hw.learn.drafts import LINES
from lnn_hw.learn.events.detection import Detection, TriggerLearner, as_written
from lnn_hw.learn.frontend.view import View
from lnn_hw.learn.make_task import only
from lnn_hw.learn.select import Selection, as_chosen
from lnn_hw.rules.fields import BIT_LABELS, Field
from lnn_hw.rules.structure import names_in, unused
from lnn_hw.rules.theory import Theory

# This learns the one output of a theory from some samples.
BitLearner = Callable[[Theory, Rows], tuple[View, Selection]]

# A gate must save the mistakes on this share of the marks, and so many standard errors of them.
LEAST_SAVING, SAVING_SE = 0.01, 2
# It is not learned from fewer false results, or true ones, than this.
LEAST_EXAMPLES = 8
# The trigger in front of a gate would rather give so many false results than miss a mark.
CAUTION = 16


@dataclass(frozen=True)
class GatedDetection:
    """A `detection` whose theory has the outputs that are sent alone, and any `gate` behind it."""

    detection: Detection
    gate: SendGate | None = None


def find_events(
    theory: Theory, rows: Rows, budget: Budget, learn_bit: BitLearner | None
) -> GatedDetection:
    """The user's trigger or a learned one, with the user's gate or with one that pays."""
    learner = TriggerLearner(theory, rows, budget) if theory.lacks_trigger else None
    plain = learner.detection() if learner else as_written(theory, rows)
    if theory.hidden:
        written = SendGate(only(plain.theory, theory.outputs[-1]))
        fallback = GatedDetection(replace(plain, theory=_without_hidden(plain.theory)), written)
        return (learn_bit and _gated(plain, rows, learn_bit)) or fallback
    if rows.marks is None or learn_bit is None or not _pays(plain, 0, rows):
        return GatedDetection(plain)
    eager = learner.detection(CAUTION) if learner else plain
    if _pays(plain, len(eager.missed), rows):
        gated = _gated(replace(eager, theory=_with_hidden(eager.theory)), rows, learn_bit)
        if gated and _pays(plain, gated.detection.mistakes, rows):
            return gated
    return GatedDetection(plain)


def _pays(plain: Detection, mistakes: int, rows: Rows) -> bool:
    """Whether so many mistakes are clearly fewer than those of a trigger alone."""
    doubt = SAVING_SE * math.sqrt(plain.mistakes + mistakes)
    return plain.mistakes - mistakes > max(LEAST_SAVING * len(rows.mark_places()), doubt)


def _gated(found: Detection, rows: Rows, learn_bit: BitLearner) -> GatedDetection | None:
    """Learns the hidden bit of a detection's theory, if there are examples of both its values."""
    if rows.marks is None:
        return None
    pairing, bit = found.pairing(rows), found.theory.outputs[-1]
    if min(len(pairing.results), len(pairing.false)) < LEAST_EXAMPLES:
        return None
    genuine = np.full(len(rows), UNLABELLED, MARK_LABEL)
    genuine[pairing.results], genuine[pairing.false] = 1, 0
    conventions = replace(found.theory.conventions, marks_events=True)
    theory = replace(only(found.theory, bit), conventions=conventions)
    view, selection = learn_bit(theory, replace(rows, targets={bit.name: genuine}, marks=None))
    task, chosen = selection.task, selection.chosen
    assert task.assemble
    due, codes = decisions(task.assemble([chosen])[1].graph, rows.codes, rows.first)
    passed = codes[:, 0] > 0
    # Results that were learned from are judged by a gate that was learned and chosen without them.
    passed[task.places] = as_chosen(task, selection.eligible).results > 0
    withheld = due[~passed]
    rejected = pairing.marks[np.isin(pairing.results, withheld)]
    known = np.any([rows.known(name)[rejected] for name in rows.targets], 0)
    # A held-out trigger's false results are not those that the gate saw, so only their excess is
    # added, at the rate at which the gate lets false results through.
    false = np.setdiff1d(pairing.false, withheld)
    excess = max(len(found.false) - len(pairing.false), 0) * len(false) // len(pairing.false)
    unseen = np.setdiff1d(found.false, pairing.false)
    false = np.union1d(false, unseen[np.linspace(0, len(unseen) - 1, excess).astype(int)])

    learned, heads = joined(theory, view, [chosen])
    sent = _without_hidden(found.theory)
    sent = replace(sent, quantities={**sent.quantities, **learned.quantities})
    detection = Detection(sent, found.due, np.union1d(found.missed, rejected[known]), false)
    return GatedDetection(detection, SendGate(learned, heads[bit.name]))


def _with_hidden(theory: Theory) -> Theory:
    name = unused("genuine", names_in(theory) | theory.reserved())
    position = max(field.position for field in (*theory.inputs, *theory.outputs)) + 1
    bit = Field(name, name, "bit", BIT_LABELS, position=position)
    events = replace(theory.events, send_when=name)
    return replace(theory, outputs=(*theory.outputs, bit), events=events)


def _without_hidden(theory: Theory) -> Theory:
    lines: dict[str, Any] = {
        kind: tuple(line for line in getattr(theory, kind) if line.output != theory.hidden)
        for kind in LINES
    }
    events = replace(theory.events, send_when="")
    return replace(theory, outputs=theory.ports, events=events, **lines)
