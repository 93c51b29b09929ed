"""Programs written to catch a wrong rewrite print the same under a spread of variants."""

import platform
import re
from functools import cache
from pathlib import Path

import pytest
from support import CASES, find, output_of

from loopwright.backends.c.rewrite import render
from loopwright.sandbox import Runner
from loopwright.search.moves import interchanges
from loopwright.search.space import Space, Stage
from loopwright.transform.schedule import Schedule
from loopwright.tuning.request import Options, Request
from loopwright.tuning.variants import variants

SPREAD = 5
_X86_ONLY = "gnu_extensions_and_headers"
_RUNS_HERE = platform.machine() == "x86_64"
TRAPS = [path for path in sorted((CASES / "traps").glob("*.c")) if _RUNS_HERE or path.stem != _X86_ONLY]


@cache
def variants_of(path):
    request = Request(path.read_bytes(), path.name, path.parent, Path.cwd(), Options(function="kernel"))
    return list(variants(request, Runner(), SPREAD))


@pytest.mark.parametrize("path", TRAPS, ids=lambda path: path.stem)
def test_variants_print_what_the_original_prints(path, tmp_path):
    builds = ["", *re.findall(r"Also build with: (.*?) *\*/", path.read_text())]

    for flags in map(str.split, builds):
        expected = output_of(path.read_bytes(), tmp_path, *flags)

        assert expected
        for variant in variants_of(path):
            assert output_of(variant.text, tmp_path, *flags) == expected, (variant.schedule, flags)


def test_most_traps_get_a_variant():
    refused = [path.stem for path in TRAPS if not variants_of(path)]

    assert len(refused) <= 0.3 * len(TRAPS), refused


@pytest.mark.parametrize(
    "name",
    [
        "clashing_and_shadowed_names",
        "struct_fields_and_union",
        pytest.param(_X86_ONLY, marks=pytest.mark.skipif(not _RUNS_HERE, reason="it uses x86-64 headers")),
    ],
)
def test_the_first_nest_allows_an_interchange(name):
    found = find((CASES / "traps" / f"{name}.c").read_bytes(), function="kernel")
    space = Space(next(each.nest for each in found if each.nest), "looplearner")

    legal = list(space.children(Schedule(), Stage("interchange", interchanges)))

    assert legal
    assert render(space.nest(legal[0])).text != space.root.site.text
