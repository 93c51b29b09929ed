"""The code that calls a kernel from the user's function."""
