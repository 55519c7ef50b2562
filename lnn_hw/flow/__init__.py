"""The commands, as functions on the folder of a model."""
