"""Prints a rewritten nest as C, with its guard, and makes the patch."""
