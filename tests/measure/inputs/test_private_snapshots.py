"""An upload holds the bytes that its nests read, and no others."""

import gzip
import math
import re
import time
from contextlib import closing
from dataclasses import replace

import pytest
from support import CASES, request

from loopwright.measure.bench import Variant
from loopwright.measure.build.toolchain import Toolchain
from loopwright.measure.inputs import bundle, tracing
from loopwright.sandbox import Runner
from loopwright.tuning import variants
from loopwright.tuning.inputs import Inputs
from loopwright.tuning.load_source import open_request
from loopwright.tuning.program import capturing
from loopwright.tuning.tasks import tasks_of

# Programs fill their memory with this byte, and then put in what the nest reads, which never has it.
SECRET = b"\xa5"
COMMON = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#define HIDE(object) memset(&(object), 0xa5, sizeof(object))
static void *secret(size_t bytes) { return (char *)memset(malloc(bytes + 128), 0xa5, bytes + 128) + 64; }
"""
# For each: the program, and what must hold after its nest where the snapshot has all that the nest reads.
AFFINE = {
    "gaps, and outputs that are written first": (
        """void kernel(int n, int stride, const float *a, double *sums) {
            for (int i = 0; i < n; i++) {
                sums[i] = 0;
                for (int j = 0; j <= i; j += 2) sums[i] += a[i * stride + j];
            }
        }
        int main(void) {
            float *a = secret(4 * 50 * 60);
            for (int i = 0; i < 50; i++) for (int j = 0; j <= i; j += 2) a[i * 60 + j] = 3;
            kernel(50, 60, a, secret(8 * 50));
        }""",
        "sums[0] == 3 && sums[49] == 75",
    ),
    "padding, unused fields, statics and a struct argument": (
        """struct body { char kind; double x; char name[20]; short mass; };
        struct scene { char key[9]; struct body *bodies; int count; char more[3]; float gain[4]; };
        static int table[64];
        static double total[3];
        void kernel(struct scene scene) {
            for (int i = scene.count - 1; i >= 0; i--)
                total[1] += scene.bodies[i].x * scene.bodies[i].kind * table[2 * i] * scene.gain[2];
        }
        int main(void) {
            struct scene scene;
            HIDE(scene), HIDE(table), HIDE(total);
            scene.bodies = secret(32 * sizeof(struct body)), scene.count = 32, scene.gain[2] = 2;
            total[1] = 1;
            for (int i = 0; i < 32; i++) scene.bodies[i].x = 0.5, scene.bodies[i].kind = 3, table[2 * i] = 5;
            kernel(scene);
        }""",
        "total[1] == 481",
    ),
    "a temporary array, and a choice that reads nothing more": (
        """void kernel(int steps, int n, int *a, int *next, int least) {
            for (int t = 0; t < steps; t++) {
                for (int i = 1; i < n; i++) next[i] = a[i - 1] < a[i] ? a[i - 1] : a[i];
                for (int i = 1; i < n; i++) a[i] = next[i] + least;
            }
        }
        int main(void) {
            int a[100], next[100];
            HIDE(a), HIDE(next);
            for (int i = 0; i < 90; i++) a[i] = 7;
            kernel(3, 90, a, next, 2);
        }""",
        "a[1] == 9 && a[89] == 13",
    ),
}
IRREGULAR = {
    "indices, conditions and helpers": (
        """struct cell { int open; char note[12]; int value; };
        static const int *weights;
        static int weighed(struct cell cell, int at) { return cell.value * weights[at]; }
        void kernel(int n, const int *index, const struct cell *cells, int *out) {
            for (int i = 0; i < n; i++) out[i] = cells[index[i]].open ? weighed(cells[index[i]], i) : -1;
        }
        int main(void) {
            int index[4] = {90, 3, 500, 7}, *own = secret(16);
            struct cell *cells = secret(600 * sizeof *cells);
            cells[90].open = cells[500].open = 1, cells[3].open = cells[7].open = 0;
            cells[90].value = 4, cells[500].value = 6, own[0] = own[2] = 10, weights = own;
            kernel(4, index, cells, secret(16));
        }""",
        "out[0] == 40 && out[1] == -1 && out[2] == 60",
    ),
    "a large struct that is copied for one field": (
        """struct account { char owner[300]; double balance; char pin[5]; };
        static double interest(struct account one, int years) {
            double sum = one.balance;
            for (int year = 0; year < years; year++) sum += sum > 100 ? sum / 4 : sum / 2;
            return sum;
        }
        void kernel(int n, const struct account *all, double *out) {
            for (int i = 0; i < n; i++) {
                struct account own = all[i];
                out[i] = own.balance + interest(own, i) + interest(all[n], i);
            }
        }
        int main(void) {
            struct account *all = secret(3 * sizeof *all);
            for (int i = 0; i < 3; i++) all[i].balance = 8;
            kernel(2, all, secret(16));
        }""",
        "out[1] == 32",
    ),
    "the C library": (
        """void kernel(int n, size_t bytes, char (*words)[16], char (*out)[16], int *lengths) {
            for (int i = 0; i < n; i++) {
                memset(out[i], 0, 2 * bytes);
                memcpy(out[i], words[i] + 8, bytes);
                lengths[i] = strlen(words[i]) + strlen(out[i]) + !memcmp(words[i] + 12, out[i], bytes);
            }
        }
        int main(void) {
            char (*words)[16] = secret(32);
            for (int i = 0; i < 2; i++)
                strcpy(words[i], "four"), memcpy(words[i] + 8, "abc", 3), words[i][12] = 'x';
            kernel(2, 3, words, secret(32), secret(8));
        }""",
        "lengths[1] == 7 && out[1][2] == 'c'",
    ),
    "complex numbers, and a constant table": (
        """const double gains[2] = {1, 3};
        void kernel(int n, const double _Complex *a, double _Complex *out) {
            for (int i = 0; i < n; i++) out[i] = a[2 * i] * a[2 * i] * gains[i];
        }
        int main(void) {
            double *a = secret(64);
            a[0] = a[1] = a[4] = 1, a[5] = 2;
            kernel(2, (void *)a, secret(32));
        }""",
        "__real__ out[1] == -9 && __imag__ out[1] == 12",
    ),
    "bit-fields": (
        """struct flags { unsigned seen : 1, count : 31; };
        void kernel(int n, struct flags *all) {
            for (int i = 0; i < n; i++) { all[i].seen = 1; all[n].count += all[i].count; }
        }
        int main(void) {
            struct flags *all = secret(4 * 9);
            for (int i = 0; i < 5; i++) all[i] = (struct flags){0, 6};
            kernel(4, all);
        }""",
        "all[4].count == 30",
    ),
}


def asked(source, **options):
    return request(COMMON + source, function="kernel", budget=120, **options)


def unpacked(path):
    return gzip.decompress(path.read_bytes().partition(b"\n")[2])


def secrets_in(path):
    """Without pointers and the addresses of pages, in which any byte may turn up."""
    data = unpacked(path)
    snapshot = data[4 + int.from_bytes(data[:4], "little") :]
    words = (snapshot[at : at + 8] for at in range(0, len(snapshot), 8))
    return [word for word in words if SECRET in word and not re.fullmatch(rb"(?s).{5}[^\0\xa5]\0\0", word)]


def holds_on_replay(job, path, claim):
    """Whether the claim is true after the nest has run on the bundle's snapshot."""
    runner, job = Runner(), replace(job, inputs=path)
    opened = open_request(job, runner)
    (task,), _ = tasks_of(opened.found, job)
    with runner.scratch() as folder:
        toolchain = Toolchain(opened.program.compiler, runner, folder, 1)
        capturing.Capturer(toolchain, opened.program, job, math.inf).capture([task])
        prepared = Inputs(toolchain, task, time.monotonic() + 120).choose(120)
        with closing(prepared.bench) as bench:
            assert prepared.origin.startswith("captured from the program"), prepared.origin
            bench.random.clear()
            text = f"{task.nest.site.text}\nif (!({claim})) __builtin_trap();"
            return bench.measure([Variant(text)], math.inf)[0].status in ("verified", "slower")


@pytest.mark.parametrize("cc", ["gcc", "clang"])
@pytest.mark.parametrize("name", [*AFFINE, *IRREGULAR])
def test_tracing_keeps_what_is_read_and_nothing_else(name, cc, tmp_path, monkeypatch):
    monkeypatch.setattr(capturing, "_QUICK_CALL", math.inf if name in AFFINE else 0)
    source, claim = (AFFINE | IRREGULAR)[name]
    job = asked(source, cc=cc)
    assert capturing.capture_bundle(job, Runner(), tmp_path / "inputs")
    assert not secrets_in(tmp_path / "inputs")
    assert holds_on_replay(job, tmp_path / "inputs", claim)


@pytest.mark.parametrize("name", AFFINE)
def test_a_slow_affine_nest_gives_the_same_without_being_run(name, tmp_path, monkeypatch):
    def build(toolchain, nest, outline, text, *rest):
        assert nest.site.text != text
        tracing.build_traced(
            toolchain, nest, outline, text.replace(nest.site.text, "__builtin_trap();"), *rest
        )

    monkeypatch.setattr(capturing, "_QUICK_CALL", 0)
    monkeypatch.setattr(capturing, "build_traced", build)
    source, claim = AFFINE[name]
    assert capturing.capture_bundle(asked(source), Runner(), tmp_path / "inputs")
    assert not secrets_in(tmp_path / "inputs")
    assert holds_on_replay(asked(source), tmp_path / "inputs", claim)


def test_a_guard_finds_the_row_pointers_that_the_nest_skips(tmp_path):
    job = asked("""
        void kernel(int n, int m, int **rows) {
            for (int j = 0; j < m; j++) for (int i = 0; i < n; i++) rows[3 * i][j] += 1;
        }
        int main(void) {
            int *rows[12];
            for (int i = 0; i < 12; i++) rows[i] = i % 3 ? secret(400) : calloc(100, 4);
            kernel(4, 100, rows);
        }""")
    assert b"rows[row]" in variants.apply(job, Runner(), "interchange(j,i)")[0]
    assert capturing.capture_bundle(job, Runner(), tmp_path / "inputs")
    assert not secrets_in(tmp_path / "inputs")
    assert holds_on_replay(
        job, tmp_path / "inputs", "rows[1] && rows[8] && rows[1] != rows[2] && rows[9][99] == 1"
    )


def test_a_fortified_copy_is_traced(tmp_path):
    source = """
        void kernel(int n, size_t bytes, const char *a, char *out) {
            for (int i = 0; i < n; i++) { char own[16]; memcpy(own, a + 16 * i, bytes); out[i] = own[2]; }
        }
        int main(void) { kernel(1, 3, memset(secret(16), 7, 3), secret(1)); }"""
    job = asked(source, cc="clang", cflags="-O2 -D_FORTIFY_SOURCE=2")
    assert capturing.capture_bundle(job, Runner(), tmp_path / "inputs")
    assert not secrets_in(tmp_path / "inputs")
    assert holds_on_replay(job, tmp_path / "inputs", "out[0] == 7")


def test_a_snapshot_that_lacks_an_untraced_load_is_not_uploaded(tmp_path):
    source = """
        __attribute__((no_sanitize("address", "kernel-address"))) static int get(const int *p) { return *p; }
        void kernel(int n, const int *a, int *out) { for (int i = 0; i < n; i++) out[i] = get(a + i); }
        int main(void) { kernel(9, memset(secret(36), 1, 36), secret(36)); }"""
    assert capturing.capture_bundle(asked(source, cc="gcc"), Runner(), tmp_path / "inputs")
    (entry,) = bundle.read(tmp_path / "inputs", lambda *_: None).entries
    assert not entry.calls
    assert "does not trace all of its loads" in entry.problem


def test_what_a_failing_program_prints_stays_here(tmp_path):
    job = asked("""
        void kernel(int n, int *a) { for (int i = 0; i < n; i++) a[i] += i; }
        int main(void) { kernel(9, calloc(9, 4)); fputs("bad password: swordfish", stderr); return 1; }""")
    captured = capturing.capture_bundle(job, Runner(), tmp_path / "inputs")
    assert "swordfish" in captured.private_notes[0]
    assert b"swordfish" not in unpacked(tmp_path / "inputs")


@pytest.mark.skipif(not bundle.abi().startswith("x86_64"), reason="it was captured on x86-64")
def test_a_bundle_of_the_first_release_replays_whole():
    job = request((CASES / "released/snapshot_pages.c").read_bytes(), function="kernel", budget=120)
    assert holds_on_replay(
        job, CASES / "released/snapshot_pages.inputs", "a[6] == 10 && (char)a[1010] == 'a'"
    )
