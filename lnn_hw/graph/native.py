"""Machine code from an operation's own meaning.

A `NativeFunction` stands in for `numpy`, and its `NativeValue`s for arrays, so that `apply` writes
LLVM's assembly instead of computing: for one sample in 64-bit integers, or for a vector of samples.
"""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any

import llvmlite.binding as llvm
import numpy as np

LANES = 16


def _binary(
    instruction: str, swapped: bool = False
) -> Callable[["NativeValue", "Operand"], "NativeValue"]:
    def method(self: "NativeValue", other: "Operand") -> "NativeValue":
        a, b = (other, self) if swapped else (self, other)
        return self.function.emit(f"{instruction} {self.function.pair(a, b)}")

    return method


class NativeValue:
    """A value that the machine code will compute. Division is only of values not below zero."""

    dtype = None

    def __init__(self, function: "NativeFunction", name: str) -> None:
        self.function, self.name = function, name

    def __str__(self) -> str:
        return self.name

    __add__ = __radd__ = _binary("add")
    __mul__ = __rmul__ = _binary("mul")
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swapped=True)
    __lshift__, __floordiv__ = _binary("shl"), _binary("udiv")

    def __rshift__(self, amount: int) -> "NativeValue":
        f = self.function
        return f.emit(f"ashr {f.pair(self, min(amount, f.bits - 1))}")

    def __ge__(self, other: "Operand") -> "NativeValue":
        f = self.function
        return f.emit(f"zext {f.flag} {f.test('sge', self, other)} to {f.type}")

    def __gt__(self, other: int) -> "NativeValue":
        return self >= other + 1

    def __abs__(self) -> "NativeValue":
        return self.function.maximum(self, 0 - self)

    def clip(self, lo: int, hi: int | None) -> "NativeValue":
        raised = self.function.maximum(self, lo)
        return raised if hi is None else self.function.minimum(raised, hi)


Operand = NativeValue | int


class NativeFunction:
    """One function of integers and of arrays of 64-bit integers, none of which overlap."""

    bits, type, flag = 64, "i64", "i1"

    def __init__(self, integers: Sequence[str], arrays: Sequence[str]) -> None:
        self._types = [ctypes.c_int64] * len(integers) + [ctypes.c_void_p] * len(arrays)
        parameters = [*(f"i64 %{x}" for x in integers), *(f"ptr noalias %{x}" for x in arrays)]
        self._lines = [f"define void @run({', '.join(parameters)}) {{"]
        self._tables: dict[tuple[int, ...], str] = {}
        self._numbers = count()

    def emit(self, instruction: str) -> NativeValue:
        value = NativeValue(self, f"%v{next(self._numbers)}")
        self._lines.append(f"{value} = {instruction}")
        return value

    def parameter(self, name: str) -> NativeValue:
        return NativeValue(self, f"%{name}")

    def constant(self, value: int) -> NativeValue:
        return NativeValue(self, str(value))

    def spelt(self, x: Operand) -> NativeValue:
        """An operand as a `NativeValue`, which an integer becomes by being made a constant."""
        return x if isinstance(x, NativeValue) else self.constant(x)

    def pair(self, a: Operand, b: Operand) -> str:
        return f"{self.type} {self.spelt(a)}, {self.spelt(b)}"

    def load(self, array: str, index: Operand) -> NativeValue:
        return self.emit(f"load i64, ptr {self._element(f'%{array}', index)}")

    def store(self, array: str, index: Operand, value: Operand) -> None:
        self._lines.append(f"store i64 {value}, ptr {self._element(f'%{array}', index)}")

    def test(self, relation: str, a: Operand, b: Operand) -> NativeValue:
        return self.emit(f"icmp {relation} {self.pair(a, b)}")

    @contextmanager
    def only_if(self, condition: Operand) -> Iterator[None]:
        """A context whose code runs only where a condition is not 0.

        Values that are made inside it are not valid after it.
        """
        taken = self.test("ne", condition, 0)
        self._lines += [f"br i1 {taken}, label {taken}.then, label {taken}.end"]
        self._label(f"{taken}.then")
        yield
        self._lines += [f"br label {taken}.end"]
        self._label(f"{taken}.end")

    @contextmanager
    def loop(self, times: Operand) -> Iterator[NativeValue]:
        """A context whose code repeats, at least once. It yields a count from 0."""
        k = NativeValue(self, f"%v{next(self._numbers)}")
        self._jump(f"{k}.enter")
        self._jump(f"{k}.body")
        self._lines += [f"{k} = phi i64 [0, {k}.enter], [{k}.next, {k}.again]"]
        yield k
        self._jump(f"{k}.again")
        self._lines += [f"{k}.next = add i64 {k}, 1"]
        more = self.emit(f"icmp slt i64 {k}.next, {times}")
        self._lines += [f"br i1 {more}, label {k}.body, label {k}.end"]
        self._label(f"{k}.end")

    # What the operations ask of `numpy`.

    def asarray(self, values: Any, dtype: None) -> Any:
        return values

    def where(self, condition: NativeValue, a: Operand, b: Operand) -> NativeValue:
        return self._select(self.test("ne", condition, 0), a, b)

    def maximum(self, a: Operand, b: Operand) -> NativeValue:
        return self._select(self.test("sgt", a, b), a, b)

    def minimum(self, a: Operand, b: Operand) -> NativeValue:
        return self._select(self.test("slt", a, b), a, b)

    def take(self, entries: tuple[int, ...], index: NativeValue) -> NativeValue:
        """An entry of a table. The index is clamped, since an unneeded value can be anything."""
        table = self._tables.setdefault(entries, f"@table{len(self._tables)}")
        return self._entry(table, index.clip(0, len(entries) - 1))

    def compile(self, careful: bool = False) -> Callable[..., Any]:
        tables = [_table(name, entries, self.bits) for entries, name in self._tables.items()]
        assembly = "\n".join([*tables, *self._lines, "ret void }"])
        return compiled(assembly, None, *self._types, careful=careful)

    def _select(self, flag: NativeValue, a: Operand, b: Operand) -> NativeValue:
        options = ", ".join(f"{self.type} {self.spelt(x)}" for x in (a, b))
        return self.emit(f"select {self.flag} {flag}, {options}")

    def _entry(self, table: str, index: NativeValue) -> NativeValue:
        return self.emit(f"load i64, ptr {self._element(table, index)}")

    def _element(self, array: str, index: Operand) -> NativeValue:
        return self.emit(f"getelementptr i64, ptr {array}, i64 {index}")

    def _label(self, name: str) -> None:
        self._lines.append(f"{name[1:]}:")

    def _jump(self, name: str) -> None:
        self._lines.append(f"br label {name}")
        self._label(name)


class VectorFunction(NativeFunction):
    """A function with no branches, on vectors of `LANES` samples in integers of `bits` bits."""

    def __init__(self, integers: Sequence[str], arrays: Sequence[str], bits: int) -> None:
        super().__init__(integers, arrays)
        self.bits, self.type, self.flag = bits, f"<{LANES} x i{bits}>", f"<{LANES} x i1>"

    def constant(self, value: int) -> NativeValue:
        return NativeValue(self, f"splat (i{self.bits} {value})")

    def read(self, array: str, index: NativeValue, bits: int) -> NativeValue:
        """The elements from `index` on, of an array of signed integers of so many bits."""
        at = self.emit(f"getelementptr i{bits}, ptr %{array}, i64 {index}")
        return self._resized(
            self.emit(f"load <{LANES} x i{bits}>, ptr {at}, align 1"), bits, self.bits
        )

    def write(self, array: str, index: NativeValue, value: NativeValue) -> None:
        """Stores a vector from `index` on, in an array of 64-bit integers."""
        wide, at = self._resized(value, self.bits, 64), self._element(f"%{array}", index)
        self._lines.append(f"store <{LANES} x i64> {wide}, ptr {at}, align 8")

    def _resized(self, value: NativeValue, bits: int, wanted: int) -> NativeValue:
        cast = "sext" if wanted > bits else "trunc" if wanted < bits else "bitcast"
        return self.emit(f"{cast} <{LANES} x i{bits}> {value} to <{LANES} x i{wanted}>")

    def _entry(self, table: str, index: NativeValue) -> NativeValue:
        places = self.emit(f"getelementptr i{self.bits}, ptr {table}, {self.type} {index}")
        return self.emit(
            f"call {self.type} @llvm.masked.gather.v{LANES}i{self.bits}.v{LANES}p0("
            f"<{LANES} x ptr> {places}, i32 4, {self.flag} splat (i1 1), {self.type} poison)"
        )


def compiled(assembly: str, *signature: Any, careful: bool = False) -> Callable[..., Any]:
    """The function `run` of some assembly, with that `ctypes` result and those parameters.

    A `careful` compilation makes the code half again as fast, but can take a second on a long one.
    """
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = ""
    with suppress(RuntimeError):  # LLVM cannot tell those of every processor.
        features = llvm.get_host_cpu_features().flatten()
    target = llvm.Target.from_default_triple()
    machine = target.create_target_machine(features=features, opt=2 if careful else 0, jit=True)
    module = llvm.parse_assembly(assembly, llvm.create_context())
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    run: Any = ctypes.CFUNCTYPE(*signature)(engine.get_function_address("run"))
    run.engine = engine  # which owns the code
    return run


def _table(name: str, entries: tuple[int, ...], bits: int) -> str:
    data = np.array(entries, f"int{bits}").tobytes()
    escaped = data.hex("\\")
    return f'{name} = private constant [{len(data)} x i8] c"\\{escaped}", align 8'
