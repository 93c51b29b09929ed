"""Reads the statements of a nest again, as the typed operations of a kernel."""
