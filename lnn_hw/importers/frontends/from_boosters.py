"""The front ends for XGBoost and LightGBM: their own boosters, and those inside an estimator."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lnn_hw.importers.integer.forests import boosted
from lnn_hw.importers.source import SourceModel, SourceResult
from lnn_hw.importers.symbolic import layers
from lnn_hw.importers.symbolic.trees import FittedTree
from lnn_hw.importers.symbolic.values import Values

_TITLES = {"xgboost": "XGBoost model", "lightgbm": "LightGBM model"}
# The objectives that lower, by what they make of the trees' sum: a choice between its columns, its
# sigmoid, or the sum itself. Those with any other link function are refused.
_MULTICLASS = ("multi:softmax", "multi:softprob", "multiclass", "multiclassova")
_LOGISTIC = ("binary:logistic", "reg:logistic", "binary", "cross_entropy")
_LOGIT = "binary:logitraw"
_IDENTITY_LINK = (
    *("reg:squarederror", "reg:squaredlogerror", "reg:pseudohubererror", "reg:absoluteerror"),
    *("reg:quantileerror", "regression", "regression_l1", "huber", "fair", "quantile", "mape"),
    _LOGIT,
)
# It gives the class itself: 1 where the sum is positive.
_HINGE = "binary:hinge"


def title(model: Any) -> str | None:
    """What to call a model, if it comes from one of these libraries."""
    packages = (kind.__module__.partition(".")[0] for kind in type(model).__mro__)
    return next((_TITLES[home] for home in packages if home in _TITLES), None)


def source(booster: Any) -> SourceModel:
    """Wraps a bare booster, whose `predict` gives classes, probabilities, logits or numbers."""
    library = _library(booster)
    objective = library.objective

    def rows(examples: NDArray) -> NDArray:
        return examples.reshape(len(examples), -1)

    def run(examples: NDArray) -> list[NDArray]:
        y = library.predict(rows(examples), False).reshape(len(examples), -1)
        if objective in _MULTICLASS:
            return [y[:, 0] if objective == "multi:softmax" else y.argmax(1)]
        return list(y.T) if objective == _HINGE else [y]

    def translate(x: Values) -> list[SourceResult]:
        x.network.layer = f"The {title(booster)}"
        y = _margins(library, x.reshape(-1), rows)
        if objective in _MULTICLASS:
            return [SourceResult(y, range(y.size))]
        if objective == _HINGE:
            return [SourceResult(y[k : k + 1], [0, 1]) for k in range(y.size)]
        if objective in _LOGISTIC:
            return [SourceResult(layers.curve(y * library.gain, layers.SIGMOID), binary=True)]
        return [
            SourceResult(y, binary=True) if objective == _LOGIT else SourceResult(y, numbers=True)
        ]

    return SourceModel(str(title(booster)), translate, run, (library.count,), library.names)


def scores(
    model: Any, x: Values, features: Callable[[NDArray], NDArray], classifies: bool
) -> Values:
    """The margins of a classifier, or the numbers of a regressor, as its `predict` has them."""
    library = _library(model)
    objective, y = library.objective, _margins(library, x, features)
    if classifies:
        # A classifier takes whatever its booster gives for a probability, even a logit.
        return y - 0.5 if objective in _IDENTITY_LINK else y
    if objective in (*_MULTICLASS, _HINGE):
        x.network.refuse(f"is a regressor with the objective {objective}. Use a classifier.")
    return layers.curve(y * library.gain, layers.SIGMOID) if objective in _LOGISTIC else y


def _margins(
    library: "_XGBoost | _LightGBM", x: Values, features: Callable[[NDArray], NDArray]
) -> Values:
    """The sums of the trees, before any link function."""
    if library.objective not in (*_MULTICLASS, *_LOGISTIC, *_IDENTITY_LINK, _HINGE):
        x.network.refuse(
            f"has the objective {library.objective}, which does not lower. Use a plain or a "
            "logistic one."
        )
    try:
        trees = library.trees()
    except NotImplementedError as error:
        x.network.refuse(f"has {error}, which do not lower. Train it without them.")
    return boosted(
        x,
        trees,
        lambda rows: library.predict(rows, True),
        lambda examples: features(examples).astype(library.feature_type),
    )


def _library(model: Any) -> "_XGBoost | _LightGBM":
    return _XGBoost(model) if title(model) == _TITLES["xgboost"] else _LightGBM(model)


class _XGBoost:
    """An adapter that gives the objective, the predictions and the trees of an XGBoost model."""

    feature_type, gain = np.float32, 1.0

    def __init__(self, model: Any) -> None:
        self.booster, self.missing = model, getattr(model, "missing", np.nan)
        if hasattr(model, "get_booster"):
            self.booster = model.get_booster()
            # Only the estimator stops at its best round.
            if (best := self.booster.attr("best_iteration")) is not None:
                self.booster = self.booster[: int(best) + 1]
        self.learner = json.loads(self.booster.save_raw("json"))["learner"]
        self.objective = self.learner["objective"]["name"]
        self.count, self.names = self.booster.num_features(), self.booster.feature_names

    def predict(self, rows: NDArray, margin: bool) -> NDArray:
        kind = "margin" if margin else "value"
        return self.booster.inplace_predict(rows, predict_type=kind, validate_features=False)

    def trees(self) -> list[FittedTree]:
        booster = self.learner["gradient_booster"]
        model = booster.get("gbtree", booster)["model"]
        if "trees" not in model:
            raise NotImplementedError("linear boosters")
        if self.missing is not None and not np.isnan(self.missing):
            raise NotImplementedError(f"missing values of {self.missing}")
        weights = booster.get("weight_drop") or [1] * len(model["trees"])
        return list(map(self._tree, model["trees"], model["tree_info"], weights))

    def _tree(self, nodes: dict[str, Any], column: int, weight: float) -> FittedTree:
        if any(nodes["split_type"]):
            raise NotImplementedError("categorical splits")
        if int(nodes["tree_param"]["size_leaf_vector"]) > 1:
            raise NotImplementedError("vectors in its leaves")
        # A leaf keeps its value where a split keeps its threshold.
        numbers = np.array(nodes["split_conditions"], np.float32).astype(float)
        splits = np.array(nodes["split_indices"]), numbers, np.ones(len(numbers), bool)
        left, right = np.array(nodes["left_children"]), np.array(nodes["right_children"])
        return FittedTree(*splits, left, right, numbers[:, None] * weight, column)


class _LightGBM:
    """An adapter that gives the objective, the predictions and the trees of a LightGBM model."""

    feature_type = np.float64

    def __init__(self, model: Any) -> None:
        self.booster = getattr(model, "booster_", model)
        self.dump = self.booster.dump_model()
        objective, *options = self.dump.get("objective", "custom").split()
        self.objective = f"{objective} with a square root" if "sqrt" in options else objective
        # The factor by which it multiplies the sum inside a sigmoid.
        gains = (option.partition(":")[2] for option in options if option.startswith("sigmoid:"))
        self.gain = float(next(gains, 1))
        self.count, self.names = self.booster.num_feature(), self.booster.feature_name()
        rounds = len(self.dump["tree_info"]) / self.dump["num_tree_per_iteration"]
        self.weight = 1 / rounds if self.dump["average_output"] else 1

    def predict(self, rows: NDArray, margin: bool) -> NDArray:
        return self.booster.predict(rows, raw_score=margin) * (self.weight if margin else 1)

    def trees(self) -> list[FittedTree]:
        columns = self.dump["num_tree_per_iteration"]
        roots = (tree["tree_structure"] for tree in self.dump["tree_info"])
        return [self._tree(root, k % columns) for k, root in enumerate(roots)]

    def _tree(self, root: dict[str, Any], column: int) -> FittedTree:
        nodes, left = [root], []
        for node in nodes:
            if node.get("decision_type", "<=") != "<=":
                raise NotImplementedError("categorical splits")
            if node.get("missing_type") == "Zero":
                raise NotImplementedError("missing values of 0")
            if "leaf_coeff" in node:
                raise NotImplementedError("linear leaves")
            left.append(len(nodes) if "left_child" in node else -1)
            nodes += [node[side] for side in ("left_child", "right_child") if side in node]
        feature, threshold, values = (
            np.array([node.get(key, 0) for node in nodes])
            for key in ("split_feature", "threshold", "leaf_value")
        )
        splits = feature, threshold.astype(float), np.zeros(len(nodes), bool)
        return FittedTree(
            *splits, np.array(left), np.array(left) + 1, values[:, None] * self.weight, column
        )
