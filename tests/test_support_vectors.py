"""Support vector machines, wrappers of classes and decayed weights, against scikit-learn."""

import numpy as np
import onnx
import pytest
from skl2onnx import to_onnx
from sklearn import linear_model, multiclass, neural_network, svm

from lnn_hw.errors import LnnError
from lnn_hw.flow.lower import lower
from lnn_hw.flow.predict import predict
from lnn_hw.importers import convert

pytestmark = pytest.mark.filterwarnings("ignore")
INPUTS = "input a, b, c: -5 .. 5 step 0.001\n"
RULES = INPUTS + "output y: r | p | q\n"
X = np.random.default_rng(0).integers(-5000, 5001, (2000, 3)) / 1000
Y, TRAIN = np.array(list("pqr"))[X.argmax(1)], slice(60)
MODELS = {
    "linear": svm.SVC(kernel="linear"),
    "rbf": svm.SVC(),
    "polynomial": svm.NuSVC(kernel="poly"),
    "one-vs-rest": multiclass.OneVsRestClassifier(linear_model.LogisticRegression()),
    "one-vs-one": multiclass.OneVsOneClassifier(svm.LinearSVC()),
}


@pytest.fixture(autouse=True)
def fewer_decisions(monkeypatch):
    monkeypatch.setattr(convert, "MANY_DECISIONS", 1000)
    monkeypatch.setattr(convert, "DECISIONS", 1000)


def as_given(model, exported, folder):
    if not exported:
        return model
    onnx.save(to_onnx(model, X[:1].astype(np.float32)), folder / "m.onnx")
    return folder / "m.onnx"


@pytest.mark.parametrize(("name", "exported"), [*((name, False) for name in MODELS), ("rbf", True)])
def test_a_classifier_gives_its_own_labels(name, exported, tmp_path):
    model = MODELS[name].fit(X[TRAIN], Y[TRAIN])
    lower(as_given(model, exported, tmp_path), RULES, X[TRAIN], bits=16, out=tmp_path)
    assert (predict(tmp_path, X)["y"] != model.predict(X)).mean() <= 0.002


@pytest.mark.parametrize(
    ("labels", "outlier", "exported"),
    [("-1 | 1", "-1", False), ("normal | odd", "odd", True), ("fault | ok", "fault", False)],
)
def test_a_one_class_machine_flags_its_own_outliers(labels, outlier, exported, tmp_path):
    model, rules = svm.OneClassSVM().fit(X[TRAIN]), f"{INPUTS}output y: {labels}\n"
    section = lower(as_given(model, exported, tmp_path), rules, X[TRAIN], bits=16, out=tmp_path)
    flagged = predict(tmp_path, X)["y"].astype(str) == outlier
    assert (flagged != (model.predict(X) == -1)).mean() <= 0.002
    assert section["float_difference"] == 0
    assert any("right on the boundary" in note for note in section["notes"])


def test_a_kernel_of_your_own_is_refused(tmp_path):
    for kernel in (lambda a, b: a @ b.T, "precomputed"):
        model = svm.SVC(kernel=kernel).fit(X[TRAIN] @ X[TRAIN].T, Y[TRAIN])
        with pytest.raises(LnnError, match="with a kernel of your own"):
            lower(model, RULES, X[TRAIN], out=tmp_path)


def test_a_neuron_that_has_decayed_costs_nothing(tmp_path):
    model = neural_network.MLPClassifier(6, solver="lbfgs", max_iter=20, random_state=0)
    model.fit(X[TRAIN], Y[TRAIN])
    for part in (model.coefs_[0][:, 0], model.intercepts_[0][:1], model.coefs_[1][0]):
        part *= 1e-20
    section = lower(model, RULES, X[TRAIN], bits=14, out=tmp_path)
    assert section["neurons"] == 5
    assert (predict(tmp_path, X)["y"] != model.predict(X)).mean() <= 0.002
