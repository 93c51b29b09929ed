"""From calls of a black box to a formula."""
