"""Ports as candidates: OpenMP schedules, and designs for devices, clusters and circuits."""
