"""An imported model in real numbers, and the layers from which the front ends build it."""
