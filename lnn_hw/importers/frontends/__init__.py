"""The front ends, which translate each library's models to symbolic values."""
