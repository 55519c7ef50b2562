"""How long after an event's peak its result is due: long enough to see what tells its label."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import fdtrc

from lnn_hw.learn.events.trigger.excerpt import TriggerExcerpt
from lnn_hw.learn.events.trigger.form import Trigger
from lnn_hw.learn.events.trigger.kernels import find_tops, highest_near
from lnn_hw.learn.sampling import stratified
from lnn_hw.rules.limits import MAX_WINDOW

# An event has faded once its level is within this share of the way from the background to its peak.
FADED = 0.05
# A delay is at most so many times as long as that takes, and this share of the short gaps.
# It exceeds both if the trigger's dead time is longer.
MOST_FADES, GAP_SHARE = 16, 0.7
# A stretch after the peak tells the labels if it explains this share of what the best one does, and
# chance would do so no more often than this.
TELLING, SIGNIFICANCE = 0.25, 1e-3
# So many events and inputs are looked at, in so many stretches that grow longer and longer.
MOST_EVENTS, MOST_INPUTS, STRETCHES = 400, 16, 16


def delay_after_peak(trigger: Trigger, excerpt: TriggerExcerpt, labels: NDArray) -> int:
    """The samples from a peak to its result. `labels` numbers the kind of each mark, or is -1."""
    picker, marks = trigger.picker, excerpt.whole
    level = picker.level.values(excerpt.signal, excerpt.bounds)
    places, tops = find_tops(level, excerpt.bounds, picker.decay, picker.memory)
    marked_tops = highest_near(places, tops[:, 0], excerpt.places + trigger.lag, marks.tolerance)
    labels, peaks = labels[excerpt.marks][marked_tops >= 0], places[marked_tops[marked_tops >= 0]]
    if not len(peaks):
        return picker.wait
    sampled = stratified(labels + 1, MOST_EVENTS, np.random.default_rng(0))
    labels, peaks = labels[sampled], peaks[sampled]
    # A result that would be due after the end of its recording is never given.
    bounds, moments = marks.rows.bounds(), marks.places + trigger.lag
    room = bounds[np.searchsorted(bounds, marks.places, "right")] - moments - 1
    most = min(
        GAP_SHARE * marks.gap(0.1), np.quantile(room, 0.02, method="higher"), MAX_WINDOW // 2
    )
    most = max(int(most), 2)

    ages = np.unique(np.geomspace(1, most, 8 * STRETCHES).round().astype(np.int64))
    after = level[(peaks[:, None] + ages).clip(max=len(level) - 1)] / (level[peaks, None] + 1e-9)
    # The longer events count, and an echo after a lull is still part of its event.
    profile = np.quantile(after, 0.75, axis=0)
    # Where events come steadily, the level may rise again for the next one.
    calm = np.flatnonzero(profile <= 1.5 * profile.min() + FADED)[-1]
    background = np.median(profile[calm - min(calm, STRETCHES // 2) : calm + 1])
    lasting = np.flatnonzero(profile[:calm] > 1.5 * background + FADED * (1 - background))
    fade = max(int(ages[lasting[-1]]) + 1 if len(lasting) else 0, 2 * picker.level.smoothing, 4)
    reach = min(most, MOST_FADES * fade)
    telling = _last_telling(excerpt, trigger, peaks, level[peaks], labels, fade, reach)
    return max(min(max(fade, telling), most), picker.wait)


def _last_telling(
    excerpt: TriggerExcerpt,
    trigger: Trigger,
    peaks: NDArray,
    heights: NDArray,
    labels: NDArray,
    fade: int,
    reach: int,
) -> int:
    """The end of the last stretch after the peaks whose mean or roughness tells their labels."""
    edges = np.unique(np.geomspace(1, reach + 1, STRETCHES + 1).round().astype(np.int64)) - 1
    known = labels >= 0
    if len(np.unique(labels[known])) < 2:
        return 0
    peaks, heights, labels = peaks[known, None], heights[known, None] + 1e-9, labels[known]
    heard = [term.column for term in trigger.picker.level.terms]
    columns = list(dict.fromkeys([*heard, *range(excerpt.whole.rows.codes.shape[1])]))
    shares = []
    for x in map(excerpt.signal, columns[:MOST_INPUTS]):
        baseline = np.median(x[(peaks - np.arange(fade, 2 * fade)).clip(0)], 1, keepdims=True)
        event = x[(peaks + np.arange(reach + 1)).clip(max=len(x) - 1)]
        means, roughness = (
            np.add.reduceat(part, edges[:-1], 1) / np.diff(edges)
            for part in (event[:, 1:] - baseline, np.abs(np.diff(event)))
        )
        shares += [_explained(means / heights, labels), _explained(roughness, labels)]
    best = np.max(shares, 0)
    telling = np.flatnonzero(best > TELLING * best.max())
    return int(edges[telling[-1] + 1]) if len(telling) else 0


def _explained(values: NDArray, labels: NDArray) -> NDArray:
    """For each column, the share of its ranks' variance that labels explain beyond chance."""
    ranks = values.argsort(0).argsort(0) - (len(values) - 1) / 2
    ranks = np.where(np.ptp(values, axis=0) > 0, ranks, 0)
    members = labels == np.unique(labels)[:, None]
    between = (np.square(members @ ranks) / members.sum(1, keepdims=True)).sum(0)
    share = between / (np.square(ranks).sum(0) + 1e-9)
    kinds, rest = len(members) - 1, max(len(values) - len(members), 1)
    chance = fdtrc(kinds, rest, share / kinds / (np.maximum(1 - share, 1e-9) / rest))
    return np.where(chance < SIGNIFICANCE, share, 0)
