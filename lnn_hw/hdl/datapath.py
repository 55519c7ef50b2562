"""Prints a pipeline's gates, adders and registers straight from their Amaranth expressions.

They are nearly all of a large core. Through RTLIL and Yosys they would take five times as long,
and each would be cut into one nameless wire for every operator.
"""

from collections.abc import Iterator
from itertools import groupby

from amaranth import Const, Signal, Value
from amaranth.hdl._ast import Concat, Operator, Slice, SwitchValue

# A bit is a signal's name and width, its place there, and whether it is inverted. A constant has
# no name, and is 1 if inverted.
_Bit = tuple[str, int, int, bool]
_ZERO: _Bit = "", 0, 0, False


class Datapath:
    """A printer of Verilog that stands in for a module's `comb` and `sync` domains.

    It takes only unsigned values whose names need no escaping. The rest of the core goes through
    Amaranth, and reads the `exports` and drives the `imports`.
    """

    def __init__(self) -> None:
        self.exports: dict[str, Signal] = {}
        self._read: dict[str, Signal] = {}
        self._declared: dict[str, str] = {}
        self._assigned: list[str] = []
        self._clocked: dict[str, list[str]] = {}

    @property
    def imports(self) -> dict[str, Signal]:
        return {name: signal for name, signal in self._read.items() if name not in self._declared}

    def assign(self, signal: Signal, value: Value) -> None:
        self._declared[signal.name] = f"  wire {_span(signal)}{signal.name};\n"
        self._assigned.append(f"  assign {signal.name} = {self._text(value, len(signal))};\n")

    def register(self, signal: Signal, value: Value, enable: Signal) -> None:
        self._declared[signal.name] = f"  reg {_span(signal)}{signal.name} = {len(signal)}'h0;\n"
        line = f"      {signal.name} <= {self._text(value, len(signal))};\n"
        self._clocked.setdefault(self._text(enable, 1), []).append(line)

    def share(self, signal: Signal) -> None:
        """Notes that the rest of the core reads a signal."""
        if signal.name in self._declared:
            self.exports[signal.name] = signal

    def declarations(self) -> str:
        return "".join(self._declared.values())

    def statements(self) -> str:
        blocks = (
            f"  always @(posedge clk)\n    if ({enable}) begin\n{''.join(lines)}    end\n"
            for enable, lines in self._clocked.items()
        )
        return "".join([*self._assigned, *blocks])

    def _text(self, value: Value, width: int, within: str = "") -> str:
        """A value cut or extended to `width` bits, as an operand of the operator `within`."""
        while isinstance(value, Slice) and value.start == 0 and value.stop >= width:
            value = value.value
        if isinstance(value, SwitchValue):
            no, yes = (self._text(case, width, "?") for _, case in value.cases)
            operator, text = "?:", f"{self._text(value.test, 1, '?')} ? {yes} : {no}"
        elif isinstance(value, Operator) and len(value.operands) == 2:
            operator = value.operator
            assert operator in "+&|^", f"{operator} does not give its low bits from low bits alone"
            text = f" {operator} ".join(self._text(x, width, operator) for x in value.operands)
        else:
            pieces = list(_runs([*self._bits(value), *[_ZERO] * width][:width]))
            return pieces[0] if len(pieces) == 1 else f"{{{', '.join(reversed(pieces))}}}"
        return text if within in ("", operator) else f"({text})"

    def _bits(self, value: Value) -> list[_Bit]:
        """The bits of a value that is only wiring."""
        if isinstance(value, Slice):
            return self._bits(value.value)[value.start : value.stop]
        if isinstance(value, Signal):
            name, width = value.name, len(value)
            self._read[name] = value
            return [(name, width, k, False) for k in range(width)]
        if isinstance(value, Concat):
            return [bit for part in value.parts for bit in self._bits(part)]
        if isinstance(value, Const):
            return [("", 0, 0, bool(value.value >> k & 1)) for k in range(len(value))]
        assert isinstance(value, Operator)
        assert value.operator == "~", f"{value.operator} is not wiring"
        return [(name, n, k, not flip) for name, n, k, flip in self._bits(value.operands[0])]


def _span(signal: Signal) -> str:
    return f"[{len(signal) - 1}:0] " if len(signal) > 1 else ""


def _runs(bits: list[_Bit]) -> Iterator[str]:
    """Yields the Verilog of some bits as constants, signals and slices, from the lowest bit up."""

    def run_of(item: tuple[int, _Bit]) -> tuple[str, int, bool]:
        position, (name, _, k, inverted) = item
        return (name, k - position, inverted) if name else ("", 0, False)

    for (name, _, inverted), items in groupby(enumerate(bits), run_of):
        run = [bit for _, bit in items]
        (_, width, low, _), high = run[0], run[-1][2]
        negation = "~" if inverted else ""
        if not name:
            yield f"{len(run)}'h{sum(bit[3] << k for k, bit in enumerate(run)):x}"
        elif len(run) == width:
            yield negation + name
        elif high > low:
            yield f"{negation}{name}[{high}:{low}]"
        else:
            yield f"{negation}{name}[{high}]"
