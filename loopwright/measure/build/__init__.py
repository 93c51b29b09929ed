"""Compiles nests, whole files and the harness."""
