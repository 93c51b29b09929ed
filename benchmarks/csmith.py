"""Runs Csmith's random programs through `loopwright variants`, and compares the checksums that they print.

Exits with status 1 if the command fails, or a variant does not compile or prints another checksum.
"""

import argparse
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

INCLUDE = "-I/usr/include/csmith"
# Few of its usual loops can be rewritten, so other programs leave out what is refused.
PLAIN = ["--no-jumps", "--no-volatiles", "--no-unions", "--no-bitfields", "--no-packed-struct"]
STYLES = [
    [],
    [*PLAIN, "--max-funcs", "3"],
    [*PLAIN, "--no-pointers", "--no-structs", "--max-funcs", "2", "--max-expr-complexity", "3"],
    [*PLAIN, "--no-pointers", "--max-funcs", "1", "--max-expr-complexity", "1", "--max-block-depth", "6"],
]


def printed(file: Path, seconds: float) -> bytes | None:
    """None where it does not end."""
    program = file.with_suffix("")
    subprocess.run(["gcc", "-w", "-O1", INCLUDE, file, "-lm", "-o", program], check=True)
    try:
        return subprocess.run([program], capture_output=True, timeout=seconds, check=False).stdout
    except subprocess.TimeoutExpired:
        return None


def compare(seed: int, limit: int, folder: Path) -> Counter[str]:
    file, out = folder / f"seed{seed}.c", folder / f"variants{seed}"
    subprocess.run(
        ["csmith", "--seed", str(seed), *STYLES[seed % len(STYLES)], "-o", file], cwd=folder, check=True
    )
    if not (expected := printed(file, 2)):
        return Counter(endless=1)
    command = [
        sys.executable,
        "-m",
        "loopwright",
        "variants",
        file,
        INCLUDE,
        f"--limit={limit}",
        "--out",
        out,
    ]
    if (ran := subprocess.run(command, capture_output=True, text=True, check=False)).returncode:
        print(f"seed {seed}: {ran.stderr.splitlines()[-1]}", flush=True)
        return Counter(programs=1, failed=1)
    variants = sorted(out.glob("*.c"))
    wrong = [variant for variant in variants if printed(variant, 20) != expected]
    for variant in wrong:
        print(f"seed {seed}: {variant.name} prints another checksum", flush=True)
    return Counter(programs=1, variants=len(variants), wrong=len(wrong))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=1, help="seed")
    parser.add_argument("--programs", type=int, default=200)
    parser.add_argument("--limit", type=int, default=12, help="variants of each")
    options, counts = parser.parse_args(), Counter[str]()
    for seed in range(options.first, options.first + options.programs):
        with tempfile.TemporaryDirectory() as folder:
            counts += compare(seed, options.limit, Path(folder))
    print(
        f"{counts['programs']} programs, of which the command failed on {counts['failed']};"
        f" {counts['variants']} variants, of which {counts['wrong']} are wrong."
        f" {counts['endless']} other programs did not end."
    )
    sys.exit(bool(counts["failed"] or counts["wrong"]))


if __name__ == "__main__":
    main()
