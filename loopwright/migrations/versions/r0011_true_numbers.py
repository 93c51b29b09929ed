"""Where each winner was timed; and no speedup, in place of 1.0, for what was never measured."""

import json
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"

_DONE = sa.text(
    "SELECT number, id, speedup, result FROM jobs "
    "WHERE number > :after AND result IS NOT NULL ORDER BY number LIMIT 200"
)
_SET_JOB = sa.text("UPDATE jobs SET speedup = :speedup, result = :result WHERE number = :number")
_SET_LOOP = sa.text(
    "UPDATE loops SET confirmed_in = :confirmed_in, reason = :reason, remedy = :remedy "
    "WHERE job = :job AND position = :position"
)
_DROP_OUTCOME = sa.text("DELETE FROM outcomes WHERE job = :job AND position = :position")
# A quotation mark within a JSON string is escaped, so only the field itself matches.
_SET_CONFIRMATIONS = sa.text(
    "UPDATE measurements SET record = replace(record, :field, :fields) "
    "WHERE status IN ('verified', 'slower') AND record LIKE :pattern"
).bindparams(
    field='"confirmation":true',
    fields='"confirmation":true,"confirmed_in":"nest"',
    pattern='%"confirmation":true%',
)

# Until this revision, every winner was timed by itself, and a remedy was the end of its reason.
_CONTEXT = "nest"
_REMEDIES = ("raise --budget", "give real inputs with --run")
_BELOW_THRESHOLD = "no predicted speedup passes the threshold"
# Variants were screened, but the verdict on the best of them never came.
_UNDECIDED = (
    "the budget ended before the best variant could be confirmed",
    "the best variant could not be timed beside the nests' own patches",
)


def upgrade() -> None:
    for table in ("loops", "outcomes"):
        op.add_column(table, sa.Column("confirmed_in", sa.String(16)))
    for name in ("reason", "remedy"):
        op.add_column("loops", sa.Column(name, sa.Text))
    connection, after = op.get_bind(), 0
    while done := connection.execute(_DONE, {"after": after}).all():
        _correct(connection, done)
        after = done[-1].number
    connection.execute(sa.text(f"UPDATE outcomes SET confirmed_in = '{_CONTEXT}' WHERE schedule IS NOT NULL"))
    connection.execute(_SET_CONFIRMATIONS)


def _correct(connection: sa.Connection, done: Any) -> None:
    jobs, loops, dropped = [], [], []
    for job in done:
        try:
            result = json.loads(job.result)
        except ValueError:
            continue  # a damaged record is reported when it is read, and must not lock up the others
        for position, loop in enumerate(result["loops"]):
            place = {"job": job.id, "position": position}
            if _is_false(loop):
                loop["speedup"] = None
                dropped.append(place)
            won = loop["recommended"] and loop["speedup"] is not None
            loop["confirmed_in"] = _CONTEXT if won else None
            loop["reason"], loop["remedy"] = _reason_and_remedy(loop, job.speedup)
            texts = {name: _storable(loop[name]) for name in ("confirmed_in", "reason", "remedy")}
            loops.append(place | texts)
        measured = any(loop["speedup"] is not None for loop in result["loops"])
        stored = json.dumps(result, separators=(",", ":"))
        jobs.append({"number": job.number, "speedup": job.speedup if measured else None, "result": stored})
    for statement, rows in ((_SET_JOB, jobs), (_SET_LOOP, loops), (_DROP_OUTCOME, dropped)):
        if rows:
            connection.execute(statement, rows)


def _is_false(loop: dict[str, Any]) -> bool:
    """Whether its 1.0 rests on no timing."""
    if loop["speedup"] != 1.0 or loop["recommended"]:
        return False
    timed = any(candidate["measured"] is not None for candidate in loop["candidates"])
    return not timed or loop["reason"].startswith(_UNDECIDED)


def _reason_and_remedy(loop: dict[str, Any], of_job: float | None) -> tuple[str, str | None]:
    reason: str = loop["reason"]
    # A job that had no speedup was static or a port, and claimed nothing false.
    if of_job is None or loop["speedup"] is not None:
        return reason, None
    if reason.startswith(_BELOW_THRESHOLD):
        return reason, "lower --threshold, or use --mode search"
    for opening in _REMEDIES:
        cause, found, rest = reason.rpartition(f"; {opening}")
        if found:
            return cause, opening + rest
    return reason, None


def _storable(text: str | None) -> str | None:
    """Databases take neither surrogates nor NUL."""
    return text and text.encode(errors="replace").decode().replace("\0", "\ufffd")
