"""The integer dataflow graph: its operations, evaluation and passes."""
