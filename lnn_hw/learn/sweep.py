"""Runs many independent jobs, on this machine's cores or on a Dask cluster, and resumes."""

import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

import joblib

from lnn_hw.errors import LnnError
from lnn_hw.progress import step

Job = TypeVar("Job")


def sweep(
    function: Callable[[Job], Any],
    jobs: Sequence[Job],
    folder: Path,
    *,
    workers: int = -1,
    scheduler: str | None = None,
) -> list[Any]:
    """The result of `function` for each job, in order. Results must be plain JSON.

    Each is saved in `folder` as it arrives, under a digest of the function's name and the job's
    `repr`, and a job that has a result there is not run again.
    """
    folder.mkdir(parents=True, exist_ok=True)
    keys = (f"{function.__module__}.{function.__qualname__}({job!r})" for job in jobs)
    paths = [folder / f"{hashlib.sha256(key.encode()).hexdigest()[:20]}.json" for key in keys]
    pending = {path: job for path, job in zip(paths, jobs, strict=True) if not path.exists()}
    with ExitStack() as stack, step("Sweeping", len(pending)) as advance:
        if scheduler is not None:
            stack.enter_context(_client(scheduler))
            stack.enter_context(joblib.parallel_config("dask"))
        parallel = joblib.Parallel(workers, return_as="generator_unordered", batch_size=1)
        calls = (joblib.delayed(_keyed)(function, job, path) for path, job in pending.items())
        for path, result in parallel(calls):
            partial = path.with_suffix(".partial")
            partial.write_text(json.dumps(result))
            partial.replace(path)
            advance(1)
    return [json.loads(path.read_text()) for path in paths]


def _keyed(function: Callable[[Job], Any], job: Job, key: Path) -> tuple[Path, Any]:
    return key, function(job)


def _client(scheduler: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise LnnError("A cluster needs Dask: pip install 'dask[distributed]'") from None
    try:
        return Client(scheduler)
    except (OSError, ValueError) as error:
        raise LnnError(f"No Dask scheduler answers at {scheduler} ({error}). Start one.") from None
