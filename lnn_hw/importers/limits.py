"""The sizes beyond which a model is refused. docs/guides/importing.md lists them."""

from pathlib import Path

from lnn_hw.errors import LnnError

MAX_FILE_BYTES = 32 << 20
MAX_OPERATIONS = 10_000
# The weights in the hardware. One counts again at each place where it cannot be shared.
MAX_WEIGHTS = 500_000
MAX_TREE_NODES = 400_000
MAX_DEPTH = 128
# For one decision: the values of all layers, the elements of a tensor, the products of a layer.
MAX_TAPS = 1 << 17
MAX_ELEMENTS = 1 << 21
MAX_PRODUCTS = 1 << 24
# Values and products of all operations together, which bounds the time that translation takes.
MAX_WORK = 1 << 27
# An operation of a file counts for this much, however small it is.
NODE_WORK = 1000
# The steps of one loop, and how deep loops may lie inside each other.
MAX_STEPS, MAX_NESTING = 1024, 8
# Keras takes some milliseconds to build each layer.
MAX_LAYERS = 500
# The values of the input of a model whose batch has a fixed size.
MAX_BATCH_VALUES = 1 << 24


def brief(cause: object) -> str:
    """A library's error as one short line."""
    return " ".join(str(cause).split())[:200] or type(cause).__name__


def damaged(path: Path, kind: str, cause: object) -> LnnError:
    return LnnError(
        f"{path}: this is no sound {kind} file ({brief(cause)}). Export the model again."
    )


def too_large(path: Path) -> LnnError:
    return LnnError(
        f"{path}: the model is over the limit of {MAX_FILE_BYTES >> 20} MB, {MAX_OPERATIONS:,} "
        f"operations, or {MAX_ELEMENTS:,} stored values. No sensor's FPGA holds it."
    )


def content_of(path: Path) -> bytes:
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise too_large(path)
    return content


def check_size(path: Path) -> None:
    """Refuses a missing or oversized file without the seconds that its libraries take to load."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise too_large(path)
