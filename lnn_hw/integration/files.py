"""Fills the templates of the files that go with a core."""

import re
import unicodedata
from dataclasses import dataclass
from itertools import chain, count
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from lnn_hw import firmware
from lnn_hw.hdl.links.link import tuning_members
from lnn_hw.hdl.links.serial import MIN_BIT_CYCLES
from lnn_hw.host import frames
from lnn_hw.host.reports import DETAIL_BITS, Reports
from lnn_hw.integration import bench, buses
from lnn_hw.model.ports import Ports, Word
from lnn_hw.rules.fields import Field

TEMPLATES = {
    "lnn_core.h": "header.h.jinja",
    "lnn_core_example.v": "example.v.jinja",
    "lnn_core_tb.v": "bench.v.jinja",
    "lnn_core.core": "fusesoc.core.jinja",
}

# Keywords of C and C++, macros that compilers and their headers define in lower case, and the
# example's own ports. Verilog's keywords are harmless behind `in_` and `out_`.
_RESERVED = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t
    char32_t class co_await co_return co_yield compl complex concept const const_cast consteval
    constexpr constinit continue decltype default delete do double dynamic_cast else enum errno
    explicit export extern false float for friend goto i386 if imaginary inline int linux long
    mutable namespace new noexcept noreturn not not_eq nullptr operator or or_eq private protected
    public register reinterpret_cast requires restrict return short signed sizeof static
    static_assert static_cast stderr stdin stdout struct switch template this thread_local throw
    true try typedef typeid typename typeof typeof_unqual union unix unsigned using virtual void
    volatile wchar_t while xor xor_eq valid ready last bus sample_bytes result_bytes model_h
"""


@dataclass(frozen=True)
class _Named:
    """A field with its identifier, and with the constant and the text of each label."""

    field: Field
    lsb: int
    id: str
    labels: list[tuple[str, str]]

    @property
    def low(self) -> float:
        return float(self.field.low)

    @property
    def step(self) -> float:
        return float(self.field.step)

    @property
    def about(self) -> str:
        field = self.field
        if field.kind != "number":
            return f"{field.name!r}: {', '.join(map(repr, field.labels))}".replace(
                "'0', '1'", "a bit"
            )
        unit = f" in {field.unit!r}" if field.unit else ""
        return f"{field.name!r}{unit}: {self.low:g} to {float(field.high):g}"

    @property
    def coding(self) -> str:
        formula = f", as {self.low:g} + {self.step:.9g} * code"
        return self.about + formula if self.field.kind == "number" else self.about


def templates(bus: str | None = None) -> dict[str, str]:
    """The template of each file."""
    if not bus:
        return TEMPLATES
    wrapper = f"{buses.wrapper_name('lnn_core', bus)}.v"
    return TEMPLATES | {wrapper: "wrapper.v.jinja", "lnn_core_registers.md": "registers.md.jinja"}


def files(
    ports: Ports,
    name: str,
    latency: int,
    interval: int,
    span: int,
    bus: str | None = None,
    fields: int = 0,
) -> dict[str, str]:
    """Returns the text of each of the `templates`, for the Verilog module `name`.

    `fields` is the number of a sample's fields if the core asks for them one at a time, and else 0.
    """
    environment = Environment(
        loader=PackageLoader("lnn_hw.integration"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"quoted": repr, "c_string": _c_string}
    layout, taken = frames.Frames.of(ports), set(_RESERVED.split())
    prefix = firmware.prefix(name)
    sample_widths = layout.sample_bits, max(layout.sample_bits, DETAIL_BITS), 0
    reports = (Reports(0, bits, layout.result_bits) for bits in sample_widths)
    context = {
        "name": name,
        "c": prefix,
        "C": prefix.upper(),
        "ports": ports,
        "inputs": _named(ports.inputs, taken),
        "outputs": _named(ports.outputs, taken),
        "tunables": _named(ports.tunables, taken),
        "tuning": tuning_members(layout),
        "fields": fields,
        "latency": latency,
        "interval": interval,
        "span": span,
        "wire": frames,
        "frames": layout,
        "report_sizes": [report.size for report in reports],
        "patience": span // (8 * MIN_BIT_CYCLES) + 3,
        "bench": bench.plan(ports, interval),
        **(_wrapper(ports, name, bus, fields) if bus else {"wrapper": None}),
    }
    return {file: environment.get_template(t).render(context) for file, t in templates(bus).items()}


def _wrapper(ports: Ports, name: str, bus: str, fields: int) -> dict[str, Any]:
    module = buses.wrapper_name(name, bus)
    wrapper = buses.BUSES[bus](ports, name, fields)
    return {
        "wrapper": wrapper,
        "wrapper_module": module,
        "wrapper_file": f"{buses.wrapper_name('lnn_core', bus)}.v",
        "wrapper_text": buses.wrapper_verilog(wrapper, module),
        "registers": wrapper.registers,
    }


def _named(word: Word, taken: set[str]) -> list[_Named]:
    named = []
    for field, lsb in word.placed():
        identifier = _identifier(field.name, taken)
        labels = field.labels if field.kind == "labels" else ()
        constants = [_identifier(f"{identifier} {label}", taken).upper() for label in labels]
        named.append(_Named(field, lsb, identifier, list(zip(constants, labels, strict=True))))
    return named


def _identifier(text: str, taken: set[str]) -> str:
    """A new name in lower case, which keeps it clear of other people's macros."""
    ascii_ = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    stem = "_".join(re.findall("[a-z0-9]+", ascii_.lower()))[:48].rstrip("_")
    stem = stem if stem[:1].isalpha() else f"field_{stem}".rstrip("_")
    name = next(n for n in chain([stem], (f"{stem}_{k}" for k in count(2))) if n not in taken)
    taken.add(name)
    return name


def _c_string(text: str) -> str:
    safe = re.compile(r"[\w ,.:;<=>+*/()-]", re.ASCII)
    characters = (chr(byte) if safe.match(chr(byte)) else f"\\{byte:03o}" for byte in text.encode())
    return f'"{"".join(characters)}"'
