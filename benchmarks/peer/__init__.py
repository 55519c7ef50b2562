"""The parts of the comparison with alkaid."""
