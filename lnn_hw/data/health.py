"""Which subfolders of recordings show normal running, and which show faults."""

import re
from collections.abc import Sequence

from lnn_hw.data.cells import folded
from lnn_hw.errors import LnnError
from lnn_hw.rules.source import listing

HEALTHY = "healthy"
# These words never decide anything. They only show that the user must be asked.
_WELL = re.compile(r"(?<![a-z])(healthy|normal|nominal|ok|okay|good|baseline|intact)(?![a-z])")
_UNWELL = re.compile(
    "fault|fail|defect|anomal|abnormal|unhealthy|broken|damage|crack|leak|error|alarm|[iu][mn]balanc"
    "|misalign|(?<![a-z])(bad|worn|ng|nok|not|non|no)(?![a-z])"
)


def healthy_folders(folders: Sequence[str], declared: Sequence[str]) -> list[str] | None:
    """Those of some subfolders that are healthy, so that the others are faulty.

    They are the `declared` ones, or else the one that is called `healthy`. With neither, no
    subfolder is a label, and the result is None.
    """
    if declared:
        wanted = set(map(folded, declared))
        return [name for name in folders if folded(name) in wanted]
    return [name for name in folders if folded(name) == HEALTHY] or None


def sounds_healthy(folder: str) -> bool:
    name = folded(folder)
    return bool(_WELL.search(name)) and not _UNWELL.search(name)


def check_unambiguous(place: str, folders: Sequence[str]) -> None:
    """Refuses subfolders whose names hint at health or faults, where nothing declares them."""
    others = [name for name in folders if folded(name) != HEALTHY]
    well = [name for name in others if sounds_healthy(name)]
    if len(others) < len(folders):
        unclear = bool(well)
    else:
        unwell = any(_UNWELL.search(folded(name)) for name in others)
        unclear = unwell or 0 < len(well) < len(others)
    if unclear and len(folders) > 1:
        raise LnnError(
            f"{place}: nothing says which of the subfolders {listing(folders)} show normal "
            "running. Name each that does, with `init --healthy-folder NAME`, or in the rules with "
            "a line 'healthy folders NAME | NAME'. The others then count as faults."
        )


def account(faulty: dict[str, bool]) -> str:
    """A sentence that says how each subfolder was counted."""
    healthy = [name for name, is_faulty in faulty.items() if not is_faulty]
    faults = [name for name, is_faulty in faulty.items() if is_faulty]
    return (
        f"Subfolders that count as healthy: {listing(healthy, len(healthy)) or 'none'}. "
        f"As faults: {listing(faults) or 'none'}."
    )
