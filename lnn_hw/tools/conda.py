"""Programs that have no wheel: the user's own, or else conda-forge's, fetched into the cache."""

import asyncio
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from filelock import FileLock

from lnn_hw.errors import LnnError
from lnn_hw.progress import say
from lnn_hw.tools.yowasp import cache


def program(name: str, spec: str, without: tuple[str, ...] = ()) -> Path:
    """Returns the path of a program, which is downloaded if it is not on PATH.

    `spec` is the conda-forge package that holds it. Dependencies whose names start with one of the
    prefixes in `without` are left out.
    """
    if path := shutil.which(name):
        return Path(path)
    prefix = cache() / name
    with FileLock(prefix.with_suffix(".lock")):
        if not (prefix / "ready").exists():
            say(f"{name} is not on PATH. Downloading it from conda-forge into {prefix} ...")
            shutil.rmtree(prefix, ignore_errors=True)
            try:
                # In a thread, because a notebook's own event loop may be running in this one.
                with ThreadPoolExecutor(1) as pool:
                    pool.submit(asyncio.run, _install(spec, without, prefix)).result()
            except Exception as error:  # rattler's errors share no narrower class
                raise LnnError(
                    f"Could not fetch {name} ({error}). Install it and put it on PATH, for example "
                    f"with `apt install {name}` or `conda install -c conda-forge {name}`."
                ) from None
            (prefix / "ready").touch()
    # Windows has its programs under Library, with a suffix that `which` knows.
    folders = os.pathsep.join(str(prefix / folder) for folder in ("bin", "Library/bin"))
    if path := shutil.which(name, path=folders):
        return Path(path)
    raise LnnError(f"{name} is missing from {prefix}. Delete that folder, and run this again.")


async def _install(spec: str, without: tuple[str, ...], prefix: Path) -> None:
    from rattler import VirtualPackage, install, solve

    records = await solve(["conda-forge"], [spec], virtual_packages=VirtualPackage.detect())
    needed = [record for record in records if not record.name.normalized.startswith(without)]
    await install(needed, prefix, show_progress=False)
