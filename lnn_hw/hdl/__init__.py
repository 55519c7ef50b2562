"""Amaranth hardware for a graph."""
