"""The clock of the benchmarks of software."""

import resource


def cpu() -> float:
    """CPU seconds of this process and of the programs that it has run."""
    both = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(use.ru_utime + use.ru_stime for use in both)
