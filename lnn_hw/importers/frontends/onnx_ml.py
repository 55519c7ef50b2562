"""The operations of `ai.onnx.ml`, in which converters write trees and other classical models."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, numpy_helper

from lnn_hw.importers.frontends.onnx_operations import Options
from lnn_hw.importers.integer.forests import forest
from lnn_hw.importers.limits import MAX_TREE_NODES
from lnn_hw.importers.source import SourceResult
from lnn_hw.importers.symbolic import layers, support_vectors
from lnn_hw.importers.symbolic.trees import FittedTree
from lnn_hw.importers.symbolic.values import Values, joined
from lnn_hw.rules.limits import MAX_LABELS

# Whether a mode is strict on its low side, and whether its true branch is that side.
_MODES = {
    b"BRANCH_LEQ": (False, True),
    b"BRANCH_LT": (True, True),
    b"BRANCH_GT": (False, False),
    b"BRANCH_GTE": (True, False),
}


def translate(
    op: str, options: Options, inputs: list[Any], batch: int, features: Callable[[NDArray], NDArray]
) -> Sequence[Any]:
    """A node's outputs. `features` gives its first input as the runtime computes it."""
    for key in [key for key, value in options.items() if isinstance(value, TensorProto)]:
        options[key.removesuffix("_as_tensor")] = numpy_helper.to_array(options[key]).tolist()
    x = inputs[0]
    if op == "ArrayFeatureExtractor" and isinstance(choice := inputs[1], SourceResult):
        return [replace(choice, classes=[np.ravel(x)[k] for k in choice.classes or ()])]
    if not isinstance(x, Values):
        raise NotImplementedError
    if op == "ArrayFeatureExtractor":
        return [x[..., inputs[1].ravel()]]
    if op == "Scaler":
        return [(x - options.get("offset", 0)) * options.get("scale", 1)]
    if op == "Imputer" and np.isnan(options.get("replaced_value_float", 0)):
        return [x]
    row = x.reshape(batch, -1)[0]
    if op in ("LinearClassifier", "LinearRegressor"):
        y = row @ np.reshape(options["coefficients"], (-1, row.size)).T + options.get(
            "intercepts", 0
        )
    elif op in ("TreeEnsembleClassifier", "TreeEnsembleRegressor"):
        y = _ensemble(options, row, features)
    elif op in ("SVMClassifier", "SVMRegressor") and not options.get("one_class"):
        y = _support_vectors(options, row)
    else:
        raise NotImplementedError
    if op.endswith("Classifier"):
        return [SourceResult(y, _classes(options)), *_scores(op, options, y, batch)]
    if options.get("post_transform", b"NONE") not in (b"NONE", b"LOGISTIC"):
        raise NotImplementedError(" with this post_transform")
    y = layers.curve(y, layers.SIGMOID) if options.get("post_transform") == b"LOGISTIC" else y
    return [y.broadcast((batch, y.size))]


def _scores(op: str, options: Options, y: Values, batch: int) -> list[Values]:
    """A classifier's second output, in the forms that a one-vs-rest wrapper reads."""
    if op == "SVMClassifier" and y.size == 1 and not options.get("prob_a"):
        y = joined([-y, y])
    elif op != "LinearClassifier" or y.size == 1:
        return []
    transform = options.get("post_transform", b"NONE")
    if transform == b"LOGISTIC":
        y = layers.curve(y, layers.SIGMOID)
    return [y.broadcast((batch, y.size))] if transform in (b"NONE", b"LOGISTIC") else []


def _support_vectors(options: Options, x: Values) -> Values:
    """A regressor's number, the margin of the second of two classes, or the votes for more."""
    gamma, coef0, degree = options.get("kernel_params", (0, 0, 0))
    name = options.get("kernel_type", b"LINEAR").decode().lower()
    if name not in ("linear", "rbf", "poly", "sigmoid") or not options.get("support_vectors"):
        raise NotImplementedError(" with this kernel")
    vectors = np.reshape(options["support_vectors"], (-1, x.size))
    weights = np.reshape(options["coefficients"], (-1, len(vectors)))
    if counts := options.get("vectors_per_class", []):
        if len(counts) > MAX_LABELS or sum(counts) != len(vectors):
            raise ValueError("its vectors do not match its classes")
        x.check_size(len(counts) ** 2 * len(vectors) // 2)
        weights = support_vectors.pair_weights(weights, np.array(counts))
    kernel = support_vectors.SvmKernel(name, gamma, coef0, int(degree))
    y = support_vectors.margins(x, kernel, vectors, weights) + options["rho"]
    if len(counts) > 2:
        return support_vectors.votes(y, len(counts))
    return -y if counts else y


def _classes(options: Options) -> list[Any]:
    names = [name.decode() for name in options.get("classlabels_strings", ())]
    return names or options.get("classlabels_int64s") or options["classlabels_ints"]


def _ensemble(options: Options, x: Values, features: Callable[[NDArray], NDArray]) -> Values:
    prefix = "class" if "class_ids" in options else "target"
    places = zip(
        *(options[f"{prefix}_{key}"] for key in ("treeids", "nodeids", "ids")), strict=True
    )
    width = len(_classes(options)) if prefix == "class" else options.get("n_targets", 1)
    if not 0 < width <= MAX_LABELS or len(options["nodes_nodeids"]) > MAX_TREE_NODES:
        raise NotImplementedError(f" beyond {MAX_LABELS} results or {MAX_TREE_NODES:,} nodes")
    x.check_size(width * len(options["nodes_nodeids"]))
    weights, base = options[f"{prefix}_weights"], options.get("base_values") or [0.0]
    # Of two classes, a converter scores only the second, whichever it names.
    single = prefix == "class" and width == 2 and len(set(options["class_ids"])) == 1
    if single:
        boundary = 0.5 if min(weights) >= 0 else 0.0
        width, base = 1, [base[-1] - boundary]
    leaves = defaultdict[tuple[int, int], NDArray](lambda: np.zeros(width))
    for (tree, node, column), weight in zip(places, weights, strict=True):
        leaves[tree, node][0 if single else column] += weight
    trees = list(_trees(options, leaves, x.size))
    aggregate = options.get("aggregate_function", b"SUM")
    if aggregate not in (b"SUM", b"AVERAGE"):
        raise NotImplementedError(" with the least or greatest of its trees")
    if aggregate == b"AVERAGE":
        trees = [replace(tree, values=tree.values / len(trees)) for tree in trees]
    return forest(x, trees, np.broadcast_to(base, width), features)


def _trees(
    options: Options, leaves: dict[tuple[int, int], NDArray], count: int
) -> Iterator[FittedTree]:
    keys = ("treeids", "nodeids", "modes", "featureids", "values", "truenodeids", "falsenodeids")
    nodes = defaultdict[int, dict[int, list]](dict)
    for tree, node, *rest in zip(*(options[f"nodes_{key}"] for key in keys), strict=True):
        nodes[tree][node] = rest
    for tree, tree_nodes in nodes.items():
        order, rows = [next(iter(tree_nodes))], []
        for node in order:
            # A node is taken out as it is met, so that no cycle is followed.
            mode, feature, threshold, *sides = tree_nodes.pop(node)
            if mode == b"LEAF":
                rows.append((0, 0.0, False, -1))
                continue
            if mode not in _MODES:
                raise NotImplementedError(" with splits on equality")
            below, true_is_low = _MODES[mode]
            rows.append((range(count)[feature], threshold, below, len(order)))
            order += sides if true_is_low else sides[::-1]
        feature, threshold, strict, left = map(np.array, zip(*rows, strict=True))
        values = np.array([leaves[tree, node] for node in order])
        first, *others = np.flatnonzero(values.any(0)).tolist() or [0]
        used = values[:, first : max([first, *others]) + 1]
        yield FittedTree(feature, threshold, strict, left, left + 1, used, first)
