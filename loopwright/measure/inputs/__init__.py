"""The inputs that a nest is timed on: captured, cut down or made up."""
