"""The integer network that `model.json` holds."""
