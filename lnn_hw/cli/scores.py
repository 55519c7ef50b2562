"""What `train`, `run` and `import` print of a model's scores."""

from typing import Any

Section = dict[str, Any]
FORMS = (
    ("rules as written", "rules_score"),
    ("learned rules", "learned_rules_score"),
    ("float model", "float_score"),
)
# At most this many labels are printed. If there are more, those with the lowest recall are.
MOST_LABELS = 16


def print_scores(section: Section) -> None:
    outputs = section.get("outputs", {})
    for name, scores in outputs.items():
        _print_output(section, f" of {name}" if len(outputs) > 1 else "", scores)
    if anomaly := section.get("anomaly"):
        _print_anomaly(anomaly)


def print_frontier(section: Section) -> None:
    outputs = section.get("outputs", {})
    for name, scores in outputs.items():
        if not (models := scores.get("frontier")):
            continue
        of = f" for {name}" if len(outputs) > 1 else ""
        print(f"Validation score against the size of the whole core{of}, on the same folds:")
        print("   score   cells  RAMs  DSPs  cycles")
        for model in models:
            sizes = (
                f"{model['cells']:>7,} {model['rams']:>5} {model['dsps']:>5} {model['cycles']:>7,}"
            )
            mark = f", with {model['sprams']} SPRAMs" if model["sprams"] else ""
            mark += "  <- chosen" if model["chosen"] else ""
            print(f"  {model['score']:.4f} {sizes}  {model['kind']}{mark}")


def _print_output(section: Section, of_output: str, scores: Section) -> None:
    metric, noun = scores["metric"][0].upper() + scores["metric"][1:], section["noun"]
    tested = section["scored_on"] == "test"
    if tested:
        print(f"{metric}{of_output} on {scores['tested_on']}:")
    else:
        count = scores["validation"]["count"]
        print(f"{metric}{of_output} on {count:,} {noun}, holding out {scores['held_out']}:")
    for title, key in FORMS:
        if key == "learned_rules_score" and not scores.get("has_learned_rules", True):
            continue
        if section.get(key) is not None:
            print(f"  {title:<17}{scores[key]:.4f}")
    interval = scores["test_interval" if tested else "validation_interval"]
    print(f"  {'integer model':<17}{_with_interval(scores['test_score'], interval)}")
    _print_labels(scores["per_label"], noun)
    if events := scores.get("events"):
        _print_events(events, section["event_delay"], section["rate"])
    if worst := scores["worst_group"]:
        group = scores["per_group"][worst]
        kind = scores["per_group_of"]
        things = noun.removesuffix("s") if group["count"] == 1 else noun
        print(f"Worst {kind}: {worst}, with {group['score']:.4f} on {group['count']:,} {things}.")
    if tested and "validation_score" in scores:
        figure = _with_interval(scores["validation_score"], scores["validation_interval"])
        print(f"Validation, holding out {scores['held_out']}: {figure}")
    if "advice" in scores:
        print(scores["advice"])


def _with_interval(score: float, interval: list[float]) -> str:
    return f"{score:.4f}  (90% interval {interval[0]:.4f} to {interval[1]:.4f})"


def _print_labels(per_label: dict[str, Section], noun: str) -> None:
    present = [label for label, scores in per_label.items() if scores["count"]]
    worst = sorted(present, key=lambda label: per_label[label]["recall"])[:MOST_LABELS]
    if not worst:
        return
    width = max(len("label"), *map(len, worst))
    print(f"  {'label':<{width}}  recall  precision {noun:>8}")
    for label in (label for label in present if label in worst):
        recall, precision, count = (per_label[label][k] for k in ("recall", "precision", "count"))
        precision_text = _figure(precision, 3)
        print(f"  {label:<{width}}  {recall:6.3f}  {precision_text:>9} {count:>8,}")
    if len(present) > len(worst):
        print(f"  The other {len(present) - len(worst)} labels do better, and are in the report.")


def _print_events(events: Section, delay: int | None, rate: float | None) -> None:
    def time(samples: int) -> str:
        text = f"{samples:,} sample" if samples == 1 else f"{samples:,} samples"
        return f"{text} ({_duration(samples / rate)})" if rate and samples else text

    if events["marked"]:
        marks = events["found"] + events["missed"]
        recall, precision = (_figure(events[key], 4) for key in ("recall", "precision"))
        print(
            f"Found {events['found']:,} of {marks:,} events, whatever their labels: "
            f"recall {recall}, precision {precision}."
        )
        hourly = events["false_an_hour"]
        often = f", or {hourly:,.1f} an hour" if hourly else ""
        print(f"False events: {events['false']:,}{often}.")
    else:
        print(f"Found {events['found']:,} events. With no marks, missed ones cannot be counted.")
    if events["lost"]:
        print(f"Lost because they came too soon: {events['lost']:,} events.")
    if delay is not None:
        print(f"A result comes {time(delay)} after its event.")
    if events.get("timing") is not None:
        print(
            f"Marks may be off by {time(events['tolerance'])}, and 95% of those found are within "
            f"{time(events['timing'])}."
        )


def _duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:,.4g} s"
    return f"{1e3 * seconds:.3g} ms" if seconds >= 1e-3 else f"{1e6 * seconds:.3g} us"


def _figure(value: float | None, digits: int) -> str:
    return "-" if value is None else f"{value:.{digits}f}"


def _print_anomaly(anomaly: Section) -> None:
    print(f"{anomaly['name']} is 1 on:")
    held_out = f"healthy results that training held out, as {anomaly.get('held_out')}"
    for title, key in (
        (held_out, "held_out_false_alarms"),
        ("healthy test rows", "false_alarms"),
        ("faulty test rows", "faults_flagged"),
    ):
        if key in anomaly:
            print(f"  {anomaly[key]:7.2%} of {title}")
    if anomaly.get("wandering"):
        print(f"These wander, so their ranges are wide: {', '.join(anomaly['wandering'])}")
