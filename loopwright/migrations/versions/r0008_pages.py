"""Browsers that have signed in; and how each timed loop ended, worked out for the jobs that are done."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

_DONE = sa.text(
    "SELECT number, id, owner, target, finished, created, file, spec, machine, result FROM jobs "
    "WHERE number > :after AND state = 'done' AND cached_from IS NULL AND mode != 'static' "
    "AND result IS NOT NULL AND machine IS NOT NULL ORDER BY number LIMIT 200"
)


def upgrade() -> None:
    op.create_table(
        "sign_ins",
        sa.Column("hash", sa.String(64), primary_key=True),
        sa.Column(
            "token", sa.String(64), sa.ForeignKey("tokens.hash", name="fk_sign_ins_token"), nullable=False
        ),
        sa.Column("created", sa.Double, nullable=False),
    )
    op.create_index("ix_sign_ins_token", "sign_ins", ["token", "created"])
    outcomes = op.create_table(
        "outcomes",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("job", sa.String(32), sa.ForeignKey("jobs.id", name="fk_outcomes_job"), nullable=False),
        sa.Column(
            "target", sa.String(64), sa.ForeignKey("targets.name", name="fk_outcomes_target"), nullable=False
        ),
        *(sa.Column(name, sa.Integer, nullable=False) for name in ("position", "line")),
        *(sa.Column(name, sa.String(64), nullable=False) for name in ("owner", "loop")),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("created", "speedup")),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("file", "function", "compiler", "setting")),
        sa.Column("words", sa.Text, nullable=False),
        sa.Column("inputs", sa.Text),
        sa.Column("schedule", sa.Text),
        sa.Column("seconds", sa.Double),
        sa.UniqueConstraint("job", "position", name="uq_outcomes_job"),
        sqlite_autoincrement=True,
    )
    connection, after = op.get_bind(), 0
    while done := connection.execute(_DONE, {"after": after}).all():
        if rows := [row for job in done for row in _rows(job)]:
            connection.execute(outcomes.insert(), rows)
        after = done[-1].number
    for leading in ("target", "target function", "target owner", "target owner function", "loop"):
        columns = leading.split()
        op.create_index(f"ix_outcomes_{'_'.join(columns)}", "outcomes", [*columns, "created", "number"])


def _rows(job: Any) -> Iterator[dict[str, Any]]:
    """As `store.outcomes` made them at this revision."""
    spec, machine, result = map(json.loads, (job.spec, job.machine, job.result))
    options = spec["options"]
    setting = [machine["flags"], *(f"-D{define}" for define in options.get("defines", ()))]
    if options["threads"] > 1:
        setting.append(f"--threads {options['threads']}")
    if options["reassociate"]:
        setting.append("--reassociate")
    setting += [f"--library {name}" for name in options.get("library", ())]
    for position, loop in enumerate(result["loops"]):
        if loop["speedup"] is None:
            continue
        identity = [job.owner, spec["source"] or job.file, loop["function"], loop["line"], loop["label"]]
        texts = {
            "file": job.file,
            "function": loop["function"][:256],
            "compiler": f"{machine['compiler']} {machine['compiler_version']}",
            "setting": " ".join([*setting, f"--to {loop['platform']}"] if loop.get("platform") else setting),
            "schedule": loop["recommended"],
        }
        texts |= {"words": " ".join(text or "" for text in texts.values()).lower(), "inputs": loop["inputs"]}
        yield {
            **{name: text and text.encode(errors="replace").decode() for name, text in texts.items()},
            **{name: loop.get(name) for name in ("line", "speedup", "seconds")},
            "job": job.id,
            "owner": job.owner,
            "target": job.target,
            "position": position,
            "created": job.finished or job.created,
            "loop": hashlib.sha256(json.dumps(identity).encode()).hexdigest(),
        }
