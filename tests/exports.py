"""Saves models with the real exporters, as their manuals say to, and runs the files.

The `.tflite` converter needs TensorFlow, which the tests lack. benchmarks/exporters.py runs it.
"""

import contextlib
import io
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

# The converter calibrates on this many examples.
CALIBRATION = 100


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Exporters print every tensor that they meet."""
    with contextlib.redirect_stdout(io.StringIO()):
        yield


def save_keras(model: Any, x: np.ndarray, path: Path) -> None:
    """The end of the name chooses the exporter: `.keras`, `.onnx`, or `.KIND.tflite`.

    The kinds are float, float16, dynamic (only the weights are of 8 bits), int8, and mixed (int8
    between an input and an output of floats).
    """
    if path.suffix == ".keras":
        model.save(path)
    elif path.suffix == ".onnx":
        with quiet():
            model.export(str(path), format="onnx")
    else:
        path.write_bytes(_as_tflite(model, x, path.suffixes[-2][1:]))


def _as_tflite(model: Any, x: np.ndarray, kind: str) -> bytes:
    import tensorflow as tf

    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    if kind != "float":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if kind == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if kind in ("int8", "mixed"):
        examples = x[:CALIBRATION, None].astype(np.float32)
        converter.representative_dataset = lambda: ([example] for example in examples)
    if kind == "int8":
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = converter.inference_output_type = tf.int8
    with quiet():
        return converter.convert()


def save_torch(module: Any, x: np.ndarray, path: Path, opset: int | None = None) -> None:
    """With PyTorch's default exporter, or at an `opset` with its older one. `x` is the example."""
    import torch

    example = (torch.tensor(x).float(),)
    options = {"opset_version": opset, "dynamo": False} if opset else {}
    with quiet():
        torch.onnx.export(module.eval(), example, path, **options)


def save_quantised(module: Any, x: np.ndarray, path: Path, kind: str) -> None:
    """With ONNX Runtime's quantiser. The kinds are QDQ, QOperator and dynamic."""
    from onnxruntime import quantization

    class Examples(quantization.CalibrationDataReader):
        feeds = iter(x[:CALIBRATION, None].astype(np.float32))

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(({name: example} for example in self.feeds), None)

    with tempfile.TemporaryDirectory() as scratch, quiet():
        save_torch(module, x[:1], plain := Path(scratch, "plain.onnx"), 17)
        name = quantization.quant_utils.onnx.load(plain).graph.input[0].name
        if kind == "dynamic":
            quantization.quantize_dynamic(plain, path)
        else:
            quantization.quantize_static(plain, path, Examples(), quantization.QuantFormat[kind])


def scores_of(path: Path, x: np.ndarray) -> np.ndarray:
    """What a file's own runtime gives for each example."""
    x = x.astype(np.float32)
    if path.suffix == ".keras":
        import keras

        return keras.saving.load_model(path).predict_on_batch(x)
    if path.suffix == ".onnx":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        session = onnxruntime.InferenceSession(path, options)
        name = session.get_inputs()[0].name
        return np.vstack([session.run(None, {name: example[None]})[0] for example in x])
    from ai_edge_litert.interpreter import Interpreter

    model, scores = Interpreter(str(path), num_threads=1), []
    model.allocate_tensors()
    (first,), (last,) = model.get_input_details(), model.get_output_details()
    if first["dtype"] == np.int8:
        scale, zero = first["quantization"]
        x = (np.round(x / scale) + zero).clip(-128, 127).astype(np.int8)
    for example in x:
        model.reset_all_variables()
        model.set_tensor(first["index"], example.reshape(first["shape"]))
        model.invoke()
        scores.append(model.get_tensor(last["index"]))
    return np.vstack(scores)
