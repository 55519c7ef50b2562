"""Networks whose every weight and activation learns its bits in HGQ2, traced by alkaid."""

import math
import os
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from alkaid.converter import trace_model
from alkaid.trace import FVArray

from peer.dataset import HARDWARE, SOLVER, Classifier, Dataset, symbolic_inputs

# JAX compiles a training step, which makes it several times faster than PyTorch's.
os.environ.setdefault("KERAS_BACKEND", "jax")

import keras
from hgq.config import QuantizerConfig, QuantizerConfigScope
from hgq.layers import QDense, QDenseT
from hgq.utils import trace_minmax

# The layer, and the widths of the hidden ones.
SHAPES = ((QDense, ()), (QDense, (16,)), (QDense, (16, 8)), (QDenseT, ()))
# The price of a bit operation in the loss. It rises, and each step leaves one design.
BETAS = np.geomspace(3e-6, 3e-3, 13)
BATCH, FIRST_STEPS, STEPS, RATE = 256, 700, 210, 0.02
# Either flow may be the better for a network.
CARRY_CHAINS = (False, True)


def sweep(data: Dataset) -> list[Classifier]:
    """Each shape shrinks twice: without some training rows, which validate it, and with all."""
    found = []
    for shape in SHAPES:
        trials, finals = _shrink(data.validation(), *shape), _shrink(data, *shape)
        pairs = zip(list(trials), finals, strict=False)
        found += [replace(final, validation=trial.score) for trial, final in pairs]
    return found


def _shrink(data: Dataset, layer: type, hidden: tuple[int, ...]) -> Iterator[Classifier]:
    keras.utils.set_random_seed(0)
    # Inputs are standardised by a power of two and an offset in their top bits, at almost no cost.
    unit = 2.0 ** np.round(np.log2(np.maximum(data.codes.std(0), 1)))
    centre = np.round(data.codes.mean(0) / unit)
    rows = (data.codes / unit - centre).astype(np.float32)
    model = _network(data, layer, hidden)
    chances, rng = data.weights / data.weights.sum(), np.random.default_rng(0)
    for step, beta in enumerate(BETAS):
        for each in model.layers:
            each._beta.assign(beta)
        # Drawing rows by their class's weight is the same loss, with less noise for a rare class.
        for steps, rate in ((STEPS if step else FIRST_STEPS, RATE), (STEPS // 3, RATE / 8)):
            drawn = rng.choice(len(rows), steps * BATCH, p=chances)
            model.optimizer.learning_rate = rate
            model.fit(rows[drawn], data.labels[drawn], BATCH, shuffle=False, verbose=0)
        trace_minmax(model, rows, batch_size=len(rows))
        try:
            inputs, scores = _trace(model, data, unit, centre)
        except StopIteration:  # alkaid 0.8.2 fails once a layer has no weight left.
            return
        label = f"{layer.__name__} {'-'.join(map(str, hidden)) or 'linear'}, beta {beta:.1e}"
        yield Classifier.traced("HGQ2", label, math.nan, inputs, scores, data)


def _trace(
    model: keras.Model, data: Dataset, unit: np.ndarray, centre: np.ndarray
) -> tuple[FVArray, FVArray]:
    def solved(solver: dict) -> tuple[FVArray, FVArray]:
        inputs = symbolic_inputs(data, solver)
        return inputs, trace_model(model, HARDWARE, solver, inputs=inputs * (1 / unit) - centre)[1]

    try:
        return solved(SOLVER)
    except AssertionError:  # alkaid 0.8.2 fails to put some negated bits in a table.
        return solved({"binary_lut": False})


def _network(data: Dataset, layer: type, hidden: tuple[int, ...]) -> keras.Model:
    binary = data.classes == 2
    with QuantizerConfigScope(place=("weight", "bias", "table"), b0=6):
        # Rounding an input would take an adder.
        inputs = QuantizerConfig(place="datalane", round_mode="TRN", f0=3)
        layers = [keras.Input((len(data.widths),))]
        for width in hidden:
            layers.append(layer(width, activation="relu", iq_conf=inputs))
            inputs = QuantizerConfig(place="datalane", f0=3)
        model = keras.Sequential([*layers, layer(1 if binary else data.classes, iq_conf=inputs)])
    losses = keras.losses
    loss = losses.BinaryCrossentropy if binary else losses.SparseCategoricalCrossentropy
    model.compile(
        keras.optimizers.Adam(RATE), loss(from_logits=True), steps_per_execution=STEPS // 3
    )
    return model
