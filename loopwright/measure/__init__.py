"""Builds variants, checks their outputs and times them, on this machine or on a device."""
