"""Applies rules to a function that cannot be ported as it stands."""
