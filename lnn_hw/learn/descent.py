"""Gradient descent that gives the same result on any number of cores."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.optim.adam import adam

BATCH = 128


@contextmanager
def one_thread() -> Iterator[None]:
    """Runs PyTorch and BLAS on one thread.

    Sums depend on how threads split them, and networks this small gain nothing from threads.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    # Idle weights and moments decay into subnormal numbers, which are many times slower.
    torch.set_flush_denormal(True)
    try:
        with torch.enable_grad(), threadpool_limits(1, "blas"):
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)


class Adam:
    """PyTorch's Adam, called as a function.

    Making a `torch.optim.Adam` imports the compiler stack, which takes a second: longer than a
    small training run.
    """

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self.parameters = list(parameters)
        self.means = [torch.zeros_like(p) for p in self.parameters]
        self.squares = [torch.zeros_like(p) for p in self.parameters]
        self.steps = [torch.zeros(()) for _ in self.parameters]

    def step(self, loss: Tensor, rate: float) -> None:
        gradients = list(torch.autograd.grad(loss, self.parameters, materialize_grads=True))
        with torch.no_grad():
            adam(
                self.parameters,
                gradients,
                self.means,
                self.squares,
                [],
                self.steps,
                foreach=False,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=rate,
                weight_decay=0,
                eps=1e-8,
                maximize=False,
            )


def descend(
    parameters: Iterable[Tensor],
    loss: Callable[[Tensor, Tensor], Tensor],
    weights: NDArray,
    steps: int,
    rate: float,
    rng: np.random.Generator,
    after: Callable[[int], None] = lambda step: None,
) -> None:
    """Minimises a sum over rows, with a rate that falls to zero.

    Rows are drawn in proportion to `weights`. `loss` is given a batch's row numbers, and the factor
    by which to multiply each row's term to make up for the draw. `after` follows each step.
    """
    useful = np.flatnonzero(weights)
    if len(useful) <= 2 * BATCH:
        rows, factors = np.tile(useful, (steps, 1)), np.ones((steps, len(useful)))
    else:
        chance = weights / weights.sum()
        rows = rng.choice(len(weights), (steps, BATCH), p=chance)
        factors = 1 / (BATCH * chance[rows])
    optimiser = Adam(parameters)
    for step, batch in enumerate(
        zip(torch.tensor(rows), torch.tensor(factors).float(), strict=True)
    ):
        optimiser.step(loss(*batch), rate * (1 + math.cos(math.pi * step / steps)) / 2)
        after(step)


def generator(rng: np.random.Generator) -> torch.Generator:
    return torch.Generator().manual_seed(int(rng.integers(1 << 62)))
