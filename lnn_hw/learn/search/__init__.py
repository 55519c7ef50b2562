"""The discrete search that repairs rules."""
