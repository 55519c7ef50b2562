"""Votes of four-input truth tables over shared thresholds, annealed against their cells."""
