"""The user's file as text: its bytes, compiler flags, macros and conditionals."""
