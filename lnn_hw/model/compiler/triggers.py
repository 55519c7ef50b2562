"""Compiles the signals that say when a result is computed: events, trips, and the ends of clips."""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction

from lnn_hw.graph.graph import Pacing
from lnn_hw.model.compiler.quantities import Quantities
from lnn_hw.model.units.basic import LNeuron, Unit
from lnn_hw.model.units.events import Lost, Paced, Restart, Waiting
from lnn_hw.model.units.fuzzy import Zadeh
from lnn_hw.rules.elements import (
    RECORDING,
    Concept,
    Feature,
    Gate,
    LastSampleSignal,
    Lately,
    Literal,
)
from lnn_hw.rules.events import spacing
from lnn_hw.rules.limits import LONGEST_RECORDING, MAX_DURATION
from lnn_hw.rules.reserved import DUE, EVENT, LOST, RESTART, URGENT
from lnn_hw.rules.theory import FORMAT, Theory


def pacing_of(theory: Theory) -> Pacing | None:
    """How seldom a theory's results are computed, if it sets a bound to that."""
    rate = theory.events.rate
    apart = spacing(theory.rate, rate) if theory.rate and rate else 0
    if theory.block == RECORDING:
        if 0 < theory.longest <= apart:
            return Pacing(apart, 1, theory.longest)
        # Recordings that may be longer than their spacing may also follow with no pause.
        return _of_clips(theory.longest)
    if not theory.due:
        return None
    if not theory.loses_events:
        return _of_clips(theory.events.longest_clip) or _of_dead_time(theory)
    if theory.tripping_guards():
        # Trips and events may each come once in that time.
        return Pacing(max(apart // 2, 1), theory.events.queue + 2)
    return Pacing(apart, theory.events.queue + 1)


def _of_clips(longest: int) -> Pacing | None:
    """The pacing of clips that follow one another, if the rules limit their length."""
    return None if longest in (0, LONGEST_RECORDING) else Pacing.of_recordings(longest)


def _of_dead_time(theory: Theory) -> Pacing | None:
    """The pacing of events that the rules themselves keep apart, so that none is ever lost."""
    assert theory.due
    is_slowed = any(
        isinstance(p, Feature) and p.op == "decimate" for p in theory.inside([theory.due])
    )
    is_framed = any(isinstance(signal, LastSampleSignal) for signal in theory.signals.values())
    if theory.format != FORMAT or theory.tripping_guards() or is_slowed or is_framed:
        return None
    apart = _least_gap(theory, theory.due)
    return Pacing(apart) if apart > 1 else None


def _least_gap(theory: Theory, event: Literal) -> int:
    """A bound on the samples from one on which a literal holds to the next.

    `since(C) == K` cannot hold again until `C` has, and K more samples have passed.
    """
    match None if event.negated else theory.signals.get(event.name):
        case Lately("ago", literal) | Gate("and", (literal,)):
            return _least_gap(theory, literal)
        case Gate("and", (Literal(first, False), Literal(second, False))):
            match theory.signals.get(first), theory.signals.get(second):
                case (
                    Concept(Feature("since", Literal() as cause, None) as since, ">=", count, 0),
                    Concept(other, "<=", same, 0),
                ) if (since, count) == (other, same) and 0 <= count < MAX_DURATION:
                    return max(int(count) + 1, _least_gap(theory, cause))
    return 1


def add_triggers(q: Quantities, rises: Callable[[Literal], LNeuron]) -> None:
    """Appends `DUE`, and what goes with it. `rises` makes the unit of where a literal starts.

    The next event may be far off, so under `decide when` an interlock that trips is one too.
    """
    theory, trips = q.theory, list[str]()
    events = [q.each_event()] if theory.due else []
    if theory.due and theory.block is None:
        onsets = {g: q.part(replace(rises(g), name=""), DUE) for g in theory.tripping_guards()}
        trips = _paced(q, onsets) if onsets and theory.loses_events else [*onsets.values()]
    if theory.due:
        q.append(_any(q, DUE, [*events, *trips]))
    if theory.due and theory.loses_events:
        q.append(Lost(LOST, q.crisp(theory.due, DUE), EVENT, DUE, carries=bool(theory.hidden)))
    if theory.hidden and theory.block is not None:
        trips = [q.crisp(guard, DUE) for guard in theory.tripping_guards()]
    if theory.hidden and trips:
        q.append(_any(q, URGENT, trips))
    if theory.events.restart:
        q.append(Restart(RESTART, *theory.events.restart))


def _paced(q: Quantities, trips: dict[Literal, str]) -> list[str]:
    """Makes trips keep to the event rate too, and returns the bit that serves them.

    A trip that comes too soon waits, and takes no event's place.
    """
    assert q.rate and q.theory.events.rate
    tripped = q.part(_any(q, "", [*trips.values()]), DUE)
    served = q.part(Paced("", tripped, spacing(q.rate, q.theory.events.rate)), DUE)
    q.waiting = {guard: q.part(Waiting("", trip, served), DUE) for guard, trip in trips.items()}
    return [served]


def _any(q: Quantities, name: str, bits: list[str]) -> Unit:
    """The unit of the `or` of some bits. As a maximum, it shows that each of them implies it."""
    if q.theory.format == FORMAT:
        return Zadeh(name, "max", tuple((bit, False) for bit in bits))
    return LNeuron(name, tuple((bit, Fraction(0)) for bit in bits), Fraction(0))
