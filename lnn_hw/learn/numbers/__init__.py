"""Training for outputs that are numbers."""
