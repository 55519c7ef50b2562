"""Edge Impulse's data acquisition format, as JSON or as CBOR."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from lnn_hw.data.formats.loaded import Loaded, rate_for
from lnn_hw.data.limits import MAX_DOCUMENT_BYTES, check_bytes, check_readings
from lnn_hw.errors import LnnError
from lnn_hw.rules.limits import MAX_FIELDS
from lnn_hw.rules.units import COUNTS

_UNITS = {"wav": COUNTS, "n/a": ""}


class _PayloadAxis(BaseModel):
    """One entry of a payload's `sensors`: a channel and its unit."""

    name: str
    units: str = ""


class _Payload(BaseModel):
    """The readings of one sample file, and the time between them."""

    interval_ms: float
    sensors: list[_PayloadAxis] = Field(min_length=1, max_length=MAX_FIELDS)
    values: list[Any]


class _SampleFile(BaseModel):
    """A sample file. Only its payload is read."""

    payload: _Payload


def from_json(path: Path) -> Loaded:
    check_bytes(path, MAX_DOCUMENT_BYTES)
    try:
        return _loaded(path, json.loads(path.read_bytes()))
    except (ValueError, RecursionError) as error:
        raise _unreadable(path, str(error)) from None


def from_cbor(path: Path) -> Loaded:
    import cbor2

    check_bytes(path, MAX_DOCUMENT_BYTES)
    try:
        return _loaded(path, cbor2.loads(path.read_bytes()))
    except cbor2.CBORError as error:
        raise _unreadable(path, str(error)) from None


def _loaded(path: Path, document: Any) -> Loaded:
    try:
        payload = _SampleFile.model_validate(document).payload
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        where = ".".join(map(str, first["loc"])) or "the file"
        raise _unreadable(path, f"{where}: {first['msg']}") from None
    width, values = len(payload.sensors), payload.values
    check_readings(path, width * len(values))
    # A single sensor's readings may stand without brackets of their own.
    rows = [row if isinstance(row, list) else [row] for row in values]
    for index, row in enumerate(rows):
        if len(row) != width or not all(type(x) in (int, float) and abs(x) < 1e300 for x in row):
            raise _unreadable(path, f"values.{index} is not one number for each sensor")
    return Loaded(
        list(np.array(rows, float).reshape(-1, width).T),
        [sensor.name for sensor in payload.sensors],
        [_UNITS.get(sensor.units.lower(), sensor.units) for sensor in payload.sensors],
        rate_for(path, payload.interval_ms / 1000) if len(rows) > 1 else None,
    )


def _unreadable(path: Path, cause: str) -> LnnError:
    return LnnError(
        f"{path}: this is not a sample as Edge Impulse exports it ({cause[:200]}). "
        "Export it again, or save it as CSV."
    )
