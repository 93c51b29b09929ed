"""Prints a loop over lanes as GNU vector code, with masks for the conditions that differ by lane."""
