"""Compiles the features that change only at events: held values, periods, and their windows."""

from dataclasses import replace

from lnn_hw.model.compiler.builder import UnitBuilder
from lnn_hw.model.compiler.linear import Linear
from lnn_hw.model.compiler.waves import Wave
from lnn_hw.model.units.events import Onset, Repeated
from lnn_hw.model.units.signals import Sampled
from lnn_hw.rules.clocks import LEVELS, Clock
from lnn_hw.rules.elements import RECORDING, EachEvent, Feature
from lnn_hw.rules.features import FEATURES

# These read a fixed stretch of their operand, and nothing before it.
_FINITE = ("sum", "mean", "min", "max", "range", "median", "change", "haar", "fir")


def lag_inside(feature: Feature) -> Feature | None:
    """Rewrites `sum(x over 20) ago 50` as `sum(x ago 50 over 20)`. Other forms give None.

    The two are equal. But all the parts of an event then share one delay line of narrow samples.
    """
    match feature:
        case Feature("ago", Feature(op, x, length, events=False) as window, events=False):
            if op in _FINITE and length != RECORDING:
                return replace(window, operand=replace(feature, operand=x))
    return None


def clocked_feature(q: UnitBuilder, feature: Feature, values: list[Linear], owner: str) -> Linear:
    """Computes a feature that `is_clocked` from the `values` of its operands.

    All its arithmetic lies before one register that holds the result, so it is needed only at the
    events.
    """
    clocking = q.clocks.of_feature(feature)
    (clock,) = clocking.clocks
    ticks = _events(q, clock, owner)
    if clocking.is_late and feature.op != "period":
        ticks = q.part(Repeated("", ticks), owner)
    waves = [
        Wave(q, value, owner, 1, q.starts_from_zero(operand), ticks)
        for value, operand in zip(values, feature.operands, strict=True)
    ]
    result = FEATURES[feature.op].call(waves, feature.settings, feature.length)
    if feature.op == "period":
        return result.value
    return _held(result, _before_events(q, feature, values[0]))


def _before_events(q: UnitBuilder, feature: Feature, value: Linear) -> Linear:
    """A feature's value until its first event. It is 0, but a period of 0 would be a wild rate."""
    operand = q.clocks.of(feature.operand)
    if operand.has_period and operand.is_held:
        if feature.op in (*LEVELS, "rms"):
            return value
        if feature.op == "sum":
            return value.times(feature.length or 1)
    return Linear()


def _events(q: UnitBuilder, clock: Clock, owner: str) -> str:
    """The name of the truth value that holds on each event of a clock."""
    if isinstance(clock, EachEvent):
        return q.each_event()
    if q.clocks.is_pulse(clock):
        return clock.name
    return q.part(Onset("", *clock), owner)


def _held(wave: Wave, early: Linear) -> Linear:
    """The value that a wave had at the latest tick of its clock, or `early` until the first."""
    q, owner, x = wave.q, wave.owner, wave.signal()
    first = q.part(q.rounding(early.plus(-x.offset).times(1 / x.step)), owner)
    name = q.part(Sampled("", x.name, first, wave.clock), owner)
    if x.name in q.inexact:
        q.inexact.add(name)
    if x.name in q.grids:
        q.grids[name] = q.grids[x.name]
    return replace(x, name=name).linear
