"""Comparing results with the original's."""
