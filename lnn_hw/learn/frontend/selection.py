"""Keeps the few features that pay, by the held-out loss of a linear model."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lnn_hw.learn.cost import FeaturePrices
from lnn_hw.learn.frontend.proxy import Floats, LinearFit, LinearProxy

MOST_FEATURES = 24
# So many features get a real fit in each round, and so many rounds may fail to pay.
SHORTLIST, PATIENCE = 6, 2
# A feature must remove this share of the loss, and more by its price. Loss below the floor is moot.
LEAST_GAIN, LOSS_FLOOR = 0.015, 0.01
# Where no rows are held out, it must remove this share. Smaller gains did not reach new persons.
LEAST_IN_SAMPLE_GAIN = 0.05
# It must do so by this many standard errors over rows, or by the second number over clusters.
STANDARD_ERRORS, CAUTIOUS_ERRORS = 2, 3
# The search starts again so many times without a feature that made the real core too large.
MOST_REFUSALS = 3
# Labels are easy if so few features of the event alone leave this share of the held-out loss.
EASY_FEATURES, EASY_LOSS = 4, 0.1


class Caution(NamedTuple):
    """The settings that favour the `relative` features in a search.

    Such features compare an event with others of its own recording. They carry over to other
    persons or machines, so they are tried first, and judged by a `proxy` that holds nothing out.
    Holding out a few persons would only add noise to that choice. Any other feature may merely suit
    the persons at hand, so it must pay across their `clusters` of rows.

    A relative feature also depends on the labels of the earlier events, and fails after a run of
    one label. So none is kept where the labels are easy, and the other features tell them better.
    """

    relative: NDArray[np.bool_]
    proxy: LinearProxy
    clusters: NDArray[np.int64]


def paying_features(
    proxy: LinearProxy,
    written: Floats,
    features: Floats,
    prices: FeaturePrices,
    numbers: NDArray,
    caution: Caution | None = None,
) -> list[int]:
    """The places of the features that pay and that fit, by forward selection and then pruning.

    The `written` columns, of the user's own signals, are always in. Each of the `features` is a
    group of columns, and has one of the `numbers` among all that have `prices`.
    """
    search, offered = (
        _ForwardSelection(proxy, written, features, prices, numbers),
        np.ones(len(numbers), bool),
    )
    selected = list[int]()
    for _ in range(MOST_REFUSALS):
        if caution:
            in_sample = _ForwardSelection(
                caution.proxy, written, features, prices, numbers, LEAST_IN_SAMPLE_GAIN
            )
            selected = in_sample.grown(selected, offered & caution.relative)[0]
            selected = search.grown(selected, offered, caution.clusters)[0]
            selected = in_sample.pruned(selected, caution.proxy.fit(in_sample.columns(selected)))
            if caution.relative[selected].any():
                absolute, fit = search.grown([], offered & ~caution.relative, most=EASY_FEATURES)
                easy = EASY_LOSS * proxy.fit(search.base).loss
                if fit.loss < min(easy, proxy.fit(search.columns(selected)).loss):
                    selected = search.pruned(absolute, fit)
        else:
            selected = search.pruned(*search.grown(selected, offered))
        if not selected or search.fits(selected):
            break
        # The quick prices were too low. Halving finds the feature with which the core overflows.
        fitting, overflowing = 0, len(selected)
        while overflowing - fitting > 1:
            middle = (fitting + overflowing) // 2
            if search.fits(selected[:middle]):
                fitting = middle
            else:
                overflowing = middle
        added = search.added(selected[:fitting])
        offered &= added < added[selected[fitting]]
        selected = selected[:fitting]
    return selected


class _ForwardSelection:
    """Adds features to a linear model one at a time, and prunes them again."""

    def __init__(
        self,
        proxy: LinearProxy,
        written: Floats,
        features: Floats,
        prices: FeaturePrices,
        numbers: NDArray,
        least_gain: float = LEAST_GAIN,
    ) -> None:
        self.least_gain = least_gain
        self.proxy, self.features, self.prices, self.numbers = proxy, features, prices, numbers
        self.base = np.vstack([np.ones((1, features.shape[-1]), np.float32), written])

    def added(self, selected: list[int]) -> NDArray[np.float64]:
        return self.prices.added(self.numbers[selected].tolist())[self.numbers]

    def fits(self, selected: list[int]) -> bool:
        return self.prices.fits(self.numbers[selected].tolist())

    def columns(self, selected: Sequence[int]) -> Floats:
        return np.vstack([self.base, *self.features[list(selected)]])

    def grown(
        self,
        selected: list[int],
        offered: NDArray,
        clusters: NDArray | None = None,
        most: int = MOST_FEATURES,
    ) -> tuple[list[int], LinearFit]:
        """Adds one feature at a time, and keeps those up to the last that paid."""
        proxy = self.proxy
        fit = proxy.fit(self.columns(selected))
        paid, best, spent = len(selected), fit, 0.0
        while len(selected) < min(most, paid + PATIENCE + 1) and not best.flawless:
            prices = np.where(offered, self.added(selected), np.inf)
            prices[selected] = np.inf
            promise = proxy.promise(fit, self.columns(selected), self.features)
            promise /= (LEAST_GAIN + prices) ** 0.25
            shortlist = [int(k) for k in np.argsort(-promise)[:SHORTLIST] if promise[k] > 0]
            if not shortlist:
                break
            fits = {k: proxy.fit(self.columns([*selected, k]), fit.weights) for k in shortlist}
            losses = [fits[k].loss + prices[k] * (fit.loss + LOSS_FLOOR) for k in shortlist]
            chosen = shortlist[np.argmin(losses)]
            selected, fit = [*selected, chosen], fits[chosen]
            spent += self.least_gain + prices[chosen]
            if self._pays(best, fit, spent, clusters):
                paid, best, spent = len(selected), fit, 0.0
        return selected[:paid], best

    def pruned(self, selected: list[int], best: LinearFit) -> list[int]:
        """Drops each feature that later ones have made needless."""
        size = self.features.shape[1]
        for k in reversed(range(len(selected) - 1)):
            others, columns = (
                selected[:k] + selected[k + 1 :],
                len(self.base) + size * k + np.arange(size),
            )
            fit = self.proxy.fit(self.columns(others), np.delete(best.weights, columns, axis=-1))
            due = self.least_gain + min(self.added(others)[selected[k]], 1)
            if fit.loss - best.loss < due * (best.loss + LOSS_FLOOR):
                selected, best = others, fit
        return selected

    def _pays(
        self, without: LinearFit, fit: LinearFit, share: float, clusters: NDArray | None
    ) -> bool:
        """Whether the gain is over a share of the loss, and more than chance could explain."""
        gain, error = self.proxy.gain(without, fit, clusters)
        errors = STANDARD_ERRORS if clusters is None else CAUTIOUS_ERRORS
        return gain > max(errors * error, share * (without.loss + LOSS_FLOOR))
