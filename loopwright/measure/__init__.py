"""Inputs, the harness and timing."""
