"""Timing variants beside the original."""
