"""The float models that the benchmarks of streams compare with. MiniRocket is aeon's own."""

import math
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import RidgeClassifierCV
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

# Each holds readings by input and then by sample.
Clips = list[NDArray[np.float32]]

TREES, BANDS, NEIGHBOURS = 200, 16, 5
# MiniRocket needs clips of one length. So large a share of the training clips is not cut.
UNCUT = 0.99


def forest(train: Clips, labels: NDArray, test: Clips) -> NDArray:
    """The answers of a random forest on moments, extremes and band energies."""
    model = RandomForestClassifier(TREES, class_weight="balanced", random_state=0)
    return model.fit(_summaries(train), labels).predict(_summaries(test))


def minirocket(train: Clips, labels: NDArray, test: Clips) -> NDArray:
    """The answers of a ridge classifier on MiniRocket's 9,996 features, as aeon sets it up."""
    seen, unseen = minirocket_features(train, test)
    ridge = RidgeClassifierCV(np.logspace(-3, 3, 10), class_weight="balanced")
    return make_pipeline(StandardScaler(with_mean=False), ridge).fit(seen, labels).predict(unseen)


def neighbour_distances(healthy: NDArray, test: NDArray) -> NDArray:
    """The mean distance of each row of features to the nearest healthy ones, once standardised."""
    scaler = StandardScaler().fit(healthy)
    index = NearestNeighbors(n_neighbors=NEIGHBOURS).fit(scaler.transform(healthy))
    return index.kneighbors(scaler.transform(test))[0].mean(1)


def _summaries(clips: Clips) -> NDArray:
    table = []
    for clip in clips:
        x = clip.T.astype(float)
        power = np.abs(np.fft.rfft(x - x.mean(0), max(256, len(x)), 0)) ** 2 / len(x)
        # Some bands are of one width, and some widen upwards.
        edges = np.geomspace(1, len(power), BANDS + 1)
        widening = (power[int(low) : math.ceil(high)] for low, high in pairwise(edges))
        parts = *np.array_split(power, BANDS), *widening
        bands = [np.log(band.mean(0) + 1e-12) for band in parts]
        moments = x.mean(0), x.std(0), x.min(0), x.max(0), stats.skew(x), stats.kurtosis(x)
        table.append(np.concatenate([*moments, *bands]))
    return np.nan_to_num(table)


def minirocket_features(train: Clips, test: Clips) -> tuple[NDArray, NDArray]:
    """The features of both lists of clips. Their biases come from the first, with no labels."""
    from aeon.transformations.collection.convolution_based import MiniRocket

    length = round(np.quantile([clip.shape[1] for clip in train], UNCUT))
    seen, unseen = (np.array([_resized(clip, length) for clip in part]) for part in (train, test))
    transform = MiniRocket(random_state=0).fit(seen)
    return transform.transform(seen), transform.transform(unseen)


def _resized(clip: NDArray, length: int) -> NDArray:
    """The clip cut to a length, or with its last reading held until then."""
    return np.pad(clip[:, :length], ((0, 0), (0, max(length - clip.shape[1], 0))), "edge")
