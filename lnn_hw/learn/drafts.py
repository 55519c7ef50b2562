"""Builds a theory on top of another, with constants folded and equal signals shared."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import count

from lnn_hw.rules.elements import AnySignal, Concept, Extremum, Gate, Is, Literal, Rule
from lnn_hw.rules.limits import MAX_NAME
from lnn_hw.rules.structure import changed, names_in
from lnn_hw.rules.theory import Theory

Term = Literal | bool
# What a gate needs to hold, if not a count of its literals.
ALL, XOR = 0, -1
# The fields of a theory that hold its conclusions.
LINES = "rules", "estimates", "points", "restrictions", "bounds"


class TheoryDraft:
    """A theory under construction, to which signals are added under names that are free."""

    def __init__(self, theory: Theory, more: Mapping[str, AnySignal] | None = None) -> None:
        self.theory = theory
        self.signals = {**theory.signals, **(more or {})}
        self.taken = names_in(theory) | self.signals.keys()
        self.shared: dict[object, Literal] = {}
        self.folded: set[str] = set()
        self._tried = Counter[str]()

    def add(self, signal: AnySignal, stem: str = "part") -> Literal:
        if (key := _meaning(signal)) not in self.shared:
            self.shared[key] = Literal(name := self._fresh(stem))
            self.signals[name] = signal
        return self.shared[key]

    def revise(self, name: str, signal: AnySignal, rewrite: bool = True) -> Literal:
        """Redefines a name or, without `rewrite`, adds the new signal beside the old one."""
        if not rewrite and signal != self.signals[name]:
            return self.add(replace(signal, named=False))
        self.signals[name] = signal
        self.shared.setdefault(_meaning(signal), Literal(name))
        return Literal(name)

    def concept(self, concept: Concept) -> Literal:
        stem = concept.quantity if isinstance(concept.quantity, str) else "level"
        side = "high" if concept.op[0] == ">" else "low"
        return self.add(replace(concept, named=True), f"{stem}_{side}")

    def gate(self, need: int, operands: Iterable[Term], rewrite: str = "") -> Term:
        """A term that is true where `need` of the operands are. `need` may be `ALL` or `XOR`.

        If `rewrite` names a signal, the gate replaces it.
        """
        terms = list(operands)
        literals = [term for term in terms if not isinstance(term, bool)]
        if need == XOR and len(literals) == 2:
            odd = literals[0].negated != literals[1].negated
            gate = Gate("xor", tuple(Literal(name) for name, _ in literals))
            return self.gate(ALL, [~self.add(gate) if odd else self.add(gate)], rewrite)
        if need == XOR:
            constant, other = sorted(terms, key=lambda term: not isinstance(term, bool))
            return self.gate(ALL, [self.negate(other) if constant else other], rewrite)
        need = (len(terms) if need == ALL else need) - sum(term is True for term in terms)
        if not 0 < need <= len(literals):
            self.folded.add(rewrite)
            return need <= 0
        if need in (1, len(literals)):
            op = "and" if need == len(literals) else "or"
            flat = (inner for literal in literals for inner in self._opened(literal, op))
            distinct = list(dict.fromkeys(flat))
            gate = Gate("and" if op == "and" else "or", tuple(self._needed(distinct, op == "or")))
        else:
            gate = Gate("at least", tuple(literals), need)
        if rewrite:
            return self.revise(rewrite, replace(gate, named=self.signals[rewrite].named))
        return gate.literals[0] if len(gate.literals) == 1 else self.add(gate)

    def negate(self, term: Term) -> Term:
        return not term if isinstance(term, bool) else ~term

    def literal(self, term: Term) -> Literal:
        return self.add(Gate("and" if term else "or", ())) if isinstance(term, bool) else term

    def name(self, term: Term, stem: str) -> Term:
        """Gives a term a line of its own, unless it has one."""
        if isinstance(term, bool) or term.name not in self.signals or self.signals[term.name].named:
            return term
        if (key := ("named", term)) not in self.shared:
            self.shared[key] = Literal(name := self._fresh(stem))
            self.signals[name] = Gate("and", (term,), named=True)
        return self.shared[key]

    def finish(self, beliefs: Iterable[Rule], keep_names: bool = True) -> Theory:
        """The theory with these beliefs, its interlocks, and the signals that matter.

        With `keep_names`, a written name stays even if nothing reads it, unless it is a constant.
        """
        theory = self.theory
        order = {rule: k for k, rule in enumerate(theory.rules)}
        rules = dict.fromkeys(
            [*beliefs, *(rule for rule in theory.rules if rule.always or rule.first)]
        )
        ranked = sorted(rules, key=lambda r: (r.always, r.condition is None, order.get(r, 1e9)))
        theory = replace(theory, signals=self.signals, rules=tuple(ranked))
        roots = conditions(theory) | self.theory.locked()
        if keep_names:
            roots |= {k for k, s in self.theory.signals.items() if s.named} - self.folded
        needed = theory.cone(roots)
        return replace(theory, signals={k: self.signals[k] for k in theory.order() if k in needed})

    def _needed(self, literals: list[Literal], dual: bool) -> list[Literal]:
        """Drops the tests of labels that others imply.

        `x is a and x is not b` is `x is a`, and likewise for `or` with both negated.
        """
        tests = {a: s for a in literals if isinstance(s := self.signals.get(a.name), Is)}
        known = {s.input: s.label for a, s in tests.items() if a.negated == dual}
        return [
            a
            for a in literals
            if a not in tests
            or a.negated == dual
            or known.get(tests[a].input) in (None, tests[a].label)
        ]

    def _opened(self, literal: Literal, op: str) -> tuple[Literal, ...]:
        """The literals that one stands for in a gate of `op`, if it is a gate that we added.

        So `a and (b and c)` becomes `a and b and c`.
        """
        inner = self.signals.get(literal.name)
        if isinstance(inner, Gate) and not inner.named and literal.name not in self.theory.signals:
            if inner.op == op and not literal.negated:
                return inner.literals
            if inner.op in ("and", "or") and inner.op != op and literal.negated:
                return tuple(~a for a in inner.literals)
        return (literal,)

    def _fresh(self, stem: str) -> str:
        stem = re.sub(r"\W+", "_", stem)[: MAX_NAME - 8]
        names = (f"{stem}_{k}" if k > 1 else stem for k in count(self._tried[stem] + 1))
        for name in names:
            self._tried[stem] += 1
            if name not in self.taken:
                break
        self.taken.add(name)
        return name


def unconcluded(theory: Theory) -> Theory:
    """The theory's declarations and definitions alone."""
    return replace(theory, rules=(), estimates=(), points=(), restrictions=(), bounds=())


def conditions(theory: Theory) -> set[str]:
    return {line.condition.name for line in theory.conclusions if line.condition}


def with_bits(theory: Theory, bits: int) -> Theory:
    """The theory with so many bits for each concept that training may move. One is crisp."""
    return changed(theory, lambda _, concept: replace(concept, bits=bits))


def merge_theories(theory: Theory, other: Theory, more: Iterable[str] = ()) -> Theory:
    """Adds another theory's conclusions, the signals that they read, and `more` of its signals.

    A signal whose name is taken by another meaning gets a new one.
    """
    draft, names = TheoryDraft(theory), dict[str, str]()
    draft.taken |= other.signals.keys()

    def moved(literal: Literal) -> Literal:
        return literal._replace(name=names.get(literal.name, literal.name))

    wanted = other.cone(conditions(other) | set(more))
    for name in (k for k in other.order() if k in wanted and k in other.signals):
        signal = other.signals[name]
        if isinstance(signal, Gate | Extremum):
            signal = replace(signal, literals=tuple(map(moved, signal.literals)))
        if draft.signals.setdefault(name, signal) != signal:
            names[name] = draft.add(signal, name).name
    lines = {
        kind: (
            *getattr(theory, kind),
            *(
                replace(r, condition=r.condition and moved(r.condition))
                for r in getattr(other, kind)
            ),
        )
        for kind in LINES
    }
    return replace(theory, signals=draft.signals, **lines)  # type: ignore[arg-type]


def _meaning(signal: AnySignal) -> object:
    if isinstance(signal, Gate):
        return signal.op, signal.count, tuple(sorted(signal.literals))
    return replace(signal, named=False, fixed=False)
