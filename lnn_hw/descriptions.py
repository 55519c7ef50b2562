"""Reads the TOML files that describe boards and sensors."""

import tomllib
from importlib.resources.abc import Traversable
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from lnn_hw.errors import LnnError

MAX_FILE_BYTES = 100_000
Described = TypeVar("Described", bound=BaseModel)


def read(kind: type[Described], file: Traversable, page: str) -> Described:
    """Reads a TOML file into the pydantic model `kind`.

    An error names the file, the key, and the `page` of the manual that explains such files.
    """
    try:
        with file.open("rb") as opened:
            content = opened.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise ValueError(f"it is longer than {MAX_FILE_BYTES:,} bytes")
        return kind.model_validate(tomllib.loads(content.decode("utf-8-sig")))
    except ValidationError as error:
        # A value that may be of several kinds fails as each. The one that was meant lacks no key.
        first = min(error.errors(), key=lambda e: e["type"] in ("missing", "extra_forbidden"))
        where = ".".join(map(str, first["loc"]))
        message = first["msg"].removeprefix("Value error, ")
        cause = f"{where}: {message}" if where else message
    except OSError as error:
        cause = error.strerror or str(error)
    except RecursionError:
        cause = "it is nested too deeply"
    except ValueError as error:
        cause = str(error)
    raise LnnError(f"{file}: {cause}. {page} shows such a file.")
