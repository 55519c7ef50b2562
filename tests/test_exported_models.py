"""Files of Keras, TensorFlow Lite and ONNX's exporters, each against its own runtime."""

import io
import json
import sys
import zipfile

import exports
import keras
import keras_models
import numpy as np
import pytest
import tflite_files
import torch
import torch_models
from keras import layers
from keras_models import RULES, WINDOW
from torch import nn

from lnn_hw.errors import LnnError
from lnn_hw.flow.folder import Folder
from lnn_hw.flow.lower import lower
from lnn_hw.flow.predict import predict
from lnn_hw.importers import convert
from lnn_hw.importers.frontends import keras_file
from lnn_hw.model.units.recurrent import GatedCell

pytestmark = pytest.mark.filterwarnings("ignore")
SEEN, UNSEEN = keras_models.windows(100), keras_models.windows(1000, seed=1)


@pytest.fixture(autouse=True)
def fewer_decisions(monkeypatch):
    monkeypatch.setattr(convert, "DECISIONS", 600)


def imported(model, folder, scores=None, bits=16):
    """The model of an import, once it has given the source's labels on unseen windows."""
    lower(model, RULES, SEEN.reshape(-1, 3), bits=bits, out=folder)
    scores = exports.scores_of(model, UNSEEN) if scores is None else scores
    wanted = np.array(list("pqr"))[scores.argmax(1)]
    assert np.unique(wanted, return_counts=True)[1].max() < 0.9 * len(wanted)
    got = predict(folder, UNSEEN.reshape(-1, 3))["y"][WINDOW - 1 :: WINDOW]
    assert (got != wanted).mean() <= 0.003
    return Folder(folder).model


def cells_of(model):
    return [unit for unit in model.units if isinstance(unit, GatedCell)]


def refusal(model, folder):
    with pytest.raises(LnnError) as caught:
        lower(model, RULES, SEEN.reshape(-1, 3), out=folder / "out")
    assert not (folder / "out").exists()
    return str(caught.value)


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(keras_models.NETWORKS.keys() - {"wide", "both ways"}))
def test_a_keras_file_gives_its_own_labels(name, tmp_path):
    (model := keras_models.network(name)).save(path := tmp_path / "m.keras")
    found = imported(path, tmp_path, model.predict_on_batch(UNSEEN))
    # A recurrent layer becomes a cell, and is not written out step by step.
    assert bool(cells_of(found)) == (name in keras_models.RECURRENT)


def with_lambda():
    keras.utils.set_random_seed(0)
    custom = layers.Lambda(lambda x: keras.ops.abs(x[:, ::2]) - 2.5)
    return keras.Sequential([keras.Input((WINDOW, 3)), custom, layers.Flatten(), layers.Dense(3)])


def test_code_of_your_own_lowers_from_a_model_and_never_from_a_file(tmp_path):
    (model := with_lambda()).save(path := tmp_path / "m.keras")
    assert "(Lambda) needs code of your own" in refusal(path, tmp_path)
    imported(model, tmp_path, model.predict_on_batch(UNSEEN))


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (lambda: layers.LayerNormalization(name="mine"), "'mine' (LayerNormalization) does not"),
        (lambda: layers.Dense(3, "mish"), "with the activation mish"),
        (lambda: layers.GRU(3, stateful=True), "while it is stateful"),
    ],
)
def test_a_keras_layer_that_cannot_lower_is_named(layer, message, tmp_path):
    model = keras.Sequential([keras.Input((WINDOW, 3), 1), layer()])
    model.save(path := tmp_path / "m.keras")
    assert message in refusal(model, tmp_path)
    assert message in refusal(path, tmp_path)


def test_a_keras_file_is_measured_before_it_is_built(tmp_path, monkeypatch):
    keras.Sequential([keras.Input((3,)), layers.Dense(3)]).save(path := tmp_path / "m.keras")
    saved = zipfile.ZipFile(io.BytesIO(path.read_bytes()))
    config = json.loads(saved.read("config.json"))
    config["config"]["layers"][1]["config"]["units"] = 10**11
    with zipfile.ZipFile(path, "w") as changed:
        changed.writestr("config.json", json.dumps(config))
        changed.writestr("model.weights.h5", saved.read("model.weights.h5"))
    assert "2,097,152 stored values" in refusal(path, tmp_path)
    monkeypatch.setattr(keras_file, "MAX_LAYERS", 2)
    assert "over the limit of 2 layers" in refusal(path, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("whole", [False, True])
def test_a_tflite_file_gives_the_labels_of_its_interpreter(whole, tmp_path):
    (path := tmp_path / "m.tflite").write_bytes(tflite_files.convolution(whole))
    imported(path, tmp_path, bits=None if whole else 16)


def test_a_tflite_variable_is_refused_only_if_the_result_reads_it(tmp_path):
    path, plain = tmp_path / "m.tflite", tflite_files.convolution(False)
    path.write_bytes(tflite_files.with_counter(plain, is_read=True))
    assert "stateful=False" in refusal(path, tmp_path)
    path.write_bytes(tflite_files.with_counter(plain, is_read=False))
    imported(path, tmp_path, bits=16)


def test_a_model_of_flat_windows_is_told_its_shapes(tmp_path):
    model = keras.Sequential([keras.Input((3 * WINDOW,)), layers.Dense(3)])
    assert f"({WINDOW}, 3) if it goes sample by sample" in refusal(model, tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.tflite", tflite_files.convolution(False, "SIN"), "(SIN) does not lower"),
        ("m.tflite", tflite_files.convolution(True)[:300], "no sound TensorFlow Lite file"),
        ("m.keras", b"PK", "no sound Keras file"),
        ("m.h5", b"\x89HDF", '.save("model.keras")'),
        ("m.weights.h5", b"\x89HDF", "only weights"),
        ("saved_model.pb", b"", "from_saved_model"),
        ("model.h", b"const unsigned char model[] = {", "Import the .tflite file"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_file_that_is_not_read_comes_with_the_way_out(name, content, message, tmp_path):
    (path := tmp_path / name).write_bytes(content)
    assert message in refusal(path, tmp_path)


def test_a_missing_reader_names_its_extra(tmp_path, monkeypatch):
    (path := tmp_path / "model.bin").write_bytes(tflite_files.convolution(False))
    for module in ("from_tflite", "tflite_file"):
        monkeypatch.delitem(sys.modules, f"lnn_hw.importers.frontends.{module}", raising=False)
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    assert 'pip install ".[tflite]"' in refusal(path, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("opset", "batch"),
    [(9, 1), (11, 1), (17, 5000), (None, 1)],
    ids=["9", "11", "batch", "default"],
)
def test_each_of_pytorchs_exports_gives_its_modules_labels(opset, batch, tmp_path):
    module = torch_models.convolution(SEEN)
    exports.save_torch(module, np.zeros((batch, WINDOW, 3)), path := tmp_path / "m.onnx", opset)
    imported(path, tmp_path, module(torch.tensor(UNSEEN).float()).detach().numpy())


@pytest.mark.slow
@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM])
def test_a_learned_first_state_is_kept(kind, tmp_path):
    module = torch_models.learned_start(kind, SEEN)
    exports.save_torch(module, SEEN[:1], path := tmp_path / "m.onnx", 17)
    scores = module(torch.tensor(UNSEEN).float()).detach().numpy()
    for source in (path, module):
        (cell,) = cells_of(imported(source, tmp_path, scores))
        assert cell.looped and max(map(abs, cell.start)) > 1 << cell.bits


def test_a_loop_in_a_file_becomes_a_cell(tmp_path):
    module = torch_models.scripted_loop(SEEN)
    exports.save_torch(module, SEEN[:1], path := tmp_path / "m.onnx", 17)
    assert b"Loop" in path.read_bytes()
    assert len(cells_of(imported(path, tmp_path))) == 1


@pytest.mark.parametrize("kind", ["QDQ", "QOperator"])
def test_a_quantised_onnx_file_gives_the_labels_of_its_runtime(kind, tmp_path):
    exports.save_quantised(torch_models.convolution(SEEN), SEEN, path := tmp_path / "m.onnx", kind)
    imported(path, tmp_path)
