"""The folders that a server's jobs run in."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from loopwright.errors import InputError
from loopwright.sandbox import Bubblewrap, Limits, self_test
from loopwright.service.database import make_data_folder
from loopwright.service.spec import Spec
from loopwright.store import blobs, jobs
from loopwright.store.claims import Claim
from loopwright.store.database import Database
from loopwright.tuning.request import Request


class Workspace:
    def __init__(self, database: Database, home: Path) -> None:
        self._database, self._home, self._root = database, home, home / "work"

    def verify(self) -> None:
        """Raises InputError unless jobs can run here, confined."""
        if (reason := self_test()) is not None:
            raise InputError(f"submitted code is never run without a sandbox, and {reason}")
        make_data_folder(self._home)
        make_data_folder(self._root)
        try:
            with tempfile.TemporaryDirectory(dir=self._root) as other_job:
                for private in (self._database.path, Path(other_job)):
                    if self._visible(private):
                        cause = (
                            "submitted code could read this folder; choose one outside the system's folders"
                        )
                        raise InputError(cause, str(private.parent))
        except OSError as error:
            raise InputError(f"cannot run jobs in this folder: {error.strerror}", str(self._root)) from error

    @contextlib.contextmanager
    def prepared(self, claim: Claim) -> Iterator[tuple[Request, Bubblewrap]]:
        """The job's files in a fresh folder, and a sandbox that sees only that."""
        with tempfile.TemporaryDirectory(
            prefix=f"{claim.job}-{claim.attempt}-", dir=self._root, ignore_cleanup_errors=True
        ) as name:
            yield self._unpack(claim.job, Path(name, "source")), Bubblewrap(Path(name))

    def sweep(self) -> None:
        """Removes what killed workers left."""
        for folder in self._root.glob("*-*-*"):
            job_id, attempt, _ = folder.name.split("-", 2)
            with self._database.read() as connection:
                job = jobs.head(connection, job_id)
            if job and (job.state, str(job.attempt)) != ("running", attempt):
                shutil.rmtree(folder, ignore_errors=True)

    def _visible(self, path: Path) -> bool:
        with tempfile.TemporaryDirectory(dir=self._root) as name:
            look = ["test", "-e", str(path.resolve())]
            return Bubblewrap(Path(name)).run(look, cwd=Path(name), limits=Limits(20)).status == "ok"

    def _unpack(self, job_id: str, folder: Path) -> Request:
        with self._database.read() as connection:
            job = jobs.get(connection, job_id)
            assert job is not None
            spec = Spec.from_json(job.spec)
            for name, blob in {job.file: spec.source, **spec.files}.items():
                if blob is None or (content := blobs.get(connection, blob)) is None:
                    raise InputError("this file is no longer in the database", name)
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content)
        source = folder / job.file
        return Request(source.read_bytes(), job.file, source.parent, folder, spec.options)
