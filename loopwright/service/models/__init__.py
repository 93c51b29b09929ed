"""The rankers, strategies and libraries that jobs may name, and their retraining."""
