"""The compiler from a theory to integer units. `knowledge.py` is its entry point."""
