"""Reads the arguments of a feature, as its entry in the table asks for them."""

from fractions import Fraction
from typing import Any, NamedTuple

from lnn_hw.rules import timing
from lnn_hw.rules.clocks import HALF
from lnn_hw.rules.dimensions import JOINS
from lnn_hw.rules.elements import Concept, EachEvent, Feature, Literal
from lnn_hw.rules.features import (
    FEATURES,
    Band,
    Duration,
    Factor,
    Hertz,
    Order,
    Span,
    Step,
    Weights,
)
from lnn_hw.rules.limits import MAX_DURATION, MAX_ORDER, MAX_TAPS, MAX_WINDOW
from lnn_hw.rules.scope import Scope, Value
from lnn_hw.rules.syntax import SyntaxNode, place
from lnn_hw.rules.timing import Measure
from lnn_hw.rules.units import HERTZ

_EXAMPLES = {Hertz: "5 Hz", Band: "5 Hz .. 20 Hz", Factor: "4", Step: "0.1", Weights: "1, -2, 1"}


class FeatureArgument(NamedTuple):
    """An argument that only a feature takes: a `Band` with two values, or an `Order` with one."""

    kind: Any
    values: tuple[Value, ...]


def feature(
    scope: Scope,
    at: int,
    name: str,
    arguments: list[Value | FeatureArgument],
    over: SyntaxNode | None,
) -> Value:
    """The meaning of a call of a feature. Arguments that do not fit its signature are refused."""
    signature = FEATURES[name]
    count = signature.values or max(len(arguments), 2)
    values = [value for value in arguments[:count] if isinstance(value, Value)]
    written_settings = arguments[count:]
    kinds = [x.kind if isinstance(x, FeatureArgument) else None for x in written_settings]
    expected = signature.settings * (len(written_settings) if Weights in signature.settings else 1)
    wanted = [kind if kind in (Band, Order) else None for kind in expected]
    timed = signature.length is Duration or bool(over) == bool(signature.length)
    if (
        len(values) < count
        or len(written_settings) < signature.required
        or kinds != wanted[: len(written_settings)]
        or not timed
    ):
        example_arguments = ["x", "y", "z"][: signature.values or 3]
        example_arguments += [_EXAMPLES[kind] for kind in signature.settings[: signature.required]]
        example_length = " over 8" if signature.length else ""
        example = f"{name}({', '.join(example_arguments)}{example_length})"
        raise scope.error(at, f"these are not the arguments of '{name}'. Write {example}.")
    if len(written_settings) > MAX_TAPS:
        raise scope.error(at, f"there are more weights than the limit of {MAX_TAPS}. Drop some.")
    pairs = zip(expected, written_settings, strict=False)
    settings = tuple(number for pair in pairs for number in _numbers(scope, *pair))
    most = MAX_DURATION if signature.length is Duration else MAX_WINDOW
    allows_recording = signature.length is Span
    events = over is not None and signature.length is not Duration and timing.counts_events(over)
    length: int | None
    if over and events and {Hertz, Band} & set(signature.settings):
        raise scope.error(
            at,
            f"'{name}' has a filter, which runs on samples. "
            f"Write 'mean({name}(... over 8) over 4 events)'.",
        )
    if over and events:
        number = over.children[0]
        length = scope.source.whole(place(number), number, "a number of events", 1, MAX_WINDOW)
    else:
        length = (
            timing.samples(scope.source, scope.rate, over, most, allows_recording) if over else None
        )
    if signature.length is Duration:
        scope.holds_values |= name == "period"
        return Value(
            Feature(name, scope.truth(values[0]), length, place=scope.source.place(at)), at
        )
    first, *others = (
        v.meaning if isinstance(v.meaning, Literal) else scope.number(v) for v in values
    )
    if name in JOINS:
        first, *others = scope.dimensions.joined(at, name, (first, *others))
    if name == "ratio":
        scope.dimensions.check_rate(at, first, others[0])
    call = Feature(name, first, length, settings, (*others,), scope.source.place(at), events)
    if events:
        _check_clock(scope, at, call)
    elif over:
        for operand in call.operands:
            check_samples(scope, operand, over)
    return Value(call, at)


def held(scope: Scope, value: Value, condition: Value) -> Value:
    """The meaning of `value at condition`."""
    if isinstance(value.meaning, Fraction | Measure):
        raise scope.error(
            value.at,
            "'at' holds only this number, which never changes. "
            "Put all that it is to hold in parentheses, as in '(x > 5) at beat'.",
        )
    operand = scope.truth(value) if scope.is_truth(value) else scope.number(value)
    scope.holds_values, where = True, scope.source.place(value.at)
    sampled = Value(Feature("at", operand, others=(scope.truth(condition),), place=where), value.at)
    return as_condition(scope, sampled) if scope.is_truth(value) else sampled


def as_condition(scope: Scope, value: Value) -> Value:
    """The condition that a truth which was held at events is over one half."""
    return Value(scope.add(Concept(scope.number(value), ">", HALF), "held"), value.at)


def check_samples(scope: Scope, operand: object, length: SyntaxNode) -> None:
    """Refuses a length with no unit for a value that is held, since it may have meant events."""
    number, *unit = length.children
    if unit or number == "recording" or not (scope.holds_values and scope.converts):
        return
    if scope.clocks.of(operand).is_held:
        raise scope.error(
            place(number),
            "this value changes only at events, so its length could count either. "
            f"Write '{number} events' or '{number} samples'.",
        )


def _check_clock(scope: Scope, at: int, window: Feature) -> None:
    scope.holds_values, clocks = True, scope.clocks.of_feature(window).clocks
    if clocks[1:]:
        raise scope.error(
            at,
            "the parts of this value are held at different events, so its window has no one "
            "clock. Put it in parentheses and choose one, as in '(a + b) at beat'.",
        )
    if clocks == (EachEvent(),):
        scope.check_events(at)


def _numbers(scope: Scope, kind: Any, argument: Value | FeatureArgument) -> list[Fraction]:
    values = argument.values if isinstance(argument, FeatureArgument) else (argument,)
    at = values[0].at
    if kind is Weights:
        return [scope.constant(values[0], "a weight")]
    if kind in (Hertz, Band):
        # In `2.5 .. 3.5 kHz`, the unit is that of both.
        last = values[-1].meaning
        scale = HERTZ.get(last.unit, 1) if isinstance(last, Measure) else 1
        numbers = [
            v.meaning.value
            if isinstance(v.meaning, Measure) and v.meaning.unit in HERTZ
            else scope.constant(v, "a frequency") * scale
            for v in values
        ]
        if kind is Band and numbers[0] >= numbers[1]:
            raise scope.error(at, "this band is empty. Put the lower end first.")
    else:
        numbers = [scope.constant(values[0], "this setting")]
    most = MAX_ORDER if kind is Order else MAX_WINDOW
    if kind in (Order, Factor) and not (numbers[0].denominator == 1 and 1 <= numbers[0] <= most):
        raise scope.error(at, f"this is out of range. Use a whole number from 1 to {most}.")
    if numbers[0] <= 0:
        raise scope.error(at, "this must be above zero. Raise it.")
    return numbers
