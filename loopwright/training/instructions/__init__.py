"""Collects basic blocks, learns which instruction should go next, and evaluates the schedulers."""
