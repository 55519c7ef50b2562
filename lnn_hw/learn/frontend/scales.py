"""Which lengths of window suit a stream."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.learn.decisions import Decisions
from lnn_hw.learn.frontend.context import in_order
from lnn_hw.learn.frontend.extent import ages_at, find_extent
from lnn_hw.learn.frontend.lengths import tell_labels
from lnn_hw.learn.frontend.proposals import Context, Scales, Stretch
from lnn_hw.rules.elements import RECORDING
from lnn_hw.rules.fields import Field
from lnn_hw.rules.limits import MAX_WINDOW
from lnn_hw.rules.theory import Theory

# An event is sought within so many samples before its result, beside any stated delay.
LONGEST_EVENT = 2048
# The inputs must be so many times more active than at rest: for an event, and in a block or clip.
EVENT_CONTRAST, BLOCK_CONTRAST = 1.3, 3
# The windows of so small a share of a label's events may reach further back than they should.
EARLY_EVENTS = 0.1
# A band is at least this many times as wide as one cycle in an event.
SETTLING_CYCLES = 2
# Context is offered where a recording usually has at least so many events.
LEAST_EVENTS = 16


def marks_events(theory: Theory) -> bool:
    """Whether results are due at events, and not at the ends of blocks or recordings."""
    return theory.due is not None and theory.block is None


def decision_scales(
    theory: Theory, rows: Rows, labelled: Decisions, uncut: Rows | None = None
) -> Scales:
    """The scales for some decisions, with the extent of any event that lies before each."""
    columns = [k for k, field in enumerate(theory.inputs) if field.kind == "number"]
    if marks_events(theory):
        return _event_scales(theory, rows, labelled, columns)
    scales, lengths = scales_of(theory, rows, labelled.output), np.diff(rows.bounds())
    block = int(lengths.min()) if theory.longest else theory.every
    # A place is counted from the end of a clip, so it is fixed only if their lengths are.
    if block > LONGEST_EVENT or uncut is not None or (theory.longest and np.ptp(lengths) > 0):
        return scales
    extent = find_extent(rows, columns, labelled.places, block, BLOCK_CONTRAST)
    if extent is None or 2 * extent.core.length > block:
        return scales
    # A window that ends on the result needs no delay line.
    extent = replace(extent, whole=Stretch(0, extent.whole.reach))
    if theory.longest:
        return replace(scales, extent=extent)
    # Each block holds an event of its own. A longer window would read the labels of earlier ones.
    return Scales(scales.rate, (block,), block, extent=extent, narrowest=_narrowest(theory, block))


def _event_scales(theory: Theory, rows: Rows, labelled: Decisions, columns: list[int]) -> Scales:
    """The scales for results that are due at events.

    Windows hold one event, and do not reach back to the start of the recording. So they need no
    warming up, and cannot tell how long ago a recording began.
    """
    output, places, recordings = labelled.output, labelled.places, labelled.rows.recordings()
    targets, delay = labelled.rows.targets[output.name], theory.events.delay or 0
    kinds = targets if output.labels else np.zeros(len(places))
    follows = np.diff(recordings) == 0
    gaps, is_mixed = np.diff(places)[follows], not in_order(targets, recordings)
    interval = int(np.median(gaps)) if len(gaps) else len(rows)
    room = _least_of_any_label(ages_at(rows, places), kinds) + 1
    horizon = min(max(interval, delay + interval // 2), delay + LONGEST_EVENT, room, MAX_WINDOW)
    extent = find_extent(rows, columns, places, horizon, EVENT_CONTRAST)
    span = extent.whole.reach if extent else horizon
    if len(gaps) and not is_mixed:
        # The event before would give this one's label away, so no label's windows may reach it.
        apart = _least_of_any_label(gaps, kinds[1:][follows])
        span = min(span, max(apart + extent.whole.lag, extent.core.reach) if extent else apart)
    span = max(span, 2)
    if extent:
        extent = replace(extent, whole=Stretch(extent.whole.lag, span - extent.whole.lag))
    windows = (span,) if extent else tuple(dict.fromkeys(max(span >> k, 2) for k in (0, 2, 4)))
    # Most events lie in the longer recordings, so those count for more.
    events, context = int(np.median(np.bincount(recordings)[recordings])), None
    if events >= LEAST_EVENTS and (is_mixed or not output.labels):
        context = Context(interval, events, is_mixed, not output.labels)
    rate = float(theory.rate) if theory.rate else None
    return Scales(
        rate, windows, span, extent=extent, narrowest=_narrowest(theory, span), context=context
    )


def _least_of_any_label(lengths: NDArray, labels: NDArray) -> int:
    """A length that all but a few of each label's `lengths` reach."""
    return int(min(np.quantile(lengths[labels == y], EARLY_EVENTS) for y in np.unique(labels)))


def _narrowest(theory: Theory, span: int) -> float:
    """The width in hertz of a band whose filter has forgotten one event by the next."""
    return float(SETTLING_CYCLES * (theory.rate or 0) / span)


def scales_of(theory: Theory, rows: Rows, output: Field) -> Scales:
    """The scales for results that are due at the ends of blocks or recordings.

    Windows are one block long, or longer where the rows can show what the delay costs. That is
    where labels change within a recording. No window outlasts the usual stretch of a label.
    """
    rate, every = float(theory.rate) if theory.rate else None, theory.every
    usual = int(np.median(np.diff(rows.bounds())))
    if theory.longest:
        return Scales(rate, (RECORDING,), usual)
    y, known, changes = rows.targets[output.name], rows.known(output.name), rows.last()
    changes[:-1] |= (y[1:] != y[:-1]) & known[:-1]
    varied = changes.sum() > 1.5 * (len(rows.bounds()) - 1)
    stretch = usual // 4
    if varied and output.labels:
        ends = np.flatnonzero(changes | np.append(y[1:] != y[:-1], True))
        stretch = int(np.median(np.diff(ends, prepend=-1)[known[ends]]))
    # A window covers a block or up to 256 samples. Where labels change within recordings, windows
    # of up to eight blocks are tried too. They react late, and validation counts those errors.
    longest = min(max(8 * every if varied else every, 256), max(stretch * 2 // 3, every, 4))
    if varied:  # Training hides the results whose windows are not yet full, so they must be few.
        longest = min(longest, max(usual // 8, every, 4))
    lengths = [every << k for k in range(17) if min(4, longest) <= every << k <= longest] or [every]
    windows = tuple(
        dict.fromkeys(lengths[k] for k in np.linspace(0, len(lengths) - 1, 4).round().astype(int))
    )
    if not varied:
        # The start of a recording weighs more in a short one, which matters if that tells a label.
        last = rows.bounds()[1:] - 1
        telling = output.labels and not theory.due and tell_labels(np.diff(rows.bounds()), y[last])
        return Scales(rate, windows, windows[-1], warm_up=windows[-1] if telling else 0)
    slow = 1 << min(round(np.log2(max(stretch, 1))), 16)
    drifts = tuple(n for n in (slow, slow // 2) if n > 2 * windows[0])
    # A slow average forgets its first sample after a few times its length.
    blocks = -(-max(windows[-1], 4 * max(drifts, default=0)) // every)
    return Scales(
        rate, windows, windows[-1], drifts=drifts, warm_up=0 if theory.due else blocks * every
    )
