"""Learned libraries, and those that each worker has."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "libraries",
        sa.Column("name", sa.String(64), primary_key=True),
        sa.Column("digest", sa.String(64), nullable=False),
        sa.Column("linkage", sa.Text, nullable=False),
        sa.Column("document", sa.Text, nullable=False),
    )
    op.add_column("workers", sa.Column("libraries", sa.Text))
