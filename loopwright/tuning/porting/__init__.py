"""Translating loops for another kind of target, and tuning them there."""
