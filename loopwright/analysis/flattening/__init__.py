"""Turns the typed code of a nest into that of a kernel, whose memory is scalars and flat arrays."""
