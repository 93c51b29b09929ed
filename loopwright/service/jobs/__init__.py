"""A job's life, from its submission to its stored answer."""
