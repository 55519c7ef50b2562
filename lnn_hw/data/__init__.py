"""Tables of readings, as input codes and labels."""
