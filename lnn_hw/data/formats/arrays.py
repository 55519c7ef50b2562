"""Binary files of arrays, each read by its own library. Nothing here loads a pickle."""

import importlib
import logging
import math
import re
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any
from zipfile import ZipFile

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data import frames
from lnn_hw.data.formats.loaded import LABEL, Loaded, of_clips, rate_for
from lnn_hw.data.limits import MAX_BYTES, check_readings
from lnn_hw.data.lines import Break
from lnn_hw.data.names import PLACES, SENSORS
from lnn_hw.errors import LnnError
from lnn_hw.rules.limits import LONGEST_RECORDING, MAX_FIELDS
from lnn_hw.rules.source import listing

_RATE = re.compile(r"(.*\.)?(fs|sr|srate|rate|sampl(e|ing)_?(rate|freq(uency)?))", re.IGNORECASE)
_SAMPLES = re.compile("(?<![A-Za-z])[Xx](?![A-Za-z])")
_DATA = re.compile("(?<![a-z])(data|signals|samples|features)(?![a-z])")
_LABELS = re.compile("y|labels?|targets?", re.IGNORECASE)


def from_npy(path: Path) -> Loaded:
    array = _npy(path)
    if array.dtype.names:
        return _variables(path, {name: array[name] for name in array.dtype.names})
    labels = labels_beside(path)
    return _unnamed(path, array, _npy(labels).squeeze() if labels else None)


def _npy(path: Path) -> NDArray:
    with _library(path, "a NumPy array of numbers"):
        mapped = np.lib.format.open_memmap(path, mode="r")
        check_readings(path, mapped.size)
        return _checked(path, np.array(mapped))


def _checked(path: Path, array: NDArray) -> NDArray:
    """Refuses an array of texts with an impossible character.

    NumPy takes any 32 bits for a character, and Python then fails on it.
    """
    if array.dtype.kind == "U":
        codes = np.frombuffer(array.tobytes(), f"{array.dtype.byteorder}u4")
        if (codes > sys.maxunicode).any():
            raise LnnError(f"{path}: its texts are damaged. Save it again.")
    return array


def labels_beside(path: Path) -> Path | None:
    """The file `y_train.npy` beside `X_train.npy`, unless a `z_train.npy` shows them to be axes.

    The labels of `train_data.npy` are in `train_labels.npy`.
    """
    if path.suffix.lower() != ".npy":
        return None
    if _DATA.search(path.stem):
        others = (path.with_stem(_DATA.sub(word, path.stem, 1)) for word in ("labels", "label"))
        if labels := next(filter(Path.is_file, others), None):
            return labels
    if not _SAMPLES.search(path.stem):
        return None
    named = {c: path.with_stem(_SAMPLES.sub(c, path.stem, 1)) for c in "yYzZ"}
    letters = [letter for letter, other in named.items() if other.is_file()]
    return named[letters[0]] if letters and letters[-1] in "yY" else None


def from_npz(path: Path) -> Loaded:
    with _library(path, "NumPy arrays of numbers"):
        with ZipFile(path) as zipped:
            if sum(entry.file_size for entry in zipped.infolist()) > MAX_BYTES:
                raise LnnError(f"{path}: it unpacks to over {MAX_BYTES >> 20} MB. Cut it in parts.")
        with np.load(path, allow_pickle=False) as archive:
            variables = dict(archive)
    return _variables(path, variables)


def from_mat(path: Path) -> Loaded:
    from scipy import io

    with _library(path, "a MATLAB file of version 7 or earlier, as `save -v7` writes it"):
        check_readings(path, sum(math.prod(shape) for _, shape, _ in io.whosmat(path)))
        variables = dict(_flattened(io.loadmat(path, simplify_cells=True)))
    return _variables(path, variables)


def from_parquet(path: Path) -> Loaded:
    parquet = _extra(path, "pyarrow.parquet", "parquet")
    with _library(path, "a Parquet table"), parquet.ParquetFile(path) as file:
        groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
        columns = (group.column(k) for group in groups for k in range(group.num_columns))
        check_readings(path, sum(column.num_values for column in columns))
        frame = file.read().to_pandas()
        if frame.index.name or frame.index.dtype.kind in "mM":
            frame = frame.reset_index(names=frame.index.name or "datetime")
        for title in frame.select_dtypes("datetimetz"):
            frame[title] = frame[title].dt.tz_convert(None)
    header, arrays = frames.columns_of(frame)
    return Loaded(arrays, header)


def from_tdms(path: Path) -> Loaded:
    """Loads a TDMS file.

    Groups with the same channels are recordings, unless they are named after sensors.
    """
    nptdms = _extra(path, "nptdms", "tdms")
    nptdms.log.log_manager.set_level(logging.ERROR)  # A file that was cut off is named below.
    with _library(path, "a TDMS file"), nptdms.TdmsFile.open(path) as file:
        groups = [
            filled for group in file.groups() if (filled := list(filter(len, group.channels())))
        ]
        channels = [channel for group in groups for channel in group]
        check_readings(path, sum(map(len, channels)))
        repeated = len({tuple(channel.name for channel in group) for group in groups}) == 1
        titles = [group[0].group_name for group in groups]
        repeated &= len({_sensor_in(title) for title in titles} - {""}) < 2
        loaded_groups = [_channels(path, group) for group in (groups if repeated else [channels])]
        is_cut = file.file_status.incomplete_final_segment
    first, lengths = loaded_groups[0], [len(part.columns[0]) for part in loaded_groups]
    if any(
        (p.header, p.units, p.rate) != (first.header, first.units, first.rate)
        for p in loaded_groups
    ):
        raise LnnError(f"{path}: its groups differ in rate or unit. Save each in its own file.")
    columns = [
        np.concatenate(pieces) for pieces in zip(*(p.columns for p in loaded_groups), strict=True)
    ]
    breaks = [
        Break(sum(lengths[:k]), f"#{k + 1}")
        for k in range(len(loaded_groups))
        if len(loaded_groups) > 1
    ]
    remarks = [*first.remarks, "the file was cut off"] if is_cut else first.remarks
    return replace(first, columns=columns, breaks=breaks, remarks=remarks)


def _sensor_in(title: str) -> str:
    return " ".join([*SENSORS.findall(title), *PLACES.findall(title)]).lower()


def _channels(path: Path, channels: list[Any]) -> Loaded:
    """Loads those of some TDMS channels that have the greatest length."""
    names = [channel.name for channel in channels]
    if len(set(names)) < len(names):
        names = [f"{channel.group_name} {channel.name}" for channel in channels]
    by_name = dict(zip(names, channels, strict=True))
    loaded = _longest(path, {name: channel[:] for name, channel in by_name.items()})
    properties = [by_name[name].properties for name in loaded.header]
    steps = {float(entries["wf_increment"]) for entries in properties if "wf_increment" in entries}
    if len(steps) > 1:
        raise LnnError(f"{path}: its channels have different rates. Save each in its own file.")
    units = [str(entries.get("unit_string", "")) for entries in properties]
    # LabVIEW writes a step of 1 for samples that have no timing.
    rate = rate_for(path, steps.pop()) if steps - {1.0} else None
    return replace(loaded, units=units, rate=rate)


def _variables(path: Path, variables: Mapping[str, Any]) -> Loaded:
    """Loads named arrays. A number called `fs` or `rate` is the rate, and a vector is a column."""
    arrays = {name: _checked(path, np.asarray(value)) for name, value in variables.items()}
    check_readings(path, sum(array.size for array in arrays.values()))
    numbers = {name: a.item() for name, a in arrays.items() if a.size == 1 and _is_real(a)}
    rates = [value for name, value in numbers.items() if _RATE.fullmatch(name) and value > 0]
    rate = rate_for(path, 1 / rates[0]) if len(set(rates)) == 1 else None
    arrays = {name: array.squeeze() for name, array in arrays.items() if array.size > 1}
    for name in filter(_LABELS.fullmatch, list(arrays)):
        if _is_one_hot(arrays[name]):
            arrays[name] = arrays[name].argmax(axis=1)
    matrices = [array for array in arrays.values() if array.ndim > 1]
    labels = [array for name, array in arrays.items() if _LABELS.fullmatch(name)]
    if len(matrices) == len(arrays) == 1:
        if path.suffix.lower() == ".mat":
            _check_clips_come_first(path, matrices[0])
        return replace(_unnamed(path, matrices[0]), rate=rate)
    if len(matrices) == len(labels) == 1 and len(arrays) == 2 and labels[0].ndim == 1:
        return replace(_unnamed(path, matrices[0], labels[0]), rate=rate)
    columns: dict[str, NDArray] = {}
    for name, array in zip(_without_serial(list(arrays)), arrays.values(), strict=True):
        if array.ndim == 1:
            columns[name] = array
        elif array.ndim == 2 and min(array.shape) <= MAX_FIELDS:
            channels = array.T if len(array) >= array.shape[1] else array
            columns |= {f"{name}{k}": channel for k, channel in enumerate(channels, 1)}
        else:
            raise LnnError(f"{path}: it holds clips among other arrays. Save the clips alone.")
    return replace(_longest(path, columns), rate=rate)


def _check_clips_come_first(path: Path, array: NDArray) -> None:
    """Refuses an unlabelled array whose first axis does not seem to count the clips.

    MATLAB's users often stack clips along the last axis.
    """
    if array.ndim != 3 or not _is_real(array):
        return
    corner = np.nan_to_num(array[:256, :256, :256].astype(float)).clip(-1e30, 1e30)
    across, along = (
        np.abs(np.diff(corner, axis=axis)).mean() for axis in (0, 1 + np.argmax(array.shape[1:]))
    )
    if len(array) < min(array.shape[1:]) or across < along / 2:
        raise LnnError(
            f"{path}: its array has the shape {array.shape}, and the first axis does not seem to "
            "count the clips. Permute it to clips by samples by channels, or save a vector `y` "
            "beside it with each clip's label."
        )


def _without_serial(names: list[str]) -> list[str]:
    """Names without the file's number, if all start with it, as `X097_DE` and `X097_FE` do."""
    serials = {"".join(re.findall(r"^[A-Za-z]*\d{2,}_(?=.)", name)) for name in names}
    return [name.removeprefix(*serials) for name in names] if len(serials) == 1 else names


def _longest(path: Path, vectors: dict[str, NDArray]) -> Loaded:
    """The vectors of the greatest length, with a remark on any others."""
    longest = max(map(len, vectors.values()), default=0)
    columns = {k: v for k, v in vectors.items() if len(v) == longest and v.dtype.kind in "biufUOmM"}
    if not columns:
        raise LnnError(f"{path}: it holds no array of real numbers. Save the samples as one.")
    others = [name for name in vectors if name not in columns]
    remarks = [f"skipped {listing(others, 3)} (shorter or not real numbers)"] if others else []
    return Loaded(list(columns.values()), list(columns), remarks=remarks)


def _unnamed(path: Path, array: NDArray, labels: NDArray | None = None) -> Loaded:
    """Loads one array as a channel, a table or clips.

    Of a clip's two axes, the shorter holds the channels.
    """
    if not _is_real(array) or not 1 <= array.ndim <= 3 or not array.size:
        raise LnnError(
            f"{path}: it holds an array of {array.dtype.name} with the shape {array.shape}. "
            "Save real numbers, as samples by channels, or as clips by samples by channels."
        )
    if labels is not None and _is_one_hot(labels):
        labels = labels.argmax(axis=1)
    if labels is not None and array.ndim == 3 and len(array) != labels.size == array.shape[2]:
        array = np.moveaxis(array, 2, 0)
    if labels is not None and (labels.shape != (len(array),) or labels.dtype.kind not in "biufU"):
        raise LnnError(
            f"{path}: its labels have the shape {labels.shape}, and it has {len(array):,} rows. "
            "Give one number or word for each."
        )
    if array.ndim == 3:
        clips = array if array.shape[1] >= array.shape[2] else array.transpose(0, 2, 1)
        tags = [f"#{k + 1}" for k in range(len(clips))]
        return of_clips(path, list(clips), tags, [] if labels is None else list(map(str, labels)))
    if array.ndim == 2 and array.shape[1] > LONGEST_RECORDING:
        array = array.T
    columns = list(array.reshape(len(array), -1).T)
    if labels is None:
        return Loaded(columns)
    return Loaded([*columns, labels], [*(f"column{k + 1}" for k in range(len(columns))), LABEL])


def _is_one_hot(labels: NDArray) -> bool:
    if labels.ndim != 2 or not labels.size or not _is_real(labels):
        return False
    return bool(np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all())


def _is_real(array: NDArray) -> bool:
    return array.dtype.kind in "biuf"


def _flattened(variables: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """MATLAB's variables, with the fields of its structures among them."""
    for name, value in variables.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        elif isinstance(value, list) or getattr(value, "dtype", None) == np.dtype(object):
            if all(isinstance(cell, str) for cell in value):
                yield prefix + name, np.array(list(value), str)
        elif not name.startswith("__"):
            yield prefix + name, value


def _extra(path: Path, module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise LnnError(
            f'{path}: reading it needs {error.name}. In a clone, run `pip install ".[{extra}]"`.'
        ) from None


@contextmanager
def _library(path: Path, kind: str) -> Iterator[None]:
    """Turns whatever a library raises on a damaged file into an error for the user."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (LnnError, FileNotFoundError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise LnnError(f"{path}: this cannot be read as {kind} ({cause}). Save it again.") from None
