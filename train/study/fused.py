"""A layer of L-neurons for many trials at once, as one compiled loop each way.

A neutral entry has no effect and no gradient (equation 6), and most entries are neutral, so the
loops skip them. Truth values are laid out by trial, signal and row.
"""

from typing import Any

import numpy as np
import torch
from numba import njit
from numpy.typing import NDArray
from torch import Tensor

# The size of a batch. Loops of a known length become a few vector instructions.
ROWS = 32
ONE, HALF = np.float32(1), np.float32(0.5)


@njit(cache=True, inline="always")
def _lines(n: np.float32) -> tuple[np.float32, np.float32, np.float32]:
    """Equation 5 as a slope in `x`, an offset, and a slope in `z`."""
    u = n + n - ONE
    return -u * u * u, u * u * n, ONE - u * u


@njit(cache=True, fastmath=True)
def _forward(x: NDArray, n: NDArray, alpha: NDArray) -> NDArray:
    trials, neurons, inputs = n.shape
    y = np.empty((trials, neurons, ROWS), np.float32)
    every, none = np.empty(ROWS, np.float32), np.empty(ROWS, np.float32)
    for t in range(trials):
        for k in range(neurons):
            for row in range(ROWS):
                every[row] = none[row] = ONE
            for i in range(inputs):
                if n[t, k, i] != HALF:
                    slope, offset, lift = _lines(n[t, k, i])
                    for row in range(ROWS):
                        v = slope * x[t, i, row] + offset
                        every[row] *= v + lift
                        none[row] *= ONE - v
            for row in range(ROWS):
                y[t, k, row] = alpha[t, k] * every[row] + (ONE - alpha[t, k]) * (ONE - none[row])
    return y


@njit(cache=True, fastmath=True)
def _backward(
    x: NDArray, n: NDArray, alpha: NDArray, dy: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    trials, neurons, inputs = n.shape
    dx, dn, dalpha = np.zeros_like(x), np.zeros_like(n), np.zeros_like(alpha)
    # The products of the factors before each entry, and of those after it times the gradient.
    every, none = np.ones((inputs + 1, ROWS), np.float32), np.ones((inputs + 1, ROWS), np.float32)
    every_after, none_after = np.empty(ROWS, np.float32), np.empty(ROWS, np.float32)
    active = np.empty(inputs, np.int64)
    for t in range(trials):
        for k in range(neurons):
            count = 0
            for i in range(inputs):
                if n[t, k, i] != HALF:
                    slope, offset, lift = _lines(n[t, k, i])
                    for row in range(ROWS):
                        v = slope * x[t, i, row] + offset
                        every[count + 1, row] = every[count, row] * (v + lift)
                        none[count + 1, row] = none[count, row] * (ONE - v)
                    active[count] = i
                    count += 1
            total = np.float32(0)
            for row in range(ROWS):
                total += dy[t, k, row] * (every[count, row] + none[count, row] - ONE)
                every_after[row] = dy[t, k, row] * alpha[t, k]
                none_after[row] = dy[t, k, row] * (ONE - alpha[t, k])
            dalpha[t, k] = total
            for j in range(count - 1, -1, -1):
                i = active[j]
                slope, offset, lift = _lines(n[t, k, i])
                by_slope = by_offset = by_lift = np.float32(0)
                for row in range(ROWS):
                    through_and = every[j, row] * every_after[row]
                    dv = through_and + none[j, row] * none_after[row]
                    by_slope += dv * x[t, i, row]
                    by_offset += dv
                    by_lift += through_and
                    dx[t, i, row] += dv * slope
                    v = slope * x[t, i, row] + offset
                    every_after[row] *= v + lift
                    none_after[row] *= ONE - v
                u = 2 * n[t, k, i] - 1  # equation 6
                dn[t, k, i] = u * (
                    -6 * u * by_slope + (4 * n[t, k, i] + u) * by_offset - 4 * by_lift
                )
    return dx, dn, dalpha


class FusedLNeurons(torch.autograd.Function):
    """A layer of L-neurons as an autograd function, whose passes are the compiled loops."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, n: Tensor, alpha: Tensor) -> Tensor:
        if x.shape[2] != ROWS:
            raise ValueError(f"A batch has {ROWS} rows, not {x.shape[2]}.")
        ctx.arrays = [part.detach().contiguous().numpy() for part in (x, n, alpha)]
        return torch.from_numpy(_forward(*ctx.arrays))

    @staticmethod
    def backward(ctx: Any, *dy: Tensor) -> tuple[Tensor, ...]:
        x, n, alpha = ctx.arrays
        return tuple(map(torch.from_numpy, _backward(x, n, alpha, dy[0].contiguous().numpy())))
