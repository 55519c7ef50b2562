"""Training: repair the rules, fit the dense side, choose between them, and cut the cost."""
