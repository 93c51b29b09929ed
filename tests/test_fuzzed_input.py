"""Damaged input is read, or refused with a cause. It never ends in another exception."""

import gzip
import re
import subprocess
import time
from collections import Counter
from contextlib import closing, suppress

import pytest
from mutating import chances, mutated
from support import find, output_of, request, rewrite

from loopwright.errors import InputError
from loopwright.frontend.source.tokens import tokenize
from loopwright.frontend.source.unit import Unit
from loopwright.measure.build.toolchain import Toolchain
from loopwright.measure.harness import Harness, Input, RunFailed
from loopwright.measure.inputs import bundle
from loopwright.sandbox import Runner
from loopwright.transform.rules.registry import rules
from loopwright.transform.schedule import STEPS, Schedule
from loopwright.tuning.load_source import open_request
from loopwright.tuning.program.capturing import capture_bundle

DECLARATIONS = """
typedef unsigned long length, *lengths; typedef float row[4] __attribute__((aligned(16)));
enum kind { FIRST = (1 << 2), SECOND };
struct __attribute__((packed)) point { int x : 3; union { int y; } u; };
static const struct point origin = { .x = 1 }, *points[2]; _Static_assert(SECOND > 1, "a;{");
extern int named(int) __asm__("other"); __typeof__(origin) twin; _Atomic(int) count; _Alignas(8) int table[9];
int (*pick(int which))(int) { return which ? named : 0; }
int old(a, b) int a; char *b; { return a + *b; }
void kernel(length n, row *rows, enum kind k) {
    for (length i = 0; i < n; i++) for (int j = 0; j < FIRST; j++) rows[i][j] += table[j] + k + origin.u.y;
}
"""
C_WORDS = [
    *tokenize(DECLARATIONS),
    *(
        "<%",
        "%>",
        "<:",
        ":>",
        "__extension__",
        "inline",
        "register",
        "volatile",
        "_Noreturn",
        "_Thread_local",
    ),
    *(
        "__restrict",
        "long",
        "signed",
        "_Bool",
        "_Complex",
        "__int128",
        "__auto_type",
        "[[deprecated]]",
        "...",
    ),
    *(
        "\n#pragma once\n",
        "\n#define\n",
        '\n# 5 "x.h" 3\n',
        '_Pragma("x")',
        "\\u00e9",
        "\\U00110000",
        "$",
        "'",
    ),
]
PROGRAM = """#include <stdio.h>
unsigned a[13][11], b[13][11], c[13];
void kernel(int n, int m) {
    for (int i = 0; i < n; i++) {
        unsigned t = c[i];
        for (int j = 1; j < m; j++) { t += a[i][j]; b[i][j] = b[i][j - 1] * 3 + t; }
        c[i] = t;
    }
    for (int r = 1; r < n; r++)
        for (int s = 0; s < m - 1; s++) a[r][s] += a[r - 1][s + 1] ^ b[r][s];
}
int main(void) {
    unsigned sum = 0;
    for (unsigned at = 0; at < 143; at++) a[at / 11][at % 11] = at * at;
    kernel(13, 11);
    for (unsigned at = 0; at < 143; at++)
        sum = sum * 31 + a[at / 11][at % 11] + b[at / 11][at % 11] + c[at / 11];
    printf("%u\\n", sum);
}
"""
SCHEDULES = [
    "v1: strip(i,4); unroll(j,2)",
    "skew(s,r,1); tile(r,s,4)",
    "jam(i,2)\npeel(s,1)",
    "normalise(j); chunk(i,4); unroll(s,3)",
]
SCHEDULE_WORDS = [
    *"ijrst(),;:.#- \0²",
    "i.outer",
    "r#2",
    "v2",
    "0",
    "1",
    "-1",
    "7",
    "4096",
    "9" * 30,
    "\udcff",
]


def test_the_splitter_covers_any_tokens_or_refuses_them():
    for chance in chances(3000):
        text = " ".join(mutated(tokenize(DECLARATIONS), chance, C_WORDS))
        with suppress(InputError):
            unit = Unit(text, "test.c")
            inside = [at for each in unit.declarations for at in range(each.start, each.end + 1)]

            assert inside == sorted(set(inside)), text
            assert all(
                unit.tokens[at] == ";" for at in set(range(len(unit.tokens))) - {*inside, *unit.pragmas}
            )


def test_damaged_c_that_still_compiles_is_read():
    read = 0
    for chance in chances(100):
        text = " ".join(mutated(tokenize(DECLARATIONS), chance, C_WORDS)).replace(" ; ", ";\n").encode()
        check = ["gcc", "-fsyntax-only", "-w", "-xc", "-"]
        if not subprocess.run(check, input=text, capture_output=True, check=False).returncode:
            with suppress(InputError):
                read += all(found.nest or found.refusals for found in find(text))

    assert read


def damaged_schedule(chance):
    words = re.findall(r"\w+|\W", chance.choice(SCHEDULES))
    return "".join(mutated(words, chance, [*SCHEDULE_WORDS, *STEPS, *rules()]))


def test_schedule_text_is_refused_or_prints_as_itself():
    read = 0
    for chance in chances(5000):
        with suppress(InputError):
            schedule = Schedule.parse(damaged_schedule(chance))
            read += bool(schedule.steps)

            assert Schedule.parse(str(schedule)) == schedule

    assert read


def test_any_schedule_that_applies_keeps_the_output(tmp_path):
    expected, outcomes = output_of(PROGRAM, tmp_path), Counter()
    for chance in chances(10):
        while True:
            names = chance.choices([*"iijjrrsst", "i.outer", "a", "b", "c"], k=chance.randint(1, 2))
            numbers = chance.choices(["0", "1", "2", "3", "-1", "12", "64"], k=chance.randint(0, 1))
            step = f"{chance.choice([*STEPS, *rules()])}({','.join(names + numbers)})"
            with suppress(InputError):
                text = str(Schedule.parse(chance.choice([step, f"{damaged_schedule(chance)}; {step}"])))
                break
        for schedule in (text, text.rpartition(";")[0] or chance.choice(SCHEDULES)):
            with suppress(InputError):
                outcomes[schedule, output_of(rewrite(PROGRAM, schedule, function="kernel"), tmp_path)] += 1

    assert {output for _, output in outcomes} == {expected}, outcomes


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    """The header and the snapshot of a real bundle."""
    path = tmp_path_factory.mktemp("bundle") / "inputs"
    assert capture_bundle(request(PROGRAM, function="kernel", line=9, budget=120), Runner(), path)
    opening, _, packed = path.read_bytes().partition(b"\n")
    data = gzip.decompress(packed)
    end = 4 + int.from_bytes(data[:4], "little")
    return opening + b"\n", data[4:end].decode(), data[end:]


def test_a_damaged_bundle_is_read_whole_or_refused(captured, tmp_path):
    opening, header, snapshot = captured
    words = re.findall(r'"[^"]*"|[-+.\w]+|\S', header)
    spare = [
        *words,
        "null",
        "true",
        "[]",
        "{}",
        '""',
        "-1",
        "0",
        "0.5",
        "1e999",
        "NaN",
        "9" * 400,
        '"\\ud800"',
    ]
    path, out, read = tmp_path / "inputs", tmp_path / "snapshot", 0
    for chance in chances(500):
        text = "".join(mutated(words, chance, spare)).encode()
        data = opening + gzip.compress(len(text).to_bytes(4, "little") + text + snapshot, 1)
        path.write_bytes(bytes(mutated(data, chance, range(256))) if chance.random() < 0.2 else data)
        with suppress(InputError):
            read += 1 if bundle.read(path, lambda *_: out).lengths else 0

            assert out.read_bytes() == snapshot

    assert read


def test_a_damaged_snapshot_is_loaded_or_refused_with_a_cause(captured, tmp_path):
    snapshot, runner, causes = captured[2], Runner(), Counter()
    toolchain = Toolchain(open_request(request(PROGRAM), runner).program.compiler, runner, tmp_path, 1)
    toolchain.build_harness()
    words = [snapshot[at : at + 8] for at in range(0, len(snapshot), 8)]
    # Only the numbers that describe the memory are read.
    described, at = list(range(2 + (objects := int.from_bytes(words[1], "little")))), 2 + objects
    while at < len(words):
        described += [at, at + 1]
        at += 2 + int.from_bytes(words[at + 1], "little") // 8
    numbers = [0, 1, 8, 4096, 4097, 1 << 40, 1 << 47, 1 << 61, (1 << 64) - 4096, (1 << 64) - 1]
    numbers += [len(snapshot) // 8 - less for less in range(4)]
    for chance in chances(150):
        own = list(words)
        for at in chance.sample(described, chance.randint(0, 2)):
            near = (int.from_bytes(own[at], "little") + chance.choice((-4096, -1, 1, 8, 4096))) % (1 << 64)
            own[at] = chance.choice([*numbers, near, near, near]).to_bytes(8, "little")
        (tmp_path / "snapshot").write_bytes(b"".join(own)[: chance.choice((None, None, None, 9, 20, 5000))])
        with closing(Harness(toolchain, Input("load snapshot", ""), {})) as harness:
            try:
                harness.start(time.monotonic() + 60)
                causes["loaded"] += 1
            except RunFailed as failure:
                causes[failure.detail] += 1

    assert causes.pop("loaded")
    assert all("snapshot" in cause for cause in causes), causes
