"""The constant arrays of a file of C."""

import json
import textwrap
from collections.abc import Iterable, Mapping, Sequence

from lnn_hw.firmware.symbols import CType, literal, stored_type
from lnn_hw.graph.ops import Range

INDENT = "    "


def indented(lines: Iterable[str]) -> list[str]:
    return [INDENT + line for line in lines]


def comment(names: Iterable[str]) -> str:
    """A trailing C comment that names some rules. JSON keeps any name on one line, in ASCII."""
    quoted = [json.dumps(name) for name in dict.fromkeys(names) if name]
    return f"  // {', '.join(quoted)}" if quoted else ""


def type_of(values: Sequence[int]) -> CType:
    return stored_type(Range(min(values), max(values)))


class Constants:
    """The constant arrays of a C file. `definitions` holds the text of each, by its name."""

    def __init__(self) -> None:
        self.definitions: dict[str, str] = {}

    def define(self, name: str, ctype: CType, values: Sequence[int]) -> None:
        rows = textwrap.wrap(", ".join(map(literal, values)), 96, break_on_hyphens=False)
        head = f"static const {ctype} {name}[{len(values)}] = {{"
        self.definitions[name] = "\n".join([head, *indented(rows), "};"])

    def array(self, stem: str, values: Sequence[int]) -> tuple[str, CType]:
        """Defines a new array, and returns its name and its type."""
        name, ctype = f"{stem}{len(self.definitions)}", type_of(values)
        self.define(name, ctype, values)
        return name, ctype

    def pool(self, stem: str, rows: Sequence[tuple[int, ...]]) -> tuple[str, CType, list[int]]:
        """Defines one array for some rows, and returns its name, its type and where each starts.

        Equal rows, such as those of a convolution, are stored once.
        """
        values: list[int] = []
        starts = {}
        for row in dict.fromkeys(rows):
            starts[row] = len(values)
            values += row
        return *self.array(stem, values), [starts[row] for row in rows]

    def records(self, columns: Mapping[str, Sequence[int]], comments: Sequence[str]) -> str:
        """Defines an array of structs, and returns its name, which is also the struct's tag."""
        name = f"turns{len(self.definitions)}"
        members = sorted(columns, key=lambda member: -type_of(columns[member]).bits)
        rows = zip(*(map(literal, columns[member]) for member in members), strict=True)
        lines = [
            f"static const struct {name} {{",
            *indented(f"{type_of(columns[member])} {member};" for member in members),
            f"}} {name}[{len(comments)}] = {{",
            *indented(f"{{{', '.join(x)}}},{end}" for x, end in zip(rows, comments, strict=True)),
            "};",
        ]
        self.definitions[name] = "\n".join(lines)
        return name
