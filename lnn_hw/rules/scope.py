"""The names of a rule file, and what they stand for."""

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from lnn_hw.errors import LnnError
from lnn_hw.rules.clocks import EACH_EVENT, Clocks
from lnn_hw.rules.dimensions import Dimensions
from lnn_hw.rules.elements import (
    SHARED,
    AnySignal,
    Arithmetic,
    Extremum,
    Feature,
    Gate,
    Is,
    LastSampleSignal,
    Lately,
    Literal,
    Quantity,
    Was,
)
from lnn_hw.rules.fields import BIT_WORDS, Field
from lnn_hw.rules.reserved import DUE, EVENT, RESTART, URGENT
from lnn_hw.rules.shapes import Shape
from lnn_hw.rules.source import SourceText, listing, suggestion
from lnn_hw.rules.timing import Measure
from lnn_hw.rules.units import HERTZ


@dataclass(frozen=True)
class Value:
    """The meaning of an expression, and its place in the text.

    An input is its name until its use is known. An output is its field, which only `was` and
    `previous` can read. `joined` is the word `or` or `xor`, if that joins the expression's parts
    with no parentheses around them.
    """

    meaning: Literal | Quantity | Shape | Measure | Field
    at: int
    joined: str = ""


class Scope:
    """The names, quantities and signals of a rule file that is being read.

    Unnamed signals are called after the current `owner`.
    """

    def __init__(self, source: SourceText, format: int, converts: bool) -> None:
        self.source, self.format, self.converts = source, format, converts
        self.inputs: dict[str, Field] = {}
        self.outputs: dict[str, Field] = {}
        self.quantities: dict[str, Quantity] = {}
        self.signals: dict[str, AnySignal] = {}
        self.meanings: dict[str, Literal | Quantity | Shape | Measure] = {}
        self.groups: dict[str, tuple[str, ...]] = {}
        self.rate: Fraction | None = None
        # Whether results come at events or at the ends of blocks, and not on every sample.
        self.has_events = False
        self.taken = {DUE, EVENT, RESTART, URGENT}
        self.dimensions = Dimensions(self)
        # Until a value is held at events, no window has to be checked for that.
        self.clocks, self.holds_values = Clocks(self.quantities, self.signals), False
        self.begin("", fixed=False)

    def begin(self, owner: str, fixed: bool) -> None:
        """Starts a line."""
        self.owner, self.fixed = owner, fixed
        self._newest = ""
        self._counts: dict[str, int] = {}

    def error(self, at: int, message: str) -> LnnError:
        return self.source.error(at, message)

    def claim(self, at: int, name: str) -> None:
        if name in self.taken:
            remedy = "Rename one of them."
            if name in self.outputs:
                remedy = f"Rename one of them, or set the output by 'if ... then {name}'."
            raise self.error(at, f"the name '{name}' is used twice. {remedy}")
        self.taken.add(name)

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self.taken:
            self._counts[stem] = self._counts.get(stem, 1) + 1
            name = f"{stem} {self._counts[stem]}"
        self.taken.add(name)
        return name

    def add(self, signal: AnySignal, hint: str) -> Literal:
        self._newest = self.fresh(f"{self.owner} {hint}")
        self.signals[self._newest] = replace(signal, fixed=self.fixed)
        return Literal(self._newest)

    def share(self) -> Literal:
        """The truth `partly`, which training never moves."""
        self.signals[name := self.fresh(f"{self.owner} share")] = SHARED
        return Literal(name)

    def has_label(self, field: Field, label: str) -> Literal:
        """The literal of `input is label` or `output was label`.

        These have nothing to train, so all lines share one signal.
        """
        verb, kind = ("is", Is) if field.name in self.inputs else ("was", Was)
        name, signal = f"{field.name} {verb} {label}", kind(field.name, label)
        if self.signals.get(name) != signal:
            name = self.fresh(name)
            self.signals[name] = signal
        return Literal(name)

    def title(self, literal: Literal, name: str, named: bool) -> Literal:
        """Gives a line's outermost signal the name of the line."""
        if literal == Literal(self._newest):
            self.signals[name] = replace(self.signals.pop(literal.name), named=named)
        elif named:
            self.signals[name] = Gate("and", (literal,), named=True, fixed=self.fixed)
        else:
            return literal
        return Literal(name)

    def define(self, name: str, value: Value) -> None:
        if self.is_truth(value):
            self.meanings[name] = self.title(self.truth(value), name, named=True)
        elif isinstance(value.meaning, Fraction | Measure):
            self.meanings[name] = value.meaning
        elif isinstance(value.meaning, Shape):
            self.meanings[name] = replace(value.meaning, name=name)
        else:
            self.quantities[name] = self.number(value)
            self.dimensions.define(name, self.quantities[name])
            self.meanings[name] = name

    def lookup(self, at: int, name: str) -> Value:
        if name in self.meanings:
            return Value(self.meanings[name], at)
        if name in ("true", "false"):
            return Value(self.add(Gate("and" if name == "true" else "or", ()), name), at)
        if name in self.outputs:
            return Value(self.outputs[name], at)
        if name == "last_sample":
            return Value(self.add(LastSampleSignal(), name), at)
        if name == "each_event":
            self.check_events(at)
            return Value(self.add(EACH_EVENT, name), at)
        if name == "partly":
            return Value(self.share(), at)
        for field in self.inputs.values():
            if name in field.labels:
                raise self.error(at, f"'{name}' is a label. Write '{field.name} is {name}'.")
        known = (k for k in sorted(self.taken) if k not in self.signals or k in self.meanings)
        remedy = suggestion(name, known, "Declare it with 'input', or define it with '='.")
        raise self.error(at, f"no input or rule is called '{name}'. {remedy}")

    def check_events(self, at: int) -> None:
        """Refuses a use of the file's own events, if it has none."""
        if not self.has_events:
            raise self.error(
                at,
                "nothing says which events these are. Add a line such as 'decide when beat', "
                "or name them, as in 'x at beat' and 'period(beat)'.",
            )

    def label(self, at: int, field: Field, word: str) -> str:
        if field.kind == "bit" and word.lower() in BIT_WORDS:
            return field.labels[BIT_WORDS[word.lower()]]
        if word not in field.labels:
            remedy = suggestion(word, field.labels, f"Use one of {listing(field.labels)}.")
            raise self.error(at, f"'{field.name}' has no label '{word}'. {remedy}")
        return word

    def labels(self, at: int, field: Field, word: str) -> tuple[str, ...]:
        """A label, or the members of a group."""
        words = (word,) if word in field.labels else self.groups.get(word, (word,))
        return tuple(self.label(at, field, member) for member in words)

    def field(self, value: Value) -> Field | None:
        return self.inputs.get(value.meaning) if isinstance(value.meaning, str) else None

    def is_truth(self, value: Value) -> bool:
        return isinstance(value.meaning, Literal) or self._is_bit(value)

    def truth(self, value: Value) -> Literal:
        if isinstance(value.meaning, Literal):
            return value.meaning
        if self._is_bit(value):
            return Literal(str(value.meaning))
        raise self._misuse(value, "true or false")

    def number(self, value: Value) -> Quantity:
        if isinstance(value.meaning, Literal) and (quantity := self._of_bits(value.meaning)):
            return quantity
        field = self.field(value)
        if isinstance(value.meaning, Literal | Shape | Measure | Field) or (
            field and field.kind == "labels"
        ):
            raise self._misuse(value, "a number")
        return value.meaning

    def constant(self, value: Value, what: str) -> Fraction:
        if not isinstance(value.meaning, Fraction):
            raise self.error(value.at, f"{what} must be a constant. Write a number.")
        return value.meaning

    def _of_bits(self, literal: Literal) -> Quantity | None:
        """Turns an extreme or a delay of bit inputs, first read as a condition, into a number."""
        signal = self.signals.get(literal.name)
        if not isinstance(signal, Extremum | Lately) or signal.named or literal.negated:
            return None
        operands = signal.literals if isinstance(signal, Extremum) else (signal.literal,)
        if signal.op in ("for", "decisions", "starts", "ends"):
            return None
        if any(a.negated or a.name not in self.inputs for a in operands):
            return None
        del self.signals[literal.name]
        if isinstance(signal, Extremum):
            return Arithmetic(signal.op, tuple(a.name for a in operands))
        op: Any = {"any": "max", "all": "min"}.get(signal.op, signal.op)
        return Feature(op, signal.literal.name, signal.length)

    def _is_bit(self, value: Value) -> bool:
        field = self.field(value)
        return field is not None and field.kind == "bit"

    def _misuse(self, value: Value, wanted: str) -> LnnError:
        field, meaning = self.field(value), value.meaning
        if isinstance(meaning, Field):
            earlier = f"previous({meaning.name})"
            if meaning.kind == "labels":
                earlier = f"{meaning.name} was {meaning.labels[0]}"
            return self.error(
                value.at,
                f"'{meaning.name}' is an output, which rules cannot read. Give its condition a "
                f"name and use that in both places, or read the last result: '{earlier}'.",
            )
        if isinstance(meaning, Measure):
            actual = "a frequency" if meaning.unit in HERTZ else "a time"
            remedy = (
                "Leave out the unit: only a filter, a length and a comparison with a time take "
                "one. In arithmetic, since() is in samples and period() in seconds."
            )
        elif field and field.kind == "labels":
            actual, remedy = "a label", f"Write '{field.name} is {field.labels[0]}'."
        elif isinstance(value.meaning, Shape):
            actual, remedy = "a shape", "Put it after 'is'."
        elif isinstance(value.meaning, Literal):
            actual, remedy = "true or false", "Join conditions with 'and', 'or' or 'at least'."
        else:
            actual, remedy = "a number", "Compare it with something, as in 'x > 5'."
        subject = f"'{value.meaning}'" if isinstance(value.meaning, str) else "this"
        return self.error(value.at, f"{subject} is {actual}, where {wanted} is needed. {remedy}")
