"""From the IR to C, and from there to a patch."""
