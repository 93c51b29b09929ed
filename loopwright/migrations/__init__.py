"""The database's schema changes, run by Alembic."""

from pathlib import Path

from sqlalchemy import Connection

# Oldest first. Listed here so that a current database is recognised without importing Alembic.
REVISIONS = ("0001", "0002", "0003", "0004", "0005", "0006", "0007", "0008", "0009", "0010", "0011")


def migrate(connection: Connection, revision: str = "head") -> None:
    """Brings the schema up to date, inside the caller's transaction."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    command.upgrade(config, revision)
