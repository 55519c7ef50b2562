"""Small Keras networks of the kinds that people train on sensors, with random weights."""

import keras
import numpy as np
from keras import layers

WINDOW = 8
RULES = f"input a, b, c: -5 .. 5 step 0.001\noutput y: p | q | r\nevery {WINDOW}\n"


def windows(count, seed=0):
    return np.random.default_rng(seed).integers(-5000, 5001, (count, WINDOW, 3)) / 1000


def chain(*parts):
    def network(x):
        for part in parts:
            x = part(x)
        return x

    return network


def adapted():
    layer = layers.Normalization()
    layer.adapt(windows(20) * [1, 2, 3] + [1, 0, -1])
    return layer


def residual(x):
    x = layers.Conv1D(4, 2, padding="causal", dilation_rate=2, activation="relu")(x)
    x = layers.Add()([x, layers.LeakyReLU(0.1)(layers.Conv1D(4, 1)(x))])
    pools = layers.GlobalMaxPooling1D()(x), layers.GlobalAveragePooling1D()(x)
    return layers.Concatenate()(pools)


# Each makes the hidden layers anew.
NETWORKS = {
    "dense": lambda: chain(
        adapted(),
        layers.Flatten(),
        layers.Dense(8, "relu"),
        layers.BatchNormalization(),
        layers.Dropout(0.3),
        layers.Dense(5, "tanh"),
    ),
    # Dynamic quantisation leaves a layer of under 1,024 weights as it is.
    "wide": lambda: chain(layers.Flatten(), layers.Dense(48, "relu")),
    "convolution": lambda: chain(
        layers.Conv1D(4, 4, padding="same"),
        layers.BatchNormalization(),
        layers.ReLU(6),
        layers.MaxPooling1D(3, 2, padding="same"),
        layers.SeparableConv1D(4, 2, depth_multiplier=2, activation="relu"),
        layers.GlobalAveragePooling1D(),
    ),
    "image": lambda: chain(
        layers.Reshape((WINDOW, 3, 1)),
        layers.Conv2D(3, (4, 3), padding="same", activation="relu"),
        layers.MaxPooling2D((2, 3)),
        layers.DepthwiseConv2D((2, 1), activation="sigmoid"),
        layers.AveragePooling2D((2, 1), padding="same"),
        layers.Flatten(),
    ),
    "residual": lambda: residual,
    "gru": lambda: layers.GRU(4, dropout=0.2),
    "gru reset first": lambda: layers.GRU(3, reset_after=False, go_backwards=True),
    "lstm": lambda: chain(layers.Conv1D(3, 3, activation="relu"), layers.LSTM(3)),
    "two rnns": lambda: chain(
        layers.Rescaling(0.2), layers.SimpleRNN(3, return_sequences=True), layers.SimpleRNN(3)
    ),
    "both ways": lambda: layers.Bidirectional(layers.GRU(2)),
}
RECURRENT = {"gru", "gru reset first", "lstm", "two rnns", "both ways"}


def network(name, batch=None):
    """No bias or statistic has its neutral first value, and the last bias lets every label win."""
    keras.utils.set_random_seed(0)
    rng, first, last = np.random.default_rng(0), keras.Input((WINDOW, 3), batch), layers.Dense(3)
    scores = last(NETWORKS[name]()(first))
    logits = keras.Model(first, scores)
    for weight in logits.weights:
        if "kernel" not in weight.name and weight.dtype == "float32":
            weight.assign(weight + rng.uniform(-0.4, 0.4, weight.shape).astype(np.float32))
    for layer in logits.layers:
        if isinstance(layer, layers.Normalization):
            layer.finalize_state()
    x = windows(200).astype(np.float32)
    last.bias.assign(last.bias - logits.predict_on_batch(x).mean(0))
    model = keras.Model(first, layers.Softmax()(scores))
    # An exporter refuses a model that has never been called.
    model(x[:1])
    return model
