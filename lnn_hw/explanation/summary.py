"""The summary with which `explain` starts: what decides, and what counts for each label."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from lnn_hw.explanation import themes
from lnn_hw.explanation.deciders import decider
from lnn_hw.explanation.features import NamedFeature, inputs_of, named_quantity, names_written
from lnn_hw.explanation.heads import decided_with_gate, known_features
from lnn_hw.explanation.kernels import NamedKernel
from lnn_hw.explanation.running import running_theory
from lnn_hw.explanation.themes import ThemeFinding, Themes
from lnn_hw.learn.frontend.amounts import duration_text
from lnn_hw.model.network import Model
from lnn_hw.model.normal import learns, normal_parts
from lnn_hw.model.splice import read_by
from lnn_hw.model.summary import Profile, Summary
from lnn_hw.rules.elements import Literal, Quantity
from lnn_hw.rules.fields import Field
from lnn_hw.rules.theory import Theory

# The lines of one screen, which the outputs share, and the columns that a list may fill.
SCREEN, WIDTH = 40, 98
MOST_FINDINGS = 4


def summary_lines(model: Model) -> list[str]:
    """The lines of the summary. Without measurements, they say what decides and what that reads."""
    theory = running_theory(model)
    outputs = [output for _, outputs in decided_with_gate(model) for output in outputs]
    measured = {summary.output: summary for summary in model.summaries}
    lacks_measurements = bool(outputs) and not measured
    outputs += [output for output in model.outputs if output.anomaly]
    known = known_features(model) if measured else {}
    shown, lines = outputs[: SCREEN // 3], _trigger_lines(model, theory)
    for number, output in enumerate(shown):
        room = (SCREEN - 1 - len(lines)) // (len(shown) - number)
        lines.append(decider(model, theory, output))
        if output.name in measured:
            lines += _measured(measured[output.name], output, known, room - 1)
        elif output.anomaly and theory.normal:
            lines += _normal_lines(model, theory, room - 1)
        else:
            read = read_by(model.units, [output.name])
            lines.append(_listed("It reads", [f.name for f in model.inputs if f.name in read]))
    if len(outputs) > len(shown):
        lines.append(_listed("The other outputs are", [o.name for o in outputs[len(shown) :]]))
    if lacks_measurements:
        lines.append("Name some rows after the folder, and `explain` measures what counts on them.")
    return lines


def _trigger_lines(model: Model, theory: Theory) -> list[str]:
    """What makes a result due, if the signals do."""
    if theory.due is None or not (signals := inputs_of(theory, theory.due)):
        return []
    lines = [_listed("A trigger (`decide when`) tells when a result is due. It reads", signals)]
    if model.event_delay:
        delay = duration_text(model.event_delay, model.rate)
        lines[0] += f" It comes {delay} after its event."
    if theory.hidden:
        lines.append(f"A result is sent only if the gate `{theory.hidden}` holds.")
    return lines


def _normal_lines(model: Model, theory: Theory, room: int) -> list[str]:
    """Each quantity that an anomaly watches, from its lowest normal value to its highest."""
    ends: dict[Quantity, list[float]] = defaultdict(list)
    for mode in theory.normal:
        for part in normal_parts(theory, Literal(mode)):
            if not isinstance(part, Literal):
                ends[part[0].quantity] += [float(end.threshold) for end in part]
    written, ranges = names_written(model), []
    for quantity, thresholds in ends.items():
        feature = named_quantity(theory, quantity, quantity in written)
        low, high = feature.values(np.array([[min(thresholds)], [max(thresholds)]]))
        span = f"{feature.shown(low, with_unit=False)} to {feature.shown(high)}"
        ranges.append(f"  {feature.text}: {span}")
    opening = "Each of these counts alike: one that leaves its range is enough for an alarm."
    if len(theory.normal) > 1:
        opening = "One of these that leaves its range raises an alarm. Each line has narrower ones."
    if learns(theory):
        opening += " They start so, and the chip adapts them."
    if len(ranges) >= room:
        listed = max(room - 2, 0)
        ranges[listed:] = [f"  and {len(ranges) - listed} more, in the `normal` lines below"]
    return [opening, *ranges] if ranges else []


def _measured(
    summary: Summary, output: Field, known: Mapping[str, NamedFeature], room: int
) -> list[str]:
    """The shares of all results, and then as much on each label as there is room for."""
    features = themes.features_of(summary, output, known)
    titles = themes.label_titles(summary, output)
    present = [(t, p) for t, p in zip(titles, summary.profiles, strict=True) if p.count]
    total = sum(profile.count for _, profile in present)
    if len(present) == 1:
        return [f"All {total:,} results that were measured are {present[0][0]}."]
    if not features:
        return []
    overall, lines = themes.overall_shares(summary), list[str]()
    kind = "a label" if output.labels else "high results"
    lines.append(f"A share is a part of what sets {kind} apart, measured on {total:,} results.")
    if summary.has_state:
        lines.append("Values are means up to each result. Their course in time counts too.")
    views: dict[str, Callable[[NamedFeature], Iterable[str]]] = {}
    if len({signal for feature in features for signal in feature.signals}) > 1:
        views["By signal:"] = themes.signal_keys
    if any(isinstance(feature, NamedKernel) for feature in features) and room > SCREEN // 2:
        views["By band:"], views["By statistic:"] = themes.band_keys, themes.statistic_keys
        views["By part of the clip or block:"] = themes.part_keys
    for opening, keys in views.items():
        lines.append(_listed(opening, _percents(themes.shares_by(keys, features, overall))))
    if output.labels and len(present) < len(titles):
        lines.append(_listed("Never given:", [t for t in titles if t not in dict(present)]))
    # Of two kinds of result, what speaks for one is what speaks against the other.
    if not output.labels or output.kind == "bit":
        present = present[-1:]
    lines += _label_lines(present, Themes(features), titles, room - len(lines))
    named = (f for f in features if f.meaning and any(f" {f.text}: " in line for line in lines))
    glossary = [f"{feature.text} means {feature.meaning}." for feature in named]
    return lines + glossary[: max(room - len(lines), 0)]


def _label_lines(
    present: Sequence[tuple[str, Profile]], gathered: Themes, titles: Sequence[str], room: int
) -> list[str]:
    if (count := min(room // len(present) - 1, MOST_FINDINGS)) >= 1:
        return [line for pair in present for line in _block(*pair, gathered, titles, count)]
    listed = present
    if len(present) > room:
        commonest = np.argsort([-profile.count for _, profile in present], kind="stable")
        listed = [present[k] for k in sorted(commonest[: max(room - 1, 0)])]
    lines = []
    for title, profile in listed:
        findings = gathered.findings(profile, 1)
        texts = [_finding(finding, profile, gathered, titles).lstrip() for finding in findings]
        lines.append(f"{title}: {texts[0] if texts else 'no feature stands out'}")
    if len(listed) < len(present) and room > 0:
        lines.append(f"The report shows the {len(present) - len(listed)} rarer labels too.")
    return lines


def _block(
    title: str, profile: Profile, gathered: Themes, titles: Sequence[str], count: int
) -> list[str]:
    opening = f"{title} ({profile.count:,} result{'' if profile.count == 1 else 's'}"
    if profile.forced:
        opening += f", {profile.forced:,} of them by `always` or `first` rules"
    findings, features = gathered.findings(profile, count), gathered.features
    signals = themes.shares_by(themes.signal_keys, features, profile.shares)
    # Where features are plain inputs, the lines below are the shares by signal.
    if len(signals) > 1 and any(feature.signals != (feature.text,) for feature in features):
        opening = _listed(f"{opening}):", _percents(signals))
    else:
        opening += "):"
    return [opening, *(f"  {_finding(finding, profile, gathered, titles)}" for finding in findings)]


def _finding(
    finding: ThemeFinding, profile: Profile, gathered: Themes, titles: Sequence[str]
) -> str:
    feature = gathered.features[finding.leader]
    text = f"{feature.text}: {themes.comparison(feature, profile, finding.leader, titles)}"
    rest = f" ({finding.rest})" if finding.rest else ""
    return f"{finding.share:4.0%} {text}{rest}"


def _percents(shares: Mapping[str, float]) -> list[str]:
    return [f"{key} {share:.0%}" for key, share in shares.items() if abs(share) > 0.005]


def _listed(opening: str, items: Sequence[str]) -> str:
    """One line, with as many of the items as fit."""
    for count in range(min(len(items), WIDTH), 0, -1):
        rest = f" and {len(items) - count} more" if count < len(items) else ""
        if len(line := f"{opening} {', '.join(items[:count])}{rest}.") <= WIDTH or count == 1:
            return line
    return f"{opening} none."
