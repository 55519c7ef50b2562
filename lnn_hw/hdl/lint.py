"""Puts the Verilog that Yosys writes into the forms that strict linters ask for."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

_NAME = r"\\\S+ |[A-Za-z_][\w$]*"
_BITS = r"(?:\[(\d+)(?::(\d+))?\])?"
_DECLARED = re.compile(rf"^  (?:wire|reg) (?:signed )?{_BITS} ?({_NAME});", re.MULTILINE)
_READ = re.compile(rf"(?<![\w$'])({_NAME}){_BITS}")
# What names a signal without reading it. An output counts as read, but a core's request for a
# field does not, since a wrapper holds them all.
_NOT_READ = re.compile(
    rf"^module .*|^  (?:input|wire|reg) .*|^  assign [^=]*|(?:{_NAME}){_BITS} +<="
    r"|^    \.s_axis_tfield\(.*",
    re.MULTILINE,
)
_INITIALISED = re.compile(rf"^(  reg .*?({_NAME})) = (\w+'\w+);$", re.MULTILINE)
# Yosys reads an `initial` block in a time that grows with the square of its length.
_MANY_WORDS = re.compile(r"(?:^    \w+\[\d+\] = .*\n){64}(?=    \w+\[\d+\] = )", re.MULTILINE)


def tidied(module: str) -> str:
    """First values move to an `initial` block, and wires called `unused` take the unread bits.

    Those bits are carries that cannot occur, spare bits of ports, and the names of signals that
    are there for the reader.
    """
    firsts = [f"    {name} = {value};\n" for _, name, value in _INITIALISED.findall(module)]
    body = _INITIALISED.sub(r"\1;", module).rpartition("endmodule")[0]
    body = _MANY_WORDS.sub(r"\g<0>  end\n  initial begin\n", body)
    unread = list(_unread(body))
    sinks = (
        f"  wire unused{k // 4} = &{{1'b0, {', '.join(unread[k : k + 4])}}};\n"
        for k in range(0, len(unread), 4)
    )
    initial = ["  initial begin\n", *firsts, "  end\n"] * bool(firsts)
    return "".join([body, *initial, *sinks, "endmodule\n"])


def _unread(body: str) -> Iterator[str]:
    whole: set[str] = set()
    parts: dict[str, set[int]] = defaultdict(set)
    for name, high, low in _READ.findall(_NOT_READ.sub("", body)):
        if high:
            parts[name].update(range(int(low or high), int(high) + 1))
        else:
            whole.add(name)
    for high, _, name in _DECLARED.findall(body):
        if name not in whole and name not in parts:
            yield name
        elif name not in whole:
            for read, run in groupby(range(int(high or 0) + 1), parts[name].__contains__):
                bits = list(run)
                if not read:
                    yield f"{name}[{bits[-1]}{f':{bits[0]}' * (len(bits) > 1)}]"
