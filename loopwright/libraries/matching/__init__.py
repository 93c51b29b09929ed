"""Finding the code that a library's function computes, and writing the call."""
