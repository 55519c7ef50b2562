"""For clips: frames, and a gated cell that follows them."""
