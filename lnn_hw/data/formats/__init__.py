"""Readers of the files that are read whole. Plain tables and sounds are read in blocks instead."""

from collections.abc import Callable
from pathlib import Path

from lnn_hw.data.formats import arrays, clips, edge_impulse, labview, oscilloscopes
from lnn_hw.data.formats.loaded import Loaded
from lnn_hw.data.limits import check_bytes
from lnn_hw.data.lines import is_workbook
from lnn_hw.errors import LnnError

LOADERS: dict[str, Callable[[Path], Loaded]] = {
    "json": edge_impulse.from_json,
    "cbor": edge_impulse.from_cbor,
    "ts": clips.from_ts,
    "npy": arrays.from_npy,
    "npz": arrays.from_npz,
    "mat": arrays.from_mat,
    "parquet": arrays.from_parquet,
    "tdms": arrays.from_tdms,
}
# Files of other programs have these suffixes too. Those of recordings start with such a text.
SHARED_SUFFIXES = {"json": '"payload"', "ts": "@"}
_HEAD_CHARACTERS = 1 << 14


def holds_samples(path: Path) -> bool:
    """Whether a file that has one of the shared suffixes is a recording."""
    return SHARED_SUFFIXES[path.suffix[1:].lower()] in _head(path)


def may_hold_clips(path: Path) -> bool:
    """Whether a file's format lets it hold several recordings."""
    return _loader_for(path) is not None


def load(path: Path) -> Loaded | None:
    """A file's columns, or None if it is a plain table."""
    loader = _loader_for(path)
    if not loader:
        return None
    check_bytes(path)
    if not (loaded := loader(path)).columns:
        raise LnnError(f"{path}: it has no channel with readings. Save it again.")
    return loaded


def _loader_for(path: Path) -> Callable[[Path], Loaded] | None:
    if loader := LOADERS.get(path.suffix[1:].lower()):
        return loader
    if is_workbook(path) or not path.is_file():
        return None
    head = _head(path)
    return labview.load if labview.starts(head) else oscilloscopes.loader_for(head)


def _head(path: Path) -> str:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(_HEAD_CHARACTERS)
