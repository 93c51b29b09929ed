"""Enforces a job's caps on all its children together, which the kernel can do only through cgroups."""

import threading
import time
from pathlib import Path

from loopwright.sandbox import usage
from loopwright.sandbox.child import Child
from loopwright.sandbox.outcome import Caps, Excess

_PERIOD_SECONDS = 0.05
_PERIODS_A_FOLDER = 5


class Watcher:
    """Polls the children from a thread, which runs only while there are children."""

    def __init__(self, folder: Path, caps: Caps, private_tmp: bool) -> None:
        self._folder, self._caps, self._private_tmp = folder, caps, private_tmp
        self._used_at_first = usage.used_bytes(folder)
        self._lock = threading.Lock()
        self._children: set[Child] = set()
        self._watching = self._full = False

    def add(self, child: Child) -> None:
        with self._lock:
            self._children.add(child)
            if not self._watching:
                threading.Thread(target=self._watch, name="sandbox-watcher", daemon=True).start()
                self._watching = True
        if self._full:
            self.check_folder(child)

    def remove(self, child: Child) -> None:
        with self._lock:
            self._children.discard(child)

    def check_folder(self, child: Child) -> None:
        """Checks the cap on files at once, for a child that may end before the next poll."""
        self._enforce_folder({child: usage.Tree([], 0)})

    def _watch(self) -> None:
        try:
            self._look_while_needed()
        except BaseException:
            with self._lock:
                children, self._watching = list(self._children), False
            for child in children:  # nothing runs unwatched
                child.kill()
            raise

    def _look_while_needed(self) -> None:
        periods = 0
        while True:
            time.sleep(_PERIOD_SECONDS)
            with self._lock:
                if not (children := list(self._children)):
                    self._watching = False
                    return
            most = self._caps.processes
            trees = {each: usage.tree(each.pid, each.wrappers, most) for each in children if not each.killed}
            self._enforce({child: tree.threads for child, tree in trees.items()}, Excess("processes", most))
            self._enforce_memory(trees)
            if (periods := periods + 1) % _PERIODS_A_FOLDER == 0:
                self._enforce_folder(trees)

    def _enforce(self, shares: dict[Child, int], excess: Excess) -> None:
        """Kills the largest consumers first, so that a runaway variant spares the job's other programs."""
        while sum(shares.values()) > excess.limit:
            greediest = max(shares, key=shares.__getitem__)
            greediest.kill(excess)
            del shares[greediest]

    def _enforce_memory(self, trees: dict[Child, usage.Tree]) -> None:
        shares = {
            child: child.shared_bytes() + sum(process.memory_bytes for process in tree.processes)
            for child, tree in trees.items()
        }
        if sum(shares.values()) > self._caps.memory_bytes:
            for child, tree in trees.items():
                if len(tree.processes) > 1:
                    shares[child] -= sum(map(usage.counted_twice, tree.processes))
            self._enforce(shares, Excess("memory", self._caps.memory_bytes))

    def _enforce_folder(self, trees: dict[Child, usage.Tree]) -> None:
        most = self._caps.folder_bytes
        total = usage.folder_bytes(self._folder, most)
        processes = [process for tree in trees.values() for process in tree.processes]
        if (deleted := usage.deleted_bytes(processes, self._folder)) is not None:
            total += deleted
        else:
            total = max(total, usage.used_bytes(self._folder) - self._used_at_first)
        if self._private_tmp:
            firsts = [tree.processes[0] for tree in trees.values() if tree.processes]
            total += sum(usage.used_bytes(Path(first.place, "root/tmp")) for first in firsts)
        self._full = total > most
        if total > most:
            for child in trees:
                child.kill(Excess("folder", most))
