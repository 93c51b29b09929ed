"""Real jobs over three workers while things break, judged by what triggers in the database logged."""

import contextlib
import itertools
import sys
import time
from collections import Counter
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass, field

import httpx
from lab import SMALL_JOB, until

TARGET = "chaos"
RESUME_SECONDS = 60

# The command, with its process out of the reconciler's sight as another machine's would be. Otherwise a
# killed worker is noticed at once, and no lease has to run out.
_OUT_OF_SIGHT = """
from loopwright.cli.main import main
from loopwright.service.fleet import process_identity
process_identity._pid_space = lambda: "far"
main()
"""
_FAR_WORKER = (sys.executable, "-c", _OUT_OF_SIGHT, "worker")
_AUDIT = """
CREATE TABLE changes (n bigserial, job text, old text, new text, attempt int, at float);
CREATE TABLE writes (job text, record text, held boolean);
CREATE FUNCTION log_change() RETURNS trigger SECURITY DEFINER LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO changes (job, old, new, attempt, at)
    VALUES (NEW.id, OLD.state, NEW.state, NEW.attempt, date_part('epoch', clock_timestamp()));
    RETURN NULL;
END $$;
CREATE FUNCTION log_write() RETURNS trigger SECURITY DEFINER LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO writes SELECT NEW.job, md5(NEW.record), state = 'running' AND attempt = NEW.attempt
    FROM jobs WHERE id = NEW.job;
    RETURN NULL;
END $$;
CREATE TRIGGER audit AFTER UPDATE OF state ON jobs FOR EACH ROW EXECUTE FUNCTION log_change();
CREATE TRIGGER audit AFTER INSERT ON measurements FOR EACH ROW EXECUTE FUNCTION log_write();
"""


@dataclass
class Report:
    accepted: int = 0
    measurements: int = 0
    seconds: float = 0.0
    faults: Counter = field(default_factory=Counter)
    resumed: list = field(default_factory=list)  # seconds from each worker's loss to its job's next start
    outlasted: int = 0  # jobs that were running when PostgreSQL went down, and kept their claim
    problems: list = field(default_factory=list)


class Chaos:
    def __init__(self, lab, lease, say=lambda _line: None):
        self._lab, self._lease, self._say = lab, lease, say
        self._accepted, self._keys = [], itertools.count()
        self._victims = []  # job, attempt, and when its worker was lost
        self._cut_off = []  # job and attempt
        self._workers = []
        self._abandoned = False

    def run(self, jobs, rounds):
        """Every fault happens once a round, while its share of the jobs is being submitted."""
        lab, report = self._lab, Report()
        lab.sql(_AUDIT)
        self._workers = [lab.worker("--target", TARGET, program=_FAR_WORKER) for _ in range(3)]
        faults = {
            "worker killed": self._kill,
            "Redis restarted empty": self._restart_redis,
            "worker frozen": self._freeze,
            "API restarted": self._restart_api,
            "PostgreSQL restarted": self._restart_postgres,
        }
        plan, started = list(faults) * rounds, time.monotonic()
        with ThreadPoolExecutor(1) as submitter, self._abandoning():
            for at, name in enumerate(plan):
                for worker in self._workers:
                    worker.ready()
                share = jobs * (at + 1) // len(plan) - jobs * at // len(plan)
                wave = [submitter.submit(self._submit) for _ in range(share)]
                faults[name]()
                report.faults[name] += 1
                for submission in wave:
                    submission.result()
                self._settle(leaving=3)
                self._say(f"{time.monotonic() - started:4.0f} s  {name}; {len(self._accepted)} jobs accepted")
        self._settle(leaving=0)
        report.seconds = time.monotonic() - started
        self._prove_all_still_work()
        self._judge(report)
        return report

    @contextlib.contextmanager
    def _abandoning(self):
        """So that a failed run does not wait for its submissions to time out."""
        try:
            yield
        except BaseException:
            self._abandoned = True
            raise

    def _submit(self):
        """As a careful client does: with the same key, until the job is accepted."""
        headers = {"Idempotency-Key": f"chaos-{next(self._keys)}"}

        def accepted():
            if self._abandoned:
                raise CancelledError
            try:
                return self._lab.submit(SMALL_JOB, headers, target=TARGET)
            except httpx.TransportError:
                return None
            except httpx.HTTPStatusError as error:
                if error.response.status_code != 503:
                    raise

        self._accepted.append(until(accepted))
        time.sleep(0.2)

    def _unfinished(self):
        return len(self._lab.sql("SELECT 1 FROM jobs WHERE state IN ('queued', 'running')"))

    def _settle(self, leaving):
        while (before := self._unfinished()) > leaving:
            until(lambda: time.sleep(0.3) or self._unfinished() < before)

    def _freeze_one_at_work(self):
        def caught():
            if not self._unfinished():
                self._submit()
            self._workers.append(self._workers.pop(0))
            if not self._lab.held_by(worker := self._workers[0]):
                return None
            time.sleep(0.5)  # into the job
            worker.freeze()
            when = time.time()
            time.sleep(0.3)  # for a commit that was on its way
            # A job that loses three workers fails by design, which has a test of its own.
            if held := [job for job in self._lab.held_by(worker) if not job.lost_attempts]:
                self._victims.append((held[0].id, held[0].attempt, when))
                return worker
            return worker.thaw()

        return until(caught)

    def _kill(self):
        worker = self._freeze_one_at_work()
        worker.kill()
        worker.start()

    def _freeze(self):
        """It wakes to find its job in other hands, and goes on where it was."""
        worker = self._freeze_one_at_work()
        job, attempt, _ = self._victims[-1]
        until(lambda: self._lab.sql("SELECT 1 FROM jobs WHERE id = %s AND attempt > %s", job, attempt))
        worker.thaw()

    def _restart_redis(self):
        self._lab.redis.stop()
        time.sleep(2)
        self._lab.redis.start()

    def _restart_api(self):
        self._lab.api.kill()
        self._lab.api.start()
        self._lab.await_api()

    def _restart_postgres(self):
        """For longer than a lease."""

        def running():
            if not self._unfinished():
                self._submit()
            lost = {victim[:2] for victim in self._victims}
            found = self._lab.sql("SELECT id, attempt FROM jobs WHERE state = 'running'")
            return {tuple(job) for job in found} - lost

        self._cut_off += until(running)
        self._lab.postgres.stop()
        time.sleep(1.2 * self._lease)
        self._lab.postgres.start()

    def _prove_all_still_work(self):
        """Two workers could hide that the third has stopped listening."""

        def starts(worker):
            return sum(event["message"] == "started" for event in worker.events())

        before = {worker: starts(worker) for worker in self._workers}

        def all_worked():
            if all(starts(worker) > count for worker, count in before.items()):
                return True
            if self._unfinished() < len(self._workers):
                self._submit()
            return False

        until(all_worked)
        self._settle(leaving=0)

    def _judge(self, report):
        lab, problems = self._lab, report.problems
        changes, writes = lab.sql("SELECT * FROM changes ORDER BY n"), lab.sql("SELECT * FROM writes")
        report.accepted, report.measurements = len(self._accepted), len(writes)
        if sorted(job.id for job in lab.sql("SELECT id FROM jobs")) != sorted(self._accepted):
            problems.append("the jobs in the database are not those that were accepted")
        for job in self._accepted:
            path = [(change.new, change.attempt) for change in changes if change.job == job]
            tries = range(1, len(path) // 2 + 1)
            proper = [(state, attempt) for attempt in tries for state in ("running", "queued")]
            if path != [*proper[:-1], ("done", len(tries))]:
                problems.append(f"job {job} did not end once, and well: {path}; {lab.job(job)['error']}")
        stored = {row.job for row in lab.sql("SELECT DISTINCT job FROM measurements")}
        problems += [f"job {job} measured nothing" for job in self._accepted if job not in stored]
        copies = Counter((write.job, write.record) for write in writes)
        problems += [f"job {job} stored a measurement twice" for (job, _), n in copies.items() if n > 1]
        problems += [f"job {write.job} was written to without a claim" for write in writes if not write.held]
        starts = {(change.job, change.attempt): change.at for change in changes if change.new == "running"}
        for job, attempt, when in self._victims:
            report.resumed.append(seconds := starts.get((job, attempt + 1), float("inf")) - when)
            if seconds > RESUME_SECONDS:
                problems.append(f"job {job} resumed {seconds:.0f} s after its worker was lost")
        for job, attempt in self._cut_off:
            if (job, attempt + 1) in starts:
                problems.append(f"job {job} lost an attempt to the outage of PostgreSQL")
            else:
                report.outlasted += 1
        for process in (lab.api, lab.reconciler, *self._workers):
            process.check()
