"""How the numeric outputs of a model fare, as figures and as comments on its rules."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.model.knowledge import compile_rules
from lnn_hw.model.network import Model
from lnn_hw.nn.signals import read_signals
from lnn_hw.rules.fields import Field
from lnn_hw.rules.printer import Printer, Subject
from lnn_hw.rules.theory import Theory

if TYPE_CHECKING:
    from lnn_hw.learn.outputs import Outcome

_MODULES = {
    "plain": "a network on the readings corrects them",
    "fuzzified": "a network on fuzzy sets of the readings corrects them",
}


def rmse(output: Field, codes: NDArray, rows: Rows, every: int = 1) -> float:
    """Over the rows on which a result is due."""
    errors = output.values(codes) - rows.targets[output.name]
    return float(np.sqrt(np.square(errors[rows.due(every)]).mean()))


def model_rmse(model: Model, output: Field, rows: Rows) -> float:
    codes = read_signals(model.inputs, model.units, [output.name], rows)[:, 0]
    return rmse(output, codes, rows, model.every)


def number_scores(
    written: Theory, model: Model, output: Field, test: Rows | None, outcome: "Outcome | None"
) -> dict[str, Any]:
    """The scores of one output: on the test rows, or else those of validation."""
    scores: dict[str, Any] = {"metric": "RMSE"}
    if outcome and outcome.numbers:
        fitted = outcome.numbers[0][output.name]
        scores |= {
            "chosen": fitted.chosen,
            "candidates": fitted.tried,
            "validation_score": fitted.score,
            "test_score": fitted.score,
            "float_score": fitted.tried[fitted.chosen],
            "rules_score": fitted.tried["rules as written"],
            "learned_rules_score": fitted.tried[fitted.ruling],
        }
    if test:
        integer = model_rmse(model, output, test)
        scores |= dict.fromkeys(("test_score", "float_score", "learned_rules_score"), integer)
        scores["rules_score"] = model_rmse(compile_rules(written), output, test)
    if test and outcome:
        floats = outcome.float_codes(output.name, test)
        scores["float_score"] = rmse(output, floats, test, model.every)
        scores["learned_rules_score"] = model_rmse(compile_rules(outcome.theory), output, test)
    return scores


def number_notes(
    written: Theory, outcome: "Outcome", rows: Rows
) -> tuple[list[str], dict[Subject, str]]:
    """Lines for the head of the learned rule file, and a comment on each tuned consequent."""
    header, rules = [], compile_rules(outcome.theory)
    for output in outcome.theory.outputs:
        if not output.labels and outcome.numbers:
            fitted, alone = outcome.numbers[0][output.name], model_rmse(rules, output, rows)
            line = f"These rules give {output.name} with an RMSE of {alone:.4g}"
            if fitted.chosen != fitted.ruling:
                how = _MODULES.get(fitted.chosen, f"two networks join them ({fitted.chosen})")
                line += f", and {how} to {model_rmse(outcome.model, output, rows):.4g}"
            header.append(line + ".")
    old = Printer(written)
    pairs = zip(written.estimates, outcome.theory.estimates, strict=True)
    return header, {new: f"was {old.value(was)}" for was, new in pairs if was.value != new.value}
