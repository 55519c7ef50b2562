"""Prints a theory as rule text, which parses back to a theory that decides identically."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, replace
from fractions import Fraction
from itertools import groupby

from lnn_hw.rules import spelling, syntax
from lnn_hw.rules.coding import decimal_fields
from lnn_hw.rules.elements import (
    RECORDING,
    SHARED,
    Bound,
    Conclusion,
    Estimate,
    Gate,
    Inference,
    Literal,
    Points,
    Quantity,
    Restriction,
    Rule,
    ShapeMembership,
    Tunable,
)
from lnn_hw.rules.limits import LONGEST_RECORDING, MAX_NESTING
from lnn_hw.rules.phrases import Phrase, Phrases, shape_text, type_text
from lnn_hw.rules.shapes import Shape
from lnn_hw.rules.spelling import number
from lnn_hw.rules.structure import shallow
from lnn_hw.rules.theory import Theory

WIDTH = 100
Subject = str | Conclusion


def to_text(theory: Theory, comments: Mapping[Subject, str] | None = None, header: str = "") -> str:
    """The text of a theory's rule file.

    `comments` are keyed by the name of a field or a definition, or by a rule.
    Numbers are printed exactly, so round learned ones first with `spelling.shortest`.
    """
    text = _text(theory, comments or {}, header)
    if text.count("(") > MAX_NESTING and syntax.nesting(text) > MAX_NESTING:
        # An operation is printed inside at most two pairs of parentheses.
        return _text(shallow(theory, MAX_NESTING // 4), comments or {}, header)
    return text


def _text(theory: Theory, notes: Mapping[Subject, str], header: str) -> str:
    printer = Printer(theory)
    blocks = [
        [*_declarations(theory, notes), *_settings(theory), *printer.schedule()],
        [
            f"term {spelling.name(s.name)} = {shape_text(replace(s, name=''))}"
            for s in _terms(theory)
        ],
        [_noted(printer.definition(name), notes.get(name)) for name in printer.defined],
        [_noted(text, notes.get(rule)) for rule, text in printer.rules()],
        [*printer.formulas()],
    ]
    blocks[0][:0] = [f"# {line}".rstrip() for line in header.splitlines()]
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


class Printer(Phrases):
    """A writer of the whole lines of one theory."""

    def __init__(self, theory: Theory) -> None:
        super().__init__(theory)
        self.outputs = {field.name: field for field in theory.outputs}
        named = {*theory.quantities, *(k for k, signal in theory.signals.items() if signal.named)}
        self.defined = [name for name in self._bodies if name in named]

    def value(self, rule: Estimate) -> str:
        """A rule's consequent, with any term written out."""
        if isinstance(rule.value, Shape):
            return shape_text(replace(rule.value, name=""))
        return self._assigned(rule.value, rule.output)

    def _assigned(self, value: Quantity, output: str) -> str:
        return self._quantity(self.unconverted.assigned(value, output)).text

    def definition(self, name: str) -> str:
        signal = self.theory.signals.get(name)
        if isinstance(self.theory.quantities.get(name), Tunable):
            return f"tunable {spelling.name(name)} = {self._bodies[name].text}"
        fixed = "fixed " if signal and signal.fixed else ""
        fixed = "normal " if name in self.theory.normal else fixed
        return _wrapped(f"{fixed}{spelling.name(name)} = ", self._bodies[name], "")

    def formulas(self) -> Iterator[str]:
        for formula in self.theory.formulas:
            name = formula.output.name
            yield f"{spelling.name(name)} = {self._assigned(formula.value, name)}"

    def schedule(self) -> Iterator[str]:
        """The lines that say when a result is due, if it is not on every sample."""
        theory = self.theory
        if theory.block == RECORDING:
            longest = theory.longest or LONGEST_RECORDING
            is_limited = longest != LONGEST_RECORDING or theory.events.rate
            yield f"every recording up to {longest}" if is_limited else "every recording"
        elif theory.due:
            yield _wrapped("decide when ", self._literal(theory.due), "")
        elif theory.every > 1:
            yield f"every {theory.every}"
        if theory.due or theory.every > 1 or theory.conventions.marks_events:
            yield from theory.events.lines()
        if theory.hidden:
            yield f"send when {spelling.name(theory.hidden)}"
        if restart := theory.events.restart:
            limit = f" up to {theory.events.longest_clip}" if theory.events.longest_clip else ""
            yield _wrapped("restart when ", self._literal(restart), limit)

    def rules(self) -> Iterator[tuple[Conclusion, str]]:
        """Each line that concludes something. A belief in several labels is one line."""
        for shared, run in groupby(self.theory.conclusions, self._sharing):
            rules = list(run)
            members = {rule.label for rule in rules if isinstance(rule, Rule)}
            if shared and 1 < len(members) == len(rules):
                test, output, fixed = shared
                result = f" then {spelling.name(output)} is {self._labels(output, members)}"
                yield rules[0], _wrapped("fixed if " if fixed else "if ", test, result)
            else:
                yield from ((rule, self.rule(rule)) for rule in rules)

    def rule(self, rule: Conclusion) -> str:
        output, condition = spelling.name(rule.output), rule.condition
        if isinstance(rule, Bound):
            value = self._assigned(rule.value, rule.output)
            mode, result = "always ", f"{output} {rule.op} {value}"
        elif isinstance(rule, Restriction):
            mode, result = "always ", f"{output} is {self._labels(rule.output, rule.labels)}"
        elif isinstance(rule, Points):
            mode, result = "", f"{output} += {', '.join(self._amounts(rule))}"
        elif isinstance(rule, Estimate):
            value = (
                shape_text(rule.value)
                if isinstance(rule.value, Shape)
                else self._assigned(rule.value, rule.output)
            )
            weight = f" weight {number(rule.weight)}" if rule.weight != 1 else ""
            mode, result = "fixed " if rule.fixed else "", f"{output} is {value}{weight}"
        else:
            mode = "fixed " if rule.fixed else ""
            if rule.always:
                mode = "always "
            result = f"{output} is {spelling.label(rule.label)}"
            if self.outputs[rule.output].kind == "bit":
                result = output if rule.label == "1" else f"not {output}"
        if condition is None:
            opening = "otherwise " if isinstance(rule, Rule | Estimate) else ""
            return mode + opening + result
        if isinstance(rule, Rule | Estimate) and rule.first:
            mode += "first "
        condition = self.theory.tripping(condition) if mode == "always " else condition
        return _wrapped(f"{mode}if ", self._literal(condition), f" then {result}")

    def believed(self, condition: Literal) -> Literal:
        """A belief's condition as it was written, without the share of a group's member."""
        match None if condition.negated else self._unnamed(condition):
            case Gate("and", (test, share)) if not share.negated and self._unnamed(share) == SHARED:
                return test
        return condition

    def _sharing(self, rule: Conclusion) -> tuple[Phrase, str, bool] | None:
        """A key that is equal for the members of a belief in several labels, or else None.

        It holds the text of the condition, since training may give each member a copy of it.
        """
        if not isinstance(rule, Rule) or not rule.condition or rule.always or rule.first:
            return None
        test = self.believed(rule.condition)
        return None if test == rule.condition else (self._literal(test), rule.output, rule.fixed)

    def _labels(self, output: str, labels: Iterable[str]) -> str:
        """Several labels, by the name of their group or by those left out if that is shorter."""
        chosen, every = set(labels), self.outputs[output].labels
        names = {frozenset(members): name for name, members in self.theory.groups.items()}
        options = []
        for opening, members in (("", chosen), ("not ", set(every) - chosen)):
            group = names.get(frozenset(members))
            words = [group] if group else [label for label in every if label in members]
            options.append(
                (len(words) or len(every) + 1, opening + " | ".join(map(spelling.label, words)))
            )
        return min(options, key=lambda option: option[0])[1]

    def _amounts(self, rule: Points) -> Iterator[str]:
        implicit_labels = ("", "1") if self.outputs[rule.output].kind == "bit" else ("",)
        for label, amount in rule.amounts:
            yield ("" if label in implicit_labels else f"{spelling.label(label)} ") + number(amount)


def _terms(theory: Theory) -> list[Shape]:
    used = [
        signal.shape for signal in theory.signals.values() if isinstance(signal, ShapeMembership)
    ]
    used += [rule.value for rule in theory.estimates if isinstance(rule.value, Shape)]
    return [shape for shape in dict.fromkeys(used) if shape.name]


def _wrapped(before: str, body: Phrase, after: str) -> str:
    if len(before + body.text + after) <= WIDTH or not body.pieces:
        return before + body.text + after
    lines = "".join(f"    {piece}\n" for piece in body.pieces)
    return f"{before}{body.opening}\n{lines}){after}"


def _noted(line: str, note: str | None) -> str:
    if not note:
        return line
    notes = note.splitlines()
    if len(notes) == 1 and "\n" not in line and len(line) + len(note) + 6 <= WIDTH:
        return f"{line}    # {notes[0]}"
    return "".join(f"# {part}\n" for part in notes) + line


def _declarations(theory: Theory, notes: Mapping[Subject, str]) -> Iterator[str]:
    """The `input` and `output` lines. Neighbours of the same type share a line."""
    fields = [("input", f) for f in theory.inputs] + [("output", f) for f in theory.ports]
    fields += [("output", formula.output) for formula in theory.formulas]
    fields.sort(key=lambda entry: entry[1].position)
    # Without this word, a learned fact would change the coding of its input.
    rounded = {field.name: " rounded" for field in decimal_fields(theory)}
    for (role, kind, note), group in groupby(
        fields, lambda e: (e[0], type_text(e[1]) + rounded.get(e[1].name, ""), notes.get(e[1].name))
    ):
        names: list[str] = []
        for _, field in group:
            column = f" from {spelling.quoted(field.column)}" if field.column != field.name else ""
            ahead = f" ahead {field.ahead}" if field.ahead else ""
            text = spelling.name(field.name) + column + ahead
            if names and len(f"{role} {', '.join(names)}, {text}: {kind}") > WIDTH:
                yield _noted(f"{role} {', '.join(names)}: {kind}", note)
                names = []
            names.append(text)
        yield _noted(f"{role} {', '.join(names)}: {kind}", note)


def _settings(theory: Theory) -> Iterator[str]:
    usual = asdict(Inference())

    def spelled(value: str | Fraction | tuple[Fraction, ...]) -> str:
        if isinstance(value, tuple):
            return " .. ".join(map(number, value))
        return value if isinstance(value, str) else number(value)

    for output, inference in theory.inference.items():
        changed = [
            f"{key} {spelled(value)}"
            for key, value in asdict(inference).items()
            if value != usual[key]
        ]
        if changed:
            yield f"infer {spelling.name(output)}: {', '.join(changed)}"
    if theory.recording:
        yield f"recording from {spelling.quoted(theory.recording)}"
    for name, members in theory.groups.items():
        yield f"group {spelling.name(name)} = {' | '.join(map(spelling.label, members))}"
    if theory.rate:
        yield f"rate {number(theory.rate).strip('()')} Hz"
    yield from theory.conventions.lines(theory.inputs)
