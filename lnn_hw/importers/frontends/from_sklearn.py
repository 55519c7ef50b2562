"""The front end for scikit-learn, and for XGBoost and LightGBM, which follow its conventions."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn import (
    compose,
    decomposition,
    discriminant_analysis,
    ensemble,
    feature_selection,
    impute,
    linear_model,
    multiclass,
    neural_network,
    pipeline,
    preprocessing,
    svm,
    tree,
)
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from lnn_hw.errors import LnnError
from lnn_hw.importers.frontends import from_boosters
from lnn_hw.importers.integer.forests import boosted, forest
from lnn_hw.importers.source import SourceModel, SourceResult
from lnn_hw.importers.symbolic import layers, support_vectors
from lnn_hw.importers.symbolic.trees import FittedTree
from lnn_hw.importers.symbolic.values import Values, joined

Transform = Callable[[NDArray], NDArray]
_FORESTS = (
    ensemble.RandomForestClassifier
    | ensemble.RandomForestRegressor
    | ensemble.ExtraTreesClassifier
    | ensemble.ExtraTreesRegressor
)
_TREES = tree.DecisionTreeClassifier | tree.DecisionTreeRegressor
_BAGS = ensemble.BaggingClassifier | ensemble.BaggingRegressor
_KERNEL_MACHINES = svm.SVC | svm.NuSVC | svm.SVR | svm.NuSVR | svm.OneClassSVM
_KERNELS = ("linear", "rbf", "poly", "sigmoid")
_DETECTORS = svm.OneClassSVM | linear_model.SGDOneClassSVM
_ACTIVATIONS: dict[str, Callable[[Values], Values]] = {
    "identity": lambda x: x,
    "relu": layers.relu,
    "logistic": lambda x: layers.curve(x, layers.SIGMOID),
    "tanh": lambda x: layers.curve(x, layers.TANH),
}


def source(model: Any) -> SourceModel:
    steps = list(_steps(model, ""))
    last = steps[-1][1]
    title = from_boosters.title(last) or "scikit-learn model"
    try:
        for _, step in steps:
            if not isinstance(step, preprocessing.FunctionTransformer):
                check_is_fitted(step)
    except NotFittedError:
        raise LnnError(f"The {type(step).__name__} is not fitted. Call its `fit` first.") from None
    except TypeError:
        raise LnnError(f"The {type(step).__name__} is no fitted estimator. Give one.") from None
    if isinstance(last, _KERNEL_MACHINES) and last.kernel not in _KERNELS:
        raise LnnError(
            f"The {type(last).__name__} does not lower with a kernel of your own. Choose one of "
            f"{', '.join(_KERNELS)}."
        )
    first = steps[0][1]
    names, count = getattr(first, "feature_names_in_", None), getattr(first, "n_features_in_", None)
    if count is None or not hasattr(last, "predict"):
        raise LnnError(f"The {type(last).__name__} makes no predictions from rows. Add a model.")

    def table(examples: NDArray) -> Any:
        rows = examples.reshape(len(examples), -1)
        return rows if names is None else pd.DataFrame(rows, columns=names)

    def run(examples: NDArray) -> list[NDArray]:
        with _quiet():
            y = np.asarray(model.predict(table(examples)))
        return list(y.reshape(len(y), -1).T) if is_classifier(last) else [y]

    def translate(x: Values) -> list[SourceResult]:
        with _quiet():
            return _results(*_last_step(steps, x.reshape(-1), table))

    def ties(examples: NDArray) -> NDArray[np.bool_]:
        with _quiet():
            margins = model.decision_function(table(examples))
        return np.abs(margins) <= support_vectors.TIED_MARGIN

    columns = None if names is None else [*map(str, names)]
    one_class = isinstance(last, svm.OneClassSVM)
    return SourceModel(title, translate, run, (count,), columns, ties=ties if one_class else None)


@contextmanager
def _quiet() -> Iterator[None]:
    """Silences the warnings of steps that get arrays and were fitted on frames, or the reverse."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*feature names")
        yield


def _steps(model: Any, name: str) -> Iterator[tuple[str, Any]]:
    """The steps in order, out of any pipelines and searches."""
    if hasattr(model, "best_estimator_"):
        yield from _steps(model.best_estimator_, name)
    elif isinstance(model, pipeline.Pipeline):
        for step_name, step in model.steps:
            yield from _steps(step, f"{name}__{step_name}".removeprefix("__"))
    elif model is not None and not isinstance(model, str):
        yield name, model


def _title(name: str, step: Any) -> str:
    return f"Step '{name}' ({type(step).__name__})" if name else f"The {type(step).__name__}"


def _last_step(
    steps: Sequence[tuple[str, Any]], x: Values, table: Transform
) -> tuple[Any, Values, Transform]:
    """The last step, what it reads, and a function that gives the same for real examples."""

    def features(examples: NDArray) -> NDArray:
        rows = table(examples)
        with _quiet():
            for _, step in steps[:-1]:
                rows = step.transform(rows)
        return np.asarray(rows, float)

    x = _transformed(x, steps[:-1])
    x.network.layer = _title(*steps[-1])
    return steps[-1][1], x, features


def _transformed(x: Values, steps: Sequence[tuple[str, Any]]) -> Values:
    for name, step in steps:
        x.network.layer = _title(name, step)
        x = _transform(name, step, x)
    return x


def _transform(name: str, step: Any, x: Values) -> Values:
    match step:
        case preprocessing.StandardScaler():
            return (x - (step.mean_ if step.with_mean else 0)) / (
                step.scale_ if step.with_std else 1
            )
        case preprocessing.RobustScaler():
            x -= step.center_ if step.with_centering else 0
            return x / (step.scale_ if step.with_scaling else 1)
        case preprocessing.MinMaxScaler():
            x = x * step.scale_ + step.min_
            return layers.clip(x, *step.feature_range) if step.clip else x
        case preprocessing.MaxAbsScaler():
            x /= step.scale_
            return layers.clip(x, -1, 1) if getattr(step, "clip", False) else x
        case decomposition.PCA() | decomposition.IncrementalPCA():
            x = (x - step.mean_) @ step.components_.T
            return x / np.sqrt(step.explained_variance_) if step.whiten else x
        case decomposition.TruncatedSVD():
            return x @ step.components_.T
        case feature_selection.SelectorMixin():
            return x[step.get_support()]
        case impute.SimpleImputer(add_indicator=False) if pd.isna(step.missing_values):
            # A sensor's reading is never missing.
            return x[~pd.isna(step.statistics_)]
        case preprocessing.FunctionTransformer(func=None):
            return x
        case compose.ColumnTransformer(transformer_weights=None):
            names = getattr(step, "feature_names_in_", None)
            places = pd.DataFrame([range(x.size)], columns=names)
            transformed = [
                _transformed(
                    x[_picked(places, columns)], list(_steps(part, f"{name}__{part_name}"))
                )
                for part_name, part, columns in step.transformers_
                if step.output_indices_[part_name].stop > step.output_indices_[part_name].start
            ]
            return joined(transformed)
    return x.network.unsupported()


def _picked(places: pd.DataFrame, columns: Any) -> NDArray[np.int64]:
    keys = [columns.start, columns.stop] if isinstance(columns, slice) else np.ravel(columns)
    by_name = any(isinstance(key, str) for key in keys)
    return np.ravel((places.loc if by_name else places.iloc)[0, columns])


def _results(model: Any, x: Values, features: Transform) -> list[SourceResult]:
    scores = _scores(model, x, features)
    if isinstance(model, _DETECTORS):
        return [SourceResult(scores, [-1, 1], outliers=True)]
    if not is_classifier(model):
        return [SourceResult(scores, numbers=True)]
    classes = model.classes_
    if isinstance(classes, list):
        width = max(map(len, classes))
        return [
            SourceResult(scores[k * width :][: len(labels)], labels)
            for k, labels in enumerate(classes)
        ]
    if np.ndim(model.predict(np.zeros((1, x.size)))) == 2:
        return [SourceResult(scores[k : k + 1], [0, 1]) for k in range(scores.size)]
    return [SourceResult(scores[:1] if len(classes) == 1 else scores, classes)]


def _scores(model: Any, x: Values, features: Transform) -> Values:
    def rounded(examples: NDArray) -> NDArray:
        return features(examples).astype(np.float32)

    margin = model.decision_function if hasattr(model, "decision_function") else model.predict
    if from_boosters.title(model):
        return from_boosters.scores(model, x, features, is_classifier(model))
    if isinstance(model, _TREES | _FORESTS | _BAGS | ensemble.AdaBoostClassifier):
        trees = list(_voters(model, x))
        return forest(x, trees, np.zeros(trees[0].values.shape[1]), rounded)
    if isinstance(model, ensemble.GradientBoostingClassifier | ensemble.GradientBoostingRegressor):
        if model.init not in (None, "zero"):
            x.network.unsupported(" with an `init` estimator")
        trees = [
            _tree(estimator, estimator.tree_.value[:, 0] * model.learning_rate, column)
            for (_, column), estimator in np.ndenumerate(model.estimators_)
        ]
        return boosted(x, trees, margin, rounded)
    if isinstance(
        model, ensemble.HistGradientBoostingClassifier | ensemble.HistGradientBoostingRegressor
    ):
        if model.is_categorical_ is not None or model.loss in ("poisson", "gamma"):
            x.network.unsupported(" with categorical features or a logarithmic link")
        rounds = model._predictors
        trees = [
            _binned(predictor.nodes, k)
            for predictors in rounds
            for k, predictor in enumerate(predictors)
        ]
        return boosted(x, trees, margin, features)
    if isinstance(model, neural_network.MLPClassifier | neural_network.MLPRegressor):
        if model.out_activation_ == "exp":
            x.network.unsupported(" with a logarithmic link")
        for depth, (weights, biases) in enumerate(
            zip(model.coefs_, model.intercepts_, strict=True)
        ):
            x = (_ACTIVATIONS[model.activation](x) if depth else x) @ weights + biases
        return x
    if isinstance(model, _KERNEL_MACHINES):
        return _kernel_machine(model, x)
    if isinstance(model, multiclass.OneVsRestClassifier | multiclass.OneVsOneClassifier):
        margins = joined([_margin(member, x, features) for member in model.estimators_])
        if isinstance(model, multiclass.OneVsRestClassifier) or margins.size == 1:
            return margins
        return support_vectors.votes(-margins, len(model.classes_), break_ties=True)
    if isinstance(model, linear_model.SGDOneClassSVM):
        return x @ model.coef_[:, None] - model.offset_
    if _is_linear(model):
        return x @ np.atleast_2d(_dense(model.coef_)).T + model.intercept_
    return x.network.unsupported()


def _dense(weights: Any) -> NDArray:
    return weights.toarray() if hasattr(weights, "toarray") else weights


def _kernel_machine(model: Any, x: Values) -> Values:
    if model.kernel not in _KERNELS:
        x.network.unsupported(" with a kernel of your own")
    kernel = support_vectors.SvmKernel(model.kernel, model._gamma, model.coef0, model.degree)
    weights, classes = _dense(model.dual_coef_), len(getattr(model, "classes_", ()))
    if classes > 2:
        weights = support_vectors.pair_weights(weights, model.n_support_)
    y = support_vectors.margins(x, kernel, _dense(model.support_vectors_), weights)
    y += model.intercept_
    return support_vectors.votes(y, classes, model.break_ties) if classes > 2 else y


def _margin(member: Any, x: Values, features: Transform) -> Values:
    """The score that a member of a wrapper gives its class. It is positive where it chooses it."""
    model, x, features = _last_step(list(_steps(member, "")), x, features)
    if isinstance(model, _TREES):
        trees = [_tree(model, np.diff(model.tree_.value[:, 0]))]
        return forest(x, trees, np.zeros(1), lambda rows: features(rows).astype(np.float32))
    scores = _scores(model, x, features)
    if isinstance(model, ensemble.AdaBoostClassifier):
        return scores / model.estimator_weights_.sum()
    return scores if is_classifier(model) else x.network.unsupported(" in a wrapper of classes")


def _is_linear(model: Any) -> bool:
    linear = svm.LinearSVC | svm.LinearSVR | discriminant_analysis.LinearDiscriminantAnalysis
    modules = [kind.__module__ for kind in type(model).__mro__]
    has_identity_link = any("sklearn.linear_model" in k for k in modules) and not any(
        "_glm" in k for k in modules
    )
    return isinstance(model, linear) or (has_identity_link and hasattr(model, "coef_"))


def _voters(model: Any, x: Values) -> Iterator[FittedTree]:
    """The trees of a model that averages shares or numbers, or that counts weighted votes."""
    members = getattr(model, "estimators_", [model])
    for k, member in enumerate(members):
        if not isinstance(member, _TREES):
            x.network.unsupported(f" with a {type(member).__name__} in it")
        values = member.tree_.value
        if not is_classifier(model):
            values = values / len(members)
        elif len(members) == 1 or isinstance(model, ensemble.AdaBoostClassifier):
            weight = getattr(model, "estimator_weights_", [1])[k]
            values = np.eye(values.shape[2])[values.argmax(2)] * weight
        if is_classifier(model) and isinstance(model, _BAGS):
            values = values @ np.eye(model.n_classes_)[member.classes_.astype(int)]
        if is_classifier(model) and values.shape[1:] == (1, 2):
            values = np.diff(values)
        columns = model.estimators_features_[k] if isinstance(model, _BAGS) else None
        yield _tree(member, values.reshape(len(values), -1), features=columns)


def _tree(
    model: Any, values: NDArray, column: int = 0, features: NDArray | None = None
) -> FittedTree:
    nodes = model.tree_
    feature = nodes.feature if features is None else features[nodes.feature.clip(0)]
    strict, children = np.zeros(len(values), bool), (nodes.children_left, nodes.children_right)
    return FittedTree(feature, nodes.threshold, strict, *children, values, column)


def _binned(nodes: NDArray, column: int) -> FittedTree:
    left, right = (np.where(nodes["is_leaf"], -1, nodes[k].astype(int)) for k in ("left", "right"))
    splits = nodes["feature_idx"], nodes["num_threshold"], np.zeros(len(nodes), bool)
    return FittedTree(*splits, left, right, nodes["value"][:, None], column)
