"""Parses rule text into a theory."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from graphlib import CycleError
from pathlib import Path
from typing import Any, Protocol

from lark import Token

from lnn_hw.rulebases.importing import imported
from lnn_hw.rules import syntax, timing
from lnn_hw.rules.coding import decimal_fields
from lnn_hw.rules.conclusions import ConclusionParser
from lnn_hw.rules.conventions import read_conventions
from lnn_hw.rules.declarations import declared, is_rounded, tunable
from lnn_hw.rules.elements import RECORDING, Feature, Lately, Literal, Was
from lnn_hw.rules.expressions import evaluate
from lnn_hw.rules.fields import Field
from lnn_hw.rules.formulas import formula_lines, read_formulas, with_formulas
from lnn_hw.rules.limits import LONGEST_RECORDING, MAX_FIELD_BITS, MAX_FIELDS
from lnn_hw.rules.order import in_order
from lnn_hw.rules.reserved import deciders
from lnn_hw.rules.schedule import declare_hidden, only, read_events, read_schedule
from lnn_hw.rules.scope import Scope, Value
from lnn_hw.rules.shapes import Shape
from lnn_hw.rules.source import SourceText, read_text
from lnn_hw.rules.syntax import SyntaxNode, name_of, place, upward
from lnn_hw.rules.theory import FORMAT, Theory


class SavedRules(Protocol):
    """The parts of a saved model that `theory_of` reads."""

    @property
    def inputs(self) -> tuple[Field, ...]: ...
    @property
    def outputs(self) -> tuple[Field, ...]: ...
    @property
    def written(self) -> str: ...
    @property
    def learned(self) -> str: ...
    @property
    def format(self) -> int: ...


def read(path: Path | str) -> Theory:
    return parse(read_text(path), str(path))


def parse(text: str, source: str = "<rules>") -> Theory:
    """The theory of a rule file, or of an FCL or FIS file. `source` is its name, for errors."""
    original = SourceText.of(text, source)
    return imported(original, _theory) or _theory(original)


def parse_learned(text: str) -> Theory:
    """The theory of rules that training wrote, in which every conversion is spelled out."""
    return _theory(SourceText.of(text, "the learned rules"), converts=False)


def theory_of(model: SavedRules, written: bool = False) -> Theory:
    """The learned or the `written` rules of a saved model, coded as that model codes them."""
    text = model.written if written else model.learned or model.written
    converts = model.format == FORMAT and text == model.written
    return _saved_theory(text, (*model.inputs, *model.outputs), model.format, converts)


@lru_cache(maxsize=2)
def _saved_theory(text: str, coded: tuple[Field, ...], format: int, converts: bool) -> Theory:
    """The theory of a saved text.

    It is cached, since one command reads a model's two texts many times, and a forest's take
    seconds to parse.
    """
    original = SourceText.of(text, "the model's rules")
    read = partial(_theory, coded=coded, format=format, converts=converts)
    return imported(original, read) or read(original)


def _theory(
    source: SourceText, coded: Sequence[Field] = (), format: int = FORMAT, converts: bool = True
) -> Theory:
    """The theory of a text in the rule language.

    Fields that are `coded` already keep their steps. `format` is that of a saved model. Unless it
    `converts`, units are only labels.
    """
    scope, statements = Scope(source, format, converts), syntax.statements(source)
    lines: dict[str, list[SyntaxNode]] = defaultdict(list)
    for line in statements:
        lines[line.data].append(line)
    if rate := only(scope, lines["rate"], "'rate'"):
        scope.rate = timing.rate_of(source, rate)
    scope.has_events = bool(lines["decide"] or lines["every"] or lines["marks"])
    marked = bool(lines["marks"])
    free = {k: at for line in lines["declaration"] for k, at in _declare(scope, line, marked)}
    for role, fields in (("input", scope.inputs), ("output", scope.outputs)):
        if not fields:
            raise source.error(0, f"no {role} is declared. Add one: '{role} NAME: bit'.")
    declare_hidden(scope, lines)
    for line in lines["group"]:
        _group(scope, *line.children)
    for line in lines["tunable"]:
        setting = tunable(source, line)
        scope.claim(place(line.children[0]), setting.field.name)
        scope.define(setting.field.name, Value(setting, place(line.children[0])))
    computing = formula_lines(scope, lines["definition"])
    defining = (line for line in statements if line.data in ("definition", "term", "normal"))
    _define(scope, [x for x in defining if not any(x is line for line in computing.values())])
    formulas = read_formulas(scope, computing)
    conclusions = ConclusionParser(scope)
    for line in statements:
        if line.data == "rule":
            conclusions.rule(*line.children)
        elif line.data == "points":
            conclusions.add_points(*line.children)
        elif line.data in ("otherwise", "bound"):
            conclusions.unconditional(*line.children)
        elif line.data == "infer":
            conclusions.infer(*line.children)
    every, due, longest = read_schedule(scope, lines)
    events = read_events(scope, lines, is_clips=bool(longest))
    recording = only(scope, lines["recording"], "'recording'")
    conventions = read_conventions(source, statements, tuple(scope.inputs.values()))
    theory = Theory(
        tuple(scope.inputs.values()),
        tuple(scope.outputs.values()),
        scope.quantities,
        scope.signals,
        tuple(conclusions.rules),
        tuple(conclusions.estimates),
        tuple(conclusions.bounds),
        conclusions.inference,
        every,
        name_of(source, recording.children[0]) if recording else "",
        tuple(conclusions.points),
        tuple(conclusions.restrictions),
        scope.groups,
        scope.rate,
        due,
        longest,
        _normal(scope, lines),
        replace(conventions, always_16_bit=format < FORMAT),
        format,
        events,
    )
    if formulas:
        theory = with_formulas(scope, theory, formulas)
    if coded:
        _check_saved(scope, theory, coded)
    spans = any(isinstance(p, Feature) and p.length == RECORDING for p in theory.parts())
    if spans and not longest and not events.restart:
        theory = replace(theory, longest=LONGEST_RECORDING)
    theory = _coded(
        scope, theory, coded or [f for f in decimal_fields(theory) if f.name in free], free
    )
    # Format 1 tested an interlock only where a result was due.
    return (
        _with_held_interlocks(scope, theory) if format > 1 and theory.block is not None else theory
    )


def _check_saved(scope: Scope, theory: Theory, coded: Sequence[Field]) -> None:
    """Refuses a saved model whose ports do not start with those that its rules declare."""
    declared = [*theory.inputs, *theory.ports, *(x.output for x in theory.formulas)]
    in_rules, saved = ([(f.name, f.kind, f.labels) for f in fields] for fields in (declared, coded))
    if in_rules != saved[: len(in_rules)]:
        raise scope.error(0, "these are not the model's inputs and outputs. Train it again.")


def _normal(scope: Scope, lines: dict[str, list[SyntaxNode]]) -> tuple[str, ...]:
    """The names of the `normal` lines."""
    names = {name_of(scope.source, x.children[0]): place(x.children[0]) for x in lines["normal"]}
    for name, at in names.items():
        if not any(output.anomaly for output in scope.outputs.values()):
            raise scope.error(at, "no output reads this line. Add 'output anomaly: anomaly'.")
        scope.truth(scope.lookup(at, name))
    return tuple(names)


def _coded(scope: Scope, theory: Theory, fields: Sequence[Field], places: dict[str, int]) -> Theory:
    for field in fields:
        if field.width > MAX_FIELD_BITS and field.name in places:
            raise scope.error(
                places[field.name],
                f"an exact '{field.name}' would need more than {MAX_FIELD_BITS} bits. "
                "Declare its step, or narrow its range.",
            )
    known = {field.name: field for field in fields}
    inputs, outputs = (
        [known.get(f.name, f) for f in ports] for ports in (theory.inputs, theory.outputs)
    )
    return replace(theory, inputs=(*inputs,), outputs=(*outputs,))


def _with_held_interlocks(scope: Scope, theory: Theory) -> Theory:
    """Makes each interlock that trips between two results decide the second."""
    assert theory.block is not None
    held_guards: dict[Literal | None, Literal] = {}
    for guard in dict.fromkeys(theory.guards()):
        match theory.signals.get(guard.name):
            case Was() | Lately("decisions"):
                pass  # These concern only the samples that have a result.
            case _ if theory.tripping(guard) == guard:
                scope.begin(guard.name, fixed=False)
                held_guards[guard] = scope.add(Lately("any", guard, theory.block), "held")

    def hold(lock: Any) -> Any:
        tripped = getattr(lock, "always", True) and lock.condition in held_guards
        return replace(lock, condition=held_guards[lock.condition]) if tripped else lock

    rules, restrictions, bounds = (
        tuple(map(hold, locks)) for locks in (theory.rules, theory.restrictions, theory.bounds)
    )
    return replace(theory, rules=rules, restrictions=restrictions, bounds=bounds)


def _declare(scope: Scope, line: SyntaxNode, marked: bool) -> Iterator[tuple[str, int]]:
    """Yields the name and the place of each field whose step is left to its rules."""
    for token, field in declared(scope.source, scope.rate, line, marked):
        at, position = place(token), len(scope.inputs) + len(scope.outputs)
        if position == MAX_FIELDS:
            raise scope.error(
                at, f"there are more inputs and outputs than the limit of {MAX_FIELDS}. Drop some."
            )
        if field.anomaly and any(output.anomaly for output in scope.outputs.values()):
            raise scope.error(at, "another output is an anomaly already. Keep one.")
        scope.claim(at, field.name)
        field = replace(field, position=position)
        if line.children[0] == "input":
            scope.inputs[field.name] = field
            scope.meanings[field.name] = field.name
        else:
            scope.outputs[field.name] = field
            for name in deciders(field):
                scope.claim(at, name)
        if not is_rounded(line):
            yield field.name, at


def _group(scope: Scope, token: Token, members: SyntaxNode) -> None:
    name, fields = name_of(scope.source, token), (*scope.outputs.values(), *scope.inputs.values())
    if name in scope.groups or any(name in field.labels for field in fields):
        raise scope.error(place(token), f"'{name}' is a label or a group already. Rename it.")
    words = {name_of(scope.source, word): place(word) for word in members.children}
    wanted = {k: at for word, at in words.items() for k in scope.groups.get(word, (word,))}
    owner = max(fields, key=lambda field: len(wanted.keys() & field.labels))
    if not owner.labels:
        raise scope.error(place(token), "no input or output has these labels. Declare them.")
    scope.groups[name] = tuple(scope.label(at, owner, word) for word, at in wanted.items())


def _define(scope: Scope, lines: list[SyntaxNode]) -> None:
    """Reads the definitions, which may come in any order, each after those that it reads."""
    by_name = {}
    reads = {}
    for line in lines:
        token, body = line.children[-2:]
        name = name_of(scope.source, token)
        scope.claim(place(token), name)
        by_name[name] = line
        reads[name] = [name_of(scope.source, word) for word in _mentions(scope, body)]
    try:
        order = in_order(reads)
    except CycleError as error:
        cycle = error.args[1][::-1]
        raise scope.error(
            place(by_name[cycle[0]].children[-2]),
            f"'{cycle[0]}' depends on itself: {' -> '.join(cycle[:12])}. Break the circle.",
        ) from None
    for name in order:
        line = by_name[name]
        scope.begin(name, fixed=line.data == "definition" and line.children[0] is not None)
        value = evaluate(scope, line.children[-1])
        if line.data == "term" and not isinstance(value.meaning, Shape):
            raise scope.error(value.at, "a term is a shape. Write one such as triangle(0, 5, 10).")
        scope.define(name, value)


def _mentions(scope: Scope, body: SyntaxNode) -> list[Token]:
    """The names in an expression, with those of terms but not of labels."""
    names = []
    for tree in upward(body):
        if tree.data == "reference":
            names.append(tree.children[0])
        elif tree.data == "membership" and tree.children[4] is None:
            subject = syntax.bare(tree.children[0])
            name = name_of(scope.source, subject.children[0]) if subject.data == "reference" else ""
            if name not in scope.inputs or scope.inputs[name].kind == "number":
                names.append(tree.children[3])
    return names
