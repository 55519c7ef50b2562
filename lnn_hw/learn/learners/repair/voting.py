"""Many repairs of the same few rows: the most typical of them, and their vote."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lnn_hw.learn.learners.repair.anneal import Chain
from lnn_hw.learn.learners.repair.decode import Found, decode_vote
from lnn_hw.learn.learners.repair.search import RepairSearch
from lnn_hw.learn.objectives import class_weights
from lnn_hw.learn.sampling import crossed
from lnn_hw.learn.split import FINAL
from lnn_hw.nn.signals import decide
from lnn_hw.rules.theory import Theory

CHAINS, VOTERS, PROBES = 16, 8, 2000
# A repair that is this many nats less probable than the best has no vote.
FAR = 14.0
# A vote is harder to read and larger than one theory, so it must promise this much more.
VOTE_GAIN = 0.03


@dataclass(frozen=True)
class Panel:
    """Several repairs of the same rows, the most probable first.

    `behind` tells by how many nats each is less probable than the first, and `answers` holds each
    one's decisions on made-up rows.
    """

    search: RepairSearch
    repairs: list[Found]
    behind: NDArray[np.float64]
    answers: NDArray[np.int64]

    @classmethod
    def of(cls, search: RepairSearch, chains: list[Chain]) -> "Panel":
        """The panel of some chains. One that errs far more than the best is left out as stuck."""
        task, best = search.task, min(chains, key=Chain.energy)
        chains = [chain for chain in chains if chain.misses() < best.misses() + FAR]
        energies = np.sort([chain.energy() for chain in chains])
        repairs = search.best(FINAL, chains, len(chains))
        probes = crossed(task.theory.inputs, task.rows.codes, PROBES, 0.6, search.rng)
        answers = np.stack([decide(search.theory(repair), probes)[:, 0] for repair in repairs])
        return cls(search, repairs, energies - energies[0], answers)

    @property
    def typical(self) -> int:
        """The repair that agrees most with the others. The likeliest often has its own quirk."""
        # Searches that end alike are likelier than their energy tells, so it counts for little.
        weights = np.exp(-self.behind / (2 * FAR))
        return int(
            np.argmax([(self.answers == answers).mean(1) @ weights for answers in self.answers])
        )

    def most_typical(self) -> Theory:
        return self.search.theory(self.repairs[self.typical])

    def vote(self) -> Theory | None:
        """A vote on an output of two labels, if the repairs disagree enough for it to pay.

        Each voter stands in turn for the truth, and judges the typical repair and the others' vote.
        """
        count, objective = min(int((self.behind < FAR).sum()), VOTERS), self.search.task.objective
        if count < 3:
            return None
        votes, typical = self.answers[:count], self.typical
        # For balanced accuracy, a label wins once it is likelier than it is common.
        share = objective.targets.mean() if self.search.task.options.balanced else 0.5
        gains = []
        for k, truth in enumerate(votes):
            if k != typical:
                together, alone = np.delete(votes, k, 0).mean(0) > share, self.answers[typical]
                weights = class_weights(truth)
                gains.append(weights @ (together == truth) - weights @ (alone == truth))
        if np.mean(gains) < VOTE_GAIN:
            return None
        return decode_vote(self.search.layout, self.repairs[:count], int(share * count) + 1)
