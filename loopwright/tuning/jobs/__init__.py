"""The kinds of job, each from a request to its result."""
