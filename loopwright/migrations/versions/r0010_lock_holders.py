"""Who holds the measuring lock that a worker is waiting for."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("workers", sa.Column("lock_holder", sa.Text))
