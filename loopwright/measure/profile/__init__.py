"""Measuring within the user's own program."""
