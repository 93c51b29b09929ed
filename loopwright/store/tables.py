"""The schema. Times are seconds since 1970."""

from sqlalchemy import (
    BigInteger,
    Boolean,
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
    true,
)

from loopwright.store.columns import Document, Readable

RANKER, STRATEGY = "learned", "strategy"  # the models that are retrained for each target
LOCAL_USER = "local"  # owns the jobs of commands, and of a server without tokens

# SQLite changes a table by copying it, and needs its constraints named to do so.
metadata = MetaData(
    naming_convention={
        "uq": "uq_%(table_name)s_%(column_0_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
    }
)
MAX_RECORDED_SCHEDULE = 1000  # characters; an index entry has a limit
Serial = BigInteger().with_variant(Integer(), "sqlite")

blobs = Table(
    "blobs",
    metadata,
    Column("hash", String(64), primary_key=True),  # SHA-256
    Column("size", BigInteger, nullable=False),
    Column("created", Double, nullable=False),
    Column("content", LargeBinary, nullable=False),  # the first chunk
    Column("kept", Boolean, nullable=False, server_default=true()),  # sources and artifacts never expire
    Index("ix_blobs_kept", "kept", "created"),
)

chunks = Table(
    "chunks",
    metadata,
    Column("blob", String(64), ForeignKey("blobs.hash", ondelete="CASCADE"), primary_key=True),
    Column("position", Integer, primary_key=True),  # from 1
    Column("content", LargeBinary, nullable=False),
)

uploads = Table(
    "uploads",
    metadata,
    Column("blob", String(64), ForeignKey("blobs.hash"), primary_key=True),
    Column("owner", String(64), primary_key=True),
    Column("used", Double, nullable=False),  # when it was last sent, or named by a job
)

tokens = Table(
    "tokens",
    metadata,
    Column("hash", String(64), primary_key=True),  # SHA-256
    Column("name", String(64), nullable=False),  # of the token's user
    Column("admin", Boolean, nullable=False),
    Column("created", Double, nullable=False),
    Column("revoked", Double),
)

sign_ins = Table(
    "sign_ins",
    metadata,
    Column("hash", String(64), primary_key=True),  # SHA-256 of a browser's cookie
    Column("token", String(64), ForeignKey("tokens.hash"), nullable=False),
    Column("created", Double, nullable=False),
    Index("ix_sign_ins_token", "token", "created"),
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
    Column("number", Serial, primary_key=True),  # orders the queue and the pages
    Column("id", String(32), nullable=False, unique=True),
    Column("origin", String(16), nullable=False),
    Column("owner", String(64), nullable=False, server_default=LOCAL_USER),
    Column("parent", String(32), ForeignKey("jobs.id")),
    Column("target", String(64), ForeignKey("targets.name")),  # null for a parent
    Column("queue", String(64)),  # the target's name, or "static"; null for a parent
    Column("file", Readable, nullable=False),
    Column("function", Readable),
    Column("mode", String(16), nullable=False),
    Column("state", String(16), nullable=False),
    Column("attempt", Integer, nullable=False, default=0),  # raised by every claim
    Column("lost_attempts", Integer, nullable=False, default=0),  # attempts whose worker vanished
    Column("holder", Readable),  # the process that runs the job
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
    Column("inputs", String(64)),  # the blob of its snapshot, which may have expired once the job has ended
    Column("question", String(64)),  # a digest of everything that the result depends on
    Column("cached_from", String(32)),  # the job whose result was copied
    Index("ix_jobs_state", "state", "queue", "number"),
    Index("ix_jobs_owner", "owner", "number"),
    Index("ix_jobs_backlog", "owner", "state"),
    Index("ix_jobs_parent", "parent"),
    Index("ix_jobs_question", "question", "state", "number"),
    sqlite_autoincrement=True,
)

# The job that each Idempotency-Key made.
idempotency_keys = Table(
    "receipts",
    metadata,
    Column("owner", String(64), primary_key=True),
    Column("key", String(255), primary_key=True),
    Column("digest", String(64), nullable=False),  # of the request
    Column("job", String(32), ForeignKey("jobs.id"), nullable=False),
)

artifacts = Table(
    "artifacts",
    metadata,
    Column("job", String(32), ForeignKey("jobs.id"), primary_key=True),
    Column("name", Readable, primary_key=True),
    Column("blob", String(64), ForeignKey("blobs.hash"), nullable=False),
)

# Fields copied from `jobs.result`, so that lists and filters never parse that document.
loops = Table(
    "loops",
    metadata,
    Column("job", String(32), ForeignKey("jobs.id"), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("function", Readable, nullable=False),
    Column("recommended", Readable),
    Column("confirmed_in", String(16)),
    Column("reason", Readable),
    Column("remedy", Readable),
)

# A row for each timed loop. A job whose result was copied from history adds none.
outcomes = Table(
    "outcomes",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("job", String(32), ForeignKey("jobs.id"), nullable=False),
    Column("position", Integer, nullable=False),
    Column("owner", String(64), nullable=False),
    Column("target", String(64), ForeignKey("targets.name"), nullable=False),
    Column("created", Double, nullable=False),
    Column("loop", String(64), nullable=False),  # a digest of the owner, the source and the nest's place
    Column("file", Readable, nullable=False),
    Column("function", Readable, nullable=False),
    Column("line", Integer, nullable=False),
    Column("compiler", Readable, nullable=False),
    Column("setting", Readable, nullable=False),  # flags and options
    Column("inputs", Readable),
    Column("schedule", Readable),
    Column("speedup", Double, nullable=False),
    Column("seconds", Double),
    Column("words", Readable, nullable=False),  # the searchable text, in lower case
    Column("confirmed_in", String(16)),
    UniqueConstraint("job", "position"),
    *(
        Index(f"ix_outcomes_{'_'.join(leading)}", *leading, "created", "number")
        for whose in (["target"], ["target", "owner"])
        for leading in (whose, [*whose, "function"])
    ),
    Index("ix_outcomes_loop", "loop", "created", "number"),
    sqlite_autoincrement=True,
)

measurements = Table(
    "measurements",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("job", String(32), ForeignKey("jobs.id"), nullable=False),
    Column("owner", String(64), nullable=False, server_default=LOCAL_USER),  # copied from the job
    Column("key", String(64), nullable=False),  # a digest of what was measured
    Column("attempt", Integer, nullable=False),
    Column("target", String(64), ForeignKey("targets.name"), nullable=False),
    Column("function", Readable, nullable=False),
    Column("status", String(16), nullable=False),
    Column("created", Double, nullable=False),
    Column("worker", String(128)),  # null where a command measured
    Column("machine", Document),  # hardware, compiler and flags
    Column("record", Document, nullable=False),  # the whole measurement, raw samples included
    UniqueConstraint("job", "key"),
    # Whatever its filters, a page of history is one range of one of these indexes.
    *(
        Index(f"ix_measurements_{'_'.join(leading)}", *leading, "created", "number")
        for whose in (["target"], ["target", "owner"])
        for leading in (whose, [*whose, "function"], [*whose, "status"], [*whose, "function", "status"])
    ),
    sqlite_autoincrement=True,
)

tuning_records = Table(
    "precedents",
    metadata,
    Column("target", String(64), ForeignKey("targets.name"), primary_key=True),
    Column("likeness", String(64), key="structural_hash", primary_key=True),  # of the nest
    Column("schedule", String(MAX_RECORDED_SCHEDULE), primary_key=True),
    Column("won", Double, nullable=False),  # when the schedule last won
)

# The training samples from one nest's search. Only `place`, a digest, is derived from the user's names.
examples = Table(
    "examples",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("job", String(32), ForeignKey("jobs.id"), nullable=False),
    Column("place", String(64), nullable=False),
    Column("target", String(64), ForeignKey("targets.name"), nullable=False),
    Column("variants", Integer, nullable=False),
    Column("example", Document, nullable=False),
    Column("model", String(16), nullable=False, server_default=RANKER),  # the model that it trains
    UniqueConstraint("job", "place"),
    Index("ix_examples_target", "target", "number"),
    sqlite_autoincrement=True,
)

# A row for each training run, and for each model that was brought as a file.
models = Table(
    "models",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("target", String(64), ForeignKey("targets.name"), nullable=False),
    Column("version", String(16)),  # null where the run made no model
    Column("state", String(16), nullable=False),
    Column("seen", BigInteger, nullable=False),  # the number of the last example that existed
    Column("created", Double, nullable=False),
    Column("report", Document, nullable=False),  # the counts of its data, its metrics, and a message
    Column("content", LargeBinary),
    Column("model", String(16), nullable=False, server_default=RANKER),
    Index("ix_models_target", "target", "state"),
    sqlite_autoincrement=True,
)

libraries = Table(
    "libraries",
    metadata,
    Column("name", String(64), primary_key=True),
    Column("digest", String(64), nullable=False),  # of the document
    Column("linkage", Document, nullable=False),  # copied from the document: workers read it often
    Column("document", Document, nullable=False),
)
