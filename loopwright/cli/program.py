"""`loopwright tune` with no file: the whole program."""

from pathlib import Path
from typing import Any

from loopwright.cli import files, report
from loopwright.cli.output import print_json
from loopwright.cli.progress import progress_bar
from loopwright.errors import InputError
from loopwright.frontend.source.compile_commands import compilations
from loopwright.sandbox import Runner
from loopwright.service.jobs.local import run_locally
from loopwright.store.text import readable
from loopwright.tuning.program.whole_program import ProgramResult, tune_program
from loopwright.tuning.request import Options


def tune_whole(options: Options, compile_commands: Path | None, in_place: bool, as_json: bool) -> None:
    root, database = Path.cwd().resolve(), compilations(compile_commands) if compile_commands else []
    with progress_bar() as observer:
        result = tune_program(root, options, database, Runner(), observer, run_locally)
    document, refusal = _document(result), None
    written = result.changed if in_place and result.accepted else []
    try:
        files.rewrite({root / file.name: (file.source, file.rewritten) for file in written})
    except InputError as error:
        written, refusal = [], error  # the patch is shown all the same
    if as_json:
        print_json(document)
    else:
        report.show_program(document, [file.name for file in written])
    if refusal:
        raise refusal


def _document(result: ProgramResult) -> dict[str, Any]:
    before, after = result.seconds or (None, None)
    timing = {"speedup": result.speedup, "interval": result.interval, "runs": result.runs}
    jobs = [file.job for file in result.files if file.job]
    measured = result.runs or any(job["speedup"] is not None for job in jobs)
    whys = [job["unmeasured"] for job in jobs if job["unmeasured"]]
    why = min(whys, key=lambda each: not each["remedy"], default={"reason": result.reason, "remedy": None})
    return {
        "state": "done",
        "error": None,
        "target": "local",
        "speedup": result.speedup if result.accepted else 1.0 if measured else None,
        "confirmed_in": "program" if result.accepted else None,
        "unmeasured": None if measured else why,
        "reason": result.reason,
        "timing": timing | {"seconds": before, "tuned_seconds": after} if result.runs else None,
        "patch": readable(result.patch),
        "files": [
            {
                "file": file.name,
                "share": file.share,
                "functions": file.functions,
                "job": file.job and file.job["id"],
                "speedup": file.job and file.job["speedup"],
                "error": file.error,
            }
            for file in result.files
        ],
        "loops": [{"file": f.name, **loop} for f in result.files if f.job for loop in f.job["loops"]],
        "notes": [
            *(f"{f.name}: {note}" for f in result.files if f.job for note in f.job["notes"]),
            *result.notes,
        ],
    }
