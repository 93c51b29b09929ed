"""The schema. Times are seconds since 1970."""

from sqlalchemy import (
    BigInteger,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    UniqueConstraint,
)

from loopwright.store.columns import Document, Readable

# SQLite changes a table by copying it, and needs its constraints named to do so.
metadata = MetaData(
    naming_convention={
        "uq": "uq_%(table_name)s_%(column_0_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
    }
)
_Serial = BigInteger().with_variant(Integer(), "sqlite")

blobs = Table(
    "blobs",
    metadata,
    Column("hash", String(64), primary_key=True),  # SHA-256
    Column("size", BigInteger, nullable=False),
    Column("created", Double, nullable=False),
    Column("content", LargeBinary, nullable=False),
)

targets = Table(
    "targets",
    metadata,
    Column("name", String(64), primary_key=True),
    Column("machine", Document),  # as the latest job found it
)

jobs = Table(
    "jobs",
    metadata,
    Column("number", _Serial, primary_key=True),  # orders the queue and the pages
    Column("id", String(32), nullable=False, unique=True),
    Column("origin", String(16), nullable=False),
    Column("target", String(64), ForeignKey("targets.name"), nullable=False),
    Column("file", Readable, nullable=False),
    Column("function", Readable),
    Column("mode", String(16), nullable=False),
    Column("state", String(16), nullable=False),
    Column("attempt", Integer, nullable=False, default=0),  # raised by every claim
    Column("lost_attempts", Integer, nullable=False, default=0),  # those whose worker vanished
    Column("holder", Readable),  # the process that runs it
    Column("lease_ends", Double),
    Column("progress", Double, nullable=False, default=0.0),
    Column("activity", Readable),
    Column("created", Double, nullable=False),
    Column("started", Double),
    Column("finished", Double),
    Column("error", Readable),
    Column("speedup", Double),
    Column("spec", Document, nullable=False),  # the options, and the blobs of the source and its files
    Column("machine", Document),
    Column("result", Document),
    Index("ix_jobs_state", "state", "target", "number"),
    sqlite_autoincrement=True,
)

artifacts = Table(
    "artifacts",
    metadata,
    Column("job", String(32), ForeignKey("jobs.id"), primary_key=True),
    Column("name", Readable, primary_key=True),
    Column("blob", String(64), ForeignKey("blobs.hash"), nullable=False),
)

# What lists and filters need of a result, so that they never parse one.
loops = Table(
    "loops",
    metadata,
    Column("job", String(32), ForeignKey("jobs.id"), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("function", Readable, nullable=False),
    Column("recommended", Readable),
)

measurements = Table(
    "measurements",
    metadata,
    Column("number", _Serial, primary_key=True),
    Column("job", String(32), ForeignKey("jobs.id"), nullable=False),
    Column("key", String(64), nullable=False),  # a digest of what was measured
    Column("attempt", Integer, nullable=False),
    Column("target", String(64), ForeignKey("targets.name"), nullable=False),
    Column("function", Readable, nullable=False),
    Column("status", String(16), nullable=False),
    Column("created", Double, nullable=False),
    Column("machine", Document),  # hardware, compiler and flags
    Column("record", Document, nullable=False),  # the whole measurement, raw samples included
    UniqueConstraint("job", "key"),
    Index("ix_measurements_target", "target", "number"),
    Index("ix_measurements_function", "target", "function", "number"),
    sqlite_autoincrement=True,
)
