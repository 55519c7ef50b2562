"""What a family of features is given and what it yields, and the parts that families share."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lnn_hw.rules.elements import Arithmetic, Feature, Quantity
from lnn_hw.rules.fields import Field

Band = tuple[float, float]


class Proposal(NamedTuple):
    """A feature with its name. Its `rank` is 0 if it is among the most basic, and else higher."""

    rank: int
    name: str
    quantity: Quantity


class Stretch(NamedTuple):
    """A run of `length` samples, of which the newest came `lag` samples before a result."""

    lag: int
    length: int

    @property
    def reach(self) -> int:
        """The length of the window that ends on the result and just holds this stretch."""
        return self.lag + self.length

    def of(self, x: str) -> Quantity:
        """An input, delayed so that a window of this length covers the stretch."""
        return Feature("ago", x, self.lag) if self.lag else x

    def parts(self, most: int) -> list["Stretch"]:
        """Up to so many parts of one length, the oldest first. They may leave a few samples out."""
        length = -(-self.length // most)
        lags = range(self.lag, self.reach - length + 1, length)
        return [Stretch(lag, length) for lag in reversed(lags)]


@dataclass(frozen=True)
class EventExtent:
    """The place of an event before its result: its strongest part, `core`, in the `whole`."""

    core: Stretch
    whole: Stretch

    def zooms(self) -> dict[str, Stretch]:
        """Ever longer stretches around the peak, by name."""
        core, whole = self.core, self.whole
        by_name = {"core": core} if core != whole else {}
        if 3 * core.length <= whole.length:
            length = int((core.length * whole.length) ** 0.5) // 4 * 4
            lag = min(
                max(core.lag - (length - core.length) * 2 // 3, whole.lag), whole.reach - length
            )
            by_name["middle"] = Stretch(lag, length)
        return by_name | {"event": whole}

    def flanks(self) -> dict[str, Stretch]:
        """What comes before and after the core, by name."""
        core, whole = self.core, self.whole
        lead = Stretch(core.reach, whole.reach - core.reach)
        tail = Stretch(whole.lag, core.lag - whole.lag)
        return {name: part for name, part in (("lead", lead), ("tail", tail)) if part.length >= 4}


@dataclass(frozen=True)
class Context:
    """What a model may read of earlier events.

    `interval` is the usual number of samples between events, and a recording usually has `events`
    of them. Unless it `compares` events, only intervals are offered, and if the output `is_number`
    so are rates.
    """

    interval: int
    events: int
    compares: bool
    is_number: bool


@dataclass(frozen=True)
class Scales:
    """The time scales of a task, in samples.

    `windows` are the lengths to try, the most natural first, and `span` is the longest. `peaks`
    holds each input's telling bands, in hertz. `drifts` are the lengths of slow averages to compare
    with. Where it matters, `warm_up` is how long all those take to forget a recording's start.
    If something happens at a fixed place before each result, that is the `extent`, and the inputs
    that are `shaped` get features of its shape. No band may be narrower than `narrowest` hertz.
    """

    rate: float | None
    windows: tuple[int, ...]
    span: int
    peaks: Mapping[str, Sequence[Band]] = field(default_factory=dict)
    drifts: tuple[int, ...] = ()
    warm_up: int = 0
    extent: EventExtent | None = None
    shaped: tuple[str, ...] = ()
    narrowest: float = 0
    context: Context | None = None


# A family of features gets the inputs, one of the windows, and the scales.
Family = Callable[[Sequence[Field], int, Scales], Iterator[Proposal]]


def numbers(inputs: Sequence[Field]) -> list[str]:
    return [port.name for port in inputs if port.kind == "number"]


def level(signal: Quantity, window: int) -> Quantity:
    """The logarithm of a signal's mean magnitude. It needs no multiplier, unlike an RMS."""
    return Feature("log", magnitude(signal, window))


def magnitude(signal: Quantity, window: int) -> Quantity:
    return Feature("mean", Arithmetic("abs", (signal,)), window)


def roughness(signal: Quantity, window: int) -> Quantity:
    """The level of the steps from sample to sample, which an offset does not move."""
    return level(Feature("change", signal, 1), window)


def height(signal: Quantity, window: int) -> Quantity:
    """The logarithm of a signal's range."""
    return Feature("log", Feature("range", signal, window))


def less(a: Quantity, b: Quantity) -> Quantity:
    """A difference. That of two logarithms is a ratio which needs no divider."""
    return Arithmetic("-", (a, b))


def total(terms: Sequence[Quantity]) -> Quantity:
    return Arithmetic("+", tuple(terms)) if len(terms) > 1 else terms[0]


def numbered(name: str, taken: Container[str]) -> str:
    """The name if it is free, and else the first free one of `name_2`, `name_3` and so on."""
    free, number = name, 1
    while free in taken:
        number += 1
        free = f"{name}_{number}"
    return free
