"""Loads a `.keras` file within limits, in Keras's safe mode, which runs no code from it."""

import io
import json
import math
import os
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# Keras chooses its back end when it is first imported, and PyTorch is the one that is always here.
os.environ.setdefault("KERAS_BACKEND", "torch")

import h5py
import keras

from lnn_hw.errors import LnnError
from lnn_hw.importers.frontends import from_keras
from lnn_hw.importers.frontends.keras_layers import LAYERS, OPERATIONS, STATEFUL
from lnn_hw.importers.limits import (
    MAX_ELEMENTS,
    MAX_FILE_BYTES,
    MAX_LAYERS,
    brief,
    content_of,
    damaged,
    too_large,
)
from lnn_hw.importers.source import SourceModel

_WRAPPERS = {"Functional", "InputLayer", "Sequential", "TimeDistributed"}
_CELLS = {"GRUCell", "LSTMCell", "SimpleRNNCell"}
# An optimiser such as Adam keeps two more values for each weight.
_STORED_FOR_EACH_WEIGHT = 4


def source(path: Path) -> SourceModel:
    content = content_of(path)
    try:
        with warnings.catch_warnings(action="ignore"):
            _check(path, zipfile.ZipFile(io.BytesIO(content)))
            model = keras.saving.load_model(path.absolute(), compile=False, safe_mode=True)
    except (LnnError, MemoryError):
        raise
    except Exception as error:  # Keras and HDF5 raise errors of every kind.
        # Keras quotes the whole configuration of each model that holds the layer at fault.
        cause = str(error).rpartition("Exception encountered:")[2]
        if re.search(rb'"keras_version": "2\.', content):
            raise LnnError(
                f"{path}: Keras 2 wrote this file, and Keras 3 cannot read it ({brief(cause)}). "
                "Convert the model to .tflite, or pass it to `lnn_hw.lower` where Keras 2 runs."
            ) from None
        raise damaged(path, "Keras", cause) from None
    return from_keras.source(model, str(path))


def _check(path: Path, archive: zipfile.ZipFile) -> None:
    """Refuses what would not lower, or is too large, before Keras builds or reads it."""
    if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
        raise too_large(path)
    config = json.loads(archive.read("config.json")) | {"compile_config": None}
    configs = list(_layer_configs(config))
    if len(configs) > MAX_LAYERS:
        raise LnnError(f"{path}: the model has over the limit of {MAX_LAYERS:,} layers. Shrink it.")
    for part in configs:
        _check_kind(path, part)
    with keras.StatelessScope(initialize_variables=False):
        outline = keras.saving.deserialize_keras_object(config, safe_mode=True)
    if sum(math.prod(variable.shape) for variable in outline.variables) > MAX_ELEMENTS:
        raise too_large(path)
    sizes: list[int] = []
    with h5py.File(io.BytesIO(archive.read("model.weights.h5"))) as weights:
        weights.visititems(lambda _, item: sizes.append(getattr(item, "size", 0) or 0))
    if sum(sizes) > _STORED_FOR_EACH_WEIGHT * MAX_ELEMENTS:
        raise too_large(path)


def _layer_configs(part: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The configuration of a model or a layer, and those of all the layers in it."""
    yield part
    config = part["config"]
    inner = (config.get(key) for key in ("layer", "backward_layer", "cell"))
    for layer in (*config.get("layers", ()), *filter(None, inner)):
        yield from _layer_configs(layer)


def _check_kind(path: Path, part: dict[str, Any]) -> None:
    kind, module = str(part["class_name"]), str(part.get("module"))
    place = f"{path}: layer '{str(part['config'].get('name'))[:100]}' ({kind[:100]})"
    if kind == "Lambda" or module.partition(".")[0] != "keras":
        raise LnnError(
            f"{place} needs code of your own, and none is run from a file. Load the model yourself "
            "and pass it to `lnn_hw.lower`, or export it to .tflite or .onnx."
        )
    if kind not in {*LAYERS, *OPERATIONS, *_WRAPPERS, *_CELLS}:
        raise LnnError(f"{place} does not lower. docs/guides/importing.md lists what does.")
    if part["config"].get("stateful"):
        raise LnnError(f"{place} does not lower{STATEFUL}.")
