"""Builds many MPI designs into one program, which compares each with its kernel as sequential C."""

import os
import subprocess
from dataclasses import replace

from plain_platform import plain_c

from loopwright.backends.mpi import designs as translator
from loopwright.measure.platforms.mpi import OPEN_MPI_SETTINGS

# Debian's suffixes for each one's programs. Tests name theirs, since either may be the machine's default.
MPIS = ("mpich", "openmpi")
WARNINGS = ["-Wall", "-Wextra", "-Werror"]
SANITIZED = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-ffp-contract=off"]
# Each array has exactly its own elements, so that the sanitizer sees any access beyond them. Whole numbers
# keep floating-point sums the same in any order.
_DRIVER = r"""
#include <stdint.h>
#include <stdio.h>
#include <string.h>
static int lw_failures;
#define LW_MADE(type, name, low, high) \
    type *lw_new_##name = malloc((high - (low) + 1) * sizeof(type)); \
    type *lw_old_##name = malloc((high - (low) + 1) * sizeof(type)); \
    for (long at = 0; at <= high - (low); at++) \
        lw_new_##name[at] = lw_old_##name[at] = (type)(sizeof(type) == 1 ? rand() : rand() % 19 - 6);
#define LW_FROM(type, pointer, low) (type *)((uintptr_t)pointer - (uintptr_t)(low) * sizeof(type))
#define LW_SAME(name, low, high, title) \
    for (long at = 0; at <= high - (low); at++) \
        if (memcmp(lw_new_##name + at, lw_old_##name + at, sizeof *lw_new_##name) \
            && !(isnan((double)lw_new_##name[at]) && isnan((double)lw_old_##name[at]))) { \
            printf("%s: %s[%ld] differs\n", title, #name, at + (low)), lw_failures++; \
            break; \
        } \
    free(lw_new_##name), free(lw_old_##name);
"""


def run(command, folder, **settings):
    environment = {**os.environ, "ASAN_OPTIONS": "detect_leaks=0", **OPEN_MPI_SETTINGS, **settings}
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=600, check=False
    )


def succeed(command, folder, **settings):
    ran = run(command, folder, **settings)
    assert ran.returncode == 0, ran.stdout[-3000:] + ran.stderr[-3000:]
    return ran.stdout


def make_default(mpi, folder, monkeypatch):
    """Makes `mpicc` and `mpiexec` this MPI's."""
    folder.mkdir()
    for name in ("mpicc", "mpiexec"):
        (folder / name).write_text(f'#!/bin/sh\nexec {name}.{mpi} "$@"\n')
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)


def on(ranks, *command, mpi="mpich"):
    return [f"mpiexec.{mpi}", "-n", str(ranks), *command]


def runtime_object(folder, *flags, mpi="mpich"):
    for name, text in translator.runtime().items():
        (folder / name).write_text(text)
    succeed([f"mpicc.{mpi}", *WARNINGS, *flags, "-c", "lw_mpi.c"], folder)
    return folder / "lw_mpi.o"


def guessed(kernel, size=64):
    return {symbol: size for symbol in kernel.scalars if symbol.type.kind == "int"}


def every_design(kernel):
    """Small sizes, so that the loops within a short one are offered too."""
    found = list(translator.designs(kernel, guessed(kernel, 20), 2))
    found += translator.neighbours(found[0], guessed(kernel, 20), 2)
    return list({design.schedule: design for design in found}.values())


def source_of(design, name):
    return translator.design(replace(design.kernel, name=name), design.settings).files[f"{name}.c"]


def values_of(kernel, shape):
    return {symbol: shape[at % len(shape)] for at, symbol in enumerate(guessed(kernel))}


def _calls(kernel, name, title, sizes):
    """Sizes that the kernel's guard would leave to the original are passed over."""
    for shape in sizes:
        values = values_of(kernel, shape)
        fits = all(s.type.minimum <= value <= s.type.maximum for s, value in values.items())
        if not fits or any(fact.evaluate(values) < 0 for fact in kernel.facts):
            continue
        arrays = [
            (a.element.name, a.name, a.low.evaluate(values), a.high.evaluate(values)) for a in kernel.arrays
        ]
        if any(high - low > 1 << 22 for _, _, low, high in arrays):
            continue
        scalars = [str(values.get(symbol, 2)) for symbol in kernel.scalars]
        lines = [f"LW_MADE({kind}, {array}, {low}l, {high}l)" for kind, array, low, high in arrays]
        for age, function in (("old", kernel.name), ("new", name)):
            pointers = [f"LW_FROM({kind}, lw_{age}_{array}, {low}l)" for kind, array, low, _ in arrays]
            lines.append(f"lw_failures += {function}({', '.join(scalars + pointers)});")
        lines += [
            f'LW_SAME({array}, {low}l, {high}l, "{title} at {shape}")' for _, array, low, high in arrays
        ]
        yield "\n".join(["{", *lines, "}"])


def comparison(designs, sizes, folder, runtime, flags=(*SANITIZED, *WARNINGS)):
    """Builds `folder/compare`, which prints what differs. Gives the number of calls for each design."""
    kernels = {design.kernel.name: design.kernel for design in designs}
    texts, declarations, calls = [], [], []
    for at, design in enumerate(designs):
        name, text = f"design{at}", source_of(design, f"design{at}")
        # One compiler run takes them all, once their own names are apart.
        for own in ("lw_step", "lw_at_", "lw_arguments", "lw_kernel"):
            text = text.replace(own, f"{own}{at}_")
        texts.append(text)
        declarations.append(f"__typeof__({design.kernel.name}) {name};")
        calls.append(list(_calls(design.kernel, name, f"{design.kernel.name} {design.schedule}", sizes)))
    checks = [f"static void lw_check{at}(void) {{{''.join(own)}}}" for at, own in enumerate(calls)]
    main = (
        f"int main(void) {{{''.join(f'lw_check{at}();' for at in range(len(calls)))} return !!lw_failures; }}"
    )
    (folder / "designs.c").write_text("".join(texts))
    (folder / "compare.c").write_text(
        "\n".join([*map(plain_c, kernels.values()), _DRIVER, *declarations, *checks, main])
    )
    succeed(["cc", *flags, "-I", runtime.parent, "-c", "designs.c"], folder)
    succeed(["cc", "-w", "-fwrapv", "-ffp-contract=off", "-c", "compare.c"], folder)
    succeed(["mpicc.mpich", *flags, "compare.o", "designs.o", runtime, "-lm", "-o", "compare"], folder)
    return [len(own) for own in calls]
