"""What models learn from, and the models that were retrained."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "examples",
        sa.Column("number", _Serial, primary_key=True),
        sa.Column("job", sa.String(32), nullable=False),
        sa.Column("place", sa.String(64), nullable=False),
        sa.Column("target", sa.String(64), nullable=False),
        sa.Column("variants", sa.Integer, nullable=False),
        sa.Column("example", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(["job"], ["jobs.id"], name="fk_examples_job"),
        sa.ForeignKeyConstraint(["target"], ["targets.name"], name="fk_examples_target"),
        sa.UniqueConstraint("job", "place", name="uq_examples_job"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_examples_target", "examples", ["target", "number"])
    op.create_table(
        "models",
        sa.Column("number", _Serial, primary_key=True),
        sa.Column("target", sa.String(64), nullable=False),
        sa.Column("version", sa.String(16)),
        sa.Column("state", sa.String(16), nullable=False),
        sa.Column("seen", sa.BigInteger, nullable=False),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("report", sa.Text, nullable=False),
        sa.Column("content", sa.LargeBinary),
        sa.ForeignKeyConstraint(["target"], ["targets.name"], name="fk_models_target"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_models_target", "models", ["target", "state"])
