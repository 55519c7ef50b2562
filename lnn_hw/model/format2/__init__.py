"""How the rules of a model of format 1 or 2 were compiled.

Such a model computes with its own saved units. To explain it, `predict --why` and the report
compile its rules again, and must get those same units. So this package never changes, and nothing
but a saved model reaches it.
"""
