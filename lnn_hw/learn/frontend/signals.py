"""The one way to read a theory's signals from a stream, just as the chip would compute them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.graph.evaluate import decisions
from lnn_hw.graph.graph import Graph
from lnn_hw.graph.state import Past
from lnn_hw.model.compiler.knowledge import CompiledRules, compile_knowledge
from lnn_hw.model.network import trace
from lnn_hw.model.units.basic import Unit
from lnn_hw.rules.elements import Quantity
from lnn_hw.rules.theory import Theory

# So many values are computed at a time.
CHUNK_VALUES = 1 << 23


@dataclass(frozen=True)
class QuantityProbe:
    """A graph whose outputs are some quantities and signals of a theory, in the order of `names`.

    A rule that reads an earlier result sees that of the theory's own rules.
    """

    knowledge: CompiledRules
    names: tuple[str, ...]
    graph: Graph

    @classmethod
    def of(
        cls,
        theory: Theory,
        names: Sequence[str],
        knowledge: CompiledRules | None = None,
        units: Sequence[Unit] = (),
    ) -> "QuantityProbe":
        """The probe of some names of a theory.

        `knowledge` is the compiled theory, if that is at hand. Further `units` can be named.
        """
        compiled = knowledge or compile_knowledge(theory)
        model = compiled.model(
            theory, (*compiled.units, *units, *compiled.choices, *compiled.numbers)
        )
        g, scales = trace(model.inputs, model.units), compiled.quantities
        places = [g.names[scales[name].name if name in scales else name] for name in names]
        return cls(compiled, tuple(names), replace(model.closed(g, places or [0]), names={}))

    def only(self, names: Sequence[str]) -> "QuantityProbe":
        """The probe of some of the names, which computes nothing for the others."""
        if tuple(names) == self.names:
            return self
        places = dict(zip(self.names, self.graph.outputs, strict=False))
        graph = replace(self.graph, outputs=tuple(places[name] for name in names))
        return replace(self, names=tuple(names), graph=graph)

    def codes(
        self,
        rows: Rows,
        wanted: NDArray | None = None,
        stored: Callable[[NDArray], NDArray] = np.asarray,
    ) -> tuple[NDArray[np.int64], NDArray]:
        """The samples that have a result, and a column of codes there for each name.

        Only the `wanted` samples are kept, in the form that `stored` gives to a block of codes.
        """
        size = min(1 << 20, CHUNK_VALUES // len(self.graph.outputs) * max(self.graph.stride, 1))
        last, past, places, blocks = rows.last(), Past(), [], []
        for start in range(0, max(len(rows), 1), size):
            part = slice(start, start + size)
            first = None if rows.first is None else rows.first[part]
            due, codes = decisions(self.graph, rows.codes[part], first, past, last[part])
            is_wanted = slice(None) if wanted is None else np.isin(due + start, wanted, True)
            places.append(due[is_wanted] + start)
            blocks.append(stored(codes[is_wanted, : len(self.names)]))
        return np.concatenate(places), np.concatenate(blocks)

    def values(self, rows: Rows) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """The samples that have a result, and the values there: in units, or truths in 0 .. 1."""
        places, codes = self.codes(rows)
        steps, offsets = self.scales()
        return places, codes * steps + offsets

    def scales(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """For each name, what one code is worth, and the value of code 0."""
        quantities, truths = self.knowledge.quantities, self.knowledge.tracer.truths
        pairs = [
            (1 / truths[k].true, 0) if k in truths else (quantities[k].step, quantities[k].offset)
            for k in self.names
        ]
        steps, offsets = np.array(pairs, float).reshape(-1, 2).T
        return steps, offsets


def with_quantities(theory: Theory, more: Mapping[str, Quantity]) -> Theory:
    return replace(theory, quantities={**theory.quantities, **more})


def compilable(
    theory: Theory, proposed: Mapping[str, Quantity]
) -> tuple[dict[str, Quantity], CompiledRules]:
    """The proposed features that the rule language accepts, and the theory compiled with them.

    It may refuse one such as a filter that needs too many bits.
    """

    def accepted(features: list[tuple[str, Quantity]]) -> dict[str, Quantity]:
        try:
            compile_knowledge(with_quantities(theory, dict(features)))
        except LnnError:
            half = len(features) // 2
            return accepted(features[:half]) | accepted(features[half:]) if half else {}
        return dict(features)

    try:
        return dict(proposed), compile_knowledge(with_quantities(theory, proposed))
    except LnnError:
        features = accepted(list(proposed.items()))
        return features, compile_knowledge(with_quantities(theory, features))
