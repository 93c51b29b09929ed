"""How each timed loop of a finished job ended, so that summaries never read results or measurements."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from sqlalchemy import ColumnElement, Connection, insert, select

from loopwright.store.columns import json_digest, plan_for_values
from loopwright.store.selection import INDEXED_LENGTH, Cursor, Selection, conditions_of
from loopwright.store.tables import jobs, outcomes
from loopwright.tuning.result import Context, LoopReport

SEARCHED = 30_000  # rows that one search reads, since no index finds words


@dataclass(frozen=True, slots=True)
class Outcome:
    number: int
    job: str
    position: int  # among the job's loops
    target: str
    created: float
    file: str
    function: str
    line: int
    compiler: str
    setting: str
    inputs: str | None
    schedule: str | None  # None: the original was kept
    speedup: float
    seconds: float | None  # of the original
    confirmed_in: Context | None


_OUTCOME = select(*(outcomes.c[field.name] for field in fields(Outcome)))
_FROM_REPORT = ("line", "inputs", "speedup", "seconds", "confirmed_in")
_NEWEST_FIRST = outcomes.c.created.desc(), outcomes.c.number.desc()


def add(connection: Connection, job_id: str, reports: Sequence[LoopReport]) -> None:
    """Adds a row for each timed loop of a job that has just ended."""
    asked = select(*jobs.c["owner", "target", "finished", "file", "spec", "machine"])
    job = connection.execute(asked.where(jobs.c.id == job_id)).one()
    timed = [(position, loop) for position, loop in enumerate(reports) if loop.speedup is not None]
    if not (timed and job.machine):
        return
    common = {"job": job_id, "owner": job.owner, "target": job.target, "created": job.finished}
    common |= {"file": job.file, "compiler": f"{job.machine['compiler']} {job.machine['compiler_version']}"}
    rows = []
    for position, loop in timed:
        identity = [job.owner, job.spec["source"] or job.file, loop.function, loop.line, loop.label]
        row = {
            **common,
            "position": position,
            "loop": json_digest(identity),
            "function": loop.function[:INDEXED_LENGTH],
            "setting": _setting(job.machine["flags"], job.spec["options"], loop.platform),
            "schedule": loop.recommended,
            **{name: getattr(loop, name) for name in _FROM_REPORT},
        }
        searched = (row[name] or "" for name in ("file", "function", "compiler", "setting", "schedule"))
        rows.append({**row, "words": " ".join(searched).lower()})
    # Without `inline`, inserting one row would return its number, which a worker's role may not read.
    connection.execute(insert(outcomes).inline(), rows)


def search(
    connection: Connection,
    selection: Selection,
    owner: str | None,
    words: Sequence[str],
    *,
    limit: int,
    before: Cursor | None,
) -> tuple[list[Outcome], Cursor | None]:
    """The outcomes that contain all the words, newest first.

    A search reads at most SEARCHED rows. If older rows remain, the cursor of the last row read is returned
    too.
    """
    plan_for_values(connection)
    row, conditions, horizon = outcomes.c, conditions_of(outcomes, selection, owner, before), None
    if words:
        places = select(row.created, row.number).where(*conditions).order_by(*_NEWEST_FIRST)
        if len(edge := connection.execute(places.offset(SEARCHED - 1).limit(2)).all()) == 2:
            horizon = edge[0].created, edge[0].number
            conditions.append(row.created >= horizon[0])
            conditions.append((row.created > horizon[0]) | (row.number >= horizon[1]))
        conditions += [row.words.contains(word.lower(), autoescape=True) for word in words]
    return _newest(connection, conditions, limit), horizon


def of_same_loop(
    connection: Connection, job_id: str, position: int, owner: str | None, limit: int
) -> list[Outcome]:
    """On every target, newest first: one user's timings of the same nest in the same source."""
    one = select(outcomes.c.loop).filter_by(job=job_id, position=position)
    loop = connection.scalar(one if owner is None else one.filter_by(owner=owner))
    return _newest(connection, [outcomes.c.loop == loop], limit) if loop else []


def _newest(connection: Connection, conditions: Sequence[ColumnElement[bool]], limit: int) -> list[Outcome]:
    query = _OUTCOME.where(*conditions).order_by(*_NEWEST_FIRST).limit(limit)
    return [Outcome(*row) for row in connection.execute(query).all()]


def _setting(flags: str, options: Mapping[str, Any], platform: str | None) -> str:
    """What, besides the machine and the compiler, decides how fast a loop can be made."""
    words = [flags, *(f"-D{define}" for define in options.get("defines", ()))]
    words += [f"--threads {options['threads']}"] if options.get("threads", 1) > 1 else []
    words += ["--reassociate"] if options.get("reassociate") else []
    words += [f"--library {name}" for name in options.get("library", ())]
    return " ".join([*words, f"--to {platform}"] if platform else words)
