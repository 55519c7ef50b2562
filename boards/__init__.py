"""One small description for each board."""
