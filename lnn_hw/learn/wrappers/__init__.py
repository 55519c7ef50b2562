"""What can be put around any candidate: label sequences, stored examples and a flag for doubt."""
