"""Learning which rules make code portable."""
