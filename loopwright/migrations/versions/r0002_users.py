"""Users and their tokens, queues, parent jobs, answers from history, and large blobs."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _users()
    _blobs()
    _jobs()
    _measurements()


def _users() -> None:
    op.create_table(
        "tokens",
        sa.Column("hash", sa.String(64), primary_key=True),
        sa.Column("name", sa.String(64), nullable=False),
        sa.Column("admin", sa.Boolean, nullable=False),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("revoked", sa.Double),
    )


def _blobs() -> None:
    op.add_column("blobs", sa.Column("kept", sa.Boolean, nullable=False, server_default=sa.true()))
    op.create_index("ix_blobs_kept", "blobs", ["kept", "created"])
    op.create_table(
        "chunks",
        sa.Column("blob", sa.String(64), primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("content", sa.LargeBinary, nullable=False),
        sa.ForeignKeyConstraint(["blob"], ["blobs.hash"], name="fk_chunks_blob", ondelete="CASCADE"),
    )
    op.create_table(
        "uploads",
        sa.Column("blob", sa.String(64), primary_key=True),
        sa.Column("owner", sa.String(64), primary_key=True),
        sa.Column("used", sa.Double, nullable=False),
        sa.ForeignKeyConstraint(["blob"], ["blobs.hash"], name="fk_uploads_blob"),
    )
    op.execute("INSERT INTO uploads (blob, owner, used) SELECT hash, 'local', created FROM blobs")


def _jobs() -> None:
    op.drop_index("ix_jobs_state", "jobs")
    with op.batch_alter_table("jobs", table_kwargs={"sqlite_autoincrement": True}) as jobs:
        jobs.alter_column("target", existing_type=sa.String(64), nullable=True)
        jobs.add_column(sa.Column("owner", sa.String(64), nullable=False, server_default="local"))
        jobs.add_column(sa.Column("parent", sa.String(32)))
        jobs.add_column(sa.Column("queue", sa.String(64)))
        jobs.add_column(sa.Column("inputs", sa.String(64)))
        jobs.add_column(sa.Column("question", sa.String(64)))
        jobs.add_column(sa.Column("cached_from", sa.String(32)))
        jobs.create_foreign_key("fk_jobs_parent", "jobs", ["parent"], ["id"])
    op.execute("UPDATE jobs SET queue = CASE mode WHEN 'static' THEN 'static' ELSE target END")
    op.create_index("ix_jobs_state", "jobs", ["state", "queue", "number"])
    op.create_index("ix_jobs_owner", "jobs", ["owner", "number"])
    op.create_index("ix_jobs_backlog", "jobs", ["owner", "state"])
    op.create_index("ix_jobs_parent", "jobs", ["parent"])
    op.create_index("ix_jobs_question", "jobs", ["question", "state", "number"])
    op.create_table(
        "receipts",
        sa.Column("owner", sa.String(64), primary_key=True),
        sa.Column("key", sa.String(255), primary_key=True),
        sa.Column("digest", sa.String(64), nullable=False),
        sa.Column("job", sa.String(32), nullable=False),
        sa.ForeignKeyConstraint(["job"], ["jobs.id"], name="fk_receipts_job"),
    )


def _measurements() -> None:
    op.add_column("measurements", sa.Column("owner", sa.String(64), nullable=False, server_default="local"))
    op.drop_index("ix_measurements_target", "measurements")
    op.drop_index("ix_measurements_function", "measurements")
    for whose in ([], ["owner"]):
        for chosen in ([], ["function"], ["status"]):
            leading = ["target", *whose, *chosen]
            op.create_index(
                f"ix_measurements_{'_'.join(leading)}", "measurements", [*leading, "created", "number"]
            )
