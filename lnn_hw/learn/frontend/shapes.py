"""Features of the shape of an event, which lies at a fixed place before its result."""

from collections.abc import Iterator, Sequence

from lnn_hw.learn.frontend.proposals import (
    Proposal,
    Scales,
    Stretch,
    height,
    less,
    roughness,
)
from lnn_hw.rules.elements import Feature, Quantity
from lnn_hw.rules.fields import Field

# The outline of a stretch is the means of so many parts of it.
OUTLINE_PARTS = 8


def shapes(inputs: Sequence[Field], window: int, scales: Scales) -> Iterator[Proposal]:
    """Sizes of the parts of an event, their ratios, its width and rise time, and its outline."""
    if scales.extent is None or window != scales.windows[0]:
        return
    zooms, flanks = scales.extent.zooms(), scales.extent.flanks()
    core, whole = scales.extent.core, scales.extent.whole
    for x in scales.shaped:
        for part, stretch in (zooms | flanks).items():
            signal, length = stretch.of(x), stretch.length
            log_range, rough = height(signal, length), roughness(signal, length)
            yield Proposal(0, f"{x}_{part}_height", log_range)
            yield Proposal(0, f"{x}_{part}_roughness", rough)
            yield Proposal(1, f"{x}_{part}_mean", part_mean(x, stretch))
            yield Proposal(1, f"{x}_{part}_smoothness", less(log_range, rough))
            if stretch != core:
                share = less(rough, roughness(core.of(x), core.length))
                yield Proposal(1, f"{x}_{part}_to_core_roughness", share)
        for part, stretch in flanks.items():
            ratio = less(height(stretch.of(x), stretch.length), height(core.of(x), core.length))
            yield Proposal(1, f"{x}_{part}_to_core_height", ratio)
        yield from _timing(x, whole)
        yield from _outline(f"{x}_event", x, whole)
        if core != whole:
            yield from _outline(f"{x}_core", x, core)


def part_mean(x: str, part: Stretch) -> Quantity:
    return Feature("mean", part.of(x), part.length) if part.length > 1 else part.of(x)


def _timing(x: str, stretch: Stretch) -> Iterator[Proposal]:
    """Logarithms of times, which no gain or offset moves.

    A width is an area over a height, and a rise time is the height over the steepest rise.
    """
    signal, length = stretch.of(x), stretch.length
    log_range, step = height(signal, length), Feature("change", signal, 1)
    least, mean, most = (Feature(op, signal, length) for op in ("min", "mean", "max"))
    yield Proposal(1, f"{x}_peak_width", less(Feature("log", less(mean, least)), log_range))
    yield Proposal(1, f"{x}_dip_width", less(Feature("log", less(most, mean)), log_range))
    rise = Feature("max", step, length)
    fall = Feature("max", less(Feature("ago", x, stretch.lag + 1), signal), length)
    yield Proposal(1, f"{x}_rise_time", less(log_range, Feature("log", rise)))
    yield Proposal(1, f"{x}_fall_time", less(log_range, Feature("log", fall)))


def _outline(name: str, x: str, stretch: Stretch) -> Iterator[Proposal]:
    """How far each part lies above the stretch's mean, as it is and as a share of its height."""
    for number, part in enumerate(stretch.parts(OUTLINE_PARTS), 1):
        above = less(part_mean(x, part), part_mean(x, stretch))
        span = Feature("range", stretch.of(x), stretch.length)
        yield Proposal(2, f"{name}_part_{number}", above)
        yield Proposal(
            3, f"{name}_part_{number}_by_height", Feature("ratio", above, others=(span,))
        )
