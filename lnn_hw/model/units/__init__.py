"""The kinds of unit that a model is made of. Each writes its forward pass onto a graph."""
