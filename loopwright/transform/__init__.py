"""The transformations, their text and the spaces of schedules."""
