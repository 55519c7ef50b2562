"""Joins the chosen candidates of the outputs into one theory and one integer model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from lnn_hw.learn.drafts import merge_theories, unconcluded
from lnn_hw.learn.events.clips.framing import Framing
from lnn_hw.learn.frontend.view import View
from lnn_hw.learn.unread import without_unread
from lnn_hw.model.compiler.knowledge import compile_rules
from lnn_hw.model.network import Model
from lnn_hw.model.splice import Head, read_by, with_head
from lnn_hw.rules.parser import parse
from lnn_hw.rules.printer import to_text
from lnn_hw.rules.theory import Theory

if TYPE_CHECKING:
    from lnn_hw.learn.task import Candidate


@dataclass(frozen=True)
class SendGate:
    """The hidden bit that withholds the results of false events.

    `theory` has that bit as its only output, and any `head` computes its scores.
    """

    theory: Theory
    head: Head | None = None


def assembled(
    written: Theory,
    view: View,
    chosen: Sequence["Candidate"],
    reprinted: bool = False,
    gate: SendGate | None = None,
    framing: Framing | None = None,
) -> tuple[Theory, Model]:
    """The knowledge side in the user's own terms, and the model with the features that it reads.

    If the theory is `reprinted`, the model is compiled from its printed rules, just as a user's own
    file would be, and they lose all that no result depends on. That needs a candidate for every
    output. A `gate` withholds the results of false events, and a `framing` finds clips in a stream.
    """
    theory, heads = joined(written, view, chosen)
    if gate:
        (bit,) = gate.theory.outputs
        theory = merge_theories(theory, gate.theory)
        events = replace(theory.events, send_when=bit.name)
        theory = replace(theory, outputs=(*theory.outputs, bit), events=events)
        heads[bit.name] = gate.head
    if framing:
        theory = framing.written(theory)
    if not reprinted:
        return theory, _compiled(theory, heads)
    theory = parse(to_text(theory), "the learned rules")
    model = _compiled(theory, heads)
    if (read := without_unread(theory, model, written)) != theory:
        theory = parse(to_text(read), "the learned rules")
        model = _compiled(theory, heads)
    return theory, model


def _compiled(theory: Theory, heads: dict[str, Head | None]) -> Model:
    model = compile_rules(theory)
    for name, head in heads.items():
        if head:
            model = with_head(model, name, head)
    return model


def joined(
    written: Theory, view: View, chosen: Sequence["Candidate"]
) -> tuple[Theory, dict[str, Head | None]]:
    """Merges the candidates' theories into one, and returns it with each output's head.

    A head includes the units that compute its features. It is None where rules alone decide.
    """
    theory = replace(unconcluded(view.theory), signals={})
    for candidate in chosen:
        theory = merge_theories(theory, candidate.theory)
    for rest in (unconcluded(candidate.theory) for candidate in chosen):
        named = [k for k, s in rest.signals.items() if s.named and k not in theory.signals]
        theory = merge_theories(theory, rest, named)
    heads = {c.theory.outputs[0].name: c.head for c in chosen}
    order = dict.fromkeys([*view.theory.signals, *theory.signals])
    signals = {name: theory.signals[name] for name in order if name in theory.signals}
    theory = view.restored(replace(theory, signals=signals))
    # Of the features that training proposed, only those that the model reads stay.
    read = (name for head in heads.values() if head for name in read_by(head.units, head.scores))
    wanted = theory.sources([*written.quantities, *signals, *read])
    outputs = heads.keys() | theory.recalled()
    theory = replace(
        theory,
        outputs=tuple(output for output in theory.outputs if output.name in outputs),
        quantities={name: q for name, q in theory.quantities.items() if name in wanted},
    )
    for front in (candidate.front for candidate in chosen if candidate.front):
        theory = replace(theory, quantities={**front.quantities, **theory.quantities})
    spliced = {
        name: head and replace(head, units=tuple(view.spliced(head.units)))
        for name, head in heads.items()
    }
    return theory, spliced
