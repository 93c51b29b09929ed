"""Rankers: what is predicted about a schedule without running it."""
