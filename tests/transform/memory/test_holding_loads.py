"""Fields, globals and row pointers that are loaded once give what they did before, aliased or not."""

import pytest
from support import CHECKED, output_of, parse_nest, request

from loopwright.backends.c.patch import apply_rewrites
from loopwright.backends.c.rewrite import render
from loopwright.ir.refusal import Refusal
from loopwright.sandbox import Runner
from loopwright.search.space import Space
from loopwright.transform.schedule import Schedule
from loopwright.tuning.load_source import open_request

HEAD = """\
#include <stdio.h>
#include <stdlib.h>
typedef unsigned char byte;
struct image { byte gain, bias; int w, h; byte *px, **rows; };
byte *target, level;
int count;
int other(int);
#define NEXT(field) (&(field))[1]
"""
GRID = "for (int y = 0; y < d->h; y++) for (int x = 0; x < d->w; x++)"
# With what the new loop must no longer load.
LOOPS = [
    ("for (int y = 0; y < d->w; y++) d->px[y] = in[y] + d->gain;", ["d->"]),
    ("for (int y = 0; y < count; y++) target[y] = in[y] ^ level;", [" count", " target", " level"]),
    (
        "for (int y = 0; y < *n; y++) if (in[y] > d->gain) d->px[y] = d->bias; else d->px[y]++;",
        ["d->gain", "*n"],
    ),
    (f"{GRID} {{ int at = y * d->w + x; d->px[at] += in[at] * d->gain; }}", ["d->"]),
    (f"{GRID} d->rows[y][x] = in[x] + d->bias;", ["d->", "[y][x]"]),
    ("for (int y = 0; y < d->w; y++) { d->px[y] = d->gain + d->bias; d->bias += in[y]; }", ["d->gain"]),
    ("for (int y = 0; y < d->w; y++) d->px[y] = NEXT(d->gain);", ["d->w"]),
    ("for (int y = 0; y < d->w; y++) { out[y] = d->gain; if (absent) out[y] = absent->gain; }", ["d->"]),
]
# In every third trial the stores land on the very fields and globals that the loop loads.
MAIN = """
int main(void) {
    for (unsigned number = 0; number < sizeof kernels / sizeof *kernels; number++)
        for (int trial = 0; trial < 30; trial++) {
            int aliased = trial % 3 == 0, w = aliased ? 2 : trial * 3 - 3, h = aliased ? 1 : trial % 4;
            int size = w * (h ? h : 1);
            byte *px = calloc(size, 1), *in = malloc(size), **rows = malloc(h * sizeof *rows);
            struct image d = {(byte)rand(), (byte)rand(), w, h, aliased ? (byte *)&d : px, rows};
            for (int i = 0; i < size; i++) in[i] = (byte)rand();
            for (int y = 0; y < h; y++) rows[y] = d.px + y * w;
            count = aliased ? 1 : w, level = (byte)trial, target = aliased ? &level : px;
            kernels[number](&d, in, d.px, &w, NULL);
            for (int i = 0; i < size; i++) printf("%d ", px[i]);
            printf("%d %d %d\\n", d.gain, d.bias, level);
        }
}
"""


def kernel(number, body):
    parameters = "struct image *d, const byte *in, byte *out, int *n, struct image *absent"
    return f"void kernel{number}({parameters}) {{\n    {body}\n}}\n"


KERNELS = "".join(kernel(number, body) for number, (body, _) in enumerate(LOOPS))
NAMES = ", ".join(f"kernel{number}" for number in range(len(LOOPS)))
PROGRAM = f"{HEAD}{KERNELS}__typeof__(kernel0) *kernels[] = {{{NAMES}}};{MAIN}"


def held(after=""):
    opened = open_request(request(PROGRAM.encode()), Runner())
    rewrites = []
    for found in (found for found in opened.found if found.function.startswith("kernel")):
        space = Space(found.nest, "default")
        (seed,) = space.seeds()["hold"]
        rewrites.append(render(space.nest(space.extended(seed, Schedule.parse(after).steps) or seed)))
    return rewrites, apply_rewrites(opened.program.source, rewrites).decode()


def test_the_new_loops_no_longer_load_what_is_held():
    for rewrite, (body, loads) in zip(held()[0], LOOPS, strict=True):
        new = rewrite.text[: rewrite.fallback_at]
        loop = new[new.rindex("for (int y") :]
        assert [load for load in loads if load in loop] == [], body


@pytest.mark.parametrize("after", ["", "peel(y); unroll(y,2)", "interchange(y,x)", "lanes(y,8)"])
def test_loops_with_held_loads_compute_what_they_did(after, tmp_path):
    build = [*CHECKED, "-O0", "-Werror=unused-variable", "-Werror=shadow"]

    assert output_of(held(after)[1], tmp_path, compiler=build) == output_of(PROGRAM, tmp_path, compiler=build)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("for (int y = 0; y < 9; y++) out[y] = d->gain + other(y);", "other"),
        ("for (int y = 0; y < 9; y++) out[n[y]] = d->gain;", "it loads nothing fixed"),
        ("for (int y = 0; y < 9; y++) out[y] = in[y] ? d->gain : 0;", "it loads nothing fixed"),
    ],
)
def test_nothing_is_held_that_may_change_or_may_not_exist(body, reason):
    with pytest.raises(Refusal, match=reason):
        Schedule.parse("hold(y)").apply(parse_nest((HEAD + kernel(0, body)).encode()))
