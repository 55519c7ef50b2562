"""Compiles functions with Numba, and keeps their machine code between runs."""

import hashlib
import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from numba import njit


def cached_njit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Numba's `njit(cache=True)`, with a cache that ends when any file of the package changes.

    Numba itself watches only the function's own file. After an upgrade it would run the old code of
    a function that is called from there, or fail on a cached signature that names a renamed class.
    It names a cache after the function, so the name gets a digest of the package.
    """

    def compiled(function: Callable[..., Any]) -> Any:
        function.__qualname__ += f"_{_digest(Path(inspect.getfile(function)).parent)}"
        return njit(cache=True, **options)(function)

    return compiled


@cache
def _digest(package: Path) -> str:
    sources = b"".join(path.read_bytes() for path in sorted(package.glob("*.py")))
    return hashlib.sha256(sources).hexdigest()[:8]
