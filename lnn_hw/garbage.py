"""Spares large models the cost of Python's garbage collector."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

# The collector runs once so many more objects have been made than freed. Python's default is 700.
THRESHOLD = 100_000


@contextmanager
def rare_collections() -> Iterator[None]:
    """Runs the collector seldom, since it would scan a model's many objects again and again."""
    thresholds = gc.get_threshold()
    gc.set_threshold(THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
