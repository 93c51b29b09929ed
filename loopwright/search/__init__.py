"""The spaces of schedules, the seeds that a search starts from, and its strategy."""
