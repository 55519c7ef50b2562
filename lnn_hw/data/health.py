"""Which subfolders of recordings show normal running, and which show faults."""

from collections.abc import Sequence

from lnn_hw.data.cells import folded
from lnn_hw.errors import LnnError
from lnn_hw.rules.source import listing

HEALTHY = "healthy"
# In place of a name, this stands for all the subfolders.
EVERY = "*"


def healthy_folders(folders: Sequence[str], declared: Sequence[str]) -> list[str] | None:
    """Those of some subfolders that are healthy, so that the others are faulty.

    They are the `declared` ones, or else the one that is called `healthy`. With neither, no
    subfolder is a label, and the result is None.
    """
    if declared:
        wanted = set(map(folded, declared))
        return [name for name in folders if EVERY in wanted or folded(name) in wanted]
    return [name for name in folders if folded(name) == HEALTHY] or None


def check_unambiguous(place: str, folders: Sequence[str]) -> None:
    """Refuses several subfolders that nothing declares, unless one alone is called `healthy`."""
    alike = [folded(name) for name in folders if folded(name).startswith(HEALTHY)]
    if len(folders) > 1 and set(alike) != {HEALTHY}:
        raise LnnError(
            f"{place}: nothing says which of the subfolders {listing(folders)} show normal "
            "running. Name each that does, with `init --healthy-folder NAME`, or in the rules with "
            "a line 'healthy folders NAME | NAME'. The others then count as faults. If all are "
            f'healthy, give the name "{EVERY}", in its quotes.'
        )


def account(faulty: dict[str, bool]) -> str:
    """A sentence that says how each subfolder was counted."""
    healthy = [name for name, is_faulty in faulty.items() if not is_faulty]
    faults = [name for name, is_faulty in faulty.items() if is_faulty]
    return (
        f"Subfolders that count as healthy: {listing(healthy, len(healthy)) or 'none'}. "
        f"As faults: {listing(faults) or 'none'}."
    )
