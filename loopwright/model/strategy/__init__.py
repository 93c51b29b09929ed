"""Which rules make a function ready for a port, and when to stop applying them."""
