"""The schema of the workers and of how they share the work."""

from sqlalchemy import Column, Double, ForeignKey, Index, Integer, String, Table, Text

from loopwright.store.columns import Document, Readable
from loopwright.store.tables import Serial, metadata

# Separate from `targets`, so that a worker's role may add a definition but never change one.
definitions = Table(
    "definitions",
    metadata,
    Column("target", String(64), ForeignKey("targets.name"), primary_key=True),
    Column("machine", Document, nullable=False),
    Column("fingerprint", String(64), nullable=False),  # a digest of the machine
)

workers = Table(
    "workers",
    metadata,
    Column("name", String(128), primary_key=True),
    Column("queue", String(64), nullable=False),
    Column("holder", Readable, nullable=False),  # the worker's process, as in `jobs.holder`
    Column("station", Readable, key="machine_lock", nullable=False),  # equal for workers on one machine
    Column("sandbox", String(16), nullable=False),
    Column("noise", Double),
    Column("started", Double, nullable=False),
    Column("seen", Double, nullable=False),
    Column("lease_ends", Double, nullable=False),
    Column("libraries", Text),  # the installed libraries' names, with spaces between
    Column("lock_holder", Readable),  # who holds the measuring lock, while the worker waits for it
)

# A row lasts from the offer until the batch is finished, lost or withdrawn.
batches = Table(
    "batches",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("job", String(32), ForeignKey("jobs.id"), nullable=False),
    Column("attempt", Integer, nullable=False),  # the job's attempt that offered the batch
    Column("holder", Readable),  # null while on offer
    Column("lease_ends", Double, nullable=False),
    Column("batch", Document, nullable=False),
    Index("ix_batches_job", "job"),
    sqlite_autoincrement=True,
)

turns = Table(
    "turns",
    metadata,
    Column("queue", String(64), primary_key=True),
    Column("owner", String(64), primary_key=True),
    Column("served", Double, nullable=False),  # when a job of this owner was last taken from this queue
)

periodic_tasks = Table(
    "chores",
    metadata,
    Column("name", String(32), primary_key=True),
    Column("done", Double, nullable=False),
)
