"""Damaged specs and stored libraries: each is refused as bad input, or else can be used."""

import copy
import json
import os
import random
import re
from contextlib import suppress

import pytest
from support import request

from loopwright.errors import InputError
from loopwright.libraries import learned
from loopwright.libraries.matching.finding import Matcher
from loopwright.libraries.programs import program
from loopwright.libraries.spec.catalogue import shipped_libraries
from loopwright.libraries.spec.reading import read_spec
from loopwright.libraries.synthesis.inputs import Inputs, Unfit
from loopwright.sandbox import Runner
from loopwright.tuning.load_source import read_program

SCALE = int(os.environ.get("FUZZ_SCALE", "1"))  # for a longer run
SPEC = """name = "own"
library = "libm.so"
header = "stdio.h"
flags = ["-DONE=1"]
[[function]]
signature = "double f(char how, int m, const int *n, const int *at, const float *x, double *y, void *p)"
annotations = ["enum(how, 'N', EOF)", "indices(at)", "size(at, m + 1)", "size(x, m > 3 ? at[m] : *n)",
    "pack(x, 2)", "size(y, max(m, 1) * n / 2)", "output(y)", "fixed(p, NULL)"]
"""
WORDS = re.findall(r"\w+|\s+|.", SPEC)
PIECES = [
    *dict.fromkeys(WORDS),
    *("", "0", "-1", "08", "300", "1.5", "1e999", "0x", "9" * 5000, "(" * 3000, "[" * 3000, "m + " * 20000),
    *(
        "\\u0000",
        "\\n",
        "\\n#",
        "é",
        "/*",
        "...",
        "; int z",
        "n.a",
        "[m]",
        "abs()",
        "a" * 300,
        "./",
        "{",
        "true",
    ),
    *(
        "stdin",
        "printf",
        "long double",
        "_Bool",
        "unsigned",
        "struct s",
        "'\\\\0'",
        "at",
        "return",
        "%",
        "<<",
    ),
]
VALUES = [None, True, -1, 0, 3, 10**9, -(10**9), 1e999, "", "n", "x", "max", "a b", "\ud800", [], [[]], {}]
SOURCE = """void f(int n, double *a, double *x, double *y) {
    for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) y[i] += a[i * n + j] * x[j];
}"""


def check_spec(text, folder):
    """Gives its error, if it has one."""
    (file := folder / "own.toml").write_text(text)
    try:
        spec = read_spec(file, Runner())
    except InputError as error:
        return error
    for signature in spec.functions:
        for last in (0, -1):
            inputs = Inputs(
                signature, {p.name: list(p.choices)[last] for p in signature.parameters if p.choices}
            )
            for size in (0, 3, 5):
                with suppress(Unfit):
                    inputs.calls(inputs.shape(dict.fromkeys(signature.sizes, size)), 1)
    functions = tuple(map(learned.Learned, spec.functions))
    learned.from_json(learned.as_json(learned.Library(spec.name, spec.linkage, functions)))
    return None


def test_a_damaged_spec_is_refused_with_a_line_or_can_be_called(tmp_path):
    for chance in map(random.Random, range(30 * SCALE)):
        words, at = list(WORDS), chance.randrange(len(WORDS))
        words[at : at + chance.randrange(3)] = chance.choices(PIECES, k=chance.randint(1, 2))
        error = check_spec(text := "".join(words), tmp_path)

        assert error is None or 1 <= error.line <= text.count("\n") + 1, text


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        ("", "", None),
        ("EOF", "300", 7),
        ("EOF", "1.5", 7),
        ("at[m]", "abs(m, m)", 7),
        ("at[m]", "at", 7),
        ("at[m]", "m + " * 20000 + "m", 7),
        ("x, 2", "x, " + "9" * 5000, 8),
        ("-DONE", "\\u0000", 4),
        ("stdio.h", "stdio.h>\\n//", 3),
        ("libm.so", "./" + "a" * 300, 2),
        ('["-DONE=1"]', "[" * 30000, 1),
        ('NULL)"]', 'NULL)"', 8),
    ],
    ids=lambda value: str(value)[:12],
)
def test_damage_that_was_found_so_is_refused_at_its_line(old, new, line, tmp_path):
    error = check_spec(SPEC.replace(old, new), tmp_path)

    assert (error and error.line) == line


def places(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        yield from places(child) if isinstance(child, dict | list) else ()


def damaged(chance):
    whole = shipped_libraries()["openblas"]
    stored = copy.deepcopy(
        {**whole, "functions": [f for f in whole["functions"] if "dgemv" in f["signature"]["name"]]}
    )
    (node, key), (other, theirs) = chance.choices(list(places(stored)), k=2)
    if chance.random() < 0.15:
        del node[key]
    else:
        node[key] = copy.deepcopy(chance.choice([*VALUES, *[other[theirs]] * 6]))
    return stored


def test_a_damaged_library_is_refused_or_can_be_stored_shown_and_matched():
    product, usable = read_program(request(SOURCE), Runner()), []
    for chance in map(random.Random, range(300 * SCALE)):
        with suppress(InputError):
            usable.append(learned.from_json(damaged(chance)))
    for library in usable:
        text = json.dumps(learned.as_json(library), allow_nan=False, ensure_ascii=False)
        again = learned.from_json(json.loads(text.encode()))
        library.linkage.present()
        for match in Matcher([library], (), None).matches(product, product.functions()):
            match.offer()
        shown = ([program(f.signature, f.cases) for f in each.functions] for each in (library, again))

        assert next(shown) == next(shown)
    assert 0 < len(usable) < 150 * SCALE
