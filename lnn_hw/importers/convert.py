"""The importer: any source to an integer model of the fewest bits that its check allows."""

import importlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.importers.declarations.matching import choose_feed
from lnn_hw.importers.formats import format_of
from lnn_hw.importers.frontends import from_boosters
from lnn_hw.importers.integer.check import Difference, Sample, SourceCheck, worst, worst_beyond
from lnn_hw.importers.integer.forests import SMALL_FOREST, ForestThresholds
from lnn_hw.importers.integer.samples import draw
from lnn_hw.importers.integer.timing import SignalTiming
from lnn_hw.importers.integer.translation import Quantised, TranslatedModel
from lnn_hw.importers.limits import check_size
from lnn_hw.importers.source import Shape, SourceModel, heads_of
from lnn_hw.importers.symbolic.network import Forest
from lnn_hw.model.compiler.knowledge import compile_knowledge
from lnn_hw.model.quantise import fewest_bits
from lnn_hw.rules.theory import Theory

# The module that reads each format of file. The extra that it needs has the format's name.
_READERS = {
    "onnx": "lnn_hw.importers.frontends.from_onnx",
    "tflite": "lnn_hw.importers.frontends.from_tflite",
    "keras": "lnn_hw.importers.frontends.keras_file",
}
TOLERANCE = 0.005
# Where a quantised source's rounding cannot be copied, the tolerance grows by this many times the
# source's rounding noise (see `SourceCheck.noise`).
NOISE_MARGIN = 2
NETWORK_BITS, LEAF_BITS = range(4, 21), range(2, 25)
# The decisions in each sample of the check, and how many of each give the scales.
DECISIONS, EXAMPLES = 6000, 192
# A label's share of differences is known only from many decisions, which a small model of single
# rows, or a small forest, can afford.
MANY_DECISIONS, SMALL_NETWORK = 40_000, 5000
# Trees must be exact, and each further bit halves the chance that an unseen row differs. A large
# forest is not searched: folded, its bits cost little.
SPARE_LEAF_BITS, LARGE_FOREST_BITS = 3, 20


@dataclass(frozen=True)
class Imported:
    """An integer model of a source, with its worst differences from it.

    `whole` is the integer model. `given` is its worst difference on the user's rows, and
    `elsewhere` that on made-up readings in the declared ranges. It is `noisy` if the source's
    rounding could not be copied, which keeps the differences above the default tolerance.
    """

    whole: Quantised
    bits: int
    given: Difference
    elsewhere: Difference
    check: SourceCheck
    noisy: bool


def source_of(model: Any) -> SourceModel:
    """Wraps a model or a model's file with its front end. Only its own library is imported."""
    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    if isinstance(model, str | os.PathLike):
        return _source_in(Path(model))
    if packages & {"keras", "tf_keras"}:
        from lnn_hw.importers.frontends import from_keras

        return from_keras.source(model)
    if "torch" in packages and callable(model):
        from lnn_hw.importers.frontends import from_torch

        return from_torch.source(model)
    if "sklearn" in packages:
        from lnn_hw.importers.frontends import from_sklearn

        return from_sklearn.source(model)
    if from_boosters.title(model) and type(model).__name__ == "Booster":
        return from_boosters.source(model)
    raise LnnError(
        f"A {type(model).__name__} is no model that lowers. Give a model of PyTorch or Keras, a "
        "fitted one of scikit-learn, XGBoost or LightGBM, or the path of an .onnx, .tflite or "
        ".keras file."
    )


def _source_in(path: Path) -> SourceModel:
    check_size(path)
    extra = format_of(path)
    try:
        return importlib.import_module(_READERS[extra]).source(path)
    except ImportError as error:
        raise LnnError(
            f'{path}: reading it needs {error.name}. In a clone, run `pip install ".[{extra}]"`.'
        ) from None


def binding(theory: Theory) -> Theory:
    """Returns what binds an imported model: definitions, interlocks and `first` rules."""
    rules = tuple(rule for rule in theory.rules if rule.always or rule.first)
    estimates = tuple(estimate for estimate in theory.estimates if estimate.first)
    return replace(theory, rules=rules, estimates=estimates, points=(), inference={})


@np.errstate(all="ignore")
def translate(
    source: SourceModel,
    theory: Theory,
    rows: Rows,
    reads: Sequence[str] | None,
    shape: Shape | None,
) -> TranslatedModel:
    """A source in real numbers, with what it reads and what it decides."""
    knowledge = compile_knowledge(theory if source.hybrid else binding(theory))
    feed = choose_feed(source, theory, knowledge, rows, reads, shape)
    samples = draw(feed, rows, DECISIONS)
    x = feed.symbols([samples.given, samples.wide], EXAMPLES)
    heads, network = heads_of(source.translate(x), theory.outputs, source.title), x.network
    if network.unslid and not shape and source.shape is None:
        raise LnnError(
            f"{network.unslid} would get one sample at a time. State its window, with `every` in "
            "the rules or with `shape`."
        )
    uneven = feed.whole_recordings and np.ptp(np.diff(rows.bounds()))
    if (
        uneven
        and SignalTiming(network, [form for head in heads for form in head.scores]).looks_back
    ):
        raise LnnError(
            f"The recordings differ in length, and the {source.title} reads more of one than the "
            "last state of a recurrent layer. Give a `shape`, so that it reads their last samples."
        )
    forests = {
        number: ForestThresholds(network, signal, feed)
        for number, signal in enumerate(network.signals)
        if isinstance(signal.op, Forest)
    }
    return TranslatedModel(feed, network, heads, forests)


@np.errstate(all="ignore")
def check_of(
    source: SourceModel, translation: TranslatedModel, rows: Rows, columns: dict[int, NDArray]
) -> SourceCheck:
    """Builds the check of a translation against its source. See `SourceCheck` for `columns`."""
    if translation.forests:
        small = not _is_large(translation)
    else:
        small = not translation.feed.streamed and translation.network.weights <= SMALL_NETWORK
    count = MANY_DECISIONS if small else DECISIONS
    return SourceCheck(source, translation.feed, translation.heads, rows, count, columns)


@np.errstate(all="ignore")
def convert(
    translation: TranslatedModel,
    check: SourceCheck,
    bits: int | None,
    tolerance: float | None,
    faithful: bool = True,
) -> Imported:
    """The integer model at some `bits`, or else at the fewest that keep within the tolerance.

    It is refused if no number of bits does. Unless it must be `faithful`, that is asked only of
    readings at the declared steps.
    """
    limit = TOLERANCE if tolerance is None else tolerance
    at = cache(translation.at)

    @cache
    def differences(sample: Sample, bits: int) -> list[Difference]:
        return check.on(sample, at(bits).free)

    exact = bool(translation.forests) and tolerance is None
    rounding = worst(check.rounding).share
    # Part of the room is kept for chance, so that unseen rows are within the tolerance too.
    room = 0 if exact else max(limit - rounding, limit / 2)
    aims: dict[Sample, float] = {"wide": room, "near": room / 2}
    if faithful:
        aims["given"] = max(rounding, min(limit, rounding + room / 2))

    most_bits = ladder(translation)[-1]
    noisy = check.source.quantised and not bits and tolerance is None
    noisy = noisy and any(worst_beyond(differences(sample, most_bits), limit) for sample in aims)
    if noisy:
        limit += NOISE_MARGIN * check.noise

    def meets(sample: Sample, bits: int) -> bool:
        excess = differences(sample, bits)
        if noisy:
            pairs = zip(excess, differences(sample, most_bits), strict=True)
            excess = [replace(d, share=d.share - least.share) for d, least in pairs]
        if sample == "given":
            return worst(excess).share <= aims[sample]
        # A number's error is a mean, and its largest errors are several times that.
        return all(d.share <= aims[sample] / (2 if d.label is None else 1) for d in excess)

    def passes(bits: int) -> bool:
        return all(meets(sample, bits) for sample in aims)

    if not bits:
        choices = ladder(translation)
        if not exact:
            bits = fewest_bits(choices, passes)
        else:
            if _is_large(translation):
                bits = LARGE_FOREST_BITS
            else:
                bits = min(fewest_bits(choices, passes) + SPARE_LEAF_BITS, choices[-1])
            # Whether rounded leaves keep a tie is a matter of luck, even with more bits.
            if not passes(bits):
                bits = choices[-1]
        for sample in aims:
            if beyond := worst_beyond(differences(sample, bits), limit):
                where = "your readings" if sample == "given" else "readings in the declared ranges"
                raise LnnError(
                    f"Even at {bits} bits the integer model differs from the {check.source.title} "
                    f"{beyond}, on {where}, and the tolerance is {limit:.2%}. Narrow the ranges, "
                    "raise the tolerance, or fix the bits."
                )
    elsewhere = worst([*differences("near", bits), *differences("wide", bits)])
    return Imported(at(bits), bits, worst(differences("given", bits)), elsewhere, check, noisy)


def _is_large(translation: TranslatedModel) -> bool:
    return sum(forest.splits for forest in translation.forests.values()) > SMALL_FOREST


def ladder(translation: TranslatedModel) -> range:
    """Returns the numbers of bits that the search tries."""
    return LEAF_BITS if translation.forests else NETWORK_BITS
