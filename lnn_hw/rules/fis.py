"""MATLAB's `.fis` files, as Octave and fuzzylite also write them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from lnn_hw.rules.limits import MAX_FIELDS, MAX_RULES
from lnn_hw.rules.rulebase import Condition, RuleBase, Variable, make_term, supported
from lnn_hw.rules.shapes import Shape
from lnn_hw.rules.source import Source, Translation

_TERMS = {
    "trimf": ("triangle", "012"),
    "trapmf": ("trapezoid", "0123"),
    "gaussmf": ("gaussian", "10"),
    "gbellmf": ("bell", "201"),
    "sigmf": ("sigmoid", "10"),
    "linsmf": ("ramp", "01"),
    "linzmf": ("ramp", "10"),
    "rampmf": ("ramp", "01"),
    "rectmf": ("trapezoid", "0011"),
    "discretemf": ("points", ""),
    "constant": ("constant", "0"),
    "linear": ("linear", ""),
}
_PRODUCTS = {"min": "min", "prod": "product", "algebraic_product": "product"}
_SUMS = {"max": "max", "probor": "or", "algebraic_sum": "or", "bounded_sum": "bounded sum"}
_ANDS = _PRODUCTS | {"bounded_difference": "bounded difference"}
_TERM = re.compile(r"'(.*)'\s*:\s*'([^']*)'\s*,\s*\[([^\[\]]*)\]")
_RULE = re.compile(r"([^,():]*),([^,():]*)\(([^()]*)\)\s*:\s*(\S+)")


@dataclass
class _Section:
    """Each entry and line is its text and its place."""

    source: Source
    title: str
    at: int
    entries: dict[str, tuple[str, int]] = field(default_factory=dict)
    lines: list[tuple[str, int]] = field(default_factory=list)

    def entry(self, key: str) -> tuple[int, str]:
        if key.lower() not in self.entries:
            raise self.source.error(self.at, f"[{self.title}] has no {key}. Add it.")
        text, at = self.entries[key.lower()]
        return at, text

    def word(self, key: str) -> tuple[int, str]:
        at, text = self.entry(key)
        return at, text[1:-1] if len(text) > 1 and text[0] == text[-1] == "'" else text

    def choice(self, key: str, known: dict[str, str]) -> str:
        at, word = self.word(key)
        return supported(self.source, at, key, word, known)

    def count(self, key: str, least: int, most: int) -> int:
        return self.source.whole(*self.word(key), key, least, most)


def translate(source: Source) -> Translation:
    sections = {}
    for found in _sections(source):
        if found.title.lower() in sections:
            raise source.error(found.at, f"[{found.title}] comes twice. Remove one.")
        sections[found.title.lower()] = found

    def section(title: str) -> _Section:
        if title.lower() not in sections:
            raise source.error(0, f"the file has no section [{title}]. Add it.")
        return sections.pop(title.lower())

    system, rules = section("System"), section("Rules")
    mamdani = system.choice("Type", {"mamdani": "mamdani", "sugeno": ""})
    if mamdani:
        system.choice("DefuzzMethod", {"centroid": ""})
        settings = {
            "implication": system.choice("ImpMethod", _PRODUCTS),
            "aggregation": system.choice("AggMethod", _SUMS | {"sum": "sum"}),
        }
    else:
        # MATLAB always multiplies and adds here, whatever ImpMethod and AggMethod say.
        total = system.choice("DefuzzMethod", {"wtaver": "average", "wtsum": "sum"})
        settings = {"aggregation": "sum", "total": total}
    inputs, outputs = (
        [
            _variable(section(f"{role}{k + 1}"), shaped=role == "Input" or bool(mamdani))
            for k in range(system.count(f"Num{role}s", 1, MAX_FIELDS))
        ]
        for role in ("Input", "Output")
    )
    for extra in sections.values():
        raise source.error(extra.at, f"[System] does not count [{extra.title}]. Correct it.")
    for output in outputs:
        output.settings = settings
    if system.count("NumRules", 0, MAX_RULES) != len(rules.lines):
        raise source.error(
            system.entry("NumRules")[0], f"[Rules] has {len(rules.lines)} rules. Correct NumRules."
        )
    base = RuleBase(source, inputs, outputs)
    for text, at in rules.lines:
        _rule(base, system, text, at)
    return base.translation()


def _sections(source: Source) -> Iterator[_Section]:
    section = None
    for line in re.finditer(r"\S[^\n]*", source.text):
        text, at = line[0].rstrip(), line.start()
        key, equals, value = text.partition("=")
        if text[0] in "#%":
            continue
        if text[0] == "[" and text[-1] == "]":
            yield (section := _Section(source, text[1:-1].strip(), at))
        elif section and section.title.lower() == "rules":
            section.lines.append((text, at))
        elif section and equals and key.strip().lower() not in section.entries:
            section.entries[key.strip().lower()] = value.strip(), at
        else:
            raise source.error(at, "this is neither a [Section] nor a new Key=value. Remove it.")


def _variable(section: _Section, shaped: bool) -> Variable:
    source = section.source
    name = source.checked_name(*section.word("Name"))
    at, text = section.entry("Range")
    if len(ends := _numbers(text.strip("[]"))) != 2:
        raise source.error(at, "this is not a range. Write Range=[0 10].")
    variable = Variable(name, section.at, (source.number(at, ends[0]), source.number(at, ends[1])))
    if "enabled" in section.entries:
        section.choice("Enabled", {"1": "", "true": ""})
    for k in range(section.count("NumMFs", 0, MAX_RULES)):
        at, text = section.entry(f"MF{k + 1}")
        if not (match := _TERM.fullmatch(text[:100_000])):
            raise source.error(at, "this is not a term. Write MF1='low':'trimf',[0 1 2].")
        kind, order = supported(source, at, "membership function", match[2], _TERMS)
        term = make_term(source, at, kind, order, _numbers(match[3]))
        if isinstance(term, Shape) != shaped:
            raise source.error(
                at,
                f"'{match[2]}' is not supported here. A Sugeno output takes 'constant' and "
                "'linear', and every other variable takes shapes.",
            )
        # Rules give terms by number, so their names may be empty or repeat.
        label = match[1][:80] or "mf"
        variable.terms[label if label not in variable.terms else f"{label}_{k + 1}"] = term, at
        if len(variable.terms) <= k:
            raise source.error(at, f"another term is called '{label}'. Rename one.")
    return variable


def _rule(base: RuleBase, system: _Section, text: str, at: int) -> None:
    source, match = base.source, _RULE.fullmatch(text)
    tests, results = (match[1].split(), match[2].split()) if match else ([], [])
    if not match or (len(tests), len(results)) != (len(base.inputs), len(base.outputs)):
        raise source.error(
            at,
            "this is not a rule. Write a term's number for each input and each output, "
            "as in '1 2, 1 (1) : 1'.",
        )

    def term(variable: Variable, word: str, negatable: bool) -> tuple[int, str]:
        if (value := source.number(at, word)).denominator != 1:
            raise source.error(at, f"the hedge in '{word}' is not supported. Reshape the term.")
        if value < 0 and not negatable:
            raise source.error(at, "'not' in a conclusion is not supported. Add a term for it.")
        size = len(variable.terms)
        index = source.whole(at, word, f"a term of '{variable.name}'", -size, size)
        return index, list(variable.terms)[abs(index) - 1] if index else ""

    parts = []
    for variable, word in zip(base.inputs, tests, strict=True):
        index, name = term(variable, word, negatable=True)
        if index:
            parts.append(base.test(variable, name) if index > 0 else ~base.test(variable, name))
    is_and = source.whole(at, match[4], "the connective", 1, 2) == 1
    condition = parts[0] if parts else Condition("true" if is_and else "false")
    if len(parts) > 1:
        norm = system.choice("AndMethod", _ANDS) if is_and else system.choice("OrMethod", _SUMS)
        condition = base.join(at, norm, parts)
    for variable, word in zip(base.outputs, results, strict=True):
        index, name = term(variable, word, negatable=False)
        if index:
            base.conclude(at, condition, variable, name, source.number(at, match[3].strip()))


def _numbers(text: str) -> list[str]:
    return text.replace(",", " ").split()
