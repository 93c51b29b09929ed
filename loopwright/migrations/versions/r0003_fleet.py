"""Workers, the definitions of their targets, batches, turns and chores."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("measurements", sa.Column("worker", sa.String(128)))
    op.create_table(
        "definitions",
        sa.Column("target", sa.String(64), primary_key=True),
        sa.Column("machine", sa.Text, nullable=False),
        sa.Column("fingerprint", sa.String(64), nullable=False),
        sa.ForeignKeyConstraint(["target"], ["targets.name"], name="fk_definitions_target"),
    )
    op.create_table(
        "workers",
        sa.Column("name", sa.String(128), primary_key=True),
        sa.Column("queue", sa.String(64), nullable=False),
        sa.Column("holder", sa.Text, nullable=False),
        sa.Column("station", sa.Text, nullable=False),
        sa.Column("sandbox", sa.String(16), nullable=False),
        sa.Column("noise", sa.Double),
        sa.Column("started", sa.Double, nullable=False),
        sa.Column("seen", sa.Double, nullable=False),
        sa.Column("lease_ends", sa.Double, nullable=False),
    )
    op.create_table(
        "batches",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("job", sa.String(32), nullable=False),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("holder", sa.Text),
        sa.Column("lease_ends", sa.Double, nullable=False),
        sa.Column("batch", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(["job"], ["jobs.id"], name="fk_batches_job"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_batches_job", "batches", ["job"])
    op.create_table(
        "turns",
        sa.Column("queue", sa.String(64), primary_key=True),
        sa.Column("owner", sa.String(64), primary_key=True),
        sa.Column("served", sa.Double, nullable=False),
    )
    op.create_table(
        "chores",
        sa.Column("name", sa.String(32), primary_key=True),
        sa.Column("done", sa.Double, nullable=False),
    )
