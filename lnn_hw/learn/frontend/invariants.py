"""Features that ignore a sensor's gain, its offset or the way it is turned.

They compete with all others. Where validation holds out persons or machines, they win as far as
those differ in such ways.
"""

from collections.abc import Iterator, Sequence
from fractions import Fraction

from lnn_hw.learn.frontend.proposals import (
    Proposal,
    Scales,
    height,
    less,
    level,
    numbers,
    roughness,
    total,
)
from lnn_hw.rules.elements import RECORDING, Arithmetic, Feature, Quantity
from lnn_hw.rules.fields import Field

# Gravity is an average over about so many seconds, and is sought up to this sample rate.
GRAVITY_SECONDS, FASTEST_MOTION = 1.5, 2000
# Up to so many inputs with no telling names are tried as vectors, three at a time.
MOST_UNNAMED_AXES = 9


def shares(inputs: Sequence[Field], window: int, scales: Scales) -> Iterator[Proposal]:
    """Features of each input against all with its unit, which undo a shared gain or offset."""
    if window != scales.windows[0]:
        return
    for unit in dict.fromkeys(field.unit for field in inputs):
        alike = numbers([field for field in inputs if field.unit == unit])
        if len(alike) < 2:
            continue
        steps = total([Arithmetic("abs", (Feature("change", x, 1),)) for x in alike])
        all_steps = Feature("log", Feature("mean", steps, window))
        mean = Feature("mean", Arithmetic("/", (total(alike), Fraction(len(alike)))), window)
        for x in alike:
            yield Proposal(1, f"{x}_share_of_roughness", less(roughness(x, window), all_steps))
            yield Proposal(1, f"{x}_above_the_rest", less(Feature("mean", x, window), mean))


def vectors(inputs: Sequence[Field], window: int, scales: Scales) -> Iterator[Proposal]:
    """The length of each vector and of its steps, and its motion along and across gravity."""
    for name, axes in _triples(inputs).items():
        length = _length(axes)
        steps = _length([Feature("change", x, 1) for x in axes])
        yield Proposal(2, f"{name}_length", Feature("mean", length, window))
        yield Proposal(2, f"{name}_length_range", height(length, window))
        yield Proposal(2, f"{name}_length_roughness", roughness(length, window))
        yield Proposal(2, f"{name}_step_length", Feature("log", Feature("mean", steps, window)))
        if not scales.rate or scales.rate > FASTEST_MOTION or window != scales.windows[0]:
            continue
        settling = 1 << max(round(GRAVITY_SECONDS * scales.rate).bit_length() - 1, 2)
        x, y, z = axes
        gx, gy, gz = gravity = [Feature("ema", axis, settling) for axis in axes]
        dot = total([_times(less(a, g), g) for a, g in zip(axes, gravity, strict=True)])
        pairs = (y, gz, z, gy), (z, gx, x, gz), (x, gy, y, gx)
        cross = _length([less(_times(a, b), _times(c, d)) for a, b, c, d in pairs])
        # Dividing by the size of gravity once a window is far cheaper than on every sample.
        size = Feature("log", _length(gravity))
        along, across = level(dot, window), Feature("log", Feature("mean", cross, window))
        yield Proposal(2, f"{name}_along_gravity", less(along, size))
        yield Proposal(2, f"{name}_across_gravity", less(across, size))
        yield Proposal(2, f"{name}_along_to_across_gravity", less(along, across))
        if window != RECORDING:
            for way, op in (("up", "max"), ("down", "min")):
                extreme = Feature("log", Arithmetic("abs", (Feature(op, dot, window),)))
                yield Proposal(2, f"{name}_peak_{way}wards", less(extreme, size))


def named_axes(names: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """The axes of each vector whose inputs are named like `ax`, `ay` and `az`, by a name for it."""
    by_spelling = {name.lower(): name for name in names}
    by_name = {}
    for name in names:
        spelt = name.lower()
        for place in (k for k, letter in enumerate(spelt) if letter == "x"):
            axes = [f"{spelt[:place]}{letter}{spelt[place + 1 :]}" for letter in "xyz"]
            if all(axis in by_spelling for axis in axes):
                by_name[f"{name[:place]}xyz{name[place + 1 :]}"] = tuple(
                    map(by_spelling.__getitem__, axes)
                )
    return by_name


def _triples(inputs: Sequence[Field]) -> dict[str, tuple[str, ...]]:
    """The axes of each vector. Where no names tell them, neighbours of one unit are tried."""
    names = numbers(inputs)
    by_name = named_axes(names)
    if not by_name and len(names) % 3 == 0 and len(names) <= MOST_UNNAMED_AXES:
        by_name = {
            "_".join(names[k : k + 3]): tuple(names[k : k + 3]) for k in range(0, len(names), 3)
        }
    units = {field.name: field.unit for field in inputs}
    return {name: axes for name, axes in by_name.items() if len({units[x] for x in axes}) == 1}


def _length(axes: Sequence[Quantity]) -> Quantity:
    return Feature("length", axes[0], others=tuple(axes[1:]))


def _times(a: Quantity, b: Quantity) -> Quantity:
    return Arithmetic("*", (a, b))
