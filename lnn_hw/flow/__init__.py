"""The Python API: one function for each command, most of which work on a model's folder."""
