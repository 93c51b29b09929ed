"""Frozen values that describe a loop nest."""
