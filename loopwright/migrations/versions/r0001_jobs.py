"""Blobs, targets, jobs, their loops and their measurements."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    op.create_table(
        "blobs",
        sa.Column("hash", sa.String(64), primary_key=True),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
    targets = op.create_table(
        "targets",
        sa.Column("name", sa.String(64), primary_key=True),
        sa.Column("machine", sa.Text),
    )
    op.bulk_insert(targets, [{"name": "local"}])
    op.create_table(
        "jobs",
        sa.Column("number", serial, primary_key=True),
        sa.Column("id", sa.String(32), nullable=False),
        sa.Column("origin", sa.String(16), nullable=False),
        sa.Column("target", sa.String(64), nullable=False),
        sa.Column("file", sa.Text, nullable=False),
        sa.Column("function", sa.Text),
        sa.Column("mode", sa.String(16), nullable=False),
        sa.Column("state", sa.String(16), nullable=False),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("lost_attempts", sa.Integer, nullable=False),
        sa.Column("holder", sa.Text),
        sa.Column("lease_ends", sa.Double),
        sa.Column("progress", sa.Double, nullable=False),
        sa.Column("activity", sa.Text),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("started", sa.Double),
        sa.Column("finished", sa.Double),
        sa.Column("error", sa.Text),
        sa.Column("speedup", sa.Double),
        sa.Column("spec", sa.Text, nullable=False),
        sa.Column("machine", sa.Text),
        sa.Column("result", sa.Text),
        sa.UniqueConstraint("id", name="uq_jobs_id"),
        sa.ForeignKeyConstraint(["target"], ["targets.name"], name="fk_jobs_target"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_jobs_state", "jobs", ["state", "target", "number"])
    op.create_table(
        "artifacts",
        sa.Column("job", sa.String(32), primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("blob", sa.String(64), nullable=False),
        sa.ForeignKeyConstraint(["job"], ["jobs.id"], name="fk_artifacts_job"),
        sa.ForeignKeyConstraint(["blob"], ["blobs.hash"], name="fk_artifacts_blob"),
    )
    op.create_table(
        "loops",
        sa.Column("job", sa.String(32), primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("function", sa.Text, nullable=False),
        sa.Column("recommended", sa.Text),
        sa.ForeignKeyConstraint(["job"], ["jobs.id"], name="fk_loops_job"),
    )
    op.create_table(
        "measurements",
        sa.Column("number", serial, primary_key=True),
        sa.Column("job", sa.String(32), nullable=False),
        sa.Column("key", sa.String(64), nullable=False),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("target", sa.String(64), nullable=False),
        sa.Column("function", sa.Text, nullable=False),
        sa.Column("status", sa.String(16), nullable=False),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("machine", sa.Text),
        sa.Column("record", sa.Text, nullable=False),
        sa.UniqueConstraint("job", "key", name="uq_measurements_job"),
        sa.ForeignKeyConstraint(["job"], ["jobs.id"], name="fk_measurements_job"),
        sa.ForeignKeyConstraint(["target"], ["targets.name"], name="fk_measurements_target"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_measurements_target", "measurements", ["target", "number"])
    op.create_index("ix_measurements_function", "measurements", ["target", "function", "number"])
