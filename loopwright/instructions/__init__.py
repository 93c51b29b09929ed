"""Reorders the instructions of basic blocks by a learned preference. `reordering.reorder` is the way in."""
