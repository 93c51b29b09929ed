"""What takes jobs off the queue."""

from loopwright.workers.queue import queue_for

__all__ = ["queue_for"]
