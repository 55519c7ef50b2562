"""The ways to cut a stream into clips, and the rules that they stand for.

Under each, a recording that is no longer than a clip has one result, on its last sample, and its
windows never restart. So the model computes on such a clip just what it was trained to.
"""

from dataclasses import dataclass, replace
from fractions import Fraction

from lnn_hw.learn.events.trigger.form import FLOOR_STEPS, TriggerLevel
from lnn_hw.learn.events.writing import RuleWriter
from lnn_hw.rules.elements import (
    RECORDING,
    Concept,
    Feature,
    Gate,
    LastSampleSignal,
    Latch,
    Lately,
    Literal,
)
from lnn_hw.rules.spelling import shortest
from lnn_hw.rules.theory import Theory


@dataclass(frozen=True)
class BackToBackClips:
    """The framing that cuts a steady signal into clips of one `length`, back to back."""

    length: int

    def written(self, theory: Theory) -> Theory:
        rules = RuleWriter(theory)
        samples = Feature("sum", rules.part(Gate("and", ())), RECORDING)
        full = rules.signal("clip_ends", Concept(samples, ">=", Fraction(self.length)))
        return _framed(rules, full, full, None)


@dataclass(frozen=True)
class Bursts:
    """The framing that makes a clip of each burst of a `level` between rests.

    Lengths are in samples, and levels in codes.

    Attributes:
        strong: The level that starts a burst.
        weak: The level at or below which a rest must stay, for `patience` samples.
        least: How long a burst and that patience must last together, to be more than a knock.
        whole: The length up to which a recording is one clip.
        eager: Whether a clip starts as soon as the level is above `weak`, and not only `strong`.
        soonest: How long after its start a clip ends, if it has come to rest.
        latest: How long after its start it ends in any case.
    """

    level: TriggerLevel
    strong: float
    weak: float
    patience: int
    least: int
    whole: int
    eager: bool
    soonest: int
    latest: int

    def written(self, theory: Theory) -> Theory:
        rules = RuleWriter(theory)
        level, code = self.level.written(rules, self.weak / FLOOR_STEPS)
        strong, weak = (shortest(x * code, x * code / 20) for x in (self.strong, self.weak))
        faint = rules.part(Concept(level, "<=", weak))
        quiet = rules.signal("quiet", Lately("for", faint, self.patience))
        loud = rules.signal("loud", Latch(rules.part(Concept(level, ">", strong)), quiet))
        always = rules.part(Gate("and", ()))
        long = rules.signal("longer_than_a_clip", Lately("for", always, self.whole + 1))

        def lasted(samples: int) -> Literal:
            return rules.part(Concept(Feature("sum", always, RECORDING), ">=", Fraction(samples)))

        over = lasted(self.latest)
        if self.soonest < self.latest:
            rested = rules.part(Gate("and", (quiet, lasted(self.soonest))))
            over = rules.part(Gate("or", (rested, over)))
        over = rules.signal("long_enough", Gate("and", (long, over)))
        lasting = rules.part(Lately("for", loud, min(self.least, self.latest - 1)))
        begun = rules.signal("more_than_a_knock", Lately("starts", lasting))
        within = rules.signal("in_a_clip", Latch(begun, over))
        ends = rules.signal("clip_ends", Lately("ends", within))
        resting = Gate("and", (long, quiet if self.eager else ~loud, ~within))
        restart = rules.part(Gate("or", (over, rules.signal("resting", resting))))
        return _framed(rules, ends, restart, within)


Framing = BackToBackClips | Bursts


def _framed(rules: RuleWriter, ends: Literal, restart: Literal, within: Literal | None) -> Theory:
    """The theory with a result where a clip `ends`, and on the last sample if one is owed."""
    has_ended = rules.part(Latch(ends, rules.part(Gate("or", ()))))
    owed = rules.part(Gate("or", (within, ~has_ended))) if within else ~has_ended
    cut_short = rules.signal("cut_short", Gate("and", (rules.part(LastSampleSignal()), owed)))
    due = rules.part(Gate("or", (ends, cut_short)))
    theory = rules.theory
    events = replace(theory.events, restart=restart, longest_clip=theory.longest)
    return replace(theory, due=due, longest=0, events=events)
