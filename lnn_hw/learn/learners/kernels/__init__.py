"""For clips and blocks: many weak features from kernels, summed with weights of a few bits."""
