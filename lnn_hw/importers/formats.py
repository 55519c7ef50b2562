"""Tells the format of a model's file from its first bytes, and says how to convert any other."""

from pathlib import Path

from lnn_hw.errors import LnnError

_SAVE_AS_KERAS = (
    "If you trust it, save it again with "
    '`keras.saving.load_model("{name}", compile=False).save("model.keras")`.'
)
_CONVERT = (
    "Convert it with `tf.lite.TFLiteConverter.from_saved_model`, and import the .tflite file."
)
_PASS_IT = "Load it yourself and pass the model to `lnn_hw.lower`, or export it to ONNX."


def format_of(path: Path) -> str:
    """Returns "onnx", "tflite" or "keras". An unknown file counts as ONNX, which has no magic."""
    if path.name == "saved_model.pb" or (path / "saved_model.pb").exists():
        raise LnnError(f"{path}: this is a SavedModel of TensorFlow, which is not read. {_CONVERT}")
    with path.open("rb") as file:
        head = file.read(8)
    suffix = path.suffix.lower()
    if head[4:] == b"TFL3":
        return "tflite"
    if head.startswith(b"\x89HDF"):
        remedy = _SAVE_AS_KERAS.format(name=path.name)
        if path.name.endswith(".weights.h5"):
            remedy = 'It holds only weights. Save the whole model with `model.save("model.keras")`.'
        raise LnnError(f"{path}: Keras's older HDF5 format is not read. {remedy}")
    if suffix in (".onnx", ".tflite", ".keras"):
        return suffix[1:]
    if head.startswith((b"\x80", b"PK")) or suffix in (".pkl", ".joblib", ".pt", ".pth"):
        raise LnnError(
            f"{path}: only .onnx, .tflite and .keras files are read, since a pickle can run any "
            f"code. {_PASS_IT}"
        )
    if suffix in (".h", ".c", ".cc", ".cpp"):
        raise LnnError(f"{path}: this is C source. Import the .tflite file that it was made from.")
    return "onnx"
