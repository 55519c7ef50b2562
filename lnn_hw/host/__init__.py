"""The host's side of a link: one driver for a board and for its simulation."""
