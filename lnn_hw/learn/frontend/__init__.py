"""The front end of every learner: one bank of features, and one way to compute and choose them."""
