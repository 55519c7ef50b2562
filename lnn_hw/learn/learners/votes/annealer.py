"""Grows one circuit as the price of a cell falls, keeping its loss plus that price low."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lnn_hw.learn.cost import addend_cells
from lnn_hw.learn.learners.votes import moves
from lnn_hw.learn.learners.votes.circuit import (
    FREE,
    SLOTS,
    UNUSED,
    VOTE,
    VoteCircuit,
    count_uses,
    free,
    refresh,
)
from lnn_hw.learn.learners.votes.losses import Calibration, SideLoss, SquaredLoss
from lnn_hw.learn.learners.votes.model import CutThreshold, Poll, TruthTable
from lnn_hw.learn.readings import Cuts

MAX_TABLES = 800
# At each price there are `SWEEPS` sweeps. Their temperature falls to zero from the price of `HEAT`
# cells.
SWEEPS, HEAT = 9, 0.2
# A slot costs this share of a cell, and a gain is faint below this share of a row's weight.
SLOT_CELLS, FAINT = 0.1, 0.5
# A counter tries this share more votes at a time.
GROWTH = 0.2
# A slot tries one other feature for each `FEATURES_A_TRY` that there are, within these bounds.
FEATURES_A_TRY, LEAST_TRIES, MOST_TRIES = 16, 2, 8
# A new vote tries so many times as many, and a counter's first one more still.
NEW_VOTE_EFFORT, FIRST_VOTE_EFFORT = 3, 16


class CounterSnapshot(NamedTuple):
    """A copy of all that a change to one counter's tables may alter, by which to undo it."""

    energy: float
    calibration: Calibration
    arrays: list[NDArray]
    columns: NDArray


class Annealer:
    """Anneals one circuit, which has a counter for each of some `spans` of rows.

    Args:
        bins: By feature, the bin of each training row.
        weights: By counter, the two weights of each row that `loss` asks for.
        feature_cells: What each feature costs before any comparison.
        row_weight: What a typical row weighs.
    """

    def __init__(
        self,
        bins: NDArray,
        cuts: Cuts,
        feature_cells: list[float],
        spans: NDArray,
        weights: NDArray,
        loss: SideLoss | SquaredLoss,
        row_weight: float,
        rng: np.random.Generator,
    ) -> None:
        self.loss, self.row_weight, self.rng = loss, row_weight, rng
        self.features, self.counters, self.price = len(bins), range(len(spans)), 0.0
        self.calibrations = [loss.start for _ in spans]
        columns = np.zeros((len(bins) + MAX_TABLES, bins.shape[1]), np.uint8)
        columns[: len(bins)] = bins
        self.circuit = VoteCircuit(
            columns=columns,
            sources=np.zeros((MAX_TABLES, SLOTS), np.int64),
            cuts=np.full((MAX_TABLES, SLOTS), UNUSED),
            truths=np.zeros(MAX_TABLES, np.int64),
            parents=np.full(MAX_TABLES, FREE),
            counters=np.zeros(MAX_TABLES, np.int64),
            spans=spans,
            counts=np.zeros((len(spans), bins.shape[1]), np.uint16),
            weights=np.ascontiguousarray(weights, np.float32),
            losses=np.zeros((len(spans), 2, MAX_TABLES + 2), np.float32),
            uses=np.zeros((len(bins), UNUSED + 1), np.int64),
            cells=np.c_[np.nan_to_num(cuts.cells, posinf=0), feature_cells],
            cut_counts=np.array([len(codes) for codes in cuts.codes]),
        )

    def settle(self, price: float) -> None:
        """Adds, rewires and drops tables, where a cell costs so many nats."""
        self.price = float(price)
        for counter in self.counters:
            if (self.circuit.cuts[self._tables(counter)] == UNUSED).all():
                self._start(counter)
        for counter in self.counters:
            while self._grow(counter):
                pass
        for turn, heat in enumerate(np.linspace(HEAT, 0, SWEEPS), 1):
            self._sweep(np.flatnonzero(self.circuit.parents != FREE), heat)
            if turn % 3 == 0:
                for counter in self.counters:
                    self._calibrate(counter)
            if turn == SWEEPS * 2 // 3:
                for counter in self.counters:
                    while self._shrink(counter):
                        pass

    def cells(self) -> float:
        """About how many cells the comparisons, the tables and the counters take."""
        circuit = self.circuit
        slots = (circuit.cuts[circuit.parents != FREE] != UNUSED).sum(1)
        votes = np.bincount(circuit.counters[circuit.parents == VOTE])
        counting = (votes > 1).sum() + addend_cells(1) * (votes - 2).clip(0).sum()
        return float(circuit.cells[circuit.uses > 0].sum() + (slots > 1).sum() + counting)

    def polls(self) -> tuple[Poll, ...]:
        """The model as it stands, with a poll for each counter."""
        return tuple(
            Poll(tuple(map(self._table, self._votes(counter))), float(calibration.bias))
            for counter, calibration in zip(self.counters, self.calibrations, strict=True)
        )

    def _table(self, table: int) -> TruthTable:
        inputs: list[CutThreshold | TruthTable] = []
        entries = [0]
        sources, cuts = self.circuit.sources[table].tolist(), self.circuit.cuts[table].tolist()
        for slot, (source, cut) in enumerate(zip(sources, cuts, strict=True)):
            if cut == UNUSED:
                continue
            if source < self.features:
                inputs.append(CutThreshold(source, cut))
            else:
                inputs.append(self._table(source - self.features))
            entries += [entry | 1 << slot for entry in entries]
        truth = int(self.circuit.truths[table])
        return TruthTable(tuple(inputs), tuple(bool(truth >> entry & 1) for entry in entries))

    def _start(self, counter: int) -> None:
        """Gives a counter that reads nothing yet a first vote."""
        self.circuit.parents[self._tables(counter)], self.circuit.counts[counter] = FREE, 0
        self.calibrations[counter] = self.loss.start
        self._add_vote(counter)

    def _grow(self, counter: int) -> bool:
        """Tries some more votes, and tells whether they paid."""
        votes = len(self._votes(counter))
        # A third vote may pay where a second alone would not.
        more = self.rng.integers(1, 3) if votes == 1 else max(1, int(GROWTH * votes))
        if (self.circuit.parents == FREE).sum() < more:
            return False
        before = self._snapshot(counter)
        for _ in range(more):
            self._add_vote(counter)
        self._adjust(counter)
        return self._keep_if_better(counter, before)

    def _shrink(self, counter: int) -> bool:
        """Tries to do without the vote that is worth least, and tells whether that paid."""
        circuit, votes = self.circuit, self._votes(counter)
        if len(votes) < 2:
            return False
        before, vote = self._snapshot(counter), min(votes.tolist(), key=self._energy_without)
        circuit.truths[vote] = 0
        refresh(circuit, vote)
        count_uses(circuit, self.features + vote, 0, -1)
        free(circuit, vote)
        self._calibrate(counter)
        return self._keep_if_better(counter, before)

    def _energy_without(self, vote: int) -> float:
        """The loss without a vote, at the better of the two nearest biases, less its own cells."""
        circuit, counter = self.circuit, self.circuit.counters[vote]
        totals = self._totals(counter, vote)
        losses = circuit.losses[counter]
        loss = min((totals * losses[:, k : k + totals.shape[1]]).sum() for k in (0, 1))
        cells = count_uses(circuit, self.features + vote, 0, -1)
        count_uses(circuit, self.features + vote, 0, 1)
        return float(loss - self.price * cells)

    def _snapshot(self, counter: int) -> CounterSnapshot:
        arrays = [array.copy() for array in self._mutable_arrays(counter)]
        columns = self.circuit.columns[self.features + self._tables(counter)]
        return CounterSnapshot(self._energy(counter), self.calibrations[counter], arrays, columns)

    def _keep_if_better(self, counter: int, before: CounterSnapshot) -> bool:
        """Lets a counter's tables adjust to a change, and undoes all unless the energy fell."""
        self._adjust(counter)
        if self._energy(counter) < before.energy:
            return True
        for array, saved in zip(self._mutable_arrays(counter), before.arrays, strict=True):
            array[...] = saved
        self.circuit.columns[self.features + self._tables(counter)] = before.columns
        self._set_calibration(counter, before.calibration)
        return False

    def _mutable_arrays(self, counter: int) -> list[NDArray]:
        circuit = self.circuit
        wiring = circuit.sources, circuit.cuts, circuit.truths, circuit.parents, circuit.counters
        return [*wiring, circuit.uses, circuit.counts[counter]]

    def _adjust(self, counter: int) -> None:
        """Rewires a counter's tables at zero temperature, and calibrates it again."""
        self._sweep(self._tables(counter), 0.0)
        self._calibrate(counter)

    def _add_vote(self, counter: int) -> None:
        circuit, table = self.circuit, int(self.circuit.parents.argmin())
        circuit.sources[table], circuit.cuts[table], circuit.truths[table] = 0, UNUSED, 0
        circuit.parents[table], circuit.counters[table] = VOTE, counter
        circuit.columns[self.features + table] = 0
        scale, bias, loss = self.calibrations[counter]
        alone = len(self._votes(counter)) == 1
        # The new vote may speak for either side, or for both.
        bias += 0.5 if alone else self.rng.choice([0, 0.5, 1])
        self._set_calibration(counter, Calibration(scale, bias, loss))
        setting = self._setting(self.price / 2, 0, FIRST_VOTE_EFFORT if alone else NEW_VOTE_EFFORT)
        moves.wire_vote(circuit, table, setting, self._seed())
        self._calibrate(counter)

    def _sweep(self, tables: NDArray, heat: float) -> None:
        moves.sweep(self.circuit, tables, self._setting(self.price, heat), self._seed())

    def _setting(self, price: float, heat: float, effort: int = 1) -> moves.MoveSettings:
        faint = FAINT * self.row_weight
        tries = min(max(LEAST_TRIES, self.features // FEATURES_A_TRY), MOST_TRIES)
        return moves.MoveSettings(price, SLOT_CELLS * price, heat * price, faint, effort * tries)

    def _seed(self) -> int:
        return int(self.rng.integers(1 << 30))

    def _energy(self, counter: int) -> float:
        return self.calibrations[counter].loss + self.price * self.cells()

    def _calibrate(self, counter: int) -> None:
        self._set_calibration(
            counter, self.loss.calibrated(self._totals(counter), len(self._votes(counter)))
        )

    def _set_calibration(self, counter: int, calibration: Calibration) -> None:
        self.calibrations[counter] = calibration
        counts = np.arange(len(self._votes(counter)) + 2)
        margins = calibration.scale * (counts - calibration.bias)
        self.circuit.losses[counter, :, : len(counts)] = self.loss.losses(margins)

    def _totals(self, counter: int, without: int | None = None) -> NDArray:
        """By count, the sums of the two weights of a counter's rows, perhaps `without` a vote."""
        rows = slice(*self.circuit.spans[counter])
        counts = self.circuit.counts[counter, rows].astype(np.intp)
        if without is not None:
            counts -= self.circuit.columns[self.features + without, rows]
        return np.array(
            [np.bincount(counts, weights[rows]) for weights in self.circuit.weights[counter]]
        )

    def _votes(self, counter: int) -> NDArray:
        return np.flatnonzero((self.circuit.parents == VOTE) & (self.circuit.counters == counter))

    def _tables(self, counter: int) -> NDArray:
        return np.flatnonzero((self.circuit.parents != FREE) & (self.circuit.counters == counter))
