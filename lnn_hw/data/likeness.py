"""What the recordings of one folder must have in common."""

from pathlib import Path

from lnn_hw.data import cells
from lnn_hw.data.columns import split_unit
from lnn_hw.errors import LnnError
from lnn_hw.rules import units
from lnn_hw.rules.source import listing, shown


class Likeness:
    """A check that the recordings of a folder have the first one's columns and units."""

    def __init__(self) -> None:
        self.columns: tuple[set[str], Path] | None = None
        self.units: dict[str, tuple[str, Path]] = {}

    def check_columns(self, path: Path, header: tuple[str, ...]) -> None:
        names = {cells.folded(split_unit(name)[0]) for name in header} - {""}
        expected, source = self.columns = self.columns or (names, path)
        if names != expected:
            differences = (("lacks", expected - names), ("has", names - expected))
            cause = " and ".join(f"{verb} {listing(sorted(n))}" for verb, n in differences if n)
            raise LnnError(
                f"{path}: its columns are not those of {source}: it {cause}. "
                "Give all the recordings the same columns. If these files hold the sensors of one "
                "recording, give `init` the option --join for each."
            )

    def needs_converting(self, title: str, unit: str) -> bool:
        """Whether a column is in another unit than before, and one that converts to it."""
        if not unit or title not in self.units:
            return False
        return units.conversion(unit, self.units[title][0]) not in (None, (1, 0))

    def check_unit(self, path: Path, title: str, unit: str) -> None:
        """Refuses a column whose unit differs from that in an earlier file.

        This is for columns that the rules give no unit to which they could be converted.
        """
        if not unit:
            return
        expected, source = self.units.setdefault(title, (unit, path))
        if units.conversion(unit, expected) != (1, 0):
            raise LnnError(
                f"{path}: its column {shown(title)} is in {shown(unit)}, and that of {source} is "
                f"in {shown(expected)}. Convert it, or declare the input's unit in the rules."
            )
