"""A target has a strategy beside its ranker."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    for table in ("examples", "models"):
        op.add_column(table, sa.Column("model", sa.String(16), nullable=False, server_default="learned"))
