"""Models of scikit-learn, XGBoost, LightGBM and ONNX, each against its own library."""

import os
import pickle
import random
import sys
import tempfile
import time
import warnings
from functools import cache
from pathlib import Path

import lightgbm
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
import xgboost
from onnx import helper, numpy_helper
from skl2onnx import to_onnx
from sklearn import ensemble, linear_model, neural_network, preprocessing, svm, tree
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from test_lower import FLAT, LABELS, SENSORS, WINDOWED, balanced, labels_of, windows
from typer.testing import CliRunner

import lnn_hw
from lnn_hw.cli import app
from lnn_hw.errors import LnnError
from lnn_hw.flow.lower import lower, read_examples
from lnn_hw.flow.predict import predict
from lnn_hw.importers import convert
from lnn_hw.importers.integer import listing

pytestmark = pytest.mark.filterwarnings("ignore")
# The declared order of the labels is not the libraries' own.
INPUTS = "input a, b: -5 .. 5 step 0.1\ninput c: 1000 .. 1003 step 0.001\n"
RULES = INPUTS + "output y: r | p | unseen | q\n"
rng = np.random.default_rng(0)
X = rng.integers([-50, -50, 1_000_000], [51, 51, 1_003_001], (6000, 3)) / [10, 10, 1000]
VALUE = X[:, 0] * X[:, 1] / 8 + X[:, 2] - 1001.5 + rng.normal(0, 0.5, len(X))
CLASS = np.digitize(VALUE, [-0.7, 0.7])
NAME, TRAIN = np.array(list("pqr"))[CLASS], slice(500)


@pytest.fixture(autouse=True)
def fewer_decisions(monkeypatch):
    monkeypatch.setattr(convert, "MANY_DECISIONS", 10_000)


def xgb(kind=xgboost.XGBClassifier, **options):
    return kind(n_estimators=4, max_depth=3, n_jobs=1, **options)


def lgb(kind=lightgbm.LGBMClassifier, **options):
    return kind(n_estimators=4, num_leaves=7, n_jobs=1, verbose=-1, **options)


TREES = {
    "tree": tree.DecisionTreeClassifier(),
    "forest": ensemble.RandomForestClassifier(4),
    "extra trees": ensemble.ExtraTreesClassifier(3, max_depth=4),
    "bagging": ensemble.BaggingClassifier(n_estimators=3, max_features=2, max_samples=60),
    "adaboost": ensemble.AdaBoostClassifier(n_estimators=6),
    "boosting": ensemble.GradientBoostingClassifier(n_estimators=3),
    "histograms": ensemble.HistGradientBoostingClassifier(max_iter=3, max_leaf_nodes=6),
    "scaled xgboost": make_pipeline(preprocessing.StandardScaler(), xgb()),
    "xgboost": xgb(booster="dart", rate_drop=0.5),
    "lightgbm": make_pipeline(preprocessing.MinMaxScaler(), SelectKBest(k=2), lgb()),
}


def seeded(model):
    seeds = (key for key in model.get_params() if key.endswith("random_state"))
    return clone(model).set_params(**dict.fromkeys(seeds, 0))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [pytest.param(k, marks=[pytest.mark.slow] * (k == "forest")) for k in TREES]
)
def test_trees_give_their_own_label_on_every_row_and_so_do_their_printed_rules(name, tmp_path):
    numbered, two = "xgboost" in name, name in ("adaboost", "boosting", "scaled xgboost")
    y = CLASS > 0 if two else CLASS if numbered else NAME
    rules = INPUTS + "output y: bit\n" if two else INPUTS + LABELS if numbered else RULES
    model = seeded(TREES[name]).fit(X[TRAIN], y[TRAIN])
    wanted = model.predict(X)
    wanted = np.array(list("pqr"))[wanted] if numbered and not two else wanted
    section = lower(model, rules, X[TRAIN], out=tmp_path / "imported")
    assert section["float_difference"] == section["range_difference"] == 0
    lnn_hw.train(lnn_hw.explain(tmp_path / "imported"), out=tmp_path / "printed")
    for folder in ("imported", "printed"):
        assert (predict(tmp_path / folder, X)["y"] == wanted).all()


def test_a_split_keeps_its_own_comparison_and_threshold(tmp_path):
    x, rules = np.c_[[0.1, 0.2, 0.3, 0.4] * 9], "input x: 0 .. 1 step 0.05\noutput y: bit\n"
    for model, rule in ((xgb(), "x >= 0.3"), (tree.DecisionTreeClassifier(), "x > 0.25")):
        lower(model.fit(x, x[:, 0] > 0.25), rules, x, out=tmp_path)
        assert f"if {rule} then y" in lnn_hw.explain(tmp_path)
        on_the_edge = np.c_[[0.2, 0.25, 0.3]]
        assert predict(tmp_path, on_the_edge)["y"].tolist() == model.predict(on_the_edge).tolist()


@pytest.mark.slow
def test_the_boosters_themselves_lower_and_a_long_listing_is_kept_apart(tmp_path, monkeypatch):
    monkeypatch.setattr(listing.limits, "MAX_RULES", 20)
    table = pd.DataFrame(X[:, ::-1], columns=["c", "b", "a"])
    fitted = [model.fit(table[TRAIN], CLASS[TRAIN]) for model in (xgb(), lgb())]
    for model, booster in zip(fitted, (fitted[0].get_booster(), fitted[1].booster_), strict=True):
        lower(booster, INPUTS + LABELS, table[TRAIN], out=tmp_path)
        got, why = predict(tmp_path, table, why=True).T.to_numpy()
        assert {text.partition(": ")[0] for text in why} == {"the trees decide"}
        assert (got == np.array(list("pqr"))[model.predict(table)]).all()
        assert "They are in trees.rules" in lnn_hw.explain(tmp_path)
        assert (tmp_path / "trees.rules").read_text().count(" then y += ") > 20


def scaled(*steps):
    return make_pipeline(preprocessing.StandardScaler(), *steps)


OTHERS = {
    "logistic": scaled(PCA(2, whiten=True), linear_model.LogisticRegression()),
    "svm": make_pipeline(
        make_column_transformer((preprocessing.RobustScaler(), [2]), remainder="passthrough"),
        svm.LinearSVC(),
    ),
    "mlp": scaled(neural_network.MLPClassifier((8, 5), "tanh", solver="lbfgs", max_iter=30)),
    "rotated trees": scaled(PCA(), ensemble.RandomForestClassifier(3, max_depth=3)),
}


@pytest.mark.parametrize("name", OTHERS)
def test_pipelines_give_their_own_labels(name, tmp_path):
    model = seeded(OTHERS[name]).fit(X[TRAIN], NAME[TRAIN])
    lower(model, RULES, X[TRAIN], out=tmp_path)
    assert (predict(tmp_path, X)["y"] == model.predict(X)).mean() >= 0.995
    if name != "mlp":
        lnn_hw.train(lnn_hw.explain(tmp_path), out=tmp_path)
        assert (predict(tmp_path, X)["y"] == model.predict(X)).mean() >= 0.995


@pytest.mark.parametrize(
    "model",
    [
        ensemble.RandomForestRegressor(3, max_depth=4),
        xgb(xgboost.XGBRegressor),
        lgb(lightgbm.LGBMRegressor, boosting_type="rf", subsample=0.5, subsample_freq=1),
        linear_model.Ridge(),
    ],
    ids=lambda model: type(model).__name__,
)
def test_regressors_are_within_a_step_or_the_tolerance(model, tmp_path):
    model, linear = seeded(model).fit(X[TRAIN], VALUE[TRAIN]), hasattr(model, "alpha")
    lower(model, INPUTS + "output y: -8 .. 8 step 0.01\n", X[TRAIN], out=tmp_path / "imported")
    lnn_hw.train(lnn_hw.explain(tmp_path / "imported"), out=tmp_path / "printed")
    for folder in ("imported", "printed"):
        errors = predict(tmp_path / folder, X)["y"] - model.predict(X)
        assert np.abs(errors).max() <= (0.08 if linear else 0.01)


def test_a_model_reads_the_features_of_the_rule_file_and_obeys_its_interlocks(tmp_path):
    rules = f"""{INPUTS}output y: p | q | r
    every 2
    level = mean(a over 4)
    swing = max(b over 3) - min(b over 3)
    always if c > 1002.9 then y is p
    """
    table = pd.DataFrame(X, columns=list("abc")).assign(y=NAME)
    x, y = read_examples(rules, table)
    assert x["level"][5] == pytest.approx(X[8:12, 0].mean())
    model = ensemble.RandomForestClassifier(3, max_depth=3, random_state=0).fit(x.to_numpy(), y)
    section = lower(model, rules, table, test=table, out=tmp_path)
    assert section["reads"] == "level, swing"
    got, wanted = predict(tmp_path, table)["y"][1::2], model.predict(x.to_numpy())
    calm = (X[:, 2] <= 1002.9).reshape(-1, 2).all(1)
    assert (got == wanted)[calm].all()
    assert (got[X[1::2, 2] > 1002.9] == "p").all()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (scaled(GaussianNB()), r"Step 'gaussiannb' \(GaussianNB\) does not lower"),
        (make_pipeline(preprocessing.Normalizer(), lgb()), r"Step 'normalizer' \(Normalizer\)"),
        (lgb(linear_tree=True), "has linear leaves"),
        (xgb(xgboost.XGBRegressor, objective="count:poisson"), "objective count:poisson"),
        (linear_model.Ridge(), "gives a number, unlike 'y'"),
        (tree.DecisionTreeClassifier(), "has the classes 0, 1, 2, which are not labels"),
    ],
)
def test_what_cannot_lower_is_named(model, message, tmp_path):
    with pytest.raises(LnnError, match="not fitted"):
        lower(model, RULES, X, out=tmp_path)
    with pytest.raises(LnnError, match=message):
        lower(
            clone(model).fit(X[TRAIN], CLASS[TRAIN]), INPUTS + "output y: u | v\n", X, out=tmp_path
        )
    assert not list(tmp_path.iterdir())


def exported(module, shape, path, batch=None):
    names = {"input_names": ["x"], "dynamic_axes": None if batch else {"x": {0: "batch"}}}
    torch.onnx.export(module, (torch.zeros(batch or 1, *shape),), path, dynamo=False, **names)
    return path


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["rarer", "residual", "pooled", "greatest", "gru", "lstm in turns"]
)
def test_an_onnx_export_gives_the_labels_of_its_module(name, tmp_path):
    torch.manual_seed(3)
    make, shape, every = WINDOWED.get(name) or (FLAT[name], (3,), 1)
    readings = np.random.default_rng(1).uniform(-5, 5, (3000 * every, 3))
    ends, x = windows(readings, shape, every) if every > 1 else (slice(None), readings)
    module = balanced(make(), x)
    path = exported(module, shape, tmp_path / "m.onnx", {"pooled": 4}.get(name))
    lower(path, f"{SENSORS}{LABELS}every {every}\n", readings[:4000], out=tmp_path)
    assert (predict(tmp_path, readings)["y"][ends] == labels_of(module, x)).mean() >= 0.995


def keras_style():
    """Channels last, 1-D layers as 2-D ones, and the original GRU, as converters write them."""
    rng, node = np.random.default_rng(4), helper.make_node
    sizes = {"k": (3, 3, 1, 2), "w": (1, 9, 3), "r": (1, 9, 3), "b": (1, 18), "d": (3, 3)}
    weights = {name: rng.normal(0, 0.5, size).astype(np.float32) for name, size in sizes.items()}
    nodes = [
        node("Unsqueeze", ["x", "one"], ["wide"]),
        node("Transpose", ["wide"], ["first"], perm=[0, 3, 1, 2]),
        node("Conv", ["first", "k"], ["conv"], "conv1d", auto_pad="SAME_UPPER"),
        node("Clip", ["conv", "zero", "six"], ["relu6"], "activation"),
        node("Squeeze", ["relu6", "two"], ["narrow"]),
        node("Transpose", ["narrow"], ["steps"], perm=[2, 0, 1]),
        node("GRU", ["steps", "w", "r", "b"], ["", "h"], "gru", hidden_size=3),
        node("Squeeze", ["h", "nought"], ["state"]),
        node("MatMul", ["state", "d"], ["scores"], "dense"),
        node("Softmax", ["scores"], ["y"]),
    ]
    weights |= {"nought": [0], "one": [1], "two": [2], "zero": np.float32(0), "six": np.float32(6)}
    tensors = [numpy_helper.from_array(np.array(value), name) for name, value in weights.items()]
    x, y = (helper.make_tensor_value_info(k, 1, ["n", *s]) for k, s in (("x", (4, 3)), ("y", (3,))))
    graph = helper.make_graph(nodes, "keras", [x], [y], tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 15)], ir_version=8)


@pytest.mark.slow
def test_the_command_imports_a_file_whose_weights_lie_beside_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(keras_style(), "m.onnx", save_as_external_data=True, size_threshold=100)
    Path("m.rules").write_text(f"{SENSORS}{LABELS}every 4\n")
    x = np.random.default_rng(0).uniform(-5, 5, (4000, 3))
    pd.DataFrame(x, columns=list("abc")).to_csv("rows.csv", index=False)
    result = CliRunner().invoke(app, ["import", "m.onnx", "m.rules", "rows.csv", "--out", "own"])
    assert "It reads the last 4 samples of a, b, c, sample by sample." in result.output
    session = onnxruntime.InferenceSession("m.onnx")
    wanted = session.run(None, {"x": x.reshape(-1, 4, 3).astype(np.float32)})[0].argmax(1)
    assert len(set(wanted)) > 1
    assert (predict("own", x)["y"][3::4] == np.array(list("pqr"))[wanted]).mean() >= 0.995


@cache
def converted(name, two=False):
    model = seeded((TREES | OTHERS)[name]).fit(
        X[TRAIN], np.where(two & (CLASS > 0), "q", NAME)[TRAIN]
    )
    return model, to_onnx(model, X[:1].astype(np.float32))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "two"),
    [
        ("tree", False),
        ("extra trees", True),
        ("boosting", True),
        ("logistic", False),
        ("mlp", True),
    ],
)
def test_an_onnx_conversion_gives_the_labels_of_its_estimator(name, two, tmp_path):
    model, proto = converted(name, two)
    onnx.save(proto, tmp_path / "m.onnx")
    lower(tmp_path / "m.onnx", RULES, X[TRAIN], out=tmp_path)
    agreement = (predict(tmp_path, X)["y"] == model.predict(X)).mean()
    assert agreement >= (1 if name in TREES else 0.995)


def changed(op, *inputs):
    model = keras_style()
    model.graph.initializer.append(numpy_helper.from_array(np.array([10**6] * 4), "huge"))
    model.graph.node[3].CopyFrom(helper.make_node(op, ["conv", *inputs], ["relu6"], "my layer"))
    return model.SerializeToString()


def stored(count):
    model = keras_style()
    for k in range(count):
        model.graph.initializer.append(numpy_helper.from_array(np.zeros(10**6, np.int8), f"w{k}"))
    return model.SerializeToString()


def outside():
    model = keras_style()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "../weights")
    model.graph.initializer[0].ClearField("raw_data")
    return model.SerializeToString()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.onnx", lambda: changed("Sin"), r"m.onnx: layer 'my layer' \(Sin\) does not lower"),
        ("m.onnx", lambda: changed("Tile", "huge"), "layer 'my layer' .*The limits are"),
        ("m.onnx", lambda: keras_style().SerializeToString()[:-99], "no sound ONNX file"),
        ("m.onnx", lambda: stored(3), "2,097,152 stored values"),
        ("m.onnx", bytes, "no sound ONNX file"),
        ("m.onnx", outside, "no sound ONNX file"),
        ("m.pt", lambda: pickle.dumps({}), "a pickle can run any code"),
        ("large.onnx", bytes, "over the limit of 32 MB"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(name, content, message, tmp_path):
    (tmp_path / "weights").write_bytes(bytes(72))
    (path := tmp_path / "in" / name).parent.mkdir()
    path.write_bytes(content())
    if name == "large.onnx":
        os.truncate(path, 1 << 32)
    with pytest.raises(LnnError, match=message):
        lower(path, SENSORS + LABELS, X[:99] % 5, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_what_the_result_does_not_need_is_never_run(tmp_path):
    model = keras_style()
    model.graph.initializer.append(numpy_helper.from_array(np.array([-1]), "impossible"))
    model.graph.node.append(helper.make_node("ConstantOfShape", ["impossible"], ["unused"]))
    onnx.save(model, path := tmp_path / "m.onnx")
    assert lower(path, SENSORS + LABELS, X[:99] % 5, bits=6, out=tmp_path)["bits"] == 6


def mutated(model, rng):
    """The bytes of a model in which a few numbers, names, operations or bytes have changed."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    graph, odd = model.graph, [0, 1, -1, 2, 3, 7, -5, 1000, 2**20, 2**31, -(2**40), 2**62]
    for _ in range(rng.choice([1, 1, 2, 4])):
        node, other = rng.choice(graph.node), rng.choice(graph.node)
        tensors = [*graph.initializer, *(a.t for n in graph.node for a in n.attribute if a.t.dims)]
        match rng.randrange(8):
            case 0 | 1 if node.attribute:
                part = rng.choice(node.attribute)
                for values in filter(None, (part.ints, part.floats)):
                    values[rng.randrange(len(values))] = rng.choice(odd)
                if part.HasField("i"):
                    part.i = rng.choice(odd)
            case 2 | 3 if tensors:
                values = numpy_helper.to_array(part := rng.choice(tensors)).copy()
                if values.size and values.dtype.kind in "if":
                    floats = [np.nan, np.inf, 1e30, 1e-30] * (values.dtype.kind == "f")
                    values.flat[rng.randrange(values.size)] = np.array(
                        rng.choice(odd + floats)
                    ).astype(values.dtype)
                values = rng.choice([values, values, values.T, values[None], values.ravel()[1:]])
                part.CopyFrom(numpy_helper.from_array(values, part.name))
            case 4 if node.input:
                node.input[rng.randrange(len(node.input))] = rng.choice([*other.input, ""])
            case 5:
                node.op_type = rng.choice([other.op_type, "Relu", "Add", "Expand", "Pad", "Loop"])
            case 6:
                rng.choice(graph.input[0].type.tensor_type.shape.dim).dim_value = rng.choice(odd)
    content = bytearray(model.SerializeToString())
    for _ in range(rng.choice([0, 0, 0, 1, 3])):
        content[rng.randrange(len(content))] = rng.randrange(256)
    return content


def fuzz(folder, seeds):
    """Each mutated file must be refused with a message, or else import and run."""
    torch.manual_seed(0)
    models = [keras_style(), converted("boosting", True)[1], converted("logistic")[1]]
    for make, shape, _ in (
        WINDOWED["pooled"],
        WINDOWED["lstm in turns"],
        (FLAT["residual"], (3,), 1),
    ):
        models.append(onnx.load(exported(make().eval(), shape, folder / "m.onnx")))
    for seed in seeds:
        rng, x = random.Random(seed), X[:64]
        (folder / "m.onnx").write_bytes(mutated(rng.choice(models), rng))
        try:
            lower(folder / "m.onnx", f"{INPUTS}{LABELS}every 4\n", x, bits=6, out=folder)
        except LnnError:
            yield False
        else:
            yield len(predict(folder, x)) == len(x)


@pytest.mark.slow
def test_mutated_files_are_refused_or_run(tmp_path, monkeypatch):
    monkeypatch.setattr(convert, "DECISIONS", 16)
    assert 0 < sum(fuzz(tmp_path, range(40))) < 40


if __name__ == "__main__":
    # A longer run, under a memory cap: python tests/test_importers.py SECONDS [FIRST_SEED]
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    warnings.simplefilter("ignore")
    convert.DECISIONS, outcomes, slowest = 16, [], 0.0
    start, first = time.process_time(), int(sys.argv[2]) if sys.argv[2:] else 0
    with tempfile.TemporaryDirectory() as scratch:
        before = None
        try:
            for outcome in fuzz(Path(scratch), range(first, 10**9)):
                outcomes.append(outcome)
                now = time.process_time()
                slowest, before = max(slowest, now - (before or now)), now
                if now - start > float(sys.argv[1]):
                    break
        finally:
            memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
            print(f"{len(outcomes)} files from seed {first}, {sum(outcomes)} imported.")
            print(f"The slowest took {slowest:.1f} s, and the most memory was {memory} MB.")
