"""Parses C, resolves its names and types, and finds its loops."""
