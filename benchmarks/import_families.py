"""Imports random models of each family at the default tolerance, and checks them on unseen rows.

    python benchmarks/import_families.py [FAMILY ...] [--count 100] [--first 0] [--work FOLDER]

The data are synthetic. An estimator has its library's default settings. A network has random layers
and its library's first weights, and only its last layer is fitted. Each import is compared with the
source's own library, which is called here and not through the importer. Keras's families need
`pip install tensorflow-cpu tf2onnx`.
With `--work` their files are kept, and later runs need no exporter.
"""

import argparse
import logging
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from sklearn import ensemble, linear_model, multiclass, neural_network, svm
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import lnn_hw

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import exports

TOLERANCE, STEP = 0.005, 0.001
TRAINING, UNSEEN = 400, 4000
# A label is beyond the tolerance if a share of just that would give its count this rarely.
CHANCE = 1e-4


class Task(NamedTuple):
    """Examples are rows, or windows whose channels come last. The first `TRAINING` are seen."""

    rules: str
    x: np.ndarray
    y: np.ndarray

    @property
    def seen(self) -> tuple[np.ndarray, np.ndarray]:
        return self.x[:TRAINING], self.y[:TRAINING]


def task_of(seed: int, windows: bool, outliers: bool = False) -> Task:
    """Overlapping clusters, on readings of differing scales and offsets."""
    rng = np.random.default_rng(seed)
    labels, channels = int(rng.integers(2, 6)), int(rng.integers(2, 5 if windows else 13))
    shape = (int(rng.choice([8, 12, 16])), channels) if windows else (channels,)
    y = rng.integers(labels, size=TRAINING + UNSEEN)
    centres = rng.normal(0, 1, (labels, channels)).reshape(labels, *[1] * windows, channels)
    x = centres[y] + rng.normal(0, 1, (len(y), *shape))
    x = x * rng.uniform(0.3, 3, channels) + rng.normal(0, 1, channels)
    x = (x / STEP).round() * STEP
    reach = np.abs(x).reshape(-1, channels).max(0).astype(int) + 1
    lines = [f"input x{k}: {-end} .. {end} step {STEP}" for k, end in enumerate(reach)]
    lines.append("output y: " + " | ".join(["-1", "1"] if outliers else map(str, range(labels))))
    return Task("\n".join([*lines, *[f"every {shape[0]}"] * windows]) + "\n", x, y)


def last_layer(hidden: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights and biases of a softmax layer that suits some hidden values."""
    fitted = linear_model.LogisticRegression().fit(hidden, y)
    weights, biases = fitted.coef_.T, fitted.intercept_
    if len(biases) == 1:
        return weights * [-0.5, 0.5], biases * [-0.5, 0.5]
    return weights, biases


def keras_network(task: Task, seed: int, recurrent: bool) -> Any:
    import keras
    from keras import layers

    keras.backend.clear_session(free_memory=False)
    keras.utils.set_random_seed(seed)
    rng = np.random.default_rng(seed)
    width, activation = int(rng.integers(4, 17)), str(rng.choice(["relu", "relu", "tanh"]))
    if task.x.ndim == 2:
        parts = [layers.Dense(2 * width, activation), layers.Dense(width, activation)]
    elif recurrent:
        parts = [[layers.GRU, layers.LSTM, layers.SimpleRNN][rng.integers(3)](width)]
    else:
        parts = [layers.Conv1D(width, 3, padding=str(rng.choice(["valid", "same"])))]
        parts += [layers.BatchNormalization(), layers.Activation(activation), layers.MaxPooling1D()]
        parts.append([layers.Flatten, layers.GlobalAveragePooling1D][rng.integers(2)]())
    x, y = task.seen
    # TensorFlow Lite's converter needs a fixed batch for a recurrent layer.
    first = keras.Input(x.shape[1:], batch_size=1 if recurrent else None)
    hidden = x.astype(np.float32)
    for part in parts:
        hidden = part(hidden)
    last = layers.Dense(y.max() + 1, "softmax")
    model = keras.Sequential([first, *parts, last])
    last.set_weights(last_layer(keras.ops.convert_to_numpy(hidden), y))
    model(x[:1])
    return model


def torch_network(task: Task, seed: int, recurrent: bool) -> Any:
    import torch
    from torch import nn

    class Network(nn.Module):
        def forward(self, x: torch.Tensor) -> torch.Tensor:
            if recurrent:
                return self.last(self.body(x)[0][:, -1])
            return self.last(self.body(x.transpose(1, -1)))

    torch.manual_seed(seed)
    rng, (x, y), module = np.random.default_rng(seed), task.seen, Network()
    width, activation = int(rng.integers(4, 17)), [nn.ReLU, nn.ReLU, nn.Tanh][rng.integers(3)]
    if x.ndim == 2:
        parts = nn.Linear(x.shape[-1], 2 * width), activation(), nn.Linear(2 * width, width)
        module.body = nn.Sequential(*parts, activation())
    elif recurrent:
        module.body = [nn.GRU, nn.LSTM][rng.integers(2)](x.shape[-1], width, batch_first=True)
    else:
        parts = nn.Conv1d(x.shape[-1], width, 3), nn.BatchNorm1d(width), activation()
        pool = [nn.MaxPool1d(2), nn.AdaptiveAvgPool1d(1)][rng.integers(2)]
        module.body = nn.Sequential(*parts, pool, nn.Flatten())
    module.last = nn.Identity()
    weights, biases = last_layer(module.eval()(torch.tensor(x).float()).detach().numpy(), y)
    module.last = nn.Linear(*weights.shape)
    module.last.weight.data = torch.tensor(weights.T).float().contiguous()
    module.last.bias.data = torch.tensor(biases).float()
    return module.eval()


# A task, a model or its file, and the labels that the model gives the task's examples.
Case = tuple[Task, Any, np.ndarray]


def estimator(make: Callable[[], Any], seed: int, _: Path) -> Case:
    """Every second one is behind a scaler."""
    model = make()
    task = task_of(seed, False, isinstance(model, svm.OneClassSVM))
    if "random_state" in model.get_params():
        model.set_params(random_state=seed)
    model = make_pipeline(StandardScaler(), model) if seed % 2 else model
    return task, model.fit(*task.seen), model.predict(task.x)


def exported(name: str, kinds: int, seed: int, work: Path) -> Case:
    """The networks are dense, convolutional and, with three `kinds`, recurrent by turns."""
    task, recurrent = task_of(seed, seed % kinds > 0), seed % kinds == 2
    x = task.seen[0]
    if not (path := work / f"{seed}.{name}").exists():
        if name == "torch.onnx":
            exports.save_torch(torch_network(task, seed, recurrent), x[:1], path)
        elif name == "quantised.onnx":
            kind = ["QDQ", "QOperator"][seed // 2 % 2]
            exports.save_quantised(torch_network(task, seed, recurrent), x, path, kind)
        else:
            exports.save_keras(keras_network(task, seed, recurrent), x, path)
    return task, path, exports.scores_of(path, task.x).argmax(1)


def xgboost() -> Any:
    from xgboost import XGBClassifier

    return XGBClassifier(n_jobs=1)


def lightgbm() -> Any:
    from lightgbm import LGBMClassifier

    return LGBMClassifier(n_jobs=1, verbose=-1)


ESTIMATORS = {
    "mlp": neural_network.MLPClassifier,
    "linear-svm": partial(svm.SVC, kernel="linear"),
    "rbf-svm": svm.SVC,
    "one-class-svm": svm.OneClassSVM,
    "one-vs-rest": lambda: multiclass.OneVsRestClassifier(linear_model.LogisticRegression()),
    "forest": ensemble.RandomForestClassifier,
    "xgboost": xgboost,
    "lightgbm": lightgbm,
}
FAMILIES: dict[str, Callable[[int, Path], Case]] = {
    **{name: partial(estimator, make) for name, make in ESTIMATORS.items()},
    "keras": partial(exported, "keras", 3),
    "keras-onnx": partial(exported, "keras.onnx", 3),
    "tflite-float": partial(exported, "float.tflite", 3),
    "tflite-int8": partial(exported, "int8.tflite", 2),
    "torch-onnx": partial(exported, "torch.onnx", 3),
    "quantised-onnx": partial(exported, "quantised.onnx", 2),
}


def label_differences(got: np.ndarray, wanted: np.ndarray) -> list[tuple[int, int]]:
    """For each label, how many of how many decisions for it are lost, and how many are added."""
    sides = [side == label for label in np.unique([got, wanted]) for side in (got, wanted)]
    return [(int((got != wanted)[side].sum()), int(side.sum())) for side in sides if side.any()]


def measure(family: str, seeds: range, work: Path) -> bool:
    refused, beyond, bits, shares, seconds = 0, 0, [], [], []
    for seed in seeds:
        task, model, wanted = FAMILIES[family](seed, work)
        rows, unseen = (x.reshape(-1, x.shape[-1]) for x in np.split(task.x, [TRAINING]))
        start = time.process_time()
        try:
            section = lnn_hw.lower(model, task.rules, rows, out=work / "imported")
        except lnn_hw.LnnError as error:
            refused += 1
            print(f"{family}, seed {seed}: {error}", flush=True)
            continue
        seconds.append(time.process_time() - start)
        every = len(unseen) // UNSEEN
        got = lnn_hw.predict(work / "imported", unseen)["y"][every - 1 :: every].to_numpy(int)
        found = label_differences(got, wanted[TRAINING:])
        count, total = min(found, key=lambda k: stats.binom.sf(k[0] - 1, k[1], TOLERANCE))
        stated = max(section["float_difference"], section["range_difference"])
        if stats.binom.sf(count - 1, total, TOLERANCE) < CHANCE or stated > TOLERANCE:
            beyond += 1
            print(f"{family}, seed {seed}: {count} of {total} differ, and it states {stated:.2%}")
        bits.append(section["bits"])
        shares.append((got != wanted[TRAINING:]).mean())
    print(
        f"{family}: {len(seeds)} models, {refused} refused, {beyond} beyond the tolerance. Of all "
        f"unseen decisions {np.mean(shares):.3%} differ, and of one model's "
        f"{max(shares, default=0):.2%}. "
        f"Medians: {np.median(bits):.0f} bits, {np.median(seconds):.1f} s.",
        flush=True,
    )
    return not refused + beyond


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("families", nargs="*", metavar="FAMILY", help=", ".join(FAMILIES))
    parser.add_argument("--count", type=int, default=100, help="the models of each family")
    parser.add_argument("--first", type=int, default=0, help="the seed of the first")
    parser.add_argument("--work", type=Path, help="keep the exported files here")
    args = parser.parse_args()
    if unknown := set(args.families) - set(FAMILIES):
        parser.error(f"there is no family called {unknown.pop()}")
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        (work := args.work or Path(scratch)).mkdir(parents=True, exist_ok=True)
        seeds = range(args.first, args.first + args.count)
        passed = [measure(family, seeds, work) for family in args.families or FAMILIES]
    raise SystemExit(not all(passed))


if __name__ == "__main__":
    main()
