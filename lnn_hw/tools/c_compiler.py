"""The computer's C compiler, if it has one."""

import os
import shutil

REMEDY = "Install gcc or clang, or set CC."


def find() -> str | None:
    names = os.environ.get("CC", ""), "cc", "gcc", "clang"
    return next(filter(None, map(shutil.which, names)), None)
