"""Fuzzy Control Language files (IEC 61131-7), as jFuzzyLogic and fuzzylite also write them."""

import re
from functools import cache

from lark import Lark, Token, UnexpectedInput

from lnn_hw.rules.limits import MAX_RULES
from lnn_hw.rules.rulebase import Condition, RuleBase, Variable, find, make_term, supported
from lnn_hw.rules.shapes import Shape
from lnn_hw.rules.source import Source, Translation
from lnn_hw.rules.syntax import Node, branches, place, upward

_TERMS = {
    "trian": ("triangle", "012"),
    "triangle": ("triangle", "012"),
    "trape": ("trapezoid", "0123"),
    "trapezoid": ("trapezoid", "0123"),
    "rectangle": ("trapezoid", "0011"),
    "ramp": ("ramp", "01"),
    "discrete": ("points", ""),
    "gauss": ("gaussian", "01"),
    "gaussian": ("gaussian", "01"),
    "gbell": ("bell", "201"),
    "bell": ("bell", "012"),
    "sigm": ("sigmoid", "10"),
    "sigmoid": ("sigmoid", "01"),
    "singleton": ("constant", "0"),
    "constant": ("constant", "0"),
    "linear": ("linear", ""),
}
_SUMS = {"max": "max", "asum": "or", "probor": "or", "bsum": "bounded sum"}
_OPERATORS = {
    "and": {"min": "min", "prod": "product", "bdif": "bounded difference"},
    "or": _SUMS,
    "act": {"min": "min", "prod": "product"},
    # The standard's normalised sum scales the whole shape, which leaves its centre where it is.
    "accu": _SUMS | {"sum": "sum", "nsum": "sum"},
}
_DUALS = {"min": "max", "product": "or", "bounded difference": "bounded sum"}
_METHODS = {"cog": "average", "cogs": "average", "cogsf": "average", "cogss": "sum"}
_TYPES = dict.fromkeys(("real", "lreal", "sint", "int", "dint", "usint", "uint", "udint"))


@cache
def _parser() -> Lark:
    return Lark.open("fcl.lark", rel_to=__file__, parser="lalr")


def translate(source: Source) -> Translation:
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
    return _Reader(source).read(first)


class _Reader:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.inputs: dict[str, Variable] = {}
        self.outputs: dict[str, Variable] = {}

    def read(self, block: Node) -> Translation:
        parts = branches(block)
        for part in parts:
            if part.data == "variables":
                self._variables(*part.children)
        if not self.inputs or not self.outputs:
            raise self.source.error(
                place(block.children[0]), "this block needs a VAR_INPUT and a VAR_OUTPUT. Add them."
            )
        for part in parts:
            if part.data == "terms":
                self._terms(*part.children)
        base = RuleBase(self.source, list(self.inputs.values()), list(self.outputs.values()))
        for part in parts:
            if part.data == "rule_block":
                self._rules(base, branches(part))
        for output in base.outputs:
            shaped = any(isinstance(term, Shape) for term, _ in output.terms.values())
            output.settings.setdefault("aggregation", "max" if shaped else "sum")
        return base.translation()

    def _variables(self, role: Token, *lines: Node) -> None:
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

    def _range(self, variable: Variable, line: Node) -> None:
        low, high = line.children[1:]
        if "inf" not in (low + high).lower():
            variable.span = (
                self.source.number(place(low), low),
                self.source.number(place(high), high),
            )

    def _variable(self, name: Token, is_input: bool) -> Variable:
        known, role = (self.inputs, "input") if is_input else (self.outputs, "output")
        return known[find(self.source, place(name), role, name, known)]

    def _terms(self, role: Token, name: Token, *lines: Node) -> None:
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
        kind, order = ("constant", "0") if len(words) == 1 else ("points", "")
        if words and words[0].type == "NAME":
            kind, order = supported(self.source, at, "membership function", words.pop(0), _TERMS)
        if name in variable.terms or len(name) > 80:
            raise self.source.error(at, "this term's name is taken or too long. Rename it.")
        if is_input and kind in ("constant", "linear"):
            kind, order = "triangle", "000"
        variable.terms[str(name)] = make_term(self.source, at, kind, order, words), at

    def _setting(self, variable: Variable, is_input: bool, key: Token, *values: Token) -> None:
        source, at, value = self.source, place(key), " | ".join(values)
        keys = ["enabled"] if is_input else ["method", "default", "accu", "enabled"]
        supported(source, at, "setting", key, dict.fromkeys(keys))
        match key.lower():
            case "enabled":
                supported(source, at, key, value, {"true": True})
            case "method":
                variable.settings["total"] = supported(source, at, key, value, _METHODS)
            case "accu":
                self._agree(at, variable, "aggregation", self._operator(key, value))
            case _ if "NC" in value.upper().split():
                raise source.error(
                    at, "DEFAULT NC, which keeps the last value, is not supported. Give a number."
                )
            case _ if value.lower() != "nan":
                variable.default = source.number(at, value)

    def _operator(self, key: Token, value: str) -> str:
        known = supported(self.source, place(key), "setting", key, _OPERATORS)
        return supported(self.source, place(key), f"{key} method", value, known)

    def _agree(self, at: int, output: Variable, key: str, value: str) -> None:
        if output.settings.setdefault(key, value) != value:
            raise self.source.error(
                at, f"two kinds of {key} for '{output.name}' are not supported. Use one."
            )

    def _rules(self, base: RuleBase, lines: list[Node]) -> None:
        chosen = {}
        for key, *values in (line.children for line in lines if line.data == "setting"):
            if values != ["NONE"] and (key.lower(), values[0].lower()) != ("enabled", "true"):
                chosen[key.lower()] = self._operator(key, " | ".join(values))
        # Either norm implies the other, by De Morgan's law.
        duals = {t_conorm: t_norm for t_norm, t_conorm in _DUALS.items()}
        t_norm = chosen.get("and") or duals[chosen.get("or", "max")]
        norms = {"all_of": t_norm, "any_of": chosen.get("or", _DUALS[t_norm])}
        for line in (line for line in lines if line.data == "rule"):
            at = place(line.children[0])
            test, *groups = branches(line)
            condition = self._condition(base, at, test, norms)
            for group in groups:
                share = self.source.number(at, group.children[-1] or "1")
                for name, words in (each.children for each in branches(group)):
                    output = self._variable(name, is_input=False)
                    term = self._named(output, words.children)
                    if isinstance(output.terms[term][0], Shape):
                        self._agree(at, output, "implication", chosen.get("act", "min"))
                    if "accu" in chosen:
                        self._agree(at, output, "aggregation", chosen["accu"])
                    base.conclude(at, condition, output, term, share)

    def _named(self, variable: Variable, words: list[Token]) -> str:
        if len(words) > 1:
            raise self.source.error(
                place(words[0]),
                f"the hedge '{words[0][:40]}' is not supported here. Add a term of that shape.",
            )
        what = f"term of '{variable.name}'"
        return find(self.source, place(words[0]), what, words[0], variable.terms)

    def _condition(self, base: RuleBase, at: int, root: Node, norms: dict[str, str]) -> Condition:
        done: dict[int, Condition] = {}
        for tree in upward(root):
            parts = [done[id(child)] for child in tree.children if id(child) in done]
            if tree.data == "test":
                variable = self._variable(tree.children[0], is_input=True)
                words = tree.children[1].children
                negated = len(words) > 1 and words[0].type == "NOT"
                test = base.test(variable, self._named(variable, words[negated:]))
                done[id(tree)] = ~test if negated else test
            elif tree.data == "negation":
                done[id(tree)] = ~parts[0]
            elif tree.data in norms:
                done[id(tree)] = base.join(at, norms[tree.data], parts)
        return done[id(root)]
