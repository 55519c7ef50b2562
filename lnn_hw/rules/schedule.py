"""Reads the statements that say when a result is due, and what becomes of events."""

from dataclasses import replace
from fractions import Fraction
from typing import cast

from lark import Token, Tree

from lnn_hw.rules import timing
from lnn_hw.rules.elements import RECORDING, LastSampleSignal, Literal
from lnn_hw.rules.events import EventSettings, spacing
from lnn_hw.rules.expressions import evaluate
from lnn_hw.rules.fields import BIT_LABELS, Field
from lnn_hw.rules.limits import LONGEST_RECORDING, MAX_DURATION, MAX_QUEUE
from lnn_hw.rules.reserved import LOST, deciders
from lnn_hw.rules.scope import Scope
from lnn_hw.rules.syntax import SyntaxNode, name_of, place

Lines = dict[str, list[SyntaxNode]]


def only(scope: Scope, lines: list[SyntaxNode], what: str) -> SyntaxNode | None:
    """The one line of a kind, if there is any."""
    if lines[1:]:
        raise scope.error(_place_of(lines[1]), f"{what} is set twice. Keep one.")
    return lines[0] if lines else None


def read_schedule(scope: Scope, lines: Lines) -> tuple[int, Literal | None, int]:
    """A theory's `every`, `due` and `longest`."""
    line = only(scope, lines["every"] + lines["decide"], "'every' or 'decide when'")
    if line is None:
        return 1, None, 0
    scope.begin(scope.fresh("event"), fixed=False)
    if line.data == "decide":
        due = scope.truth(evaluate(scope, line.children[0]))
        if scope.clocks.reads_each_event(due):
            raise scope.error(
                _place_of(line),
                "'decide when' depends on its own events. Give the values over events that it "
                "reads another clock, as in 'x at beat'.",
            )
        return 1, due, 0
    length, limit = line.children
    every = timing.samples(scope.source, scope.rate, length, allows_recording=True)
    if every != RECORDING and limit:
        raise scope.error(place(limit.children[0]), "only 'every recording' has a limit. Drop it.")
    if every != RECORDING:
        return every, None, 0
    longest = timing.samples(scope.source, scope.rate, limit, MAX_DURATION) if limit else 0
    return 1, scope.add(LastSampleSignal(), "last"), longest or LONGEST_RECORDING


def declare_hidden(scope: Scope, lines: Lines) -> None:
    """Declares the bit of `send when`, after all the other outputs."""
    if not (line := only(scope, lines["send"], "'send when'")):
        return
    at, name = _place_of(line), name_of(scope.source, line.children[0])
    if not scope.has_events:
        raise scope.error(at, "'send when' withholds the results of events. Add 'decide when'.")
    if name in scope.taken:
        raise scope.error(
            at,
            f"'send when' declares a hidden bit, and '{name}' is declared already. Write "
            "'send when genuine', and set that bit by rules such as 'if ... then genuine'.",
        )
    position = len(scope.inputs) + len(scope.outputs)
    scope.outputs[name] = Field(name, name, "bit", BIT_LABELS, position=position)
    for claimed in (name, *deciders(scope.outputs[name])):
        scope.claim(at, claimed)


def read_events(scope: Scope, lines: Lines, is_clips: bool) -> EventSettings:
    """A theory's `events`. `is_clips` tells whether it has one result for each recording."""
    events = EventSettings()
    if lines["send"]:
        events = replace(events, send_when=name_of(scope.source, lines["send"][0].children[0]))
    if line := only(scope, lines["event_delay"], "'event delay'"):
        if not scope.has_events:
            raise scope.error(_place_of(line), "nothing here finds events. Add 'decide when'.")
        events = replace(events, delay=timing.offset(scope.source, scope.rate, line.children[0]))
    if line := only(scope, lines["event_rate"], "'event rate'"):
        if not scope.has_events or (lines["every"] and not is_clips):
            raise scope.error(
                _place_of(line),
                "'event rate' is for events and clips. Use it with 'decide when' or "
                "'every recording', or remove it.",
            )
        if is_clips and not lines["every"][0].children[1]:
            raise scope.error(
                _place_of(line),
                "a core that keeps clips for later has to know how long they are. "
                "Add a limit, as in 'every recording up to 1024'.",
            )
        events = replace(events, rate=_event_rate(scope, line))
        if size := line.children[-1]:
            queue = scope.source.whole(place(size), size, "the queue", 0, MAX_QUEUE)
            events = replace(events, queue=queue)
    if line := only(scope, lines["restart"], "'restart when'"):
        condition, limit = line.children
        if is_clips:
            raise scope.error(
                _place_of(line),
                "under 'every recording', each recording is one clip. "
                "Write 'decide when' for clips in a stream, or remove this line.",
            )
        scope.begin(scope.fresh("restart"), fixed=False)
        longest = timing.samples(scope.source, scope.rate, limit, MAX_DURATION) if limit else 0
        restart = scope.truth(evaluate(scope, condition))
        events = replace(events, restart=restart, longest_clip=longest)
    return events


def _event_rate(scope: Scope, line: SyntaxNode) -> Fraction:
    at, rate = _place_of(line), timing.rate_of(scope.source, line)
    if scope.rate is None:
        raise scope.error(at, "an event rate needs the sample rate. Add 'rate 100 Hz', or yours.")
    if rate > scope.rate:
        raise scope.error(at, "events cannot come faster than samples. Lower the event rate.")
    if spacing(scope.rate, rate) > MAX_DURATION:
        raise scope.error(at, f"events would be over {MAX_DURATION:,} samples apart. Raise this.")
    if LOST in scope.taken:
        raise scope.error(at, f"this line adds the output '{LOST}'. Rename your own '{LOST}'.")
    return rate


def _place_of(line: SyntaxNode) -> int:
    return min(map(place, cast(Tree, line).scan_values(lambda part: isinstance(part, Token))))
