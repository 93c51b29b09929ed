"""Indexes for history that is filtered by function and by outcome at once."""

from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    for whose in ([], ["owner"]):
        leading = ["target", *whose, "function", "status"]
        op.create_index(
            f"ix_measurements_{'_'.join(leading)}", "measurements", [*leading, "created", "number"]
        )
