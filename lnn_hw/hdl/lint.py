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
    """Returns a module with its initial values in an `initial` block, and no unread bits.

    Wires called `unused` read those bits. They are carries that cannot occur, spare bits of ports,
    and named signals that are there only to be watched.
    """
    initial_values = [f"    {name} = {value};\n" for _, name, value in _INITIALISED.findall(module)]
    body = _INITIALISED.sub(r"\1;", module).rpartition("endmodule")[0]
    body = _MANY_WORDS.sub(r"\g<0>  end\n  initial begin\n", body)
    unread = list(_unread(body))
    sinks = (
        f"  wire unused{k // 4} = &{{1'b0, {', '.join(unread[k : k + 4])}}};\n"
        for k in range(0, len(unread), 4)
    )
    initial = ["  initial begin\n", *initial_values, "  end\n"] if initial_values else []
    return "".join([body, *initial, *sinks, "endmodule\n"])


def _unread(body: str) -> Iterator[str]:
    read_in_full: set[str] = set()
    bits_read: dict[str, set[int]] = defaultdict(set)
    for name, high, low in _READ.findall(_NOT_READ.sub("", body)):
        if high:
            bits_read[name].update(range(int(low or high), int(high) + 1))
        else:
            read_in_full.add(name)
    for high, _, name in _DECLARED.findall(body):
        if name not in read_in_full and name not in bits_read:
            yield name
        elif name not in read_in_full:
            for read, run in groupby(range(int(high or 0) + 1), bits_read[name].__contains__):
                bits = list(run)
                if not read:
                    span = f"{bits[-1]}:{bits[0]}" if len(bits) > 1 else bits[0]
                    yield f"{name}[{span}]"
