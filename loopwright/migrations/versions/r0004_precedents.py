"""The schedules that searches of similar nests start from."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "precedents",
        sa.Column("target", sa.String(64), primary_key=True),
        sa.Column("likeness", sa.String(64), primary_key=True),
        sa.Column("schedule", sa.String(1000), primary_key=True),
        sa.Column("won", sa.Double, nullable=False),
        sa.ForeignKeyConstraint(["target"], ["targets.name"], name="fk_precedents_target"),
    )
