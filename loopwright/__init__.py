"""Loopwright makes the hot loops of ordinary C faster."""

__version__ = "0.1.0"
