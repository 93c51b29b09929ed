"""Targets, their machines and workers, and recovery when a process dies."""
