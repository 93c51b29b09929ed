"""Learning libraries, matching code against them, and the speed of a call that was patched in."""

import argparse
import json
import re
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median

from common import loopwright

from loopwright.libraries.graphs import graph_of
from loopwright.libraries.spec.catalogue import shipped_libraries
from loopwright.measure.build.toolchain import Toolchain
from loopwright.sandbox import Runner
from loopwright.tuning.libraries import Linker
from loopwright.tuning.load_source import read_program
from loopwright.tuning.request import Options, Request

HERE = Path(__file__).parent / "libraries"
UNNAMED = {"f01": "relu", "f02": "softmax", "f03": "spmv"}
STAGES = ("One example", "Generalised", "Arguments solved", "Tested")
PRODUCT = """\
#include <cblas.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
__attribute__((noinline)) void product(int n, const double *a, const double *b, double *c) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++) {
            double sum = 0;
            for (int k = 0; k < n; k++) sum += a[i * n + k] * b[k * n + j];
            c[i * n + j] = sum;
        }
}
int main(int count, char **words) {
    int n = atoi(words[count - 1]);
    double *a = malloc(3 * sizeof *a * n * n), *b = a + n * n, *c = b + n * n;
    for (int i = 0; i < 3 * n * n; i++) a[i] = i % 7;
    for (int round = 0; round < 21; round++) {
        clock_t start = clock();
        product(n, a, b, c);
        clock_t middle = clock();
        cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, n, n, n, 1, a, n, b, n, 0, c, n);
        printf("%f\\n", (double)(middle - start) / (clock() - middle));
    }
}
"""


def kind(function: str) -> str:
    return UNNAMED.get(function, function[len("cblas_d") :])


def unnamed(folder: Path) -> Path:
    for file in HERE.glob("unnamed.*"):
        shutil.copy(file, folder)
    subprocess.run(
        ["cc", "-O2", "-fPIC", "-shared", "unnamed.c", "-lm", "-o", "libunnamed.so"], cwd=folder, check=True
    )
    return folder / "unnamed.toml"


def learning(folder: Path, spec: Path | str) -> dict[str, object]:
    run = loopwright(folder, "library", "learn", spec, "-o", folder / "learned.json", watch_memory=True)
    times = (
        f"{f['name']} {f['seconds']:.1f} s" + ("" if f["learned"] else " (not learned)")
        for f in run.answer["functions"]
    )
    print(f"{run.answer['name']}, within {run.peak_bytes >> 20} MB: {', '.join(times)}\n")
    learned: dict[str, object] = json.loads((folder / "learned.json").read_text())
    return learned


def matching(file: Path, own: dict[str, object], folder: Path) -> tuple[int, Counter[str], list[str]]:
    """How many functions each stage takes for what their names say, and the names that the last does not."""
    libraries, runner = (shipped_libraries()["openblas"], own), Runner()
    request = Request(
        file.read_bytes(), file.name, HERE, HERE, Options(reassociate=True), libraries=libraries
    )
    program = read_program(request, runner)
    (toolchain := Toolchain(program.compiler, runner, Path(tempfile.mkdtemp(dir=folder)), 1)).build_harness()
    linker, counts, left = Linker(request, program, toolchain), Counter[str](), []
    known = [function for name in ("openblas", "unnamed") for function in linker.library(name).functions]
    snippets = [each for each in program.functions() if "_" in each.names[-1]]
    for declaration in snippets:
        name, matcher = declaration.names[-1], linker.matcher(["openblas", "unnamed"])
        wanted = name.partition("_")[0]
        found = matcher.matches(program, [declaration])
        found = [match for match in found if any(kind(call.signature.name) == wanted for call in match.calls)]
        graphs, alike = (
            list(map(graph_of, matcher.effects)),
            [f for f in known if kind(f.signature.name) == wanted],
        )
        outcomes = (
            any(graph_of(f.cases[0].effects[0]).within(graph) for f in alike for graph in graphs),
            any(f.constraints and f.constraints.within(graph) for f in alike for graph in graphs),
            bool(found),
            None in linker.tests(found),
        )
        counts.update(stage for stage, taken in zip(STAGES, outcomes, strict=True) if taken)
        if not outcomes[-1]:
            left.append(name)
    return len(snippets), counts, left


def long_file(folder: Path) -> None:
    """The benchmark's kernels, under new names until there are enough lines."""
    sources = sorted((HERE.parent / "kernels").glob("*.c"))
    whole, lines = [], 0
    for at in range(1000):
        text = sources[at % len(sources)].read_text().partition("int main(")[0]
        request = Request(text.encode(), "kernel.c", sources[0].parent, HERE)
        unit = read_program(request, Runner()).unit
        own = {
            name
            for each in unit.declarations
            if unit.place(each.end)[0] == unit.place(len(unit.tokens) - 2)[0]
            for name in each.names
        }
        own |= set(re.findall(r"^#define (\w+)", text, re.MULTILINE))
        words = "|".join(name.rpartition(" ")[2] for name in own)
        whole.append(re.sub(rf"(?<![\w.<])({words})\b", rf"\1_{at}", text))
        if (lines := lines + text.count("\n")) >= 5000:
            break
    (file := folder / "long.c").write_text("".join(whole))
    began, options = time.perf_counter(), Options(reassociate=True)
    libraries = (shipped_libraries()["openblas"],)
    request = Request(file.read_bytes(), file.name, sources[0].parent, folder, options, libraries=libraries)
    program = read_program(request, runner := Runner())
    found = Linker(request, program, Toolchain(program.compiler, runner, folder, 1)).matches(["openblas"])
    print(f"{lines} lines: {len(found)} matches found in {time.perf_counter() - began:.1f} s.")
    run = loopwright(folder, "library", "match", file, "-I", sources[0].parent, "--library", "openblas")
    print(f"The command offers {len(run.answer['matches'])}, each tested, in {run.seconds:.1f} s.")


def product(folder: Path) -> None:
    (file := folder / "product.c").write_text(PRODUCT)
    flags = loopwright(folder, "library", "match", file, "--function", "product", "--in-place").answer[
        "flags"
    ]
    subprocess.run(["cc", "-O3", "-march=native", file, *flags, "-o", folder / "product"], check=True)
    ratios = subprocess.run([folder / "product", "1000"], capture_output=True, check=True).stdout.split()
    ratio = median(map(float, ratios))
    print(f"The patched product of 1,000 by 1,000 takes {ratio:.3f} times a direct call's time.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--also", nargs="*", default=["openblas"], help="shipped specs to learn afresh")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for spec in options.also:
            learning(folder, spec)
        own = learning(folder, unnamed(folder))
        for file in ("snippets.c", "near_misses.c"):
            total, counts, left = matching(HERE / file, own, folder)
            print(f"Of {total} in {file}:", ", ".join(f"{stage.lower()} {counts[stage]}" for stage in STAGES))
            print(f"Missed: {', '.join(left) or 'none'}\n" if file == "snippets.c" else "")
        long_file(folder)
        product(folder)


if __name__ == "__main__":
    main()
