"""XGBoost, trained by qxgb with its leaves rounded, and traced by alkaid."""

import random
from collections.abc import Iterator
from itertools import product
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from alkaid.converter import trace_model
from qxgb import QXGBClassifier
from scipy.special import softmax
from xgboost import Booster, DMatrix

from peer.dataset import HARDWARE, SOLVER, Classifier, Dataset, decide, symbolic_inputs
from peer.pareto import front

INPUT_BITS = (4, 5, 6, 7, 8, 10)
DEPTHS = (1, 2, 3, 4, 6, 8)
# The least gain of a split, for each training row.
GAMMAS = (0.0001, 0.0003, 0.001, 0.003, 0.01)
# The learning rate, and the steps into which a unit of a leaf is divided.
STEPS = ((1.0, 1), (1.0, 2), (0.7, 2), (0.5, 2), (0.5, 4), (0.3, 4))
ROUNDS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
AXES = INPUT_BITS, DEPTHS, GAMMAS, STEPS
# Some settings are drawn at random. Each of the rest is next to one that has done well.
DRAWN, TRIALS = 50, 150
# A setting has done well if it is the smallest for a score that is this close to the best.
NEAR = 0.04
# One that validates this far below the best could reach no level that is compared.
FAR = 0.06
# More than this would not fit a UP5K.
MOST_SPLITS = 700
# A split takes about as many cells as so many more bits of its input would add. A booster is
# traced unless one that validates as well is smaller, by that rough measure, by this ratio.
SPLIT_BITS, DOUBT = 6, 1.2
# No leaf is lower than this.
FLOOR = -4
# A carry chain for each comparison makes trees two to three times as large.
CARRY_CHAINS = (False,)


class _Trial(NamedTuple):
    """The first `rounds` of a setting, with their `score` on held-out training rows."""

    setting: tuple
    rounds: int
    size: int
    score: float


def sweep(data: Dataset) -> list[Classifier]:
    """Searches on held-out training rows, and grows the best settings again on all of them."""
    rng, search, tried = random.Random(0), _Search(data.validation()), dict[tuple, list[_Trial]]()
    for setting in rng.sample(list(product(*AXES)), DRAWN):
        tried[setting] = list(search.trials(setting))
    while len(tried) < TRIALS:
        good = sorted({trial.setting for trial in _contenders(tried, NEAR)})
        untried = [near for setting in good for near in _neighbours(setting) if near not in tried]
        if not untried:
            break
        setting = rng.choice(untried)
        tried[setting] = list(search.trials(setting))
    return [_traced(trial, data) for trial in _contenders(tried, FAR)]


def _contenders(tried: dict[tuple, list[_Trial]], within: float) -> list[_Trial]:
    """The trials `within` some score of the best that may be the smallest for their score."""
    trials = [trial for each in tried.values() for trial in each]
    smallest = front(trials, attrgetter("size"), attrgetter("score"))
    distinct = {(trial.size, trial.score): trial for trial in trials}.values()
    return [
        trial
        for trial in distinct
        if trial.score >= smallest[-1].score - within
        and trial.size <= DOUBT * next(t.size for t in smallest if t.score >= trial.score)
    ]


def _neighbours(setting: tuple) -> Iterator[tuple]:
    for k, axis in enumerate(AXES):
        at = axis.index(setting[k])
        yield from ((*setting[:k], x, *setting[k + 1 :]) for x in axis[max(0, at - 1) : at + 2])


def _dropped_bits(data: Dataset, bits: int) -> np.ndarray:
    return np.maximum(0, np.array(data.widths) - bits)


class _Search:
    """Boosts as qxgb does, but rounds each tree's results in place of rewriting its leaves.

    That gives the same scores several times faster.
    """

    def __init__(self, data: Dataset) -> None:
        self.data, self.weights = data, data.weights[:, None].astype(np.float32)
        self.wanted = np.eye(data.classes, dtype=np.float32)[data.labels]
        self.tables = {}
        for bits in INPUT_BITS:
            codes = np.vstack([data.codes, data.test_codes]) >> _dropped_bits(data, bits)
            train = DMatrix(codes[: len(data.codes)], data.labels, weight=data.weights, nthread=1)
            self.tables[bits] = train, codes.astype(np.float32)

    def trials(self, setting: tuple) -> Iterator[_Trial]:
        bits, depth, gamma, (rate, scale) = setting
        data, count, (train, codes) = self.data, len(self.wanted), self.tables[bits]
        # The two trees of two classes mirror each other, so one will do.
        trees = data.classes if data.classes > 2 else 1
        options = {"max_depth": depth, "gamma": gamma * count, "eta": rate, "max_bin": 1 << bits}
        booster = Booster(options | {"num_class": trees, "base_score": 0, "nthread": 1}, [train])
        scores, before = np.zeros((data.classes, len(codes)), np.float32).T, 0
        for done in range(ROUNDS[-1]):
            shares = softmax(scores[:count], axis=1)
            slopes, curvatures = shares - self.wanted, 2 * shares * (1 - shares)
            grad, hess = (self.weights * each[:, -trees:] for each in (slopes, curvatures))
            booster.boost(train, done, grad=grad, hess=hess)
            last = done, done + 1
            leaves = booster.inplace_predict(codes, iteration_range=last, predict_type="margin")
            leaves = leaves if trees > 1 else np.c_[-leaves, leaves]
            scores += np.maximum(np.round(leaves * scale) / scale, FLOOR)
            if done + 1 in ROUNDS:
                splits = int(sum(booster.get_score().values()))
                if splits == before or splits > MOST_SPLITS:
                    return
                before, score = splits, data.score(decide(scores[count:]))
                yield _Trial(setting, done + 1, splits * (SPLIT_BITS + bits), score)


def _traced(trial: _Trial, data: Dataset) -> Classifier:
    bits, depth, gamma, (rate, scale) = trial.setting
    label = (
        f"{trial.rounds} rounds, depth {depth}, {bits} bits, gamma {gamma}, steps {rate}/{scale}"
    )
    model = QXGBClassifier(
        scale=scale,
        bias=FLOOR,
        n_estimators=trial.rounds,
        objective="multi:softmax",
        num_class=data.classes,
        max_depth=depth,
        gamma=gamma * len(data.codes),
        learning_rate=rate,
        max_bin=1 << bits,
        n_jobs=1,
    )
    dropped = _dropped_bits(data, bits)
    model.fit(data.codes >> dropped, data.labels, sample_weight=data.weights, verbose=False)
    booster, inputs = model.ibooster(), symbolic_inputs(data)
    coarse = (inputs * 2.0**-dropped).quantize(0, np.array(data.widths) - dropped, 0)
    _, scores = trace_model(booster, HARDWARE, SOLVER, inputs=coarse, mode="mux")
    found = Classifier.traced("XGBoost", label, trial.score, inputs, scores, data)
    margins = booster.predict(DMatrix(data.test_codes >> dropped), output_margin=True)
    if found.score != data.score(decide(margins)):
        raise SystemExit(f"alkaid's circuit for {label} does not decide as the booster does.")
    return found
