"""Finds the loops, subscripts, temporaries and effects in a function's statements, and makes nests."""
