"""Estimators for scikit-learn, which predict exactly what the hardware would."""

from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.reader import read_rows
from lnn_hw.data.rows import UNLABELLED
from lnn_hw.errors import LnnError
from lnn_hw.flow.folder import File, Folder
from lnn_hw.flow.train import rule_text, train
from lnn_hw.graph.evaluate import decisions, evaluate
from lnn_hw.learn.options import Network, Options
from lnn_hw.rules import spelling
from lnn_hw.rules.fields import Field
from lnn_hw.rules.parser import parse
from lnn_hw.rules.structure import unused

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import check_random_state
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
except ImportError as error:
    raise ImportError("The estimators need scikit-learn: pip install scikit-learn") from error

# A range that is taken from the rows is widened by this share of itself at each end.
MARGIN = 0.1


class _Estimator(BaseEstimator):
    """The common base of `Classifier` and `Regressor`.

    After `fit`, `model_` is the integer model and `report_` is the `train` section of its report.
    """

    def __init__(
        self,
        rules: File | None = None,
        *,
        network: Network = "auto",
        hidden: tuple[int, ...] | None = None,
        tolerance: float = Options.tolerance,
        random_state: int | np.random.RandomState | None = 0,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.rules, self.network, self.hidden = rules, network, hidden
        self.tolerance, self.random_state, self.options = tolerance, random_state, options

    def explain(self) -> str:
        """Returns the learned rules, as the text of a rule file."""
        check_is_fitted(self)
        return self.model_.learned

    def save(self, directory: File) -> None:
        """Writes the folder that `generate`, `verify` and `build` start from."""
        check_is_fitted(self)
        Folder(directory).save(self.model_, self.report_)

    def _fit(self, x: Any, y: NDArray, target: str) -> None:
        """Trains the model. `target` declares the output's type, if there is no rule file."""
        if self.rules is None:
            x = validate_data(self, x, dtype=float)
            names = getattr(self, "feature_names_in_", [f"x{k}" for k in range(x.shape[1])])
            lines = (
                f"input {spelling.name(name)}: {_span(values)}\n"
                for name, values in zip(names, x.T, strict=True)
            )
            text = "".join(lines) + f"output {unused('target', list(names))}: {target}\n"
        else:
            validate_data(self, x, skip_check_array=True)
            text = rule_text(self.rules)[0] + "\n"
        theory = parse(text)
        if len(theory.outputs) != 1 or bool(theory.outputs[0].labels) != isinstance(
            self, ClassifierMixin
        ):
            raise LnnError(
                f"A {type(self).__name__} needs a rule file with one output of its kind."
            )
        if len(y) != len(x):
            raise ValueError(f"X has {len(x)} rows, and y has {len(y)}.")
        table = self._table(x, theory.inputs) | {theory.outputs[0].column: y}
        options = {"network": self.network, "hidden": self.hidden, "tolerance": self.tolerance}
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(1 << 31)
        with TemporaryDirectory() as out:
            options |= self.options or {}
            self.report_ = train(text, table, out=out, seed=int(seed), **options)  # type: ignore[arg-type]
            self.model_ = Folder(out).model

    def _codes(self, x: Any) -> NDArray[np.int64]:
        """Returns the output's code for each row, or `UNLABELLED` on rows between events."""
        check_is_fitted(self)
        x = validate_data(self, x, reset=False, skip_check_array=self.rules is not None)
        model = self.model_
        table = self._table(x, model.inputs)
        rows = read_rows(table, model.inputs, recording=model.recording, clamp=self.rules is None)
        if "events" not in self.report_:
            return evaluate(model.graph, rows.codes, rows.first)[:, 0]
        due, results = decisions(model.graph, rows.codes, rows.first)
        codes = np.full(len(rows), UNLABELLED)
        codes[due] = results[:, 0]
        return codes

    def _table(self, x: Any, inputs: tuple[Field, ...]) -> dict[str, NDArray]:
        if hasattr(self, "feature_names_in_") and hasattr(x, "columns"):
            return {name: np.asarray(x[name]) for name in x.columns}
        columns = np.asarray(x).T
        if len(columns) != len(inputs):
            raise LnnError(
                f"X has {len(columns)} columns, and the rules declare {len(inputs)} inputs."
            )
        return {field.column: column for field, column in zip(inputs, columns, strict=True)}


class Classifier(ClassifierMixin, _Estimator):
    """A scikit-learn classifier, which learns a bit or a label.

    After `fit`, `explain()` returns the learned rules, and `save(folder)` writes the model for
    `generate` and `build`.

    Args:
        rules: A rule file with one output, as a path or as text. Without one, every column is a
            numeric input, whose range is a little wider than in the training rows.
        network: The kind of model, as in `train`.
        hidden: The sizes of the hidden layers, as in `train`.
        tolerance: The score that may be given up for less hardware, as in `train`.
        random_state: The random seed.
        options: Further keyword arguments for `train`.
    """

    def fit(self, X: Any, y: Any) -> Self:
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        self.classes_, numbers = np.unique(y, return_inverse=True)
        if self.rules is None:
            titles = [str(label) for label in self.classes_]
            self._fit(X, np.array(titles)[numbers], " | ".join(map(spelling.quoted, titles)))
        else:
            self._fit(X, y, "")
            # In a stream, an empty text stands for no label.
            self.classes_ = self.classes_[[label != "" for label in self.classes_.tolist()]]
        # The rules may conclude a label that no row has. It is predicted as the rules spell it.
        output = self.model_.outputs[0]
        codes = read_rows({output.column: self.classes_}, [output]).codes[:, 0].tolist()
        known = dict(zip(codes, self.classes_, strict=True))
        kind = self.classes_.dtype.type if self.classes_.dtype.kind in "iuf" else str
        if output.kind == "bit" and self.classes_.dtype.kind == "b":
            known = {0: np.False_, 1: np.True_}
        self.labels_ = np.array(
            [known[k] if k in known else kind(y) for k, y in enumerate(output.labels)]
        )
        self.classes_ = np.unique(self.labels_)
        return self

    def predict(self, X: Any) -> NDArray:
        codes = self._codes(X)
        if (codes == UNLABELLED).any():
            return np.append(self.labels_.astype(str), "")[codes]
        return self.labels_[codes]


class Regressor(RegressorMixin, _Estimator):
    """A scikit-learn regressor, which learns a number.

    It has the same parameters and methods as `Classifier`.
    """

    def fit(self, X: Any, y: Any) -> Self:
        y = column_or_1d(y, dtype=float, warn=True)
        self._fit(X, y, _span(y) if self.rules is None else "")
        return self

    def predict(self, X: Any) -> NDArray[np.float64]:
        codes = self._codes(X)
        return np.where(codes == UNLABELLED, np.nan, self.model_.outputs[0].values(codes))


def _span(values: NDArray) -> str:
    """Returns a range for a rule file that holds the values, with a margin at each end."""
    if not np.isfinite(values).all():
        raise ValueError("Input contains NaN or infinity.")
    margin = MARGIN * (np.ptp(values) or 1)
    ends = (
        spelling.shortest(end, margin / 2) for end in (values.min() - margin, values.max() + margin)
    )
    return " .. ".join(map(spelling.number, ends))
