"""Targets, their machines, and the work that those take."""
