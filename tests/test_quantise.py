"""The one rounding and the one search for bits, and what trained networks lose to integers."""

import numpy as np
import pandas as pd
import pytest
import torch

from lnn_hw.flow.train import train
from lnn_hw.learn.learners.dense.pruning import without_outliers
from lnn_hw.model.quantise import Ladder, cheapest, fewest_bits, gptq_factors, round_with_feedback
from lnn_hw.nn.dense import Dense, chain
from lnn_hw.nn.quantised import Precision, QuantisedDense


@pytest.mark.parametrize("seed", range(5))
def test_error_feedback_is_least_squares_on_the_later_weights_and_beats_plain_rounding(seed):
    rng = np.random.default_rng(seed)
    x = (rng.normal(size=(400, 3)) @ rng.normal(size=(3, 12))) + 0.1 * rng.normal(size=(400, 12))
    weights, factors = rng.normal(0, 5, (30, 12)), gptq_factors(x.T @ x)

    first = round_with_feedback(weights, factors, lambda k, w: w.copy() if k else w.round())
    left = x @ weights.T - np.outer(x[:, 0], weights[:, 0].round())
    assert first[:, 1:] == pytest.approx(np.linalg.lstsq(x[:, 1:], left)[0].T)

    whole = round_with_feedback(weights, factors, lambda _, w: w.round())
    assert (whole == whole.round()).all()
    fed, plain = (
        np.square(x @ (rounded - weights).T).mean() for rounded in (whole, weights.round())
    )
    assert fed < 0.7 * plain


def test_the_fewest_bits_are_found_in_few_trials():
    for needed in range(20):
        tried = []
        found = fewest_bits(range(2, 18), lambda k, n=needed, t=tried: t.append(k) or k >= n)
        assert found == min(max(needed, 2), 17) and len(tried) <= 4 and 17 not in tried


def test_ladders_take_turns_within_their_strides_and_the_limit_on_trials():
    tried = []
    ladders = [
        Ladder(range(1, 30), lambda state, a: (a, state[1]), stride=2),
        Ladder(range(1, 8), lambda state, b: (state[0], b)),
    ]
    assert cheapest((0, 0), ladders, lambda s: tried.append(s) or sum(s) <= 9) == (4, 5)
    assert tried[:4] == [(2, 0), (2, 4), (4, 4), (4, 6)]
    assert cheapest((0, 0), ladders, lambda _: True, max_trials=3) == (4, 4)
    assert cheapest((0, 0), ladders, lambda _: False) == (0, 0)


def test_a_heavy_tailed_input_leaves_the_other_weights_their_bits():
    x = torch.randn(1, 2000, 3, generator=torch.Generator().manual_seed(0))
    x[..., 0] /= 200
    x[0, :5, 0] = 20
    x[..., 2] = (x[..., 2] > 2.5).float()
    sample, spreads = without_outliers(x, np.arange(2000))
    assert spreads[0, 0] < 0.01 and spreads[0, 1:].tolist() == [1, 1]
    assert sample[..., 0].max() < 0.05 and torch.equal(sample[..., 1:], x[..., 1:])
    dense = Dense((), chain([0, 0, 0], (), 1)[None])
    dense.weight.data[0, :, 0] = torch.tensor([200, 0.7, -0.4])
    small = QuantisedDense(dense, torch.ones(1, 3), Precision(6), spreads)
    assert small.weights().detach() == pytest.approx(dense.weight.detach(), rel=0.1)


def ratios(count, seed):
    """Synthetic: two rare labels, and two ratios of which a few are huge."""
    rng = np.random.default_rng(seed)
    y = rng.choice(3, count, p=[0.92, 0.03, 0.05])
    a = np.exp(rng.normal(0, 0.15, count)) * np.array([1, 0.75, 1])[y]
    b = np.exp(rng.normal(0, 0.3, count)) * np.array([1, 1, 2])[y]
    for ratio in (a, b):
        ratio *= np.where(rng.random(count) < 0.02, 1 + 10 * rng.pareto(1, count), 1)
    table = {"a": a.clip(0, 255), "b": b.clip(0, 255), "c": rng.normal(y == 2).clip(-5, 5)}
    return pd.DataFrame(table).assign(y=np.array(list("NSV"))[y])


@pytest.mark.slow
def test_integers_keep_the_score_of_rare_labels_on_heavy_tailed_ratios(tmp_path):
    rules = "input a, b: 0 .. 255 step 0.004\ninput c: -5 .. 5\noutput y: N | S | V\n"
    section = train(rules, ratios(3000, 0), test=ratios(30_000, 1), network="plain", out=tmp_path)
    assert section["neurons"] and section["float_score"] > 0.7
    assert section["float_score"] - section["test_score"] < 0.01
    assert section["float_agreement"] > 0.96
