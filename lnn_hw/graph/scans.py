"""The pass that reads seldom-used windows and delays from one tape for each signal.

A window that slides costs a delay line of its own, and some work on every sample. One that is read
only at events is instead computed then, from the tape. The graph's delays must not yet share lines.
"""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import NamedTuple

from lnn_hw.graph import ops
from lnn_hw.graph.graph import Builder, Graph, gate, rewrite, tick_period
from lnn_hw.graph.rates import NodeRates
from lnn_hw.graph.state import Delay, Window
from lnn_hw.graph.tapes import Scan, Shape, Tape

# A signal whose readers reach back no further than this keeps its plain delays.
SHORT_REACH = 6
# At the ends of blocks, windows are accumulators, and a tape pays only from so many delays.
BLOCK_TAPS = 8
# A sum's terms are one scan if there are so many, and they are at least this part of their stretch.
TEMPLATE_TAPS, TEMPLATE_DENSITY = 12, 1 / 2


class _KeptSignal(NamedTuple):
    """A signal, and the node that marks the ticks on which it is kept."""

    source: int
    when: int | None


class _LaggedSum(NamedTuple):
    """A weighted sum of one signal's values at some lags, plus `bias`. `terms` is sorted."""

    source: int
    terms: tuple[tuple[int, int], ...]
    bias: int = 0

    def negated(self) -> "_LaggedSum":
        return _LaggedSum(self.source, tuple((lag, -w) for lag, w in self.terms), -self.bias)

    def later(self, ticks: int) -> "_LaggedSum":
        return self._replace(terms=tuple((lag + ticks, w) for lag, w in self.terms))


def by_scans(graph: Graph) -> Graph:
    """The graph with scans of tapes in place of the windows and delays that are seldom read.

    Its results are the same. A node that is then right only on some samples loses its name.
    """
    if graph.due is None:
        return graph
    rates = NodeRates(graph)
    seldom = {p for p, n in enumerate(graph.nodes) if _is_seldom_read(rates, p)}
    # The first copy only finds how far back each signal is read.
    trial = _Scanner(graph, rates, seldom, {})
    lengths = {line: reach for line, reach in trial.reaches.items() if trial.pays(line)}
    chosen = {place for place in seldom if trial.lines[place] <= lengths.keys()}
    return _Scanner(graph, rates, chosen, lengths).scanned if chosen else graph


def _is_seldom_read(rates: NodeRates, place: int) -> bool:
    """Whether a window or a delay moves at a steady rate, and is read on only some of its ticks."""
    node, reads = rates.graph.nodes[place], rates.reads[place]
    if not isinstance(node.op, Delay | Window) or reads is None:
        return False
    when = node.op.when(node.args)
    step = 1 if when is None else tick_period(rates.graph.nodes, when)
    if not step or rates.covers(reads, rates.ticks(when)):
        return False
    return isinstance(node.op, Delay) or not _is_regular(rates, place)


def _is_regular(rates: NodeRates, place: int) -> bool:
    return rates.period(rates.reads[place]) > 1


class _Scanner:
    """A copier of a graph, which puts scans of tapes of some `lengths` for `chosen` nodes.

    It notes the `lines` that each of those nodes reads, and how far each line `reaches`.
    """

    def __init__(
        self, graph: Graph, rates: NodeRates, chosen: set[int], lengths: dict[_KeptSignal, int]
    ) -> None:
        self.nodes, self.rates, self.chosen, self.lengths = graph.nodes, rates, chosen, lengths
        self.g = Builder(graph.inputs)
        self.lines = defaultdict[int, set[_KeptSignal]](set)
        self.reaches = defaultdict[_KeptSignal, int](int)
        self._tapes: dict[_KeptSignal, tuple[Tape, int]] = {}
        self._scans = defaultdict[_KeptSignal, set[Scan]](set)
        self._moved: list[int] = []
        self._forms: dict[tuple[int, int | None], _LaggedSum] = {}
        self._windowed: dict[tuple[int, int | None], bool] = {}
        self._earlier: dict[tuple[int, int, int], int] = {}
        due = rates.ticks(graph.due)
        names = {name: p for name, p in graph.names.items() if rates.covers(rates.reads[p], due)}
        self.scanned = rewrite(replace(graph, names=names), self.g, self._write)

    def pays(self, line: _KeptSignal) -> bool:
        readers = [place for place, lines in self.lines.items() if line in lines]
        if len(readers) < BLOCK_TAPS and all(_is_regular(self.rates, p) for p in readers):
            return False
        if all(scan.is_tap for scan in self._scans[line]) and len(self._scans[line]) == 1:
            return False
        return self.reaches[line] > SHORT_REACH

    def _write(self, place: int, args: list[int]) -> int:
        node, self._place = self.nodes[place], place
        if place in self.chosen:
            assert isinstance(node.op, Delay | Window)
            new = self._ago(place, 0, node.op.when(node.args))
        elif isinstance(node.op, ops.Dot) and self.lengths:
            new = self._dot(place, node.op, args)
        else:
            new = self.g.add(node.op, *args, within=node.range)
        self._moved.append(new)
        return new

    def _ago(self, place: int, lag: int, when: int | None) -> int:
        """The new node for what an old one was so many ticks ago."""
        if (key := (self._place, place, lag)) not in self._earlier:
            node = self.nodes[place]
            if isinstance(node.op, ops.Const):
                new = self._moved[place]
            elif self._moves(place, Delay, when):
                assert isinstance(node.op, Delay)
                new = self._ago(node.args[0], lag + node.op.samples, when)
            elif self._moves(place, Window, when):
                new = self._window(place, lag, when)
            elif self._is_of_windows(place, when):
                args = [self._ago(x, lag, when) for x in node.args]
                new = self.g.add(node.op, *args, within=node.range)
            else:
                new = self._taps(place, lag, when)
            self._earlier[key] = new
        return self._earlier[key]

    def _moves(self, place: int, kind: type[Delay | Window], when: int | None) -> bool:
        node = self.nodes[place]
        return isinstance(node.op, kind) and node.op.when(node.args) == when

    def _is_of_windows(self, place: int, when: int | None) -> bool:
        """Whether a node follows from windows alone. It is then cheaper to move those back."""
        if (place, when) not in self._windowed:
            node = self.nodes[place]
            is_of_windows = self._moves(place, Window, when) or isinstance(node.op, ops.Const)
            if node.args and (isinstance(node.op, ops.Pure) or self._moves(place, Delay, when)):
                operands = node.args if isinstance(node.op, ops.Pure) else node.args[:1]
                is_of_windows = all(self._is_of_windows(x, when) for x in operands)
            self._windowed[place, when] = is_of_windows
        return self._windowed[place, when]

    def _taps(self, place: int, lag: int, when: int | None) -> int:
        form, shape = self._term(place, when)
        line = _KeptSignal(form.source, when)
        if shape != "plain":
            total = self._scan(line, *_scanned("sum", form.later(lag), 1, shape))
            return self.g.add(ops.Dot((1,)), total, within=self.nodes[place].range)
        taps = [self._scan(line, "sum", k + lag, (1,)) for k, _ in form.terms]
        weights = tuple(weight for _, weight in form.terms)
        return self.g.add(ops.Dot(weights, form.bias), *taps, within=self.nodes[place].range)

    def _window(self, place: int, lag: int, when: int | None) -> int:
        node = self.nodes[place]
        assert isinstance(node.op, Window)
        kind, samples = node.op.kind, node.op.samples
        form, shape = self._term(node.args[0], when)
        scale, bias = 1, 0
        if shape == "plain":
            # The scale and the offset are put on once, after the scan.
            scale, bias = form.terms[0][1], form.bias * (samples if kind == "sum" else 1)
            form = _LaggedSum(form.source, tuple((k, w // scale) for k, w in form.terms))
            if scale < 0 and kind != "sum":
                kind = "min" if kind == "max" else "max"
        scan = self._scan(
            _KeptSignal(form.source, when), *_scanned(kind, form.later(lag), samples, shape)
        )
        return self.g.add(ops.Dot((scale,), bias), scan, within=node.range)

    def _dot(self, place: int, op: ops.Dot, args: list[int]) -> int:
        """A sum, in which the many delays of one signal are a scan with weights."""
        node, groups = self.nodes[place], defaultdict[_KeptSignal, dict[int, _LaggedSum]](dict)
        for position, x in enumerate(node.args):
            if x in self.chosen and isinstance(delay := self.nodes[x].op, Delay):
                form = self._form(x, when := delay.when(self.nodes[x].args))
                if self.lines[x] == {line := _KeptSignal(form.source, when)}:
                    groups[line][position] = form
        terms, bias = dict(enumerate(zip(args, op.weights, strict=True))), op.bias
        for line, forms in groups.items():
            weighed = _sum([(form, op.weights[k]) for k, form in forms.items()], 0)
            if len(weights := dict(weighed.terms)) < TEMPLATE_TAPS:
                continue
            lags = range(min(weights), max(weights) + 1)
            if len(weights) >= TEMPLATE_DENSITY * len(lags) and lags.stop <= self.lengths[line]:
                terms = {k: term for k, term in terms.items() if k not in forms}
                scan = self._scan(line, "sum", lags.start, tuple(weights.get(k, 0) for k in lags))
                terms[min(forms)], bias = (scan, 1), bias + weighed.bias
        operands, factors = zip(*terms.values(), strict=True)
        return self.g.add(ops.Dot(factors, bias), *operands, within=node.range)

    def _term(self, place: int, when: int | None) -> tuple[_LaggedSum, Shape]:
        """A node as a term that a scan can compute, if need be as a signal of its own."""
        lag = 0
        while self._moves(place, Delay, when):
            node = self.nodes[place]
            assert isinstance(node.op, Delay)
            place, lag = node.args[0], lag + node.op.samples
        node = self.nodes[place]
        form, shape = self._form(place, when), "plain"
        if node.op in (ops.Extreme(largest=True), ops.Multiply()):
            a, b = (self._form(x, when) for x in node.args)
            if b == (a if node.op == ops.Multiply() else a.negated()):
                form, shape = a, "square" if node.op == ops.Multiply() else "magnitude"
                form = form.negated() if form.terms[0][1] < 0 else form
        scale, *others = (weight for _, weight in form.terms)
        if others not in ([], [-scale]) or (shape != "plain" and scale != 1):
            return _LaggedSum(place, ((lag, 1),)), "plain"
        return form.later(lag), shape  # type: ignore[return-value]

    def _form(self, place: int, when: int | None) -> _LaggedSum:
        """A node in terms of the earliest signal of which it is a linear function."""
        if (place, when) not in self._forms:
            node, form = self.nodes[place], _LaggedSum(place, ((0, 1),))
            if isinstance(node.op, Delay) and self._moves(place, Delay, when):
                form = self._form(node.args[0], when).later(node.op.samples)
            elif isinstance(node.op, ops.Dot):
                operands = [self._form(x, when) for x in node.args]
                if len({part.source for part in operands}) == 1:
                    total = _sum(list(zip(operands, node.op.weights, strict=True)), node.op.bias)
                    form = total if total.terms else form
            self._forms[place, when] = form
        return self._forms[place, when]

    def _scan(self, line: _KeptSignal, *fields: object) -> int:
        """Adds a scan of a signal's tape. `fields` are those of a `Scan`, after its tape."""
        if line not in self._tapes:
            source = self._moved[line.source]
            tape = Tape(self.lengths.get(line, 1), self.g.range(source), len(self._tapes))
            when = None if line.when is None else self._moved[line.when]
            self._tapes[line] = tape, self.g.add(tape, source, *gate(when))
        tape, age = self._tapes[line]
        scan = Scan(tape, *fields)  # type: ignore[arg-type]
        self.lines[self._place].add(line)
        self._scans[line].add(scan)
        self.reaches[line] = max(self.reaches[line], scan.reach)
        return self.g.add(scan, age)


def _scanned(kind: str, form: _LaggedSum, samples: int, shape: Shape) -> tuple:
    """The fields of the scan over so many terms, each one value or a difference of two."""
    newer, older = form.terms[0][0], form.terms[-1][0]
    return kind, newer, (1,) * samples, older - newer, form.bias, shape


def _sum(scaled_forms: list[tuple[_LaggedSum, int]], bias: int) -> _LaggedSum:
    """The sum of some forms of one signal, each times a factor."""
    weights = Counter[int]()
    for form, factor in scaled_forms:
        bias += factor * form.bias
        for lag, weight in form.terms:
            weights[lag] += factor * weight
    terms = tuple(sorted((lag, weight) for lag, weight in weights.items() if weight))
    return _LaggedSum(scaled_forms[0][0].source, terms, bias)
