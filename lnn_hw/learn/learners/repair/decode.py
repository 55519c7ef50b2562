"""Turns what the search found back into a theory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from numpy.typing import NDArray

from lnn_hw.learn.drafts import Term, TheoryDraft
from lnn_hw.learn.learners.repair import search_state
from lnn_hw.learn.learners.repair.layout import SearchLayout
from lnn_hw.learn.learners.repair.search_state import FALLBACK, FIRST, NEED, RANK, SIZE
from lnn_hw.rules.elements import Concept, Gate, Literal, Rule
from lnn_hw.rules.structure import fallback_of
from lnn_hw.rules.theory import Theory


@dataclass(frozen=True)
class Found:
    """The outcome of one search: its `genes`, and the cost of its `edits` in nats.

    `concepts` holds, by gate and slot, the crisp concept that each cut has become.
    """

    genes: NDArray
    concepts: Mapping[tuple[int, int], Concept]
    edits: float


def decode(layout: SearchLayout, outcome: Found) -> Theory:
    """The theory in which every concept that the search placed is crisp, just as it was judged."""
    draft = TheoryDraft(layout.theory, layout.offered)
    return draft.finish(_RuleDecoder(layout, outcome, draft, rewrite=True).rules())


def decode_vote(layout: SearchLayout, voters: Sequence[Found], need: int) -> Theory:
    """The theory of a vote on two labels. The second wins where `need` voters choose it."""
    (output,) = layout.theory.outputs
    draft, votes = TheoryDraft(layout.theory, layout.offered), []
    for k, voter in enumerate(voters):
        decoder = _RuleDecoder(layout, voter, draft, rewrite=k == 0)
        rules = decoder.rules()
        first, second = (
            draft.gate(1, [rule.condition for rule in rules if rule.label == y and rule.condition])
            for y in output.labels
        )
        otherwise = decoder.fallback == 1
        vote = draft.gate(search_state.ALL, [draft.negate(first), otherwise or second])
        votes.append(draft.name(vote, f"version_{k + 1}"))
    beliefs = [Rule(draft.literal(draft.gate(need, votes)), output.name, output.labels[1])]
    if output.kind != "bit":
        beliefs.append(Rule(None, output.name, output.labels[0]))
    return draft.finish(beliefs)


class _RuleDecoder:
    """Writes the gates of one search's outcome into a draft, and gives its rules.

    With `rewrite`, a written signal that has changed keeps its name. Otherwise it is copied.
    """

    def __init__(
        self, layout: SearchLayout, outcome: Found, draft: TheoryDraft, rewrite: bool
    ) -> None:
        self.layout, self.outcome, self.draft, self.rewrite = layout, outcome, draft, rewrite
        self.space = layout.space
        self.terms: dict[int, Term] = {}
        self.verdicts = list(range(len(outcome.genes)))[-self.space.labels :]
        self.fallback = int(outcome.genes[self.verdicts, FALLBACK].argmax())

    def rules(self) -> list[Rule]:
        theory, gates = self.layout.theory, self.verdicts
        (output,) = theory.outputs
        reasons = [self._operands(g) for g in gates]
        ranks = self.outcome.genes[gates, RANK]
        written = {(r.condition, r.label): r for r in theory.beliefs(output)}
        rules = []
        for k, label in enumerate(output.labels):
            # A tie goes to the label declared first, so a later one that outranks it is spelt out.
            above = [j for j in range(k + 1, len(gates)) if ranks[j] < ranks[k] and reasons[k]]
            rivals = [self.draft.gate(1, reasons[j]) for j in above]
            unless = [
                self.draft.negate(self.draft.name(rival, f"wants_{output.labels[j]}"))
                for j, rival in zip(above, rivals, strict=True)
            ]
            for reason in reasons[k]:
                if term := self.draft.gate(search_state.ALL, [reason, *unless]):
                    condition = self.draft.literal(term)
                    rules.append(
                        written.get((condition, label), Rule(condition, output.name, label))
                    )
        label = output.labels[self.fallback]
        implied = fallback_of(replace(theory, rules=tuple(rules)), output) == self.fallback
        one_sided = output.kind == "bit" and all(rule.label != label for rule in rules)
        unchanged = {(r.condition, r.label) for r in rules} == written.keys() and rules
        if (None, label) in written or not (implied and (one_sided or unchanged)):
            rules.append(written.get((None, label), Rule(None, output.name, label)))
        return rules

    def _operands(self, g: int) -> list[Term]:
        """The terms that gate `g` reads. Written literals come first, in their written order."""
        row, old = self.outcome.genes[g], self.space.written[g]
        order = {literal >> 1: k for k, literal in enumerate(old[FIRST : FIRST + old[SIZE]])}
        slots = sorted(range(FIRST, FIRST + row[SIZE]), key=lambda s: order.get(row[s] >> 1, 1e9))
        return [self._term(g, slot) for slot in slots]

    def _term(self, g: int, slot: int) -> Term:
        node, negated = divmod(int(self.outcome.genes[g, slot]), 2)
        if node >= self.space.starts[0]:
            return self.draft.concept(self.outcome.concepts[g, slot])
        if node not in self.terms:
            self.terms[node] = self._node(node)
        return self.draft.negate(self.terms[node]) if negated else self.terms[node]

    def _node(self, node: int) -> Term:
        name, g = self.layout.names[node], node - self.space.facts
        if g < 0:
            return Literal(name)
        old = self.layout.theory.signals.get(name)
        if isinstance(old, Concept):
            return self.draft.revise(name, self.outcome.concepts[g, FIRST], self.rewrite)
        operands, need = self._operands(g), int(self.outcome.genes[g, NEED])
        if not isinstance(old, Gate):
            return self.draft.gate(need, operands)
        if self.space.kinds[g] == search_state.LOCKED or (
            need == self.space.written[g, NEED] and tuple(operands) == old.literals
        ):
            literals = tuple(map(self.draft.literal, operands))
            new_gate = replace(old, literals=literals) if literals else old
            return self.draft.revise(name, new_gate, self.rewrite)
        return self.draft.gate(need, operands, name if self.rewrite else "")
