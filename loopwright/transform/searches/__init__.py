"""Loops that search an array, and how far they may be tested ahead."""
