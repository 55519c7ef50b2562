"""Showing that hardware equals the reference: the vectors, the runs, and what went wrong."""
