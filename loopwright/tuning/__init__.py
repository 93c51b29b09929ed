"""Tuning jobs: one driver, the kinds of candidate that it measures, and confirmation in the program."""
