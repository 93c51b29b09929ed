"""`loopwright db remove-snapshots`, on an upload of the first release, which holds whole pages."""

import io
import os

from forked import run_command
from support import CASES

from loopwright.store import blobs, uploads
from loopwright.store.database import Database


def test_snapshots_are_erased_and_other_blobs_stay(empty_url, tmp_path):
    old = (CASES / "released/snapshot_pages.inputs").read_bytes()
    contents = old, old + os.urandom(blobs.CHUNK_BYTES), b"void uploaded(void) {}"
    with Database(empty_url, upgrade=True) as database:
        with database.write() as connection:
            for content in contents:
                uploads.add(connection, "ada", blobs.name_of(content), len(content), io.BytesIO(content))
        done = run_command("db", "remove-snapshots", env=os.environ | {"LOOPWRIGHT_DATABASE_URL": empty_url})
        assert done.stdout == "Removed 2 uploads of snapshots.\n", done.stderr
        with database.read() as connection:
            assert [blobs.get(connection, blobs.name_of(each)) for each in contents] == [
                None,
                None,
                contents[2],
            ]
        assert not any(old[-100:] in file.read_bytes() for file in tmp_path.iterdir())
