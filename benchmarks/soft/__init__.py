"""The soft processors that run a model's C, and the programs that time them and our core."""
