"""Learning what a library's functions compute, and finding loops that compute the same."""
