"""Specs: a library, the annotated signatures of its functions, and how to link with it."""
