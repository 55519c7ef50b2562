"""Learns the rules that find events in a stream: a band, a level, a threshold and a peak."""
