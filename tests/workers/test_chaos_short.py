from chaos_run import Chaos
from lab import Lab
from servers import Postgres, Redis

LEASE = 8


def test_every_job_ends_once_while_each_part_of_the_lab_fails(tmp_path):
    with Postgres() as postgres, Redis() as redis, Lab(tmp_path, postgres, redis, lease_seconds=LEASE) as lab:
        report = Chaos(lab, LEASE).run(jobs=10, rounds=1)

    assert report.problems == []
    assert report.accepted >= 10
    assert len(report.resumed) == 2
    assert report.outlasted >= 1
