"""The hybrid network: a knowledge side, a dense side that also reads it, and a merging layer."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lnn_hw.data.rows import Rows
from lnn_hw.nn.columns import Columns, columns_of, readers
from lnn_hw.nn.dense import Dense, chain
from lnn_hw.nn.knowledge import Knowledge
from lnn_hw.rules.theory import Theory


class Hybrid(torch.nn.Module):
    """The paper's hybrid network. It maps what `read` returns to a raw score for each label."""

    def __init__(self, knowledge: Knowledge, columns: Columns, dense: Dense) -> None:
        super().__init__()
        self.knowledge, self.columns, self.dense = knowledge, columns, dense
        self.truths = [knowledge.names.index(name) for name in columns.names[columns.plain :]]

    @classmethod
    def of(
        cls, theory: Theory, rows: Rows, hidden: Sequence[int] = (6, 3, 2), spare: int = 0
    ) -> "Hybrid":
        """The paper's network for a theory. `rows` only set the scale of the readings."""
        columns = columns_of(theory, rows)
        verdicts = columns.verdicts()
        dense = Dense(hidden, chain(readers(columns, hidden), hidden, len(verdicts)))
        dense.favour([(column, score, 1) for score, column in enumerate(verdicts)])
        return cls(Knowledge(theory, spare), columns, dense)

    def read(self, rows: Rows) -> Tensor:
        """The network's input for each row."""
        readings = self.columns.scale(self.columns.codes(rows))[:, : self.columns.plain]
        return torch.cat([readings.double(), self.knowledge.read(rows)], 1)

    def forward(self, x: Tensor) -> Tensor:
        reading_count = self.columns.plain
        truths = self.knowledge(x[..., reading_count:])[..., self.truths]
        return self.dense(torch.cat([x[..., :reading_count].float(), truths], -1))
