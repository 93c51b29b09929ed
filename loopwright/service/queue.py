"""How the service tells workers that there is work. The database owns the jobs, so a message may be lost."""

from typing import Protocol


class Queue(Protocol):
    def wake(self, job_id: str, queue: str) -> None:
        """Tells a worker of a job that has been committed."""

    def remind(self, queue: str, count: int) -> None:
        """Ensures that `count` wake-up messages are waiting for this queue's workers."""

    def problem(self) -> str | None:
        """Why messages do not reach the workers; None if they do."""
