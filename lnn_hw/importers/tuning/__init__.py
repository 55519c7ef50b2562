"""Tunes an imported model on labelled rows, as one of the learners of training."""
