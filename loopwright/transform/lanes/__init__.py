"""Whole-body vectorisation: several iterations of a loop run side by side, whatever its body holds."""
