"""The lines that conclude something about an output."""

from dataclasses import replace
from fractions import Fraction
from typing import Any

from lark import Token, Tree

from lnn_hw.rules.elements import (
    Bound,
    Estimate,
    Gate,
    Inference,
    Literal,
    Points,
    Restriction,
    Rule,
)
from lnn_hw.rules.expressions import comparator, evaluate
from lnn_hw.rules.fields import Field
from lnn_hw.rules.limits import MAX_SAMPLES
from lnn_hw.rules.scope import Scope, Value
from lnn_hw.rules.shapes import METHODS, Shape
from lnn_hw.rules.source import listing, suggestion
from lnn_hw.rules.syntax import SyntaxNode, arithmetic, bare, name_of, place

_SETTINGS = {
    "implication": ("min", "product"),
    "aggregation": ("max", "sum", "bounded sum", "or"),
    "total": ("average", "sum"),
    "default": (),
    "range": (),
    "method": METHODS,
    "samples": (),
    "cutoff": (),
    "strengths": ("linear", "logarithmic"),
}


class ConclusionParser:
    """A reader of the lines that conclude something, which collects them by their kind."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.rules: list[Rule] = []
        self.estimates: list[Estimate] = []
        self.points: list[Points] = []
        self.restrictions: list[Restriction] = []
        self.bounds: list[Bound] = []
        self.inference: dict[str, Inference] = {}
        self._lines = 0
        self._fallbacks: set[str] = set()
        self._shaped: dict[str, bool] = {}

    def rule(
        self,
        mode: Token | None,
        first: Token | None,
        test: SyntaxNode,
        results: SyntaxNode,
        weight: Token,
    ) -> None:
        if first and mode == "always":
            raise self.scope.error(place(first), "an interlock comes first anyway. Remove 'first'.")
        self._conclude(results, self._condition(test, mode), mode, weight, bool(first))

    def add_points(self, test: SyntaxNode | None, name: Token, *amounts: SyntaxNode) -> None:
        scope, output = self.scope, self._output(name)
        if output.anomaly:
            raise scope.error(place(name), f"an anomaly takes no points. Write 'then {name}'.")
        condition = self._condition(test, None) if test else None
        points: dict[str, Fraction] = {}
        for word, size in (amount.children for amount in amounts):
            at = place(word or name)
            label = "1" if output.kind == "bit" else ""
            if word and output.labels:
                label = scope.label(at, output, name_of(scope.source, word))
            elif word or output.kind == "labels":
                example = f"{output.labels[0]} 3" if output.labels else "3"
                raise scope.error(at, f"these are not points. Write '{name} += {example}'.")
            if label in points:
                raise scope.error(at, "this line gives the same points twice. Keep their sum.")
            if isinstance(size, Token):
                points[label] = scope.source.number(place(size), size)
            else:
                points[label] = scope.constant(evaluate(scope, size), "an amount")
        self.points.append(Points(condition, output.name, tuple(points.items())))

    def _condition(self, test: SyntaxNode, mode: Token | None) -> Literal:
        self._lines += 1
        name = self.scope.fresh(f"rule {self._lines}")
        self.scope.begin(name, fixed=mode == "fixed")
        return self.scope.title(self.scope.truth(evaluate(self.scope, test)), name, False)

    def unconditional(self, mode: Token | None, results: SyntaxNode) -> None:
        """Reads a line with no condition: `otherwise ...` or `always ...`."""
        self.scope.begin(mode or "otherwise", fixed=mode == "fixed")
        self._conclude(results, None, mode, None)

    def infer(self, name: Token, *settings: SyntaxNode) -> None:
        output = self._output(name)
        if output.kind != "number":
            raise self.scope.error(place(name), "'infer' is for numbers. Remove this line.")
        changes: dict[str, Any] = {}
        for key, *words in (setting.children for setting in settings):
            value, at = " ".join(words), place(words[0])
            if key not in _SETTINGS:
                remedy = suggestion(key, _SETTINGS, f"Use one of {listing(_SETTINGS)}.")
                raise self.scope.error(place(key), f"no setting is called '{key}'. {remedy}")
            if key == "default":
                changes["default"] = self._within(at, value, output)
            elif key == "range":
                low, _, high = (end.strip() for end in value.partition(".."))
                changes["range"] = ends = tuple(self._within(at, x, output) for x in (low, high))
                if ends[0] >= ends[1]:
                    raise self.scope.error(at, "this range is empty. Put the lower end first.")
            elif key == "samples":
                changes["samples"] = self.scope.source.whole(at, value, "'samples'", 2, MAX_SAMPLES)
            elif key == "cutoff":
                changes["cutoff"] = self.scope.source.number(at, value)
                if not 0 < changes["cutoff"] < 1:
                    raise self.scope.error(
                        at, "a cutoff lies between 0 and 1. Write one like 1e-6."
                    )
            elif value in _SETTINGS[key]:
                changes[str(key)] = value
            else:
                raise self.scope.error(
                    at, f"the {key} cannot be '{value}'. Use one of {listing(_SETTINGS[key])}."
                )
        self.inference[output.name] = replace(
            self.inference.get(output.name, Inference()), **changes
        )

    def _conclude(
        self,
        results: SyntaxNode,
        condition: Literal | None,
        mode: Token | None,
        weight: Token | None,
        first: bool = False,
    ) -> None:
        for negated, name, verb, value in (result.children for result in results.children):
            output, at = self._output(name), place(name)
            if condition is None and mode != "always":
                if output.anomaly:
                    raise self.scope.error(at, "the normal ranges decide otherwise. Remove this.")
                if output.name in self._fallbacks:
                    raise self.scope.error(at, f"'{output.name}' has two 'otherwise'. Remove one.")
                self._fallbacks.add(output.name)
            if weight and (output.kind != "number" or mode == "always"):
                raise self.scope.error(
                    place(weight), "only a belief about a number has a weight. Remove it."
                )
            if output.kind == "number":
                if negated or not verb or getattr(value, "data", "") == "choices":
                    raise self.scope.error(at, f"'{name}' is a number. Write '{name} is 5'.")
                self._number(output, condition, mode, verb, value, weight, first)
            elif mode == "always" and condition is None:
                raise self.scope.error(at, "this interlock has no condition. Write 'always if'.")
            else:
                labels = self._labels(at, output, negated, verb, value)
                if labels[1:]:
                    self._several(at, output, labels, condition, mode, first)
                else:
                    modes = mode == "always", mode == "fixed", first, self._place(mode)
                    self.rules.append(Rule(condition, output.name, labels[0], *modes))

    def _several(
        self,
        at: int,
        output: Field,
        labels: list[str],
        condition: Literal | None,
        mode: Token | None,
        first: bool,
    ) -> None:
        scope = self.scope
        if condition is None or first:
            raise scope.error(at, "'otherwise' and 'first' need a single label. Choose one.")
        if mode == "always":
            lock = Restriction(condition, output.name, (*labels,), self._place(mode))
            self.restrictions.append(lock)
            return
        shared = scope.add(Gate("and", (condition, scope.share())), "shared")
        self.rules += [Rule(shared, output.name, k, fixed=mode == "fixed") for k in labels]

    def _place(self, mode: Token | None) -> str:
        return self.scope.source.place(place(mode)) if mode and mode == "always" else ""

    def _output(self, token: Token) -> Field:
        name = name_of(self.scope.source, token)
        if name not in self.scope.outputs:
            remedy = suggestion(name, self.scope.outputs, f"Declare it: 'output {token}: bit'.")
            raise self.scope.error(place(token), f"no output is called '{name}'. {remedy}")
        return self.scope.outputs[name]

    def _labels(self, at: int, output: Field, negated: Token, verb: Token, value: Any) -> list[str]:
        if output.kind == "bit" and not verb:
            return [output.labels[0 if negated else 1]]
        value = bare(value)
        if isinstance(value, Tree) and value.data in ("reference", "constant"):
            value = value.children[0]
        listed = isinstance(value, Tree) and value.data == "choices"
        if negated or verb != "is" or not (listed or isinstance(value, Token)):
            raise self.scope.error(
                at,
                f"'{output.name}' needs one of its labels. "
                f"Write '{output.name} is {output.labels[-1]}'.",
            )
        words, scope = value.children if listed else [value], self.scope
        is_complement = words[0].type == "BUT"
        words = words[1:] if is_complement else words
        groups = (scope.labels(place(w), output, name_of(scope.source, w)) for w in words)
        named = {label for group in groups for label in group}
        if not (labels := [label for label in output.labels if (label in named) != is_complement]):
            raise scope.error(at, f"this leaves no label for '{output.name}'. Allow at least one.")
        return labels

    def _number(
        self,
        output: Field,
        condition: Literal | None,
        mode: Token | None,
        verb: Token,
        tree: SyntaxNode | Token,
        weight: Token | None,
        first: bool,
    ) -> None:
        scope = self.scope
        value = evaluate(scope, arithmetic(scope.source, tree) if isinstance(tree, Token) else tree)
        if not isinstance(value.meaning, Shape):
            converted = scope.dimensions.assigned(value.at, scope.number(value), output)
            value = Value(converted, value.at)
        op = comparator(verb)
        if op in ("<", ">") or (op != "is" and mode != "always"):
            raise scope.error(
                place(verb), f"this is not a bound. Write 'always {output.name} {op[0]}= ...'."
            )
        if mode == "always":
            if op == "is":
                self._check_range(value, output)
            self.bounds.append(
                Bound(condition, output.name, op, scope.number(value), self._place(mode))
            )
            return
        shaped = isinstance(value.meaning, Shape)
        if self._shaped.setdefault(output.name, shaped) != shaped:
            raise scope.error(
                value.at,
                f"the rules for '{output.name}' mix shapes with numbers. Use one kind. "
                f"For a value where no rule fires, write 'infer {output.name}: default 0'.",
            )
        share = scope.source.number(place(weight), weight) if weight else Fraction(1)
        if weight and not 0 <= share <= 1:
            raise scope.error(place(weight), "a weight cannot be over 1. Scale them all down.")
        result = value.meaning if isinstance(value.meaning, Shape) else scope.number(value)
        self.estimates.append(
            Estimate(condition, output.name, result, share, mode == "fixed", first)
        )

    def _within(self, at: int, text: str, output: Field) -> Fraction:
        value = self.scope.source.number(at, text)
        self._check_range(Value(value, at), output)
        return value

    def _check_range(self, value: Value, output: Field) -> None:
        if isinstance(value.meaning, Fraction) and not output.low <= value.meaning <= output.high:
            raise self.scope.error(
                value.at, f"this lies outside the range of '{output.name}'. Widen that range."
            )
