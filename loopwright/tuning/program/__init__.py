"""Tuning in the user's own program: its inputs, its hot files, and the confirmation of winners."""
