"""Builds a generated function beside its variants, and compares their results and their warnings."""

import re
import shutil
import subprocess
from pathlib import Path

WARNINGS = ["-Wall", "-Wextra", "-Wno-unused-parameter"]
SANITIZED = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-ffp-contract=off"]


class Mismatch(AssertionError):
    pass


def compare(kernel, variants, folder, strict=(), dialects=()):
    """One translation unit holds the original and every variant."""
    titles, texts = ["the original", *map(str, variants)], [kernel.function, *variants.values()]
    names = [f"version_{at}" for at in range(len(texts))]
    file, binary = folder / "versions.c", folder / "versions"
    file.write_text(
        kernel.prelude
        + "".join(f'#line 1 "{n}"\n{text.replace("kernel", n)}' for n, text in zip(names, texts, strict=True))
        + '#line 1 "driver"\n'
        + f"static __typeof__(version_0) *const versions[] = {{{', '.join(names)}}};\n"
        + f'#include "{Path(__file__).with_name("nest_driver.h")}"\n'
    )

    def mismatch(at, evidence):
        shown = f"{kernel.prelude}{kernel.function}\n{titles[at]}:\n{texts[at]}\n{evidence[:1500]}"
        return Mismatch(shown) if at else AssertionError(f"the generator is at fault:\n{shown}")

    builds = [["gcc", *SANITIZED, "-o", binary]] + [["clang", "-fsyntax-only"]] * bool(shutil.which("clang"))
    others = [[*dialect, "-fsyntax-only"] for dialect in dialects]
    for build in builds + others:
        flags = [flag for flag in kernel.flags if build in builds or flag == "-fopenmp"]
        built = subprocess.run(
            [*build, *flags, *WARNINGS, *strict, file], capture_output=True, text=True, check=False
        )
        messages = list(
            re.finditer(r"^version_(\d+):.*(?:error: .*|\[(-W.*)\])$", built.stderr, re.MULTILINE)
        )
        if build in others and any(message[1] == "0" and "error: " in message[0] for message in messages):
            continue
        old = {message[2] for message in messages if message[1] == "0" and message[2]}
        if re.search(r"HERE|DEEP", kernel.function) and any("omp parallel" in text for text in texts):
            old.add("-Wshadow")  # each thread needs its own counter, under the name that the macro uses
        for message in messages:
            if message[2] not in old:
                raise mismatch(int(message[1]), message[0])
        assert built.returncode == 0 or build in others, built.stderr
    environment = {"ASAN_OPTIONS": "detect_leaks=0", "OMP_WAIT_POLICY": "passive", "OMP_NUM_THREADS": "3"}
    ran = subprocess.run([binary], capture_output=True, text=True, env=environment, timeout=120, check=False)
    if ran.returncode:
        raise mismatch(int(ran.stdout.split()[-1]), ran.stderr)
