"""The harness makes room for the program's memory. Without address randomisation, all its parts collide."""

import ctypes
import math
import subprocess
import time
from contextlib import closing
from dataclasses import replace

import pytest
from support import request

from loopwright.measure.bench import Variant
from loopwright.measure.build.toolchain import Toolchain
from loopwright.measure.harness import Harness, Input
from loopwright.sandbox import Bubblewrap, Landlock, Runner
from loopwright.tuning.inputs import Inputs
from loopwright.tuning.load_source import open_request
from loopwright.tuning.program import capturing
from loopwright.tuning.tasks import tasks_of

NO_RANDOMISATION, ASK = 0x40000, 0xFFFFFFFF
# The nest reads the executable's data, the heap, a mapping among the libraries and a megabyte down the stack.
PROGRAM = """
#include <stdlib.h>
static int table[100];
void kernel(int n, const int *heap, const int *mapped, const int *stack, int *out) {
    for (int i = 0; i < n; i++) out[i] = table[i] + heap[i] + mapped[i * 4096] + stack[i * 2500];
}
int main(void) {
    int *heap = malloc(400), *mapped = malloc(1 << 21), stack[250000], out[100];
    for (int i = 0; i < 100; i++)
        table[i] = i, heap[i] = 200, mapped[i * 4096] = 3000, stack[i * 2500] = 40000;
    kernel(100, heap, mapped, stack, out);
    return out[99] != 43299;
}"""


@pytest.fixture(autouse=True)
def no_randomisation():
    """For all that this thread starts."""
    personality = ctypes.CDLL(None).personality
    usual = personality(ASK)
    if personality(usual | NO_RANDOMISATION) < 0:
        pytest.skip("address randomisation cannot be turned off")
    yield
    personality(usual)


def captured(folder, runner):
    job = replace(request(PROGRAM, function="kernel", budget=120), folder=folder, cwd=folder)
    opened = open_request(job, runner)
    (task,), _ = tasks_of(opened.found, job)
    (folder / "work").mkdir()
    toolchain = Toolchain(opened.program.compiler, runner, folder / "work", 1)
    capturing.Capturer(toolchain, opened.program, job, math.inf).capture([task])
    assert task.profile.problem is None
    return toolchain, task, Inputs(toolchain, task, time.monotonic() + 120).choose(120)


def assert_replayed(prepared):
    with closing(prepared.bench) as bench:
        assert prepared.origin.startswith("captured from the program: n=100")
        bench.random.clear()
        loops = [Variant(f"for (int i = 0; i < 100; i++) out[i] = i + {rest};") for rest in (43200, 43201)]
        right, wrong = bench.measure(loops, math.inf)
        assert right.status in ("verified", "slower")
        assert wrong.status == "wrong"


@pytest.mark.parametrize("form", [None, Bubblewrap, Landlock])
def test_inputs_are_captured_and_loaded(tmp_path, form):
    if form is Landlock and (reason := Landlock.missing()):
        pytest.skip(reason)

    assert_replayed(captured(tmp_path, form(tmp_path) if form else Runner())[2])


def test_all_of_a_slow_programs_data_is_captured_and_loaded(tmp_path, monkeypatch):
    monkeypatch.setattr(capturing, "_LATE", 1e-12)

    assert_replayed(captured(tmp_path, Runner())[2])
    assert max(file.stat().st_size for file in tmp_path.glob("work/snapshot*")) > 3 << 20


def test_inputs_for_a_server_are_captured(tmp_path):
    job = request(PROGRAM, function="kernel", budget=120)

    (task,) = capturing.capture_bundle(job, Runner(), tmp_path / "inputs").tasks

    assert (len(task.profile.calls), task.profile.problem) == (1, None)


def test_a_preloaded_runtime_starts_once_and_sees_nothing_of_the_move(tmp_path):
    """As MPI does, it takes memory and starts a thread before `main`."""
    runtime = """#include <pthread.h>
        #include <stdio.h>
        #include <stdlib.h>
        #include <string.h>
        #include <sys/resource.h>
        extern char **environ;
        static void *nothing(void *given) { return given; }
        __attribute__((constructor)) static void start(void) {
            pthread_t thread;
            struct rlimit stack;
            size_t bytes = 0;
            FILE *log = fopen("starts", "a");
            unsetenv("LD_PRELOAD");
            for (char **each = environ; *each; each++) bytes += strlen(*each);
            getrlimit(RLIMIT_STACK, &stack);
            int failed = !malloc(1 << 24) || pthread_create(&thread, 0, nothing, 0);
            fprintf(log, "%d %zu %lu\\n", failed, bytes, stack.rlim_cur);
            fclose(log);
        }"""
    command = ["cc", "-shared", "-fPIC", "-pthread", "-xc", "-", "-o", tmp_path / "runtime.so"]
    subprocess.run(command, input=runtime.encode(), check=True)
    toolchain, task, prepared = captured(tmp_path, Runner())
    prepared.bench.close()
    launching = toolchain.launching(("env", "LD_PRELOAD=../runtime.so"), {}, 1)
    (snapshot,) = tmp_path.glob("work/snapshot*")

    with closing(Harness(launching, Input(f"load {snapshot.name}", ""), {"timed": task.built})) as harness:
        harness.start(math.inf)
    with closing(Harness(launching, Input("notes all", ""), {})) as unmoved:
        unmoved.start(math.inf)

    moved, usual = (tmp_path / "work/starts").read_text().splitlines()
    assert moved == usual
    assert moved.startswith("0 ")
