"""The network as boxes in columns, with a line wherever one unit reads another."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import astuple, dataclass
from statistics import mean

from lnn_hw.errors import LnnError
from lnn_hw.model.network import Model
from lnn_hw.model.units.basic import Choice, Unit
from lnn_hw.rules.parser import theory_of
from lnn_hw.rules.reserved import DUE, score

ROW, GAP, CHARACTER, MOST_CHARACTERS = 30, 40, 6.4, 20
# More dense neurons than this in a layer are drawn as one box.
MOST_NEURONS = 12
MOST_BOXES = 250
CONCEPTS = ("between", "ramp", "polyline", "curve")
_ROLES = dict.fromkeys(CONCEPTS, "concept")
_ROLES |= dict.fromkeys(("neuron", "light cell", "gated cell"), "dense")
_ROLES |= dict.fromkeys(("l-neuron", "at least", "zadeh"), "rule")


@dataclass(frozen=True)
class DiagramBox:
    """One box in the drawing of a network. Its `role` is the kind of unit that it shows."""

    name: str
    role: str
    x: float
    y: float
    width: float

    @property
    def label(self) -> str:
        fits = len(self.name) <= MOST_CHARACTERS
        return self.name if fits else self.name[: MOST_CHARACTERS - 1] + "…"


@dataclass(frozen=True)
class Drawing:
    """A network as boxes, and the lines between them."""

    boxes: list[DiagramBox]
    lines: list[tuple[DiagramBox, DiagramBox]]
    width: float
    height: float


def live(model: Model) -> dict[str, list[str]]:
    """What each input and unit reads, for those that an output depends on."""
    reads: dict[str, list[str]] = {field.name: [] for field in model.inputs}
    for unit in model.units:
        reads[unit.name] = [name for name in dict.fromkeys(_names(unit)) if name in reads]
    needed = {output.name for output in model.outputs}
    for name in reversed(reads):
        if name in needed:
            needed.update(reads[name])
    return {name: sources for name, sources in reads.items() if name in needed}


def draw(model: Model) -> Drawing | None:
    """The drawing of a model's network, or None if it is too large to read as a picture."""
    roles = {field.name: "input" for field in model.inputs}
    roles |= {unit.name: _ROLES.get(unit.kind, "sum") for unit in model.units}
    roles |= {output.name: "output" for output in model.outputs}
    titles = _titles(model)
    reads = _without_untitled(model, live(model), titles)
    # Dense neurons come after all the rules, so that each of their layers is one column.
    depth: dict[str, int] = {}
    beyond_rules = 0
    for name, sources in reads.items():
        least = beyond_rules if roles[name] == "dense" else 0
        depth[name] = max([least, *(depth[source] + 1 for source in sources)])
        if roles[name] == "rule":
            beyond_rules = max(beyond_rules, depth[name] + 1)
    depth |= dict.fromkeys((output.name for output in model.outputs), max(depth.values()))

    dense = Counter(depth[name] for name in reads if roles[name] == "dense")
    merged = {
        name: f"{dense[depth[name]]} neurons"
        for name in reads
        if roles[name] == "dense" and dense[depth[name]] > MOST_NEURONS
    }
    keys = {name: (depth[name], merged.get(name, titles[name]), roles[name]) for name in reads}
    edges = dict.fromkeys((keys[s], keys[name]) for name in reads for s in reads[name])
    columns: dict[int, list[tuple[int, str, str]]] = defaultdict(list)
    for key in dict.fromkeys(keys.values()):
        columns[key[0]].append(key)
    if sum(map(len, columns.values())) > MOST_BOXES:
        return None

    height = ROW * max(map(len, columns.values()))
    boxes: dict[tuple[int, str, str], DiagramBox] = {}
    x = 1.0
    for _, column in sorted(columns.items()):
        # Each box goes level with what it reads, and the dense side below the rules.
        column.sort(
            key=lambda key: (
                key[2] == "dense",
                mean([boxes[a].y for a, b in edges if b == key and a in boxes] or [0]),
            )
        )
        width = 16 + CHARACTER * min(max(len(key[1]) for key in column), MOST_CHARACTERS)
        for row, key in enumerate(column):
            boxes[key] = DiagramBox(*key[1:], x, (row + 0.5) * height / len(column), width)
        x += width + GAP
    lines = [(boxes[a], boxes[b]) for a, b in edges]
    return Drawing(list(boxes.values()), lines, x - GAP + 1, height)


def _titles(model: Model) -> dict[str, str]:
    """What to call each unit that means something to the user. The others are not drawn."""
    named = {field.name for field in (*model.inputs, *model.outputs)}
    with suppress(LnnError):
        theory = theory_of(model)
        named |= {*theory.quantities, *(k for k, signal in theory.signals.items() if signal.named)}
    titles = {name: name for name in named}
    for unit in model.units:
        if unit.kind in _ROLES and not unit.name.startswith(f"{DUE} "):
            titles[unit.name] = unit.name
        elif unit.kind == "transitions":
            titles[unit.name] = "label sequences"
    outputs = {output.name: output for output in model.outputs}
    for unit in model.units:
        if isinstance(unit, Choice) and unit.name in outputs:
            for name, label in zip(unit.scores, outputs[unit.name].labels, strict=True):
                titles.setdefault(name, score(outputs[unit.name], label))
    return titles


def _without_untitled(
    model: Model, reads: dict[str, list[str]], titles: dict[str, str]
) -> dict[str, list[str]]:
    """What each unit with a title reads, through those that have none. Constants are left out."""
    ports = {field.name for field in (*model.inputs, *model.outputs)}
    shown: dict[str, list[str]] = {}
    stands_for: dict[str, list[str]] = {}
    for name, sources in reads.items():
        behind = [real for source in sources for real in stands_for.get(source, [source])]
        drawn = name in ports or (name in titles and bool(behind))
        (shown if drawn else stands_for)[name] = list(dict.fromkeys(behind))
    return shown


def _names(unit: Unit) -> Iterator[str]:
    """Every string in a unit's parameters, whatever kind of unit it is."""

    def walk(value: object) -> Iterator[str]:
        if isinstance(value, str):
            yield value
        elif isinstance(value, tuple | dict):
            for part in value:
                yield from walk(part)

    return walk(astuple(unit)[1:-1])
