"""The analysis, patches, features, formulas, ports and refusals of every sample program.

`UPDATE_GOLDENS=1` rewrites the files in `expected/`. Read their diff before you accept it.
`sample_report.py` says how to see the text behind a digest.
"""

import platform
import re
from pathlib import Path

import pytest
from golden_files import assert_matches_golden
from sample_report import EVERYTHING, STEP_KINDS, TRANSLATORS, report

ROOT, EXPECTED = Path(__file__).parents[2], Path(__file__).parent / "expected"
FOLDERS = {
    "examples": "examples",
    "pages": "loopwright/api/pages/samples",
    "cases": "tests/cases",
    **{name: f"benchmarks/{name}" for name in ("awkward", "kernels", "libraries", "ports")},
}
SAMPLES = {
    f"{name}/{path.relative_to(ROOT / folder).with_suffix('')}": path
    for name, folder in FOLDERS.items()
    for path in sorted((ROOT / folder).rglob("*.c"))
}
X86_ONLY = "cases/traps/gnu_extensions_and_headers"
# The samples whose long texts are kept whole, and the steps that no starting schedule or first move takes.
SETTINGS = {
    "examples/gemm": {
        "whole": EVERYTHING,
        "schedules": (
            "tile(i,j,8); separate(j.outer)",
            "peel(k); unfuse(k)",
            "vectorize(j,8); pack(b,i)",
            "specialise(n,k,4)",
            "parallel(i); coalesce(i,j); dynamic(i,8); threads(i,2)",
            "parallel(i); guided(i)",
            "parallel(i); static(i,4)",
        ),
    },
    "ports/multiply": {"reassociate": True, "whole": ("openmp", "cuda"), "schedules": ("accumulate(k,8)",)},
    "ports/dot": {"whole": EVERYTHING},
    "ports/diffuse": {"whole": ("patches", "mpi", "opencl", "hls")},
    "ports/sobel": {"whole": EVERYTHING},
    "ports/threshold": {"whole": ("openmp", "opencl", "hls")},
    "awkward/swapped_heat": {"whole": ("rules",)},
    "cases/kernels/sparse_product": {"whole": ("patches", "mpi", "cuda")},
    "cases/mixed/blank_sectors_early_exit": {"schedules": ("skip(b,256)",)},
    "cases/mixed/byte_stores_through_fields": {"schedules": ("hold(i)",)},
    "cases/mixed/clamped_blur": {
        "whole": ("patches", "rules", "opencl"),
        "schedules": ("borders(x); linearise(x,c)",),
    },
    "cases/mixed/edit_distances": {"whole": ("patches", "rules", "cuda"), "schedules": ("privatise(w)",)},
    "cases/mixed/escape_time": {"whole": ("patches", "opencl", "hls"), "schedules": ("lanes(x,8)",)},
    "cases/mixed/filter_bank": {"whole": ("patches", "rules", "opencl")},
    "cases/mixed/pair_forces": {"whole": ("patches", "opencl")},
    **{
        f"kernels/{name}": {"whole": ("patches",)}
        for name in ("edit_distance", "eliminate_rows", "nearest_centroids", "route_table", "shallow_water")
    },
    **{name: {"analysis_only": True} for name in SAMPLES if name.startswith("libraries/")},
}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_comes_out_as_its_golden_says(name):
    if name == X86_ONLY and platform.machine() != "x86_64":
        pytest.skip("it uses x86-64 headers")
    assert_matches_golden(report(SAMPLES[name], **SETTINGS.get(name, {})), EXPECTED / f"{name}.txt")


def test_every_golden_and_setting_belongs_to_a_sample():
    goldens = {str(path.relative_to(EXPECTED).with_suffix("")) for path in EXPECTED.rglob("*.txt")}
    assert (goldens | set(SETTINGS)) - set(SAMPLES) == set()


def test_the_goldens_show_the_code_of_every_step_and_platform():
    text = "".join(path.read_text(encoding="utf-8") for path in EXPECTED.rglob("*.txt"))
    shown = re.findall(
        r"^-- (?:schedule|openmp|rule): (.*)\n(?:features changed:.*\n)?  ", text, re.MULTILINE
    )
    assert STEP_KINDS - set(re.findall(r"(\w+)\(", " ".join(shown))) == set()
    assert set(re.findall(r"^-- (\w+): .*\n\S+:\n  ", text, re.MULTILINE)) == set(TRANSLATORS)
