"""Lets a model that was trained on clips find them in a long or endless stream."""
