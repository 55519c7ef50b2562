"""Hides the past from training: each feature becomes one more input, computed over the stream.

Training may then draw and shake rows freely. What it learns is put back in the user's own terms.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.learn.decisions import due_places
from lnn_hw.learn.frontend.naming import with_named_parts
from lnn_hw.learn.frontend.signals import QuantityProbe
from lnn_hw.model.compiler.knowledge import CompiledRules, compile_knowledge
from lnn_hw.model.splice import apart, needed
from lnn_hw.model.units.basic import Ramp, Sum, Unit
from lnn_hw.rules.elements import (
    AnySignal,
    Arithmetic,
    Concept,
    EachEvent,
    Feature,
    Gate,
    Is,
    Literal,
    Previous,
    Quantity,
    Remembering,
    Tunable,
    Was,
)
from lnn_hw.rules.events import EventSettings
from lnn_hw.rules.fields import BIT_LABELS, Field
from lnn_hw.rules.reserved import DUE
from lnn_hw.rules.structure import names_in, rewritten, unused
from lnn_hw.rules.theory import Theory

Hidden = Feature | Previous | Tunable | EachEvent
# An extra input stands for one of those, for arithmetic on them alone, or for a truth.
Meaning = Hidden | Arithmetic | Literal
_HALF = Fraction(1, 2)
_TIMELESS: dict[str, Any] = {
    "every": 1,
    "recording": "",
    "rate": None,
    "due": None,
    "longest": 0,
    "events": EventSettings(),
    "formulas": (),
}


@dataclass(frozen=True)
class View:
    """A theory as learners see it, in which all that depends on the past is an input.

    `theory` is the user's `whole` theory without a past, and with an extra input for each of
    `meanings`. `units` compute those inputs and the events, and `probe` reads the inputs' codes
    from a stream. The `fixed` signals are not for training to change. The `timing` inputs only
    serve to find events, so learners should not read them.
    """

    whole: Theory
    theory: Theory
    meanings: dict[str, Meaning]
    units: tuple[Unit, ...]
    probe: QuantityProbe
    fixed: frozenset[str]
    timing: frozenset[str] = frozenset()

    def read(self, rows: Rows) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The samples that have a result, and the codes there of all the inputs of `theory`.

        A rule that reads an earlier result sees that of the written rules.
        """
        if not self.meanings:
            due = due_places(self.whole, rows)
            return due, rows.codes if len(due) == len(rows) else rows.codes[due]
        due, extra = self.probe.codes(rows)
        extra[:, self._restriction_columns()] = 0
        return due, np.hstack([rows.codes[due], extra])

    def decisions(self, rows: Rows) -> Rows:
        """The rows that have a result, with their labels and the codes that `read` gives."""
        due, codes = self.read(rows)
        return replace(rows if len(due) == len(rows) else rows.take(due), codes=codes)

    @property
    def read_by_theory(self) -> set[str]:
        """The names that any definition or line of `theory` reads, extra inputs among them."""
        theory = self.theory
        return theory.sources([*theory.quantities, *theory.signals]) | _read_by_rules(theory)

    @property
    def overlap(self) -> int:
        """The number of earlier decisions with which the longest window of one shares samples."""
        span, every = self.probe.graph.span if self.meanings else 0, self.whole.every
        if self.whole.due:
            return int(span > 0 and self.whole.block is None)
        return span if every == 1 else max(span - 1, 0) // every

    def spliced(self, units: Sequence[Unit]) -> list[Unit]:
        """Units that read the extra inputs, after those that compute them."""
        return [*apart(self.units, {unit.name for unit in units}), *units]

    def restored(self, learned: Theory) -> Theory:
        """A theory that was learned from `theory`, in the user's own terms."""
        whole = self.whole

        def meaning(part: Any) -> Any:
            name = part.name if isinstance(part, Literal) else part
            original = None if name in whole.quantities else self.meanings.get(name)
            if isinstance(original, Literal) and isinstance(part, Literal):
                return ~original if part.negated else original
            if original is not None:
                return Feature("mean", original, 1) if isinstance(original, Literal) else original
            if isinstance(part, Is) and part.input in self.meanings:
                literal = meaning(Literal(part.input, part.label == "0"))
                return Gate("and", (literal,), named=part.named)
            return None

        learned = rewritten(learned, meaning)
        signals = {**learned.signals, **{name: whole.signals[name] for name in sorted(self.fixed)}}
        declarations = {
            key: getattr(whole, key) for key in ("inputs", "outputs", "conventions", *_TIMELESS)
        }
        quantities = {**whole.quantities, **learned.quantities}
        theory = replace(learned, quantities=quantities, signals=signals, **declarations)
        return replace(theory, signals={k: signals[k] for k in theory.order() if k in signals})

    def _restriction_columns(self) -> list[int]:
        """The extra inputs that hold an earlier result which only restrictions read.

        Training ignores which label may follow which, as that needs the model's own results.
        """
        whole = self.whole
        others = (line.condition for line in whole.conclusions if line not in whole.restrictions)
        read = whole.sources(others) if whole.restrictions else whole.signals
        return [
            column
            for column, meaning in enumerate(self.meanings.values())
            if isinstance(meaning, Literal)
            and isinstance(whole.signals.get(meaning.name), Was)
            and meaning.name not in read
        ]


def hide_windows(theory: Theory, taps: int = 1, found: Collection[str] = ()) -> View:
    """Hides features, tunables and signals that remember.

    All that they read becomes `fixed`, as does a condition on a tunable. With `taps`, the last so
    many samples of each number and bit are inputs too. Parts of the quantities that training
    `found` get names of their own, and are no inputs.
    """
    written, theory = theory.quantities, with_named_parts(theory, found)
    remembering = [k for k, s in theory.signals.items() if isinstance(s, Remembering)]
    under = (x for part in theory.parts() if isinstance(part, Feature) for x in part.operands)
    roots = {x.name for x in (*under, theory.due, theory.events.restart) if isinstance(x, Literal)}
    fixed = theory.cone({*remembering, *roots, *_tuned(theory)}) & set(theory.signals)
    signals = {k: replace(s, fixed=True) if k in fixed else s for k, s in theory.signals.items()}
    signals |= {k: Gate("and", (), named=signals[k].named) for k in remembering}
    conventions = replace(theory.conventions, marks_events=False, mark_tolerance=None)
    timeless = replace(theory, signals=signals, conventions=conventions, **_TIMELESS)

    names: dict[Meaning, str] = {}
    meanings: dict[str, Meaning] = {}
    made_of_features: set[str] = set()
    for name, quantity in theory.quantities.items():
        if _is_made_of_features(quantity, made_of_features):
            made_of_features.add(name)
        if name in written and (isinstance(quantity, Hidden) or name in made_of_features):
            assert isinstance(quantity, Hidden | Arithmetic)
            meanings[name] = quantity
            names.setdefault(quantity, name)
    taken = names_in(theory) | theory.reserved()

    def hide(part: Any) -> Any:
        if isinstance(part, Hidden | Literal) and part not in names:
            names[part] = unused(_title(part), taken)
            meanings[names[part]] = part
            taken.add(names[part])
        return names[part]

    quantities = {
        k: q for k, q in timeless.quantities.items() if k in written and k not in meanings
    }
    timeless = rewritten(
        replace(timeless, quantities=quantities),
        lambda p: hide(p) if isinstance(p, Hidden) else None,
    )
    for field in theory.inputs:
        for k in range(1, taps if field.kind != "labels" else 1):
            hide(Feature("ago", field.name, k))
    stand_ins = {k: hide(Literal(k)) for k in remembering}
    inputs, units, probe = _inputs(theory, meanings)
    standing = {k: _stand_in(inputs[name], theory.signals[k]) for k, name in stand_ins.items()}
    timeless = replace(
        timeless,
        inputs=(*theory.inputs, *inputs.values()),
        signals={**timeless.signals, **standing},
    )
    trigger_names = trigger_only(theory) if found else set()
    # A part of the trigger that has no name of its own has become an input too.
    others = timeless.sources({*timeless.quantities, *timeless.signals} - trigger_names)
    timing = frozenset(timeless.sources(trigger_names) & set(inputs) - others)
    if trigger_names and theory.events.delay:
        timing |= _triggering_inputs(theory)
    return View(theory, timeless, meanings, units, probe, frozenset(fixed), timing)


def trigger_only(theory: Theory) -> set[str]:
    """The quantities and signals that find events, and that no rule reads.

    A threshold that follows the signal is a memory of the whole recording. A classifier that read
    it would learn which recording it is in.
    """
    if theory.due is None or theory.block is not None:
        return set()
    trigger = theory.sources([theory.due]) & {*theory.quantities, *theory.signals}
    return trigger - _read_by_rules(theory)


def _triggering_inputs(theory: Theory) -> set[str]:
    """The inputs that the trigger listens to, and that no rule reads.

    By the time that a result is due, their event is over. Their reading tells only the baseline.
    """
    names = {field.name for field in theory.inputs if field.kind == "number"}
    return names & theory.sources([theory.due]) - _read_by_rules(theory)


def _read_by_rules(theory: Theory) -> set[str]:
    lines = theory.conclusions
    return theory.sources(x for y in lines for x in (y.condition, getattr(y, "value", None)))


def _is_made_of_features(quantity: Quantity, named: set[str]) -> bool:
    """Whether a quantity is a feature, or arithmetic on features and constants alone.

    `named` are the quantities before it that are.
    """
    if not isinstance(quantity, Arithmetic):
        return isinstance(quantity, Feature)
    operands = [x for x in quantity.operands if not isinstance(x, Fraction)]
    made = (x in named if isinstance(x, str) else _is_made_of_features(x, named) for x in operands)
    return bool(operands) and all(made)


def _tuned(theory: Theory) -> set[str]:
    """The comparisons that read a tunable. They are the user's to move."""
    tuned: set[str] = set()
    for name in theory.order():
        direct = isinstance(theory.quantities.get(name), Tunable)
        if direct or tuned.intersection(theory.reads(name)).intersection(theory.quantities):
            tuned.add(name)
    return tuned & set(theory.signals)


def _title(meaning: Meaning) -> str:
    match meaning:
        case Literal(name):
            return f"{name} level"
        case EachEvent():
            return "an event"
        case Feature(op, operand, length):
            words = op, operand if isinstance(operand, str) else "", str(length or "")
            return " ".join(filter(None, words))
    return f"previous {getattr(meaning, 'output', '')}"


def _inputs(
    theory: Theory, meanings: dict[str, Meaning]
) -> tuple[dict[str, Field], tuple[Unit, ...], QuantityProbe]:
    """A field for each meaning, and a view's `units` and `probe`."""
    exact = {name: name if name in theory.quantities else f"{name} exact" for name in meanings}
    probes = {exact[name]: m for name, m in meanings.items() if not isinstance(m, Literal)}
    compiled_rules = compile_knowledge(replace(theory, quantities={**theory.quantities, **probes}))
    fields, coders, sources = {}, [], {}
    first = len(theory.inputs) + len(theory.outputs)
    for position, (name, meaning) in enumerate(meanings.items(), first):
        if isinstance(meaning, Tunable):
            field, sources[name] = meaning.field, name
        else:
            field, coder = _coded(theory, compiled_rules, name, meaning, exact[name])
            coders.append(coder)
            sources[name] = coder.name
        fields[name] = replace(field, position=position)
    probe = QuantityProbe.of(theory, list(sources.values()), compiled_rules, coders)
    # An input takes over the name of the user's quantity, whose own unit makes way.
    tunables = [name for name, source in sources.items() if name == source]
    computing = needed([*compiled_rules.units, *coders], [*sources.values(), DUE])
    names = {source: name for name, source in sources.items()}
    units = (
        replace(u, name=names.get(u.name, u.name)) for u in apart(computing, meanings, tunables)
    )
    return fields, tuple(units), probe


def _coded(
    theory: Theory, compiled: CompiledRules, name: str, meaning: Meaning, exact: str
) -> tuple[Field, Unit]:
    """An extra input's field, and a unit that gives its code."""
    g, coder = compiled.tracer, f"{name} as an input"
    if isinstance(meaning, Literal):
        truth = g.truths[meaning.name]
        field = Field(name, name, "number", step=Fraction(1, truth.true), grid="bits")
        field = Field(name, name, "bit", BIT_LABELS) if truth.bits == 1 else field
        return field, Ramp(coder, meaning.name, 1, 0, 0, truth.bits)
    scaled = compiled.quantities[exact]
    least, most = g.range(g.names[scaled.name])
    sign, first = (1, least) if scaled.step > 0 else (-1, most)
    low, step = scaled.offset + scaled.step * first, abs(scaled.step)
    field = Field(name, name, "number", (), low, low + step * max(most - least, 1), step, "step")
    if isinstance(meaning, Feature) and meaning.op in ("ago", "min", "max"):
        grid = next((f.grid for f in theory.inputs if f.name == meaning.operand), field.grid)
        field = replace(field, grid=grid)
    return field, Sum(coder, {scaled.name: sign}, -sign * first)


def _stand_in(field: Field, signal: AnySignal) -> AnySignal:
    """A signal that equals the input that holds its truth."""
    if field.kind == "bit":
        return Gate("and", (Literal(field.name),), named=signal.named, fixed=True)
    return Concept(field.name, ">", _HALF, _HALF, field.width, named=signal.named, fixed=True)
