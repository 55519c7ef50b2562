"""`report.html`: each module lays out one figure, and the templates draw them."""
