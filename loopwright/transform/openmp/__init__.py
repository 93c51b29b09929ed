"""Steps that share loops among threads."""
