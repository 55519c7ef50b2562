"""An imported model in real numbers, and its integer model at any number of bits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from lnn_hw.importers.declarations.feed import ExampleFeed
from lnn_hw.importers.integer.forests import ForestThresholds
from lnn_hw.importers.integer.quantise import Quantiser
from lnn_hw.importers.source import SourceHead
from lnn_hw.importers.symbolic.network import ImportedNetwork
from lnn_hw.model.network import Model
from lnn_hw.model.splice import needed
from lnn_hw.model.units.basic import Choice, Unit
from lnn_hw.model.units.events import LOST_FIELD
from lnn_hw.model.units.neurons import Neuron, Saturation
from lnn_hw.rules.reserved import DUE
from lnn_hw.rules.structure import names_in


@dataclass(frozen=True, eq=False)
class TranslatedModel:
    """An imported model in real numbers, with what it reads and what it decides.

    `heads` has an entry for each output, and `forests` one for each signal that is a forest.
    """

    feed: ExampleFeed
    network: ImportedNetwork
    heads: Sequence[SourceHead]
    forests: dict[int, ForestThresholds]

    def at(self, bits: int) -> "Quantised":
        theory, rules = self.feed.theory, self.feed.rules.units[: -len(self.heads)]
        taken = names_in(theory) | theory.reserved()
        quantiser = Quantiser(
            self.network, self.heads, theory.inputs, rules, taken, self.forests, bits
        )
        results = [quantiser.result(head) for head in self.heads]
        return Quantised(self, quantiser, quantiser.units[len(rules) :], results)


@dataclass(frozen=True, eq=False)
class Quantised:
    """An imported model in integers, at one number of bits.

    `units` follow the rule file's. `results` names each output's scores, or its number.
    """

    translation: TranslatedModel
    quantiser: Quantiser
    units: Sequence[Unit]
    results: Sequence[tuple[str, ...]]

    @cached_property
    def free(self) -> Model:
        """The model without interlocks, which is the one to compare with the source."""
        return self._model(
            [
                Choice(head.output.name, names)
                if head.codes
                else Neuron(head.output.name, {names[0]: 1}, 0, 0, Saturation(0, head.output.top))
                for head, names in zip(self.translation.heads, self.results, strict=True)
            ]
        )

    def bound(self) -> Model:
        """Returns the model with the rule file's interlocks."""
        heads = self.translation.heads
        last: dict[str, Any] = {u.name: u for u in self.translation.feed.rules.units[-len(heads) :]}
        changes = (
            {"scores": names} if head.codes else {"source": names[0]}
            for head, names in zip(heads, self.results, strict=True)
        )
        pairs = zip(heads, changes, strict=True)
        return self._model([replace(last[head.output.name], **change) for head, change in pairs])

    def _model(self, last: Sequence[Unit]) -> Model:
        """Builds a model that ends in the `last` units, without the rule file's unread units."""
        feed = self.translation.feed
        read = [DUE, *(reading.name for reading in feed.readings), *(unit.name for unit in last)]
        flag_fields = [LOST_FIELD, *(formula.output for formula in feed.theory.formulas)]
        flags = [field for field in feed.rules.outputs if field in flag_fields]
        read += [feed.rules.urgent, *(field.name for field in flags)]
        before = needed([*feed.rules.units[: -len(last)], *last], read)[: -len(last)]
        outputs, units = (*feed.theory.ports, *flags), (*before, *self.units, *last)
        return replace(feed.rules, outputs=outputs, units=units)
