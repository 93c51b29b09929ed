"""The kinds of candidate that the driver measures."""
