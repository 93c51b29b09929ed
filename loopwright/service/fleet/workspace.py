"""The folders that a server's jobs run in, and the sandbox around them."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from sqlalchemy import Connection

from loopwright import sandbox
from loopwright.errors import InputError
from loopwright.measure.machine import CPU, Machine
from loopwright.sandbox import Limits, Sandbox
from loopwright.service.database import data_subfolder
from loopwright.service.fleet.target_kinds import GPU_KINDS
from loopwright.service.settings import Settings
from loopwright.store import blobs, jobs, targets
from loopwright.store.claims import Claim
from loopwright.store.database import Database
from loopwright.store.job_spec import Spec
from loopwright.tuning.request import Request


class Workspace:
    """Creates the jobs' folders. The constructor raises InputError unless the sandbox confines jobs here."""

    def __init__(self, database: Database, settings: Settings, kind: str = CPU) -> None:
        self._database, self._root = database, data_subfolder(settings.home, "work")
        self._sandbox = sandbox.choose(settings.sandbox)
        self.sandbox_name: str = self._sandbox.name
        self.kind, self.ports = kind, settings.ports
        grants = sandbox.toolchain_grants(settings.tool_folders)
        self.grants = grants.with_gpus() if kind in GPU_KINDS else grants  # for ports and libraries
        try:
            with tempfile.NamedTemporaryFile(dir=self._root) as other_job:
                self._require_hidden(Path(other_job.name))
            if database.path:
                self._require_hidden(database.path)
        except OSError as error:
            raise InputError(f"cannot run jobs in this folder: {error.strerror}", str(self._root)) from error

    @contextlib.contextmanager
    def job_folder(self, claim: Claim | None = None) -> Iterator[tuple[Path, Sandbox]]:
        """A fresh folder, and a sandbox that sees only that folder. No child process outlives the block."""
        prefix = f"{claim.job}-{claim.attempt}-" if claim else None
        with contextlib.ExitStack() as stack:
            folder = Path(tempfile.mkdtemp(prefix=prefix, dir=self._root))
            stack.callback(sandbox.remove_folder, folder)
            runner = self._sandbox(folder)
            stack.callback(runner.cancel)
            yield folder, runner

    def sweep(self) -> None:
        """Removes the folders that killed workers left behind."""
        for folder in self._root.glob("*-*-*"):
            job_id, attempt, _ = folder.name.split("-", 2)
            with self._database.read() as connection:
                job = jobs.head(connection, job_id)
            if job and (job.state, str(job.attempt)) != ("running", attempt):
                sandbox.remove_folder(folder)

    def _require_hidden(self, private: Path) -> None:
        with self.job_folder() as (folder, runner):
            runner.grant(self.grants)
            look = ["head", "-c1", str(private.resolve())]
            if runner.run(look, cwd=folder, limits=Limits(20)).status == "ok":
                cause = (
                    "submitted code could read this folder; choose one outside /usr and the tools' folders"
                )
                raise InputError(cause, str(private.parent))


def unpack(connection: Connection, claim: Claim, job_folder: Path) -> Request:
    """Writes the job's files from the database into `job_folder`, and builds the tuner's request."""
    job = jobs.require(connection, claim.job)
    spec, folder = Spec.from_json(job.spec), job_folder / "source"
    for name, blob in {job.file: spec.source, **spec.files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if blob is None or not blobs.save(connection, blob, folder / name):
            raise InputError("this file is no longer in the database", name)
    inputs = job_folder / "inputs" if spec.inputs else None
    if spec.inputs and not blobs.save(connection, spec.inputs, job_folder / "inputs"):
        raise InputError("the captured inputs are no longer in the database; submit the job again")
    definition = targets.definition(connection, claim.target) if job.mode == "static" else None
    machine = Machine.from_json(definition) if definition else None
    source = folder / job.file
    return Request(
        source.read_bytes(), job.file, source.parent, folder, spec.options, machine=machine, inputs=inputs
    )
