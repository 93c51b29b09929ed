"""The modes, and the search that proposes batches of schedules."""
