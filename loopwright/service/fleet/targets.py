"""The targets and their workers, as users and the scheduler see them."""

from collections import Counter
from collections.abc import Sequence

from sqlalchemy import Connection

from loopwright.measure.machine import CPU
from loopwright.service.json_values import Json, iso_time, sanitize
from loopwright.store import batches, jobs, workers
from loopwright.store import targets as stored
from loopwright.store.jobs import STATIC_QUEUE
from loopwright.store.workers import WorkerStatus

_SHOWN_APART = ("kind", "compilers", "platforms")


def targets(connection: Connection) -> list[Json]:
    live, queues = workers.live(connection), jobs.queues(connection)
    documents = (
        {
            "name": name,
            "kind": (machine or {}).get("kind", CPU),
            "machine": machine and {key: value for key, value in machine.items() if key not in _SHOWN_APART},
            "toolchains": _toolchains(machine or {}),
            "platforms": [
                {"name": key, **found} for key, found in (machine or {}).get("platforms", {}).items()
            ],
            "workers": [_worker(worker) for worker in live if worker.queue == name],
            "queued": queues[name][0] if name in queues else 0,
        }
        for name, machine in stored.machines(connection).items()
    )
    return list(map(sanitize, documents))


def why_waiting(connection: Connection, queue: str) -> str | None:
    """Why this queue's jobs have not started. None if a worker is free, and so about to take one."""
    known = workers.registered(connection)
    live = [worker for worker in known if worker.live]
    own = [worker for worker in live if worker.queue == queue]
    subject = "static jobs" if queue == STATIC_QUEUE else f"target '{queue}'"
    if not own:
        option = "--static" if queue == STATIC_QUEUE else f"--target {queue}"
        silence = min((worker.silence for worker in known if worker.queue == queue), default=None)
        since = "" if silence is None else f" (the last one fell silent {silence:.0f} s ago)"
        return f"there is no live worker for {subject}{since}; start one with `loopwright worker {option}`"
    if _free(live, queue):
        return None
    if all(worker.busy for worker in own):
        return f"every worker for {subject} is busy"
    if holders := sorted({worker.lock_holder for worker in own if worker.lock_holder}):
        return f"{subject} waits for the measuring lock held by {' and '.join(holders)}"
    return f"the machines of {subject} are busy measuring"


def spare_workers(connection: Connection, queue: str) -> int:
    """Counts the free workers that have no waiting job or batch to take."""
    if not (free := _free(workers.live(connection), queue)):
        return 0
    return max(0, free - waiting_work(connection).get(queue, 0))


def waiting_work(connection: Connection) -> dict[str, int]:
    """Counts the waiting jobs and batches of each queue that has any."""
    waiting = Counter(batches.count_offers(connection))
    return waiting + Counter({queue: count for queue, (count, _age) in jobs.queues(connection).items()})


def _free(live: Sequence[WorkerStatus], queue: str) -> int:
    """Counts the workers that could start now. Workers that share a measuring lock count as one."""
    taken = {worker.machine_lock for worker in live if worker.busy or worker.lock_holder}
    return len({worker.machine_lock for worker in live if worker.queue == queue} - taken)


def _toolchains(machine: Json) -> list[Json]:
    return [
        {"name": name, **{key: compiler[key] for key in ("family", "version", "march")}}
        for name, compiler in machine.get("compilers", {}).items()
    ]


def _worker(worker: WorkerStatus) -> Json:
    shown = {name: getattr(worker, name) for name in ("name", "noise", "sandbox")}
    shown |= {"started": iso_time(worker.started), "seen": iso_time(worker.seen)}
    return {**shown, "libraries": worker.libraries, "state": "busy" if worker.busy else "idle"}
