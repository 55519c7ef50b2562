"""Matches an imported model to the rule file's inputs, outputs, labels and units."""
