"""Each label in turn is the anomaly, and the other labels' recordings are the healthy ones.

    python benchmarks/left_out.py STREAMS SET ... [--validate]

The sets are those of stream_sets.py. Our side is the integer model for an iCEBreaker, from `init`'s
draft. The peer is the mean distance to the five nearest healthy clips, on MiniRocket's features.
"""

import argparse
import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from stream_peers import minirocket_features, neighbour_distances
from stream_sets import StreamSet, find_set, labelled_places, windows

from lnn_hw.data.reader import rows_for
from lnn_hw.data.rows import UNLABELLED, Rows
from lnn_hw.flow.train import chip_of
from lnn_hw.graph.evaluate import decisions
from lnn_hw.learn.learners.anomaly.results import area_under_curve
from lnn_hw.learn.options import Options
from lnn_hw.learn.training import learn
from lnn_hw.rules.parser import parse
from lnn_hw.rules.theory import Theory


@dataclass(frozen=True)
class Problem:
    """A labelled set, with `init`'s draft as it is and with an anomaly for its output."""

    name: str
    labelled: Theory
    healthy: Theory
    train: Rows
    test: Rows

    @classmethod
    def of(cls, data: StreamSet, validate: bool) -> "Problem":
        """To `validate`, the last third of each label's training recordings stands for the test."""
        draft = data.draft()
        labelled = parse(draft)
        healthy = parse(re.sub(r"(?m)^output .*", "output anomaly: anomaly", draft))
        train = rows_for(labelled, data.train, training=True)
        if not validate:
            return cls(data.name, labelled, healthy, train, rows_for(labelled, data.test))
        labels = train.targets[labelled.outputs[0].name][train.last()]
        late = np.zeros(len(labels), bool)
        for label in np.unique(labels):
            label_recordings = np.flatnonzero(labels == label)
            late[label_recordings[len(label_recordings) - len(label_recordings) // 3 :]] = True
        held = late[train.recordings()]
        return cls(data.name, labelled, healthy, train.take(~held), train.take(held))

    def labels(self, rows: Rows) -> NDArray[np.int64]:
        return rows.targets[self.labelled.outputs[0].name]

    def left_out(self) -> NDArray[np.int64]:
        """The labels that the test has."""
        return np.unique(self.labels(self.test)[labelled_places(self.labelled, self.test)])

    def without(self, label: int) -> Rows:
        """The training recordings that have another label. Only its rows are marked healthy."""
        labels, recordings = self.labels(self.train), self.train.recordings()
        other = (labels != label) & (labels != UNLABELLED)
        rows = replace(self.train, targets={"anomaly": np.where(other, 0, UNLABELLED)})
        return rows.take(np.isin(recordings, recordings[other]))


def peer_areas(problem: Problem) -> list[float]:
    """For each label, the AUC of nearest neighbours on MiniRocket's features.

    The features are drawn once, from all the training rows. Only healthy ones scale them.
    """
    clips, labels = [], []
    for rows in (problem.train, problem.test):
        places = labelled_places(problem.labelled, rows)
        clips.append(windows(problem.name, problem.labelled, rows, places))
        labels.append(problem.labels(rows)[places])
    (train, test), (known, truth) = minirocket_features(*clips), labels
    return [
        area_under_curve(truth == label, neighbour_distances(train[known != label], test))
        for label in problem.left_out()
    ]


def our_results(problem: Problem, label: int) -> tuple[float, float, float, int, int]:
    """The AUC, the shares of healthy and of left-out results that are flagged, cells and RAMs."""
    options = Options(chip=chip_of("icebreaker"), fill=False)
    trained = learn(problem.healthy, problem.without(label), options)
    due, codes = decisions(trained.model.graph, problem.test.codes, problem.test.first)
    truth = problem.labels(problem.test)[due]
    (flags, scores), faulty = codes[truth != UNLABELLED].T, truth[truth != UNLABELLED] == label
    shares = flags[~faulty].mean(), flags[faulty].mean()
    return area_under_curve(faulty, scores), *shares, trained.cost.cells, trained.cost.rams


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("streams", type=Path)
    parser.add_argument("sets", nargs="+")
    parser.add_argument("--validate", action="store_true", help="reads only the training folders")
    given = parser.parse_args()
    print("| Set | Peer's AUC | Our AUC | False alarms | Flagged | Most cells, RAMs |")
    print("| --- " * 6 + "|")
    for name in given.sets:
        with tempfile.TemporaryDirectory() as scratch:
            problem = Problem.of(find_set(name, given.streams, None, Path(scratch)), given.validate)
        ours = np.array([our_results(problem, label) for label in problem.left_out()])
        (area, false, found), (cells, rams) = ours[:, :3].mean(0), ours[:, 3:].max(0)
        print(
            f"| {name} | {np.mean(peer_areas(problem)):.3f} | {area:.3f} | {false:.1%} "
            f"| {found:.1%} | {cells:,.0f}, {rams:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
