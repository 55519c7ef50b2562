"""MATLAB's `.fis` files, as Octave and fuzzylite also write them."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from lnn_hw.rulebases.dialects import FUZZYLITE, MATLAB, OCTAVE, Dialect, candidates
from lnn_hw.rulebases.memberships import IN_FUZZYLITE_FIS, IN_MATLAB, membership
from lnn_hw.rulebases.polynomials import formula, linear
from lnn_hw.rulebases.rulebase import (
    Condition,
    Membership,
    Polynomial,
    RuleBase,
    Variable,
    supported,
)
from lnn_hw.rules.limits import MAX_FIELDS, MAX_RULES
from lnn_hw.rules.source import SourceText

COMMENT = "% dialect: {}"
_NUMBERS = ("constant", "linear", "function")
_TERMS = dict.fromkeys([*IN_MATLAB, *IN_FUZZYLITE_FIS, *_NUMBERS])
_METHODS = {
    "centroid": "centroid",
    "bisector": "bisector",
    "mom": "mean of maxima",
    "som": "smallest of maxima",
    "lom": "largest of maxima",
}
_DIALECT_METHODS = {
    MATLAB: {"som": "innermost of maxima", "lom": "outermost of maxima"},
    FUZZYLITE: {"mom": "middle of first plateau"},
}
_FLAGS = {"1": True, "true": True, "0": False, "false": False}
_HOLDS = ("lockprevious", "lockvalid", "lock")
_KEYS = dict.fromkeys(("name", "range", "nummfs", "enabled", "default", "lockrange", *_HOLDS))
# Signs that a file is not from some tools. With none of them it is MATLAB's, whose format this is.
_SIGNS = {
    r"^[ \t]*(default|lock\w*|enabled)\s*=|'(ramp|rect|discrete)mf'": (MATLAB, OCTAVE),
    r"^[ \t]*version\s*=\s*[4-9]": (MATLAB, OCTAVE),
    r"^[ \t]*[#%][^\n]*(octave|fuzzy-logic-toolkit)": (MATLAB, FUZZYLITE),
    r"method\s*=\s*'(algebraic|bounded)_": (MATLAB,),
}
_PRODUCTS = {"min": "min", "prod": "product", "algebraic_product": "product"}
_SUMS = {"max": "max", "probor": "or", "algebraic_sum": "or", "bounded_sum": "bounded sum"}
_ANDS = _PRODUCTS | {"bounded_difference": "bounded difference"}
_TERM = re.compile(r"'(.*)'\s*:\s*'([^']*)'\s*,\s*\[([^\[\]]*)\]")
_RULE = re.compile(r"([^,():]*),([^,():]*)\(([^()]*)\)\s*:\s*(\S+)")


@dataclass
class _FisSection:
    """One `[Section]` of a file. Each of its entries and lines is a text and its place."""

    source: SourceText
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

    def choice(self, key: str, known: Mapping[str, Any]) -> Any:
        at, word = self.word(key)
        return supported(self.source, at, key, word, known)

    def count(self, key: str, least: int, most: int) -> int:
        return self.source.whole(*self.word(key), key, least, most)


def readings(source: SourceText) -> list[RuleBase]:
    """The rule base in each dialect that the file may be in."""
    signs = (against for sign, against in _SIGNS.items() if re.search(f"(?im){sign}", source.text))
    objections = [dialect for against in signs for dialect in against] or [OCTAVE, FUZZYLITE]
    return [_read(source, d) for d in candidates(source, (MATLAB, OCTAVE, FUZZYLITE), objections)]


def _read(source: SourceText, dialect: Dialect) -> RuleBase:
    sections = {}
    for parsed in _sections(source):
        if parsed.title.lower() in sections:
            raise source.error(parsed.at, f"[{parsed.title}] comes twice. Remove one.")
        sections[parsed.title.lower()] = parsed

    def section(title: str) -> _FisSection:
        if title.lower() not in sections:
            raise source.error(0, f"the file has no section [{title}]. Add it.")
        return sections.pop(title.lower())

    system, rules = section("System"), section("Rules")
    base = RuleBase(source, dialect, [], [])
    mamdani = bool(system.choice("Type", {"mamdani": "mamdani", "sugeno": ""}))
    settings = _settings(base, system, mamdani)
    for role, variables in (("Input", base.inputs), ("Output", base.outputs)):
        for k in range(system.count(f"Num{role}s", 1, MAX_FIELDS)):
            variables.append(_variable(base, section(f"{role}{k + 1}"), role == "Input" or mamdani))
    for extra in sections.values():
        raise source.error(extra.at, f"[System] does not count [{extra.title}]. Correct it.")
    for output in base.outputs:
        output.settings = settings
    if system.count("NumRules", 0, MAX_RULES) != len(rules.lines):
        raise source.error(
            system.entry("NumRules")[0], f"[Rules] has {len(rules.lines)} rules. Correct NumRules."
        )
    for text, at in rules.lines:
        _rule(base, system, text, at)
    return base.validated()


def _settings(base: RuleBase, system: _FisSection, mamdani: bool) -> dict[str, str]:
    aggregations = _SUMS | {"sum": "sum"}
    if mamdani:
        method = system.choice("DefuzzMethod", _METHODS | _DIALECT_METHODS.get(base.dialect, {}))
        base.choices[system.entry("DefuzzMethod")[0], "this method"] = method
        return {
            "implication": system.choice("ImpMethod", _PRODUCTS),
            "aggregation": system.choice("AggMethod", aggregations),
            "method": method,
        }
    total = system.choice("DefuzzMethod", {"wtaver": "average", "wtsum": "sum"})
    # The others multiply and add here, whatever ImpMethod and AggMethod say.
    aggregation = system.choice("AggMethod", aggregations) if base.dialect is OCTAVE else "sum"
    base.choices[system.at, "the AggMethod of a Sugeno system"] = aggregation
    return {"aggregation": aggregation, "total": total}


def _sections(source: SourceText) -> Iterator[_FisSection]:
    section = None
    for line in re.finditer(r"\S[^\n]*", source.text):
        text, at = line[0].rstrip(), line.start()
        key, equals, value = text.partition("=")
        if text[0] in "#%":
            continue
        if text[0] == "[" and text[-1] == "]":
            yield (section := _FisSection(source, text[1:-1].strip(), at))
        elif section and section.title.lower() == "rules":
            section.lines.append((text, at))
        elif section and equals and key.strip().lower() not in section.entries:
            section.entries[key.strip().lower()] = value.strip(), at
        else:
            raise source.error(at, "this is neither a [Section] nor a new Key=value. Remove it.")


def _variable(base: RuleBase, section: _FisSection, shaped: bool) -> Variable:
    source = section.source
    name = source.checked_name(*section.word("Name"))
    at, text = section.entry("Range")
    if len(ends := _numbers(text.strip("[]"))) != 2:
        raise source.error(at, "this is not a range. Write Range=[0 10].")
    variable = Variable(name, section.at, (source.number(at, ends[0]), source.number(at, ends[1])))
    if not shaped and variable.span[0] == variable.span[1]:
        # A Sugeno output has no use for its range but as the default, so it may be empty.
        variable.default, variable.declared = variable.span[0], None
    _locks(section, variable)
    for k in range(section.count("NumMFs", 0, MAX_RULES)):
        at, text = section.entry(f"MF{k + 1}")
        if not (match := _TERM.fullmatch(text[:100_000])):
            raise source.error(at, "this is not a term. Write MF1='low':'trimf',[0 1 2].")
        supported(source, at, "membership function", match[2], _TERMS)
        if (match[2].lower() in _NUMBERS) == shaped:
            raise source.error(
                at,
                f"'{match[2]}' is not supported here. A Sugeno output takes 'constant' and "
                "'linear', and every other variable takes shapes.",
            )
        term = _term(base, at, match[2].lower(), match[3])
        # Rules give terms by number, so their names may be empty or repeat.
        label = match[1][:80] or "mf"
        variable.terms[label if label not in variable.terms else f"{label}_{k + 1}"] = term, at
        if len(variable.terms) <= k:
            raise source.error(at, f"another term is called '{label}'. Rename one.")
    return variable


def _locks(section: _FisSection, variable: Variable) -> None:
    """Reads the further keys that fuzzylite writes, and refuses any that is unknown."""
    for key, (_, at) in section.entries.items():
        if not re.fullmatch(r"mf\d+", key):
            supported(section.source, at, "key", key, _KEYS)
        if key == "enabled":
            section.choice("Enabled", {"1": "", "true": ""})
        elif key == "default" and section.word(key)[1].lower() != "nan":
            variable.default = section.source.number(*section.word(key))
        elif key == "lockrange":
            variable.locked = section.choice(key, _FLAGS)
        elif key in _HOLDS and section.choice(key, _FLAGS):
            variable.hold_at = at


def _term(base: RuleBase, at: int, function: str, text: str) -> Membership | Polynomial:
    inputs = [variable.name for variable in base.inputs]
    if function == "function":
        return formula(base.source, at, text, inputs)
    if function in _NUMBERS:
        return linear(base.source, at, _numbers(text), inputs if function == "linear" else [])
    if function == "dsigmf":
        # Octave cuts off a negative difference, as jFuzzyLogic does. The others take its size.
        function = "dsigm" if base.dialect is OCTAVE else function
        base.choices[at, "dsigmf"] = function
    return membership(base.source, at, function, _numbers(text))


def _rule(base: RuleBase, system: _FisSection, text: str, at: int) -> None:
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

    operands = []
    for variable, word in zip(base.inputs, tests, strict=True):
        index, name = term(variable, word, negatable=True)
        if index:
            operands.append(Condition((variable.name, name), negated=index < 0))
    is_and = source.whole(at, match[4], "the connective", 1, 2) == 1
    norm = "min" if is_and else "max"
    if len(operands) > 1:
        norm = system.choice("AndMethod", _ANDS) if is_and else system.choice("OrMethod", _SUMS)
    condition = base.join(at, norm, operands)
    for variable, word in zip(base.outputs, results, strict=True):
        index, name = term(variable, word, negatable=False)
        if index:
            base.conclude(at, condition, variable, name, source.number(at, match[3].strip()))


def _numbers(text: str) -> list[str]:
    return text.replace(",", " ").split()
