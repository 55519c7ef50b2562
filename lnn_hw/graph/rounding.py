"""Rounds readings to codes in one pass of machine code, where NumPy takes six."""

from collections.abc import Callable
from ctypes import c_double, c_int64, c_void_p
from functools import cache

import numpy as np
from numpy.typing import NDArray

from lnn_hw.graph.native import LANES, compiled

_ASSEMBLY = """
define i64 @run(i64 %count, ptr %readings, ptr %codes,
                       double %low, double %step, double %top) {{
start:
  {splats}
  br label %next
next:
  %k = phi i64 [0, %start], [%more, %store]
  %from = getelementptr {real}, ptr %readings, i64 %k
  ; The processor's own prefetching stops at the end of each page. A vector fills two cache lines.
  %ahead = getelementptr i8, ptr %from, i64 4096
  %further = getelementptr i8, ptr %ahead, i64 64
  call void @llvm.prefetch(ptr %ahead, i32 0, i32 3, i32 1)
  call void @llvm.prefetch(ptr %further, i32 0, i32 3, i32 1)
  %reading = load {real}, ptr %from, align 1
  %above = fsub {real} %reading, %lows
  %exact = fdiv {real} %above, %steps
  %whole = call {real} @llvm.rint({real} %exact)
  %not_under = fcmp oge {real} %whole, zeroinitializer
  %not_over = fcmp ole {real} %whole, %tops
  %inside = and {flag} %not_under, %not_over
  %all = call i1 @llvm.vector.reduce.and({flag} %inside)
  br i1 %all, label %store, label %end
store:
  %code = fptosi {real} %whole to {code}
  %to = getelementptr {code}, ptr %codes, i64 %k
  store {code} %code, ptr %to, align 1
  %more = add i64 %k, 1
  %again = icmp slt i64 %more, %count
  br i1 %again, label %next, label %end
end:
  %done = phi i64 [%k, %next], [%more, %store]
  ret i64 %done
}}
"""
_SPLAT = """
  %{0}1 = insertelement {1} poison, double %{0}, i32 0
  %{0}s = shufflevector {1} %{0}1, {1} poison, <{2} x i32> zeroinitializer
"""


def round_into(codes: NDArray, readings: NDArray, low: float, step: float, top: int) -> int:
    """Sets the first `codes` to `rint((readings - low) / step)`, and returns how many it has set.

    It takes whole vectors, and stops at the first in which a code is not from 0 to `top`.
    """
    vectors = len(readings) // LANES
    if not vectors or not codes.flags.c_contiguous or codes.shape != readings.shape:
        return 0
    readings, run = np.ascontiguousarray(readings, float), _rounder(8 * codes.itemsize)
    return LANES * run(vectors, readings.ctypes.data, codes.ctypes.data, low, step, top)


@cache
def _rounder(bits: int) -> Callable[..., int]:
    real, flag, code = (f"<{LANES} x {kind}>" for kind in ("double", "i1", f"i{bits}"))
    splats = "".join(_SPLAT.format(name, real, LANES) for name in ("low", "step", "top"))
    assembly = _ASSEMBLY.format(real=real, flag=flag, code=code, splats=splats)
    return compiled(
        assembly, c_int64, c_int64, c_void_p, c_void_p, c_double, c_double, c_double, careful=True
    )
