"""Events in a stream: finding them, pairing them with their marks, and scoring them."""
