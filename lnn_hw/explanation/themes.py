"""Gathers features into a few themes, and their shares by signal, band, statistic and part."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lnn_hw.errors import LnnError
from lnn_hw.explanation.features import NamedFeature, contrasted
from lnn_hw.explanation.kernels import STATISTICS, NamedKernel, source_title
from lnn_hw.model.summary import ALL_OTHERS, Profile, Summary
from lnn_hw.rules.fields import Field

# With up to so many waveforms, each octave of each is a theme. With more, each waveform is one.
MOST_WAVES_BY_OCTAVE = 3
# In choosing the feature that represents a theme, a share counts so many times if the feature is a
# level, or if it mixes several signals.
LEVEL_PREFERENCE, MIXED_PREFERENCE = 2.0, 0.05
# It counts so many times if it tells its label from only one other label.
ONE_RIVAL_PREFERENCE = 0.25
# A feature is called higher where the chance of that is over one half by this. The same
# holds for lower, and for nearer to the middle or farther from it.
CLEARLY = 0.15
# Where that chance is over one half by this, the direction is named before any such shape.
MOSTLY = 0.25
# A theme with a smaller share of a result is not worth a mention.
LEAST_SHARE = 0.02
THIRDS = "low", "middle", "high"


@dataclass(frozen=True)
class ThemeFinding:
    """A theme's `share` of one label, the feature that speaks for it, and words for its `rest`."""

    share: float
    leader: int
    rest: str


class Themes:
    """Groups features into themes, so that similar ones are reported once.

    Kernels that read the same signal and octaves are one theme. Any other feature is its own.

    Attributes:
        parts: By feature and theme, the part of the feature that belongs to it.
    """

    def __init__(self, features: Sequence[NamedFeature]) -> None:
        self.features = features
        kernels = [f.kernel for f in features if isinstance(f, NamedKernel)]
        waves = {x.name for kernel in kernels if kernel.reads_waves for x in kernel.sources}
        self._by_octave = len(waves) <= MOST_WAVES_BY_OCTAVE
        keys = list(map(self._keys, features))
        numbers = {
            key: k
            for k, key in enumerate(dict.fromkeys(x for feature_keys in keys for x in feature_keys))
        }
        self._subjects = list(numbers)
        self.parts = np.zeros((len(features), len(numbers)))
        for row, feature_keys in zip(self.parts, keys, strict=True):
            row[[numbers[key] for key in feature_keys]] = 1 / len(feature_keys)
        self._preferences = (self.parts.T > 0) * np.array(list(map(_preference, features)))

    def _keys(self, feature: NamedFeature) -> list[tuple[str, str]]:
        if not isinstance(feature, NamedKernel):
            return [(feature.name, "")]
        kernel = feature.kernel
        is_split = self._by_octave and (kernel.reads_waves or kernel.pooling is None)
        octave = " or ".join(kernel.octaves) if is_split else ""
        return [(source_title(source), octave) for source in kernel.sources]

    def _rest(self, theme: int) -> str:
        """The words for all of a theme's features but its leader. They are empty if it is alone."""
        if not (count := np.count_nonzero(self.parts[:, theme]) - 1):
            return ""
        source, octave = self._subjects[theme]
        return f"with {count} like it" if octave else f"with {count} more of {source}"

    def leading(
        self, shares: NDArray, count: int, clarity: NDArray | float = 1.0
    ) -> tuple[NDArray, NDArray, NDArray]:
        """For each row of shares by feature: the largest themes, their shares and their leaders.

        To lead its theme, a feature's share counts by its `clarity`.
        """
        totals = shares @ self.parts
        themes = np.argsort(-totals, 1, kind="stable")[:, :count]
        if self.parts.shape[0] == self.parts.shape[1] == np.count_nonzero(self.parts):
            leaders = self.parts.argmax(0)[themes]
        else:
            claims = (shares * clarity).clip(1e-12)
            leaders = np.stack(
                [(self._preferences[ranked] * claims).argmax(1) for ranked in themes.T], 1
            )
        return themes, np.take_along_axis(totals, themes, 1), leaders

    def findings(self, profile: Profile, count: int) -> list[ThemeFinding]:
        """The themes that count most for a label."""
        if not profile.shares:
            return []
        clarity = np.abs(np.array(profile.higher) - 0.5) + 0.01
        clarity[np.array(profile.rivals) != ALL_OTHERS] *= ONE_RIVAL_PREFERENCE
        leading = self.leading(np.array([profile.shares]), count, clarity)
        themes, shares, leaders = (array[0] for array in leading)
        return [
            ThemeFinding(float(share), int(leader), self._rest(theme))
            for theme, share, leader in zip(themes, shares, leaders, strict=True)
            if share >= LEAST_SHARE
        ]


def _preference(feature: NamedFeature) -> float:
    if not isinstance(feature, NamedKernel):
        return 1.0
    kernel = feature.kernel
    if len(kernel.sources) > 1:
        return MIXED_PREFERENCE
    preference = LEVEL_PREFERENCE if kernel.unit.statistic == "level" else 1.0
    if not kernel.reads_waves:
        return preference
    # The fewer and narrower its bands are, the more its name says.
    stopped = 1 - 2 * sum(band.high - band.low for band in kernel.bands)
    return preference * max(stopped / len(kernel.bands), MIXED_PREFERENCE)


def features_of(
    summary: Summary, output: Field, known: Mapping[str, NamedFeature]
) -> list[NamedFeature]:
    """The features of a saved summary, which must suit its model."""
    present = [profile for profile in summary.profiles if profile.count]
    lists = (
        (p.codes, p.typical, p.rivals, p.others, p.higher, p.central, p.shares) for p in present
    )
    sizes = {len(column) for columns in lists for column in columns}
    counts = (len(output.labels), 0) if output.labels else (len(THIRDS), len(THIRDS))
    if sizes != {len(summary.features)} or (len(summary.profiles), len(summary.middles)) != counts:
        raise damaged(output)
    if not all(ALL_OTHERS <= rival < counts[0] for p in present for rival in p.rivals):
        raise damaged(output)
    return [known.get(name) or NamedFeature(name, name, (name,)) for name in summary.features]


def damaged(output: Field) -> LnnError:
    return LnnError(
        f"The model's summary of '{output.name}' is damaged. Restore model.json, or train again."
    )


def label_titles(summary: Summary, output: Field) -> list[str]:
    """What to call the results of each profile."""
    if output.kind == "bit":
        return [f"not {output.name}", output.name]
    if output.labels:
        return list(output.labels)
    middles = zip(THIRDS, summary.middles, strict=True)
    return [f"{third}, near {middle:.4g} {output.unit}".strip() for third, middle in middles]


def overall_shares(summary: Summary) -> NDArray[np.float64]:
    """Each feature's share, with every label counted alike."""
    return np.mean([profile.shares for profile in summary.profiles if profile.count], 0)


def comparison(feature: NamedFeature, profile: Profile, number: int, titles: Sequence[str]) -> str:
    """A feature's typical value for a label, such as "higher, 0.8 mV against 0.2"."""
    ours, theirs, rival = profile.typical[number], profile.others[number], profile.rivals[number]
    others = "others" if rival == ALL_OTHERS else titles[rival]
    whose = "" if rival == ALL_OTHERS else f" for {others}"
    if feature.is_condition:
        return f"true on {ours:.0%}, against {theirs:.0%}{whose}"
    if feature.labels:
        if ours == theirs:
            return f"most often {feature.shown(ours)}, as for {others}"
        return f"most often {feature.shown(ours)}, against {feature.shown(theirs)}{whose}"
    lead, centrality = profile.higher[number] - 0.5, profile.central[number] - 0.5
    has_direction = abs(lead) >= max(CLEARLY, min(abs(centrality), MOSTLY))
    if has_direction and (ours - theirs) * lead > 0:
        values = " against ".join(contrasted(feature, ours, theirs)) + whose
        return f"higher{_main_band(feature, profile)}, {values}" if lead > 0 else f"lower, {values}"
    if centrality >= CLEARLY:
        return f"about {feature.shown(ours)}, with {others} on both sides"
    if centrality <= -CLEARLY:
        return f"low or high, with {others} in between at about {feature.shown(theirs)}"
    return f"about {feature.shown(ours)}, and neither clearly higher nor lower than for {others}"


def _main_band(feature: NamedFeature, profile: Profile) -> str:
    """For the level of several bands, the words for the one in which a label stands out."""
    if not isinstance(feature, NamedKernel) or feature.name not in profile.main_frequencies:
        return ""
    band = feature.kernel.band_at(profile.main_frequencies[feature.name])
    return f" mainly {feature.kernel.band_text(band.low, band.high)}"


def shares_by(
    keys: Callable[[NamedFeature], Iterable[str]],
    features: Sequence[NamedFeature],
    shares: Iterable[float],
) -> dict[str, float]:
    """The total for each key, the largest first. A feature with several is split evenly."""
    totals: dict[str, float] = defaultdict(float)
    for feature, share in zip(features, shares, strict=True):
        for key in (feature_keys := list(keys(feature))):
            totals[key] += share / len(feature_keys)
    return dict(sorted(totals.items(), key=lambda item: -item[1]))


def signal_keys(feature: NamedFeature) -> Sequence[str]:
    return feature.signals


def band_keys(feature: NamedFeature) -> list[str]:
    if not isinstance(feature, NamedKernel):
        return []
    kernel = feature.kernel
    if kernel.reads_waves or kernel.pooling is None:
        return kernel.octaves
    return [source_title(source).rpartition(" from ")[2] for source in kernel.sources]


def statistic_keys(feature: NamedFeature) -> list[str]:
    return [STATISTICS[feature.kernel.unit.statistic]] if isinstance(feature, NamedKernel) else []


def part_keys(feature: NamedFeature) -> list[str]:
    if not isinstance(feature, NamedKernel):
        return []
    if feature.kernel.pooling is None:
        return ["single moments"]
    return ["only the later part" if feature.kernel.part else "all of it"]
