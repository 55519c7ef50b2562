"""When each signal of a network is needed, so that strides and pooling save work and memory."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from lnn_hw.importers.symbolic.network import (
    AffineExpression,
    ImportedNetwork,
    RecurrentCell,
    TapReduction,
)

# Up to this many taps are cheaper to read one by one than as a window.
SHORT_RUN = 3


class SignalTiming:
    """The schedule of a network: on which samples, and at which delays, each signal is needed.

    `forms` holds, in order, the signals that the `results` depend on, and what each reads.

    `delays` holds the delays at which each is read.
    """

    def __init__(self, network: ImportedNetwork, results: Iterable[AffineExpression]) -> None:
        self.every = network.every
        # Bit `k` is set if the signal is needed `k` samples before a decision.
        self._needs = defaultdict[int, int](int)
        self._lags = np.zeros(len(network.signals), np.int64)
        self.forms: dict[int, list[AffineExpression]] = {}
        self.delays = defaultdict[int, set[int]](set)
        results, reads = list(results), {}
        self._need(results, 1)
        for number in reversed(range(len(network.signals))):
            if number in self._needs:
                reads[number] = self._reads(number, network)
        for number, forms in reversed(reads.items()):
            late = (self._lags[form.signals] - form.delays for form in forms)
            self._lags[number] = max(self._lags[number], *(lags.max(initial=0) for lags in late), 0)
            self.forms[number] = [self._retimed(form, self._lags[number]) for form in forms]
        self._pools = any(isinstance(network.signals[number].op, TapReduction) for number in reads)
        for form in results:
            self.final(form)

    @property
    def looks_back(self) -> bool:
        """Whether anything but a loop reads earlier samples."""
        return self._pools or any(delays - {0} for delays in self.delays.values())

    def final(self, form: AffineExpression) -> AffineExpression:
        return self._retimed(form, 0)

    def ticks(self, number: int) -> tuple[int, int]:
        """Returns the period and the phase of the samples on which a signal is needed."""
        first, *later = _bits(self._needs[number] >> int(self._lags[number]))
        period = math.gcd(self.every, *(k - first for k in later))
        return period, (-1 - first) % period

    def _reads(self, number: int, network: ImportedNetwork) -> list[AffineExpression]:
        signal, needs = network.signals[number], self._needs[number]
        op, forms = signal.op, list(signal.forms)
        if isinstance(op, RecurrentCell) and op.schedule:
            needs = sum(1 << op.schedule.lead - k * op.schedule.spacing for k in range(op.steps))
        self._need(
            taps := _as_separate_taps(op, forms[0]) if isinstance(op, TapReduction) else forms,
            needs,
        )
        if isinstance(op, TapReduction):
            if op.count <= SHORT_RUN or self.ticks(number)[0] % op.spacing:
                return taps
            # A pool that is needed once is put off until the decision, where it is an accumulator.
            self._lags[number] = needs.bit_length() - 1 if needs.bit_count() == 1 else 0
        return forms

    def _need(self, forms: Iterable[AffineExpression], needs: int) -> None:
        for form in forms:
            for signal, delay in zip(form.signals.tolist(), form.delays.tolist(), strict=True):
                self._needs[signal] |= needs << delay

    def _retimed(self, form: AffineExpression, lag: int) -> AffineExpression:
        """Adjusts a form's delays for signals that are computed late, and records those delays.

        A signal that is put off by `lag` samples reads further back, and is itself read less far
        back.
        """
        delays = form.delays + lag - self._lags[form.signals]
        for signal, delay in zip(form.signals.tolist(), delays.tolist(), strict=True):
            self.delays[signal].add(delay)
        return replace(form, delays=delays)


def _as_separate_taps(run: TapReduction, form: AffineExpression) -> list[AffineExpression]:
    signals, weights = form.signals.repeat(run.count), np.ones(run.count)
    return [
        replace(form, signals=signals, delays=np.arange(run.count) * run.spacing, weights=weights)
    ]


def _bits(mask: int) -> Iterator[int]:
    return (k for k, bit in enumerate(reversed(bin(mask))) if bit == "1")
