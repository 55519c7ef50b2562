"""What rough rules gain when there are few recordings, and what wrong ones cost.

    python benchmarks/knowledge.py STREAMS [wand activity emg] [--draws 10]

Each draw trains `init`'s draft on a few recordings with default settings: alone, with rough rules,
and with the same rules naming the wrong labels. The rules were read off the training folders, with
round thresholds. Differences are paired by draw, and come with their standard errors.
"""

import argparse
import re
import tempfile
from pathlib import Path

import numpy as np
from stream_sets import StreamSet, find_set

from lnn_hw.data.reader import rows_for
from lnn_hw.data.rows import UNLABELLED, Rows
from lnn_hw.learn.results import due_results, score
from lnn_hw.learn.training import learn
from lnn_hw.model.compiler.knowledge import compile_rules
from lnn_hw.model.network import Model
from lnn_hw.rules.parser import parse
from lnn_hw.rules.theory import Theory

ROUGH_RULES = {
    "wand": """
if correlation(x, z over recording) > 0.4 +- 0.3 then label is Z
if correlation(x, z over recording) < -0.3 +- 0.3 then label is V
otherwise label is O
""",
    "activity": """
moving = std(ax over 64) > 60 +- 30
if mean(ax over 64) < 400 +- 150 then activity is lying
if not moving and mean(ax over 64) > 400 and mean(ay over 64) > 0 +- 80 then activity is sitting
if not moving and mean(ay over 64) < 0 +- 80 then activity is standing
if std(ax over 64) > 230 +- 40 then activity is downstairs
if moving and mean(ay over 64) < -200 +- 50 then activity is upstairs
otherwise activity is walking
""",
    "emg": "".join(f"a{k} = mean(abs(ch{k}) over recording)\n" for k in (1, 3, 4, 6, 7, 9, 10))
    + """
if a1 < 55 +- 15 then label is motion00
if a1 > 55 +- 15 and a6 < 60 +- 15 then label is motion05
if a7 > 1.5 * a4 and a10 > 250 +- 50 and a6 > 140 +- 30 then label is motion01
if a3 > 140 +- 30 and a7 > 160 +- 30 then label is motion02
if a4 > 215 +- 30 and a7 < 160 +- 30 then label is motion03
if a10 > 250 +- 50 and a3 < 125 +- 30 and a6 < 140 +- 30 then label is motion04
if a7 > 2 * a4 and a10 < 150 +- 30 then label is motion06
if a6 > 150 +- 30 and a4 < 100 +- 30 and a10 < 250 +- 50 then label is motion07
if a10 > 250 +- 50 and a3 > 125 +- 30 then label is motion08
if a9 > 160 +- 30 and a6 < 150 +- 30 and a10 < 250 +- 50 then label is motion09
otherwise label is motion10
""",
}
# A draw has so many clips of each label, or of `activity` so many recordings.
DRAWN = {"wand": 3, "activity": 2, "emg": 3}


def mistaken(rules: str, labels: tuple[str, ...]) -> str:
    """The same rules, each concluding the next label."""
    following = dict(zip(labels, np.roll(labels, -1), strict=True))
    return re.sub(r"(?m) is (\w+)$", lambda found: f" is {following[found[1]]}", rules)


def drawn(theory: Theory, rows: Rows, count: int, rng: np.random.Generator) -> Rows:
    labels = rows.targets[theory.outputs[0].name][rows.last()]
    if theory.every > 1:
        labels = np.full(len(labels), UNLABELLED)
    kept = [rng.choice(np.flatnonzero(labels == y), count, False) for y in np.unique(labels)]
    return rows.take(np.flatnonzero(np.isin(rows.recordings(), kept)))


def accuracy(model: Model, rows: Rows) -> float:
    (output,), (due, codes) = model.outputs, due_results(model, rows)
    known = rows.known(output.name)[due]
    return score(output, rows.targets[output.name][due][known], codes[output.name][known])


def measure(data: StreamSet, draws: int) -> str:
    draft, rough = data.draft(), ROUGH_RULES[data.name]
    bare = parse(draft)
    theories = bare, parse(draft + rough), parse(draft + mistaken(rough, bare.outputs[0].labels))
    train, test = rows_for(bare, data.train, training=True), rows_for(bare, data.test, clamp=True)
    scores = np.zeros((draws, len(theories)))
    for seed in range(draws):
        few = drawn(bare, train, DRAWN[data.name], np.random.default_rng(seed))
        scores[seed] = [accuracy(learn(each, few, seed=seed).model, test) for each in theories]
    gains = scores[:, 1:] - scores[:, :1]
    errors = gains.std(0, ddof=1) / np.sqrt(draws)
    cells = [f"{accuracy(compile_rules(theories[1]), test):.3f}", f"{scores[:, 0].mean():.3f}"]
    cells += [f"{gain:+.3f} ± {e:.3f}" for gain, e in zip(gains.mean(0), errors, strict=True)]
    return f"| {data.name} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("streams", type=Path)
    parser.add_argument("sets", nargs="*", default=list(ROUGH_RULES))
    parser.add_argument("--draws", type=int, default=10)
    given = parser.parse_args()
    print("| Set | Rough rules alone | Trained with no rules | Rough rules add | Wrong rules add |")
    print("| --- " * 5 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in given.sets:
            data = find_set(name, given.streams, None, Path(scratch))
            print(measure(data, given.draws), flush=True)


if __name__ == "__main__":
    main()
