"""A small gated cell that reads a clip frame by frame, and rounds just as the hardware does."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import hardtanh, pad

from lnn_hw.model.splice import Head
from lnn_hw.model.units.basic import Combine, Sum, Unit
from lnn_hw.model.units.recurrent import LightCell, Part
from lnn_hw.model.units.signals import Clamped

BITS = 6
ONE = 1 << BITS
# Weights lie within one of zero, so a score needs a gain to express any certainty.
GAIN = 4


class Recurrent(torch.nn.Module):
    """A GRU with one gate and no curves. The scores read the peak of each state over a clip.

    Frames and beliefs are codes, of which 64 make one. Where they are whole numbers, the scores
    equal those of `head`, but for a constant factor.

    Args:
        inputs: The values in a frame. Give them a deviation of about 64 codes.
        hidden: The size of the state.
        labels: The number of scores.
        members: Networks that start alike and train side by side, such as one for each fold.
        trust: For each member, the nats that a full belief adds to its label's score through a
            half-open gate. With None there are no beliefs.
        weight_bits: The width of a weight, with its sign.
        generator: Draws the first weights.
    """

    trust: Tensor | None

    def __init__(
        self,
        inputs: int,
        hidden: int,
        labels: int,
        members: int = 1,
        trust: Tensor | None = None,
        weight_bits: int = 6,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        self.inputs, self.shift = inputs, weight_bits - 1

        def layer(sources: int, sums: int, gain: float) -> torch.nn.Parameter:
            """Its last row is the bias."""
            noise = (2 * torch.rand(sources, sums, generator=generator) - 1) * gain / sources**0.5
            return torch.nn.Parameter(pad(noise, (0, 0, 0, 1)).repeat(members, 1, 1))

        self.cell = layer(hidden + inputs, 2 * hidden, 0.7)
        self.scores, self.gates = layer(hidden, labels, 1), layer(hidden + labels, labels, 0)
        self.register_buffer("trust", trust)

    @property
    def hidden(self) -> int:
        return self.cell.shape[-1] // 2

    def forward(self, frames: Tensor, lengths: Tensor, beliefs: Tensor | None = None) -> Tensor:
        """The scores, in nats, by member, clip and label.

        Args:
            frames: By time, clip and input. Those beyond a clip's length are ignored.
            lengths: The frames of each clip.
            beliefs: By clip and label, how far the rules conclude that label, from 0 to 64.
        """
        peaks = self.peaks(frames, lengths)
        scores = pad(peaks, (0, 1), value=ONE) @ self._weights(self.scores)
        if self.trust is not None and beliefs is not None:
            # Cold fusion (Sriram et al., 2018): the state decides how far to listen to the rules.
            sources = torch.cat([peaks, beliefs.expand(len(peaks), -1, -1)], -1)
            gates = _saturated(pad(sources, (0, 1), value=ONE) @ self._weights(self.gates))
            heard = _floored((gates + ONE) * beliefs / (2 * ONE))
            scores = scores + self._rounded(2 * self.trust / GAIN)[:, None, None] * heard
        return scores * (GAIN / ONE)

    def peaks(self, frames: Tensor, lengths: Tensor) -> Tensor:
        """The greatest value of each state, or zero, by member, clip and state."""
        weights = self._weights(self.cell)
        states = [torch.zeros(len(weights), len(lengths), self.hidden)]
        for frame in pad(frames, (0, 1), value=ONE):
            sources = torch.cat([states[-1], frame.expand(len(weights), -1, -1)], -1)
            gate, new = _saturated(sources @ weights).chunk(2, -1)
            states.append(_floored(states[-1].lerp(new, gate / (2 * ONE) + 0.5), 0.5))
        within = torch.arange(len(states))[:, None] <= lengths
        return (torch.stack(states) * within[:, None, :, None]).max(0).values

    @torch.no_grad()
    def pruned(self, hidden: int) -> Self:
        """A copy in which each member keeps the `hidden` states that its scores weigh most."""
        smaller, size = deepcopy(self), self.hidden
        states = self.scores[:, :size].var(-1).argsort(stable=True)[:, -hidden:]
        for layer in smaller.parameters():
            rest = torch.arange(size, layer.shape[1]).expand(len(states), -1)
            layer.data = layer.take_along_dim(torch.cat([states, rest], 1)[..., None], 1)
        smaller.cell.data = smaller.cell.take_along_dim(
            torch.cat([states, states + size], 1)[:, None], 2
        )
        return smaller

    @torch.no_grad()
    def head(
        self,
        inputs: Sequence[str],
        period: int = 1,
        beliefs: Sequence[str] = (),
        member: int = -1,
        name: str = "cell",
    ) -> Head:
        """One member as integer units, with the names of its scores.

        Args:
            inputs: The signals that make up a frame.
            period: A frame is read on the last of every so many samples.
            beliefs: The signals that hold the beliefs, if there is any `trust`.
            member: Which of the networks.
            name: The start of each unit's name.
        """
        scale, size, units = 1 << self.shift, self.hidden, list[Unit]()

        def integers(layer: Tensor) -> tuple[list[tuple[int, ...]], list[int]]:
            columns = (self._weights(layer)[member].T * scale).long().tolist()
            return [tuple(column[:-1]) for column in columns], [
                column[-1] * ONE for column in columns
            ]

        def add(unit: Unit) -> str:
            units.append(unit)
            return unit.name

        weights, biases = integers(self.cell)
        (readouts, offsets), (gates, gate_biases) = integers(self.scores), integers(self.gates)
        readouts += [] if self.trust is None else [gate[:size] for gate in gates]
        cell = tuple(inputs), tuple(weights), tuple(biases), tuple(readouts)
        add(LightCell(name, *cell, self.shift, BITS, period))
        readout_names = [add(Part(f"{name}.{k + 1}", name, k)) for k in range(len(readouts))]
        scores = []
        for k, offset in enumerate(offsets):
            terms, stem = {readout_names[k]: 1}, f"{name} score.{k + 1}"
            if self.trust is not None:
                sources = dict(zip(beliefs, gates[k][size:], strict=True))
                sources[readout_names[len(offsets) + k]] = 1
                drive = add(Sum(f"{stem}.1", sources, gate_biases[k] + ONE * scale, self.shift))
                opening = add(Clamped(f"{stem}.2", drive, 0, 2 * ONE))
                product = add(Combine(f"{stem}.3", "*", (opening, beliefs[k])))
                heard = add(Sum(f"{stem}.4", {product: 1}, 0, BITS + 1))
                terms[heard] = int(self._rounded(2 * self.trust / GAIN)[member] * scale)
            scores.append(add(Sum(stem, terms, offset)))
        return Head(tuple(units), tuple(scores))

    def _weights(self, layer: Tensor) -> Tensor:
        return self._rounded(hardtanh(layer, -1, 1 - 2.0**-self.shift))

    def _rounded(self, x: Tensor) -> Tensor:
        return _floored(x * 2**self.shift, 0.5) / 2**self.shift


def _floored(temporary: Tensor, plus: float = 0) -> Tensor:
    """Rounds in place and out of autograd's sight, so that the gradient passes straight through."""
    (temporary.data.add_(plus) if plus else temporary.data).floor_()
    return temporary


def _saturated(sums: Tensor) -> Tensor:
    return hardtanh(_floored(sums), -ONE, ONE)
