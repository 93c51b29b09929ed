"""A scalar is private to an iteration only where no other iteration, and nothing later, can read it."""

import pytest
from support import find

FILE = """\
#include <assert.h>
int f(int n, int c, int *a) {{
    int t = 0;
    {}
    for (int i = 0; i < n; i++) {{ t = a[i]; a[i] = t * t; }}
    {}
    return 0;
}}
"""


@pytest.mark.parametrize(
    ("before", "after", "private"),
    [
        ("", "", True),
        ("", "t = 1; return t;", True),
        ("", "if (c) t = 1; else t = 2; return t;", True),
        ("", "do { t = 1; a[0] += t; } while (c--);", True),
        ("", "switch (c) { case 1: t = 1; a[0] = t; break; default: break; }", True),
        ("", "return t;", False),
        ("", "if (c) t = 1; return t;", False),
        ("", "while (c--) t = 1; return t;", False),
        ("", "int u = 1, v = t, w = 2; t = 0; return u + v + w;", False),
        ("", "switch (c) { case 1: t = 1; case 2: return t; }", False),
        ("", "switch (c) { case 1: { t = 1; case 2: c++; return t; } }", False),
        ("", "if (c) goto end; t = 1; end: return t;", False),
        ("again: a[0] = t;", "if (c--) goto again;", False),
        ("do { a[0] = t;", "} while (c--);", False),
        ("do {", "if (c) break; t = 1; } while (0); return t;", False),
        ("int *p = &t;", "return *p;", False),
        ("", "\n#ifdef VERBOSE\nreturn t;\n#endif\n", False),
        ("", "assert(t > 0);", False),
    ],
)
def test_a_temporary_is_private_unless_it_may_be_read(before, after, private):
    nests = (found.nest for found in find(FILE.format(before, after), defines=("NDEBUG",)))
    loop = next(nest.body[0] for nest in nests if nest and nest.site.label == "i")

    assert [local.name for local in loop.locals] == ["t"] * private


def test_iterators_that_are_read_afterwards_get_their_final_values():
    (found,) = find("""\
        int f(int n, int a[n][8]) {
            int i, j;
            for (i = 0; i < n; i++)
                for (j = 7; j > 2; j--) a[i][j] = 0;
            return i + j;
        }""")

    finals = {s.name: final.evaluate(dict.fromkeys(final.symbols, 10)) for s, final in found.nest.exits}
    assert finals == {"i": 10, "j": 2}
