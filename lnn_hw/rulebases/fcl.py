"""Fuzzy Control Language files (IEC 61131-7), as jFuzzyLogic and fuzzylite also write them."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import groupby, pairwise

from lark import Lark, Token, UnexpectedInput

from lnn_hw.rulebases.dialects import FUZZYLITE, IEC, JFUZZYLOGIC, Dialect, candidates
from lnn_hw.rulebases.memberships import IN_FUZZYLITE, IN_JFUZZYLOGIC, membership
from lnn_hw.rulebases.polynomials import formula, linear
from lnn_hw.rulebases.rulebase import (
    Condition,
    Membership,
    Polynomial,
    RuleBase,
    Variable,
    find,
    supported,
)
from lnn_hw.rules.limits import MAX_RULES
from lnn_hw.rules.source import SourceText
from lnn_hw.rules.syntax import SyntaxNode, branches, place, upward

COMMENT = "(* dialect: {} *)"
_TERMS = dict.fromkeys([*IN_JFUZZYLOGIC, *IN_FUZZYLITE, "singleton", "constant", "linear"])
_SUMS = {"max": "max", "asum": "or", "probor": "or", "bsum": "bounded sum"}
_OPERATORS = {
    "and": {"min": "min", "prod": "product", "bdif": "bounded difference"},
    "or": _SUMS,
    "act": {"min": "min", "prod": "product"},
    "accu": _SUMS | {"sum": "sum", "unboundedsum": "sum", "nsum": "normalised sum"},
}
_DUALS = {"min": "max", "product": "or", "bounded difference": "bounded sum"}
_TOTALS = {"cog": "average", "cogs": "average", "cogf": "average", "cogsf": "average"}
_TOTALS |= {"cogss": "sum"}
_METHODS = {
    "cog": "centroid",
    "coa": "bisector",
    "mm": "mean of maxima",
    "lm": "smallest of maxima",
    "rm": "largest of maxima",
}
_TYPES = dict.fromkeys(("real", "lreal", "sint", "int", "dint", "usint", "uint", "udint"))


@cache
def _parser() -> Lark:
    return Lark.open("fcl.lark", rel_to=__file__, parser="lalr")


def readings(source: SourceText) -> list[RuleBase]:
    """The rule base in each dialect that the file may be in."""
    source.count_lines(r"(?i:rule)[ \t]", "rules", MAX_RULES)
    try:
        first, *others = branches(_parser().parse(source.text))
    except UnexpectedInput as error:
        at = max(error.pos_in_stream or 0, 0)
        word = re.compile(r"\w{1,40}|\S|").match(source.text, at)
        raise source.error(
            at,
            f"'{word and word[0]}' is not supported here. "
            "Check the spelling, and look for a missing ';' or END_ before it.",
        ) from None
    for other in others:
        raise source.error(
            place(other.children[0]),
            "a second FUNCTION_BLOCK is not supported. Give each a file of its own.",
        )
    dialects = candidates(source, (JFUZZYLOGIC, FUZZYLITE, IEC), _objections(first))
    return [_FclReader(source, dialect).read(first) for dialect in dialects]


def _objections(block: SyntaxNode) -> list[Dialect]:
    """The dialects that a file speaks against, each once for every construct that it lacks."""
    signs = set(_foreign(block))
    kinds = {what for what, _ in signs}
    if {"short names of shapes", "long names of shapes"} <= kinds:
        # Neither tool reads such a file, so only the standard can say what it means.
        return [JFUZZYLOGIC, FUZZYLITE]
    objections = [dialect for _, dialects in signs for dialect in dialects]
    if "accu" not in kinds:
        objections.append(IEC)
    return objections


def _foreign(block: SyntaxNode) -> Iterator[tuple[str, tuple[Dialect, ...]]]:
    """Each construct in a file that some dialects lack, with those dialects."""
    for part in branches(block):
        in_rules = part.data == "rule_block"
        for line in branches(part):
            words = [str(word).lower() for word in line.children if isinstance(word, Token)]
            if line.data == "range" and part.children[0].type == "FUZZIFY":
                yield "an input's range", (JFUZZYLOGIC, IEC)
            elif line.data == "term" and set(words[1:2]) & {*IN_JFUZZYLOGIC}:
                yield "short names of shapes", (FUZZYLITE, IEC)
            elif line.data == "term" and set(words[1:2]) & {*IN_FUZZYLITE, "constant", "linear"}:
                yield "long names of shapes", (JFUZZYLOGIC, IEC)
            elif line.data == "term" and line.children[1:] and _is_formula(line.children[1]):
                yield "formulas", (IEC,)
            elif line.data == "setting":
                if words[0] == "accu":
                    yield "accu", (FUZZYLITE,) if in_rules else (JFUZZYLOGIC,)
                if words[0] in ("lock", "enabled") or words[1] in ("nan", "cogss", "unboundedsum"):
                    yield "fuzzylite's settings", (JFUZZYLOGIC, IEC)
                if words[1] in ("sum", "probor", "cogf"):
                    yield "jFuzzyLogic's settings", (FUZZYLITE, IEC)
            elif line.data == "rule":
                _, *groups = branches(line)
                if "if" not in line.children or groups[1:]:
                    yield "capitals or commas in rules", (FUZZYLITE,)
                if any(group.children[-1] for group in groups[:-1]):
                    yield "a weight for each conclusion", (JFUZZYLOGIC,)
                if any(branches(group)[1:] for group in groups):
                    yield "'and' between conclusions", (JFUZZYLOGIC, IEC)


def _is_formula(token: Token | None) -> bool:
    return token is not None and token.type == "FORMULA"


class _FclReader:
    """A reader of one FUNCTION_BLOCK, as one dialect understands it."""

    def __init__(self, source: SourceText, dialect: Dialect) -> None:
        self.source, self.dialect = source, dialect
        self.base = RuleBase(source, dialect, [], [])
        self.methods: dict[str, Token] = {}
        # The outputs that have an ACCU of their own.
        self.accumulated: set[str] = set()
        self.inputs: dict[str, Variable] = {}
        self.outputs: dict[str, Variable] = {}

    def read(self, block: SyntaxNode) -> RuleBase:
        sections = branches(block)
        for section in sections:
            if section.data == "variables":
                self._variables(*section.children)
        if not self.inputs or not self.outputs:
            raise self.source.error(
                place(block.children[0]), "this block needs a VAR_INPUT and a VAR_OUTPUT. Add them."
            )
        for section in sections:
            if section.data == "terms":
                self._terms(*section.children)
        base = self.base
        base.inputs, base.outputs = list(self.inputs.values()), list(self.outputs.values())
        base.validated()
        self.accumulated = {v.name for v in base.outputs if v.settings}
        for section in sections:
            if section.data == "rule_block":
                self._rules(branches(section))
        for output in base.outputs:
            self._method(output)
        return base

    def _note_choice(self, at: int, what: str, value: str) -> str:
        """Records how this dialect reads something on which tools differ, and returns that."""
        self.base.choices[at, what] = value
        return value

    def _method(self, output: Variable) -> None:
        settings, token = output.settings, self.methods.get(output.name)
        at, word = (place(token), token.lower()) if token else (output.at, "cog")
        settings.setdefault("aggregation", "sum")
        if not output.memberships:
            settings["total"] = supported(self.source, at, "METHOD for numbers", word, _TOTALS)
            # fuzzylite adds up the rules for a number, whatever ACCU says.
            joined = "sum" if self.dialect is FUZZYLITE else settings["aggregation"]
            settings["aggregation"] = self._note_choice(output.at, "ACCU for singletons", joined)
        elif word not in _METHODS:
            raise self.source.error(
                at,
                f"{token} with shapes, which is Tsukamoto's method, is not supported. "
                "Use COG, or make the terms numbers.",
            )
        else:
            first_only = word == "mm" and self.dialect is FUZZYLITE
            method = "middle of first plateau" if first_only else _METHODS[word]
            settings["method"] = self._note_choice(at, "the mean of separate maxima", method)

    def _variables(self, role: Token, *lines: SyntaxNode) -> None:
        if role.type == "VAR":
            raise self.source.error(
                place(role), "local variables (VAR) are not supported. Write their values in place."
            )
        declared: list[Variable] = []
        for line in lines:
            if line.data == "range":
                for variable in declared:
                    self._range(variable, line)
                continue
            *names, kind = (token for token in line.children if token.type == "NAME")
            supported(self.source, place(kind), "type", kind, _TYPES)
            declared = [
                Variable(self.source.checked_name(place(k), str(k)), place(k)) for k in names
            ]
            for variable in declared:
                if variable.name in self.inputs or variable.name in self.outputs:
                    raise self.source.error(variable.at, "this is declared twice. Remove one.")
                (self.inputs if role.type == "VAR_INPUT" else self.outputs)[variable.name] = (
                    variable
                )

    def _range(self, variable: Variable, line: SyntaxNode) -> None:
        low, high = line.children[1:]
        if "inf" not in (low + high).lower():
            variable.declared = (
                self.source.number(place(low), low),
                self.source.number(place(high), high),
            )

    def _variable(self, name: Token, is_input: bool) -> Variable:
        known, role = (self.inputs, "input") if is_input else (self.outputs, "output")
        return known[find(self.source, place(name), role, name, known)]

    def _terms(self, role: Token, name: Token, *lines: SyntaxNode) -> None:
        is_input = role.type == "FUZZIFY"
        variable = self._variable(name, is_input)
        for line in lines:
            if line.data == "range":
                self._range(variable, line)
            elif line.data == "term":
                self._term(variable, is_input, *line.children)
            else:
                self._setting(variable, is_input, *line.children)

    def _term(self, variable: Variable, is_input: bool, name: Token, *body: Token | None) -> None:
        at, words = place(name), [token for token in body if token is not None]
        if name in variable.terms or len(name) > 80:
            raise self.source.error(at, "this term's name is taken or too long. Rename it.")
        variable.terms[str(name)] = self._meaning(at, is_input, words), at

    def _meaning(self, at: int, is_input: bool, words: list[Token]) -> Membership | Polynomial:
        source, inputs = self.source, list(self.inputs)
        function = "constant" if len(words) == 1 else "points"
        if words and _is_formula(words[0]):
            function = "function"
        elif words[1:] and words[0].type == "NAME":
            supported(source, at, "membership function", words[0], _TERMS)
            function = words.pop(0).lower()
        if function == "points" and self.dialect is not IEC:
            function = "discrete"
        if function not in ("function", "linear", "constant", "singleton"):
            return membership(source, at, function, words)
        if not is_input and function == "linear":
            return linear(source, at, words, inputs)
        if len(words) != 1:
            raise source.error(at, f"this term has {len(words)} values. Give it 1.")
        if not is_input:
            text = words[0][len("function") :] if _is_formula(words[0]) else str(words[0])
            return formula(source, at, text, inputs)
        if function == "function":
            raise source.error(at, "a FUNCTION is not supported for an input. Use a shape.")
        # To fuzzylite a number is a truth that holds everywhere, and to the others a place.
        level = self.dialect is FUZZYLITE and function != "singleton"
        function = self._note_choice(at, "a number as a term", "points" if level else "singleton")
        return membership(source, at, function, ["0", *words] if level else words)

    def _setting(self, variable: Variable, is_input: bool, key: Token, *values: Token) -> None:
        source, at, value = self.source, place(key), " | ".join(values)
        keys = ["enabled", "lock", *([] if is_input else ["method", "default", "accu"])]
        supported(source, at, "setting", key, dict.fromkeys(keys))
        match key.lower():
            case "enabled":
                supported(source, at, key, value, {"true": True})
            case "method":
                supported(source, at, key, value, _METHODS | _TOTALS)
                self.methods[variable.name] = values[0]
            case "accu" if value != "NONE":
                self._agree(at, variable, "aggregation", self._operator(key, value))
            case "lock" | "default":
                for word in values:
                    self._lock(at, variable, key, word)

    def _lock(self, at: int, variable: Variable, key: Token, word: Token) -> None:
        if key.lower() == "lock":
            supported(self.source, at, key, word, dict.fromkeys(("range", "previous", "valid")))
        if word.lower() == "range":
            variable.locked = True
        elif word.lower() in ("nc", "previous", "valid"):
            variable.hold_at = at
        elif word.lower() != "nan":
            variable.default = self.source.number(at, word)

    def _operator(self, key: Token, value: str) -> str:
        known = supported(self.source, place(key), "setting", key, _OPERATORS)
        operator = supported(self.source, place(key), f"{key} method", value, known)
        if operator != "normalised sum":
            return operator
        # The standard scales the whole shape, which leaves its centre where it is. The tools
        # scale each point, which bounds it.
        return self._note_choice(
            place(key), "NSUM", "sum" if self.dialect is IEC else "bounded sum"
        )

    def _agree(self, at: int, output: Variable, key: str, value: str) -> None:
        if output.settings.setdefault(key, value) != value:
            raise self.source.error(
                at, f"two kinds of {key} for '{output.name}' are not supported. Use one."
            )

    def _rules(self, lines: list[SyntaxNode]) -> None:
        base, chosen = self.base, {}
        duals = {t_conorm: t_norm for t_norm, t_conorm in _DUALS.items()}
        for key, *values in (line.children for line in lines if line.data == "setting"):
            if values == ["NONE"] or (key.lower(), values[0].lower()) == ("enabled", "true"):
                continue
            chosen[key.lower()] = operator = self._operator(key, " | ".join(values))
            if key.type in ("AND", "OR"):
                # Either norm implies the other. In jFuzzyLogic it also overrules an earlier line.
                other, dual = ("or", _DUALS) if key.type == "AND" else ("and", duals)
                if self.dialect is JFUZZYLOGIC or other not in chosen:
                    chosen[other] = dual[operator]
                self._note_choice(place(key), "an AND and an OR that are not a pair", chosen[other])
        norms = {"AND": chosen.get("and", "min"), "OR": chosen.get("or", "max")}
        for line in (line for line in lines if line.data == "rule"):
            at = place(line.children[0])
            test, *groups = branches(line)
            condition, weights = self._condition(at, test, norms), [g.children[-1] for g in groups]
            if not any(weights[:-1]):
                weights = weights[-1:] * len(groups)
            for group, weight in zip(groups, weights, strict=True):
                for name, words in (conclusion.children for conclusion in branches(group)):
                    output = self._variable(name, is_input=False)
                    term = self._named(output, words.children)
                    if isinstance(output.terms[term][0], Membership):
                        self._agree(at, output, "implication", chosen.get("act", "min"))
                    if "accu" in chosen or output.name not in self.accumulated:
                        self._agree(at, output, "aggregation", chosen.get("accu", "sum"))
                    base.conclude(
                        at, condition, output, term, self.source.number(at, weight or "1")
                    )

    def _named(self, variable: Variable, words: list[Token]) -> str:
        if len(words) > 1:
            raise self.source.error(
                place(words[0]),
                f"the hedge '{words[0][:40]}' is not supported here. Add a term of that shape.",
            )
        what = f"term of '{variable.name}'"
        return find(self.source, place(words[0]), what, words[0], variable.terms)

    def _condition(self, at: int, root: SyntaxNode, norms: dict[str, str]) -> Condition:
        done: dict[int, Condition] = {}
        for tree in upward(root):
            operands = [done[id(child)] for child in tree.children if id(child) in done]
            if tree.data == "test":
                variable = self._variable(tree.children[0], is_input=True)
                words = tree.children[1].children
                negated = len(words) > 1 and words[0].type == "NOT"
                term = self._named(variable, words[1:] if negated else words)
                test = Condition((variable.name, term))
                done[id(tree)] = ~test if negated else test
            elif tree.data == "negation":
                done[id(tree)] = ~operands[0]
            elif tree.data == "chain":
                operators = [token.type for token in tree.children[1::2]]
                done[id(tree)] = self._chain(at, operands, operators, norms)
        return done[id(root)]

    def _chain(
        self, at: int, operands: list[Condition], operators: list[str], norms: dict[str, str]
    ) -> Condition:
        join, pairs = self.base.join, list(zip(operators, operands[1:], strict=True))
        if ("OR", "AND") in pairwise(operators):
            order = "from the left" if self.dialect is JFUZZYLOGIC else "AND first"
            if self._note_choice(at, "AND after OR with no brackets", order) == "from the left":
                result = operands[0]
                for operator, run in groupby(pairs, key=lambda pair: pair[0]):
                    result = join(at, norms[operator], [result, *(part for _, part in run)])
                return result
        groups = [operands[:1]]
        for operator, part in pairs:
            if operator == "OR":
                groups.append([])
            groups[-1].append(part)
        return join(at, norms["OR"], [join(at, norms["AND"], group) for group in groups])
