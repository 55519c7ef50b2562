"""Symbolic tensors. Front ends compute with these in place of numbers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from lnn_hw.importers.limits import MAX_ELEMENTS, MAX_PRODUCTS, MAX_TAPS, MAX_WORK
from lnn_hw.importers.symbolic.network import (
    AffineExpression,
    Clip,
    ImportedNetwork,
    Operation,
    Product,
    ValueStatistics,
    extents,
    pooled,
)

# A form keeps this many of its places in the window as examples.
MAX_PLACES = 8
# A term is pruned if it is at most this share of the largest in its sum, since float32 would lose
# it too. A bias may be a large offset of small readings, and so counts for that share of itself.
NEGLIGIBLE = 2.0**-24


@dataclass(frozen=True, eq=False)
class Values:
    """A symbolic tensor, whose elements are affine in the network's taps.

    Each element is its `bias` plus a row of `weights` times the network's taps.

    So scaling, normalising and reshaping cost nothing: they end up in the next layer's weights.
    """

    network: ImportedNetwork
    weights: sparse.csr_array
    bias: NDArray[np.float64]
    # Makes `array + values` call our own operators.
    __array_ufunc__ = None

    def __post_init__(self) -> None:
        if not (np.isfinite(self.bias).all() and np.isfinite(self.weights.data).all()):
            self.network.refuse("has a weight that is infinite or not a number. Train it again.")

    @classmethod
    def of_taps(cls, network: ImportedNetwork, taps: NDArray[np.int64]) -> "Values":
        csr = np.ones(taps.size), taps.ravel(), np.arange(taps.size + 1)
        return cls(network, sparse.csr_array(csr, (taps.size, MAX_TAPS)), np.zeros(taps.shape))

    @classmethod
    def of_forms(
        cls, network: ImportedNetwork, forms: Sequence[AffineExpression], delay: int
    ) -> "Values":
        """Forms that the network holds, as values again."""
        pairs = (zip(form.signals, form.delays + delay, strict=True) for form in forms)
        taps = np.array(
            [network.find(*pair) for form_pairs in pairs for pair in form_pairs], np.int64
        )
        starts = np.cumsum([0, *(len(form.signals) for form in forms)])
        csr = np.concatenate([form.weights for form in forms]), taps, starts
        biases = np.array([form.bias for form in forms])
        return cls(network, sparse.csr_array(csr, (len(forms), MAX_TAPS)), biases)

    def lift(self, other: "Values | ArrayLike") -> "Values":
        """Constants as values of the same network."""
        if isinstance(other, Values):
            return other
        self.check_size(np.size(other))
        bias = np.asarray(other, np.float64)
        return Values(self.network, sparse.csr_array((bias.size, MAX_TAPS)), bias)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.bias.shape

    @property
    def size(self) -> int:
        return self.bias.size

    @property
    def terms(self) -> NDArray[np.int64]:
        """How many taps each element reads."""
        return np.diff(self.weights.indptr)

    @property
    def places(self) -> NDArray[np.int64]:
        return np.arange(self.size).reshape(self.shape)

    def check_size(self, elements: int, products: int = 0) -> None:
        if not 0 < elements <= MAX_ELEMENTS or products > MAX_PRODUCTS:
            self.network.refuse(
                f"computes {elements:,} values with {products:,} products. The limits are 1 to "
                f"{MAX_ELEMENTS:,} values and {MAX_PRODUCTS:,} products. Resize it."
            )
        self.network.work += elements + products
        if self.network.work > MAX_WORK:
            self.network.refuse("takes the model beyond what can be translated. Shrink it.")

    def take(self, places: ArrayLike) -> "Values":
        """The elements at some flat places, in the shape of those."""
        self.check_size(np.size(places))
        flat = np.ravel(places)
        self.check_size(len(flat), int(self.terms[flat].sum()))
        bias = self.bias.ravel()[flat].reshape(np.shape(places))
        return Values(self.network, self.weights[flat], bias)

    def __getitem__(self, index: Any) -> "Values":
        return self.take(self.places[index])

    def reshape(self, *shape: int) -> "Values":
        return Values(self.network, self.weights, self.bias.reshape(shape))

    def moveaxis(self, source: int | Sequence[int], to: int | Sequence[int]) -> "Values":
        return self.take(np.moveaxis(self.places, source, to))

    def transpose(self, *axes: int) -> "Values":
        return self.take(self.places.transpose(*axes))

    def broadcast(self, shape: tuple[int, ...]) -> "Values":
        return self if shape == self.shape else self.take(np.broadcast_to(self.places, shape))

    def __add__(self, other: "Values | ArrayLike") -> "Values":
        other = self.lift(other)
        shape = np.broadcast_shapes(self.shape, other.shape)
        a, b = self.broadcast(shape), other.broadcast(shape)
        return Values(self.network, a.weights + b.weights, np.asarray(a.bias + b.bias))

    def __mul__(self, other: "Values | ArrayLike") -> "Values":
        other = self.lift(other)
        shape = np.broadcast_shapes(self.shape, other.shape)
        a, b = self.broadcast(shape), other.broadcast(shape)
        if a.weights.nnz and b.weights.nnz:
            factors = joined([a, b]).reshape(2, -1).moveaxis(0, 1)
            return factors.computed(Product(), factors.examples.prod(1)).reshape(*shape)
        a, b = (a, b) if a.weights.nnz else (b, a)
        weights = a.weights.copy()
        weights.data *= b.bias.ravel().repeat(a.terms)
        weights.eliminate_zeros()
        return Values(self.network, weights, np.asarray(a.bias * b.bias))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Values":
        return self * -1

    def __sub__(self, other: "Values | ArrayLike") -> "Values":
        return self + -self.lift(other)

    def __rsub__(self, other: ArrayLike) -> "Values":
        return -self + other

    def __truediv__(self, other: "Values | ArrayLike") -> "Values":
        if (divisor := self.lift(other)).weights.nnz:
            self.network.refuse("divides by a value that depends on the readings. Use a constant.")
        return self * (1 / divisor.bias)

    def __rtruediv__(self, other: ArrayLike) -> "Values":
        return self.lift(other) / self

    def __matmul__(self, other: "Values | ArrayLike") -> "Values":
        matrix = self._matrix(other)
        if matrix.ndim == 1:
            return (self @ matrix[:, None])[..., 0]
        inputs, outputs = matrix.shape[-2:]
        if self.shape[-1] != inputs:
            raise ValueError(f"{self.shape[-1]} values meet weights for {inputs}")
        shape = (*[1] * (matrix.ndim - max(len(self.shape), 2)), *self.shape[:-1], outputs)
        rows, taps = self.size // inputs, len(np.unique(self.weights.indices))
        # Folding the sums that came before into this layer must not multiply its weights.
        folded = min(self.weights.nnz / rows, taps) * outputs
        x = self.settled() if folded > inputs * outputs + self.weights.nnz / rows else self
        return x.mapped(matrix.reshape(inputs, outputs)).reshape(*shape)

    def __rmatmul__(self, other: ArrayLike) -> "Values":
        matrix = self._matrix(other)
        if len(self.shape) == 1 or matrix.ndim == 1:
            x = self.moveaxis(-2, -1) if len(self.shape) > 1 else self
            return x @ (matrix.mT if matrix.ndim > 1 else matrix)
        return (self.moveaxis(-2, -1) @ matrix.mT).moveaxis(-2, -1)

    def _matrix(self, other: "Values | ArrayLike") -> NDArray[np.float64]:
        if isinstance(other, Values) or math.prod(np.shape(other)[:-2]) > 1:
            self.network.refuse(
                "multiplies by something other than one constant matrix. Replace it."
            )
        return self.lift(other).bias

    def mapped(self, matrix: NDArray[np.float64]) -> "Values":
        """Each row of the last axis times a matrix, as one sum."""
        rows = self.size // len(matrix)
        most = max(rows * int(np.count_nonzero(matrix)), self.weights.nnz * matrix.shape[1])
        self.check_size(rows * matrix.shape[1], most)
        blocks = sparse.kron(sparse.eye_array(rows), sparse.csr_array(matrix.T), "csr")
        return Values(self.network, blocks @ self.weights, self.bias @ matrix)

    def settled(self) -> "Values":
        """The same values, with each sum of several taps as a signal of its own."""
        return self.changed(self.terms > 1, lambda sums: sums.each(Clip(), np.asarray))

    def changed(
        self, chosen: NDArray[np.bool_], change: Callable[["Values"], "Tensor"]
    ) -> "Values":
        """The same values, except that the `chosen` ones of the flat elements are changed."""
        if not chosen.any():
            return self
        places = np.where(chosen, self.size + chosen.cumsum() - 1, self.places.ravel())
        both = joined([self, change(self.take(np.flatnonzero(chosen)))])
        return both.take(places.reshape(self.shape))

    def pruned(self) -> "Values":
        """Without the weights that have decayed to nearly nothing."""
        sizes = np.abs(self.weights.data) * self.network.magnitudes[self.weights.indices]
        owners = np.arange(self.size).repeat(self.terms)
        largest = np.abs(self.bias).reshape(-1) * NEGLIGIBLE
        np.maximum.at(largest, owners, sizes)
        if not (decayed := sizes < NEGLIGIBLE * largest[owners]).any():
            return self
        weights = self.weights.copy()
        weights.data[decayed] = 0
        weights.eliminate_zeros()
        return Values(self.network, weights, self.bias)

    @cached_property
    def examples(self) -> NDArray[np.float32]:
        """The values on the network's examples, which are the last axis."""
        tap_examples = self.network.examples
        taps, columns = np.unique(self.weights.indices, return_inverse=True)
        csr = self.weights.data.astype(np.float32), columns, self.weights.indptr
        read = np.array([tap_examples[tap] for tap in taps]).reshape(
            len(taps), len(tap_examples[0])
        )
        sums = sparse.csr_array(csr, (self.size, len(taps))) @ read
        values = (sums + self.bias.reshape(-1, 1)).astype(np.float32)
        self.network.check_finite(values)
        return values.reshape(*self.shape, -1)

    def forms(self) -> list[AffineExpression]:
        """Returns each element as an affine expression, with its delays unshifted."""
        return self.reshape(1, -1).pruned().distinct(shifted=False)[0][0]

    def distinct(
        self, shifted: bool = True
    ) -> tuple[list[list[AffineExpression]], list[int], list[int]]:
        """The rows of a matrix that differ by more than a shift in time, as forms.

        It also returns which of them each row is, and by how many samples it is delayed.
        """
        (count, width), ends = self.shape, self.weights.indptr
        signals, delays = self.network.taps[self.weights.indices].T
        order = np.lexsort((delays, signals, np.arange(self.size).repeat(self.terms)))
        signals, delays, weights = signals[order], delays[order], self.weights.data[order]
        taps = self.weights.indices[order]
        sizes = self.terms.reshape(count, width)
        # Sums that were rounded in another order still count as equal.
        near, biases = weights.astype(np.float32), self.bias.astype(np.float32)
        members: dict[bytes, list[int]] = {}
        shifts = []
        for row in range(count):
            span = slice(ends[row * width], ends[(row + 1) * width])
            shifts.append(int(delays[span].min()) if shifted and span.stop > span.start else 0)
            delays[span] -= shifts[-1]
            key = sizes[row], biases[row], signals[span], delays[span], near[span]
            members.setdefault(b"".join(part.tobytes() for part in key), []).append(row)
        statistics, kinds, forms = (
            extents(self.examples),
            [0] * count,
            list[list[AffineExpression]](),
        )
        for kind, rows in enumerate(members.values()):
            forms.append([])
            for k, place in enumerate(range(rows[0] * width, (rows[0] + 1) * width)):
                span, bias = slice(ends[place], ends[place + 1]), float(self.bias.flat[place])
                terms = signals[span].copy(), delays[span].copy(), weights[span].copy()
                starts = ends[np.array(rows[:: -(-len(rows) // MAX_PLACES)]) * width + k]
                places = taps[starts[:, None] + np.arange(span.stop - span.start)]
                forms[-1].append(
                    AffineExpression(*terms, bias, pooled(statistics[rows, k]), places)
                )
            for row in rows:
                kinds[row] = kind
        return forms, kinds, shifts

    def computed(self, op: Operation, results: NDArray, shifted: bool = True) -> "Values":
        """An operation on each row of a matrix, whose values on the examples are `results`."""
        distinct_rows, kinds, shifts = self.pruned().distinct(shifted)
        statistics, first = extents(results), len(self.network.signals)
        order = np.argsort(kinds, kind="stable")
        groups = np.split(order, np.cumsum(np.bincount(kinds))[:-1])
        for forms, rows in zip(distinct_rows, groups, strict=True):
            self.network.add(op, forms, pooled(statistics[rows]))
        taps = map(self.network.tap, (first + kind for kind in kinds), shifts, results)
        return Values.of_taps(self.network, np.fromiter(taps, np.int64))

    def each(self, op: Operation, function: Callable[[NDArray], NDArray]) -> "Values":
        """An operation on each element."""
        column = self.reshape(-1, 1)
        return column.computed(op, function(column.examples[:, 0])).reshape(*self.shape)

    def extent(self) -> ValueStatistics:
        return pooled(extents(self.examples.reshape(self.size, -1)))


# What a front end holds for a tensor: it depends on the readings, or it is a constant.
Tensor = Values | NDArray


def joined(parts: Sequence[Tensor]) -> Values:
    """All the elements of some tensors, of which at least one is symbolic, in one row."""
    lift = next(part for part in parts if isinstance(part, Values)).lift
    all_parts = [lift(part) for part in parts if part.size]
    weights = sparse.vstack([part.weights for part in all_parts], "csr")
    biases = np.concatenate([part.bias.ravel() for part in all_parts])
    return Values(all_parts[0].network, weights, biases)


def moved(move: Callable[..., Any], *parts: Tensor) -> Any:
    """The result of a NumPy function that only moves elements, or pads with zeros."""
    if not any(isinstance(part, Values) for part in parts):
        return move(*parts)
    elements, places = numbered(parts)
    moved_places = move(*places)
    return (
        [*map(elements.take, moved_places)]
        if isinstance(moved_places, list)
        else elements.take(moved_places)
    )


def stacked(parts: Sequence[Tensor], axis: int = 0) -> Any:
    return moved(lambda *arrays: np.stack(arrays, axis), *parts)


def numbered(parts: Sequence[Tensor]) -> tuple[Values, list[NDArray[np.int64]]]:
    """The elements of some tensors after a zero, and each tensor as the places of its elements.

    An operation that only moves elements, or pads with zeros, is translated by running the
    library's own operation on those places, and taking the elements that it yields.
    """
    ends = np.cumsum([1, *(part.size for part in parts)])
    places = [np.arange(*ends[k : k + 2]).reshape(part.shape) for k, part in enumerate(parts)]
    return joined([np.zeros(1), *parts]), places
