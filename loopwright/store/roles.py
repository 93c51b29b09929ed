"""The PostgreSQL role that workers connect with. Workers run strangers' code, so the role has few rights."""

import re

from sqlalchemy import Connection, exc, text

from loopwright.errors import InputError

_JOB_PROGRESS = (
    "state, attempt, lost_attempts, holder, lease_ends, progress, activity, started, finished, error, "
    "speedup, machine, result"
)
_GRANTS = {
    "alembic_version": "SELECT",
    "artifacts": "INSERT",
    "batches": "SELECT, INSERT, UPDATE, DELETE",
    "blobs": "SELECT, INSERT, UPDATE (kept)",
    "chunks": "SELECT, INSERT",
    "definitions": "SELECT, INSERT",
    "examples": "INSERT",
    "jobs": f"SELECT, UPDATE ({_JOB_PROGRESS})",
    "libraries": "SELECT",
    "loops": "INSERT",
    "measurements": "SELECT, INSERT, DELETE",  # a second timing replaces the first
    "models": "SELECT",
    "outcomes": "INSERT",
    "precedents": "SELECT, INSERT, UPDATE (won)",
    "targets": "SELECT, INSERT",
    "turns": "SELECT, INSERT, UPDATE",
    "workers": "SELECT, INSERT, UPDATE, DELETE",
}
_NUMBERED = ("batches", "examples", "measurements", "outcomes")


def grant_worker(connection: Connection, name: str, password: str | None) -> None:
    """Creates the role, or updates its rights. Without `password`, an existing role keeps its own."""
    if connection.dialect.name != "postgresql":
        raise InputError("only PostgreSQL has roles; LOOPWRIGHT_DATABASE_URL names another database")
    if not re.fullmatch(r"(?!pg_|public$|none$)[a-z_][a-z0-9_]{0,62}", name):
        raise InputError(f"{name!r} cannot name a role; use lower-case letters, digits and underscores")
    is_admin = connection.scalar(
        text(
            "SELECT rolsuper OR rolcreaterole OR pg_has_role(oid, current_user, 'MEMBER') "
            "FROM pg_roles WHERE rolname = :name"
        ),
        {"name": name},
    )
    if is_admin:
        raise InputError(f"role '{name}' administers this database; workers need a role of their own")
    if is_admin is None and not password:
        raise InputError(f"set LOOPWRIGHT_WORKER_PASSWORD to the password for the new role '{name}'")
    role = f'"{name}"'
    schema = connection.scalar(text("SELECT quote_ident(current_schema())"))
    statements = [f"CREATE ROLE {role} LOGIN"] if is_admin is None else []
    if password:
        statements.append(f"ALTER ROLE {role} PASSWORD '{_verifier(connection, name, password)}'")
    statements += [
        f"GRANT USAGE ON SCHEMA {schema} TO {role}",
        f"REVOKE ALL ON ALL TABLES IN SCHEMA {schema} FROM {role}",
        *(f"GRANT {rights} ON {table} TO {role}" for table, rights in _GRANTS.items()),
        *(f"GRANT USAGE ON SEQUENCE {table}_number_seq TO {role}" for table in _NUMBERED),
    ]
    try:
        for statement in statements:
            connection.exec_driver_sql(statement)
    except exc.ProgrammingError as error:
        cause = str(error.orig).splitlines()[0]
        raise InputError(f"cannot set up role '{name}': {cause}") from None


def may_redefine(connection: Connection) -> bool:
    if connection.dialect.name != "postgresql":
        return True
    return bool(connection.scalar(text("SELECT has_table_privilege('definitions', 'UPDATE')")))


def _verifier(connection: Connection, name: str, password: str) -> str:
    """Hashed here, so that the password stays out of the server's log."""
    driver = connection.connection.driver_connection
    assert driver is not None
    verifier: bytes = driver.pgconn.encrypt_password(password.encode(), name.encode(), b"scram-sha-256")
    return verifier.decode()
