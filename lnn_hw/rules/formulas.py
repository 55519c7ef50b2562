"""Reads the lines `output = value`, which give a numeric output by a formula alone."""

from dataclasses import replace

from lnn_hw.rules.elements import Bound, Formula, Previous
from lnn_hw.rules.expressions import evaluate
from lnn_hw.rules.limits import MAX_FIELDS
from lnn_hw.rules.scope import Scope
from lnn_hw.rules.syntax import SyntaxNode, name_of, place
from lnn_hw.rules.theory import Theory


def formula_lines(scope: Scope, definitions: list[SyntaxNode]) -> dict[str, SyntaxNode]:
    """The first definition of each numeric output that has one."""
    lines: dict[str, SyntaxNode] = {}
    for line in definitions:
        output = scope.outputs.get(name_of(scope.source, line.children[1]))
        if output and output.kind == "number":
            lines.setdefault(output.name, line)
    return lines


def read_formulas(scope: Scope, lines: dict[str, SyntaxNode]) -> dict[int, Formula]:
    """Each formula, by the place of its line."""
    formulas = {}
    for name, line in lines.items():
        scope.begin(name, fixed=True)
        value, output = evaluate(scope, line.children[-1]), scope.outputs[name]
        converted = scope.dimensions.assigned(value.at, scope.number(value), output)
        formulas[place(line.children[1])] = Formula(output, converted)
    return formulas


def with_formulas(scope: Scope, theory: Theory, formulas: dict[int, Formula]) -> Theory:
    """Takes the outputs of formulas out of those that tables hold and training learns.

    If there are no others, each is `always` its formula instead, so that a table can score it.
    """
    for at, formula in formulas.items():
        name = formula.output.name
        if any(line.output == name for line in theory.conclusions) or name in theory.inference:
            raise scope.error(
                at,
                f"'{name}' has rules as well as this formula. "
                f"Write 'otherwise {name} is ...', which rules and training may change.",
            )
        if Previous(name) in replace(theory, formulas=(*formulas.values(),)).parts():
            raise scope.error(
                at, f"a formula has no previous({name}). Write 'always {name} is ...' instead."
            )
    computed = [formula.output for formula in formulas.values()]
    if all(output in computed for output in theory.ports):
        lines = (
            Bound(None, formula.output.name, "is", formula.value, scope.source.place(at))
            for at, formula in formulas.items()
        )
        return replace(theory, bounds=(*theory.bounds, *lines))
    # The fields that follow move up, in a table that has no header.
    inputs, outputs = (
        tuple(
            replace(f, position=f.position - sum(c.position < f.position for c in computed))
            for f in fields
            if f not in computed
        )
        for fields in (theory.inputs, theory.outputs)
    )
    added = (replace(x, output=replace(x.output, position=MAX_FIELDS)) for x in formulas.values())
    return replace(theory, inputs=inputs, outputs=outputs, formulas=tuple(added))
