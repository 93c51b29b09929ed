"""Runs many GPU designs in one program, each beside its kernel in plain C, on exactly sized arrays."""

import json
import os
import subprocess
from dataclasses import replace

from plain_platform import plain_c

from loopwright.backends.c.typed_code import prototype
from loopwright.backends.gpu.expansion import expansion_of
from loopwright.backends.gpu.plan import plan_of
from loopwright.backends.gpu.space import fit_shape
from loopwright.backends.gpu.translation import Settings, design_of

WARNINGS = ["-Wall", "-Wextra", "-Werror"]
EMULATE = ["g++", "-x", "c++", "-ffp-contract=off", "-fsanitize=bounds", "-Wno-unknown-pragmas", "-fwrapv"]
LINE = "for (int i = 0; i < n; i++)"
GRID = f"{LINE} for (int j = 0; j < m; j++)"
INNER = "for (int k = 0; k < w; k++)"
_DRIVER = """
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
static unsigned lw_state = 1;
static int lw_noise(void) { return (int)((lw_state = lw_state * 1664525u + 1013904223u) >> 20) - 2000; }
#define MAKE(type, name, low, count, scale) \\
    type *name##_start[2] = {malloc(sizeof(type) * count), malloc(sizeof(type) * count)}; \\
    type *name[2] = {name##_start[0] - (low), name##_start[1] - (low)}; \\
    for (long at = 0; at < count; at++) \\
        name##_start[0][at] = name##_start[1][at] = (type)(lw_noise() * scale);
#define SAME(name, count, tolerance) \\
    for (long at = 0; at < count; at++) { \\
        double a = name##_start[0][at], b = name##_start[1][at]; \\
        same &= !memcmp(name##_start[0] + at, name##_start[1] + at, sizeof **name) || (a != a && b != b) \\
                || fabs(a - b) < tolerance * (1 + fabs(a)); \\
    } \\
    free(name##_start[0]), free(name##_start[1]);
"""


def function(body):
    arrays = "float *restrict a, float *restrict b, double *restrict d, int *restrict p, int *restrict q"
    head = f"void f(int n, int m, int w, {arrays}, long *restrict r, unsigned char *restrict h)"
    return f"#include <math.h>\n#include <stdlib.h>\n{head} {{\n{body}\n}}"


def shaped(language, kernel, name, shape, sizes=None):
    """All launches get the shape, cut down only as far as a device needs."""
    plan = plan_of(replace(kernel, name=name), expansion_of(kernel))
    shapes = [fit_shape(shape, launch, [1 << 20] * len(launch.axes), 1) for launch in plan.parallel]
    return design_of(language, Settings(plan, tuple(shapes)), sizes or {})


def sizes_of(kernel, *rows):
    """Each row gives the integer arguments in turn. Those that fail the kernel's guard are left out."""
    whole = [symbol for symbol in kernel.scalars if symbol.type.kind == "int"]
    given = [{symbol: row[at % len(row)] for at, symbol in enumerate(whole)} for row in rows]
    return [sizes for sizes in given if all(fact.evaluate(sizes) >= 0 for fact in kernel.facts)]


def _call(kernel, sizes):
    counts = {array: int((array.high - array.low).evaluate(sizes)) + 1 for array in kernel.arrays}
    scalars = [str(sizes.get(symbol, 0.75)) for symbol in kernel.scalars]
    sides = [", ".join([*scalars, *(f"lw_{a.name}[{side}]" for a in kernel.arrays)]) for side in (0, 1)]
    lines = ["{ int same = 1;"]
    for array, count in counts.items():
        scale = "0.001" if array.element.kind == "float" else "1"
        low = int(array.low.evaluate(sizes))
        lines.append(f"MAKE({array.element.name}, lw_{array.name}, {low}, {count}, {scale})")
    lines.append(f"int status = {kernel.name}({sides[0]}); if (!status) {kernel.name}_plain({sides[1]});")
    lines += [f"SAME(lw_{array.name}, {n}, {0 if kernel.exact else 1e-2})" for array, n in counts.items()]
    label = f"{kernel.name} at {' '.join(scalars)}"
    return [*lines, f'printf("{label}: %d %s\\n", status, same ? "same" : "DIFFERENT"); fflush(stdout); }}']


def build(language, cases, folder, flags=(), compiler=EMULATE):
    """`cases` are designs, each with the sizes to call it at."""
    driver, calls, names = [_DRIVER], [], [design.kernel.name for design, _ in cases]
    for design, all_sizes in cases:
        for name, text in design.files.items():
            (folder / name).write_text(text)
        kernel = design.kernel
        driver += [f"{prototype(kernel)};", plain_c(replace(kernel, name=f"{kernel.name}_plain"))]
        calls += [line for sizes in all_sizes for line in _call(kernel, sizes)]
    (folder / "driver.c").write_text("\n".join([*driver, "int main(void) {", *calls, "}"]))
    commands = [["cc", "-w", "-fwrapv", "-ffp-contract=off", "-c", "driver.c"]]
    if language == "cuda":
        (folder / "all.cu").write_text("".join(f'#include "{name}.cu"\n' for name in names))
        commands += [[*compiler, *flags, "-c", "all.cu"], [compiler[0], "driver.o", "all.o", "-o", "driver"]]
    else:
        for path in folder.glob("*.cl"):
            (folder / f"{path.stem}_source.h").write_text(json.dumps(path.read_text()))
        sources = ["lw_opencl.c", *(f"{name}.c" for name in names)]
        commands.append(["cc", *flags, *sources, "driver.o", "-lOpenCL", "-lpthread", "-lm", "-o", "driver"])
    for command in commands:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr[:4000]


def run(folder, **settings):
    """A line for each call, with its status and whether all arrays are as they should then be; and stderr."""
    environment = {**os.environ, "POCL_CACHE_DIR": str(folder / "cache"), **settings}
    done = subprocess.run(
        ["./driver"], cwd=folder, capture_output=True, text=True, env=environment, check=False
    )
    assert done.returncode == 0, (done.returncode, done.stdout[-300:], done.stderr[-2000:])
    return done.stdout.splitlines(), done.stderr.splitlines()


def disagreements(cases, folder, **settings):
    lines, errors = run(folder, **settings)
    assert len(lines) == sum(len(sizes) for _, sizes in cases)
    return [line for line in lines if not line.endswith(": 0 same")] + errors
