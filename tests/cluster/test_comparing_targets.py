"""`tune --server` with two targets, each served by a Celery worker."""

import pytest
from lab import COLUMN_SUMS, Lab
from servers import Redis

pytestmark = pytest.mark.xdist_group("lab")

MAIN = "#include <stdlib.h>\nint main(void) { column_sums(512, calloc(1 << 18, 8), calloc(512, 8)); }\n"


def test_targets_are_listed_and_compared_on_the_same_snapshot(tmp_path, postgres):
    (file := tmp_path / "sums.c").write_text(COLUMN_SUMS + MAIN)
    with Redis() as broker, Lab(tmp_path, postgres, broker) as lab:
        for worker in [lab.worker("--target", name) for name in ("east", "west")]:
            worker.ready()
        command = (
            "tune",
            str(file),
            "--server",
            lab.url,
            "--mode",
            "dynamic",
            "--top-k",
            "1",
            "--budget",
            "120",
        )
        unnamed = lab.command(*command, token=lab.token)
        shown = lab.output(*command, "--target", "east", "--target", "west", token=lab.token)
    assert unnamed.returncode == 2
    assert "choose a target with --target; this server has east, west" in unnamed.stderr
    assert shown.count("Inputs: captured from the program: n=512 (1 call)") == 2
    assert [line.split()[0] for line in shown.splitlines() if " ms " in line] == ["east", "west"]
    assert "The tuned loops are fastest on" in shown
