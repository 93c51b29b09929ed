"""Steps that take several iterations at once: unrolling, jamming and vectorising."""
