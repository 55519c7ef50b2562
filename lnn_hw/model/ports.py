"""The fields of a model's sample and result words, as `ports.json` lists them."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lnn_hw import words
from lnn_hw.errors import LnnError
from lnn_hw.graph.graph import Graph
from lnn_hw.model import file
from lnn_hw.model.network import Model, trace
from lnn_hw.model.units.memory import Setting
from lnn_hw.rules.fields import BIT_LABELS, Field
from lnn_hw.rules.source import suggestion


@dataclass(frozen=True)
class Word:
    """The layout of one stream's word: its fields in declared order, the first one lowest."""

    fields: tuple[Field, ...]

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(field.width for field in self.fields)

    @property
    def width(self) -> int:
        """The number of bits of `tdata`."""
        return words.word_width(self.widths)

    @property
    def size(self) -> int:
        """The number of bytes of `tdata`."""
        return self.width // 8

    def placed(self) -> list[tuple[Field, int]]:
        """Each field and its lowest bit."""
        return list(zip(self.fields, words.positions(self.widths), strict=True))

    def pack(self, codes: NDArray) -> NDArray[np.uint8]:
        return words.pack(self.widths, codes)

    def unpack(self, packed: NDArray[np.uint8]) -> NDArray[np.int64]:
        return words.unpack(self.widths, packed)


@dataclass(frozen=True)
class Ports:
    """The words in which a model takes samples and gives results.

    `graph` is the model's graph, with an output for each field of `outputs`. The exposed signals
    follow the model's outputs.
    """

    model: Model
    inputs: Word
    outputs: Word
    graph: Graph

    @cached_property
    def hash(self) -> int:
        """A 32-bit hash that tells this model and layout from others. A board answers with it."""
        names = [field.name for field in self.outputs.fields]
        text = file.dumps(self.model) + json.dumps(names)
        return int.from_bytes(hashlib.sha256(text.encode()).digest()[:4])

    @cached_property
    def with_ends(self) -> "Ports":
        """The same words for `Model.with_ends`, which is what `predict` and the C compute."""
        model = self.model.with_ends
        if model is self.model:
            return self
        return layout(model, [field.name for field in self.outputs.fields])

    @cached_property
    def tunables(self) -> Word:
        """The registers that the host can read and write, in the order of their addresses."""
        fields = {u.name: u.field for u in self.model.units if isinstance(u, Setting)}
        registers = ((op.tunable, Fraction(op.bounds.hi)) for op in self.graph.tunables)
        return Word(
            tuple(
                fields.get(k) or Field(k, k, "number", high=top, grid="step")
                for k, top in registers
            )
        )

    @property
    def tunable_defaults(self) -> tuple[int, ...]:
        return tuple(op.initial for op in self.graph.tunables)

    def dumps(self) -> str:
        """The text of `ports.json`."""
        content = {
            "hash": f"{self.hash:08x}",
            "inputs": [_describe(*field) for field in self.inputs.placed()],
            "outputs": [_describe(*field) for field in self.outputs.placed()],
        }
        settings = zip(self.tunables.fields, self.tunable_defaults, strict=True)
        if tunables := [
            _describe(field, address, "address") | {"default": default}
            for address, (field, default) in enumerate(settings)
        ]:
            content["tunables"] = tunables
        return json.dumps(content, indent=2) + "\n"


def layout(model: Model, expose: Sequence[str] = ()) -> Ports:
    """The ports of a model whose results also carry the truth values named in `expose`."""
    declared = [field.name for field in model.outputs]
    extra = [name for name in dict.fromkeys(expose) if name not in declared]
    outputs = (*model.outputs, *(_truth_fields(model, extra) if extra else ()))
    graph = replace(model.graph, outputs=tuple(model.graph.names[f.name] for f in outputs))
    return Ports(model, Word(model.inputs), Word(outputs), graph)


def _truth_fields(model: Model, names: list[str]) -> Iterable[Field]:
    truths = trace(model.inputs, model.units).truths
    for name in names:
        if name not in truths:
            remedy = suggestion(name, truths, "`lnn-hw explain` lists the rules.")
            raise LnnError(f"--expose: the model has no truth value called '{name}'. {remedy}")
        if truths[name].bits == 1:
            yield Field(name, name, "bit", BIT_LABELS)
        else:
            yield Field(name, name, "number", step=Fraction(1, truths[name].true), grid="bits")


def _describe(field: Field, at: int, key: str = "lsb") -> dict[str, Any]:
    place = {"name": field.name, key: at, "width": field.width}
    if field.kind == "labels":
        return place | {"labels": list(field.labels)}
    offset, step = (int(x) if x.denominator == 1 else float(x) for x in (field.low, field.step))
    return place | {"offset": offset, "step": step, "top": field.top, "unit": field.unit}
