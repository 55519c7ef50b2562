"""Turns an imported model into integer units, and checks them against the source."""
