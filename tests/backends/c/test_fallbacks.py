"""The original that a patch keeps behind its guard is not tuned again."""

import pytest
from support import find, request, rewrite

from loopwright.sandbox import Runner
from loopwright.tuning.explain import explain

LOOPS = "for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) a[i][j] += b[j][i];"
OTHER = "for (int j = 0; j < m; j++) for (int i = 0; i < n; i++) a[i][j] += b[j][i];"
HEAD = "void kernel(int n, int m, int fast, float {0}, float {1})"
PLAIN = HEAD.format("a[][64]", "b[][64]")


def skipped(source):
    """For each loop, whether it is refused as a patch's copy of the original."""
    return [not f.nest and "an earlier patch" in f.refusals[0].reason for f in find(source)]


@pytest.mark.parametrize(
    ("arrays", "schedule"),
    [
        (("a[][64]", "b[][64]"), "interchange(i,j)"),
        (("a[restrict][64]", "b[restrict][64]"), "tile(i,j,8)"),
        (("**a", "**b"), "interchange(i,j)"),
    ],
)
def test_only_the_copy_of_the_original_is_skipped(arrays, schedule):
    patched = rewrite(f"{HEAD.format(*arrays)} {{\n    {LOOPS}\n}}\n", schedule)
    *new, copy = skipped(patched)
    assert copy
    assert new
    assert not any(new)


@pytest.mark.parametrize(
    "opening",
    [
        "if (n > 0 && m > 0) { %s } else",
        "if (n > 0 && m > 0 && n <= 1000000000) { %s } else",
        "\n#ifdef __GNUC__\nif (n > 0\n && m > 0) { %s } else\n#endif\n",
        "int apart = n > 0; if (apart) { %s } else",
        "int ported = 0; if (fast) { %s ported = 1; }\n if (!ported)",
    ],
)
def test_the_last_releases_guards_are_known(opening):
    assert skipped(f"{PLAIN} {{ {opening % OTHER} {{ {LOOPS} }} }}") == [False, True]


@pytest.mark.parametrize(
    "test",
    ["fast", "n > 100", "n > 0 && n < 64", "n > 0 && fast", "n <= 1000000", "sizeof(int) == sizeof(long)"],
)
def test_a_choice_of_the_users_own_keeps_both_loops(test):
    assert skipped(f"{PLAIN} {{ if ({test}) {{ {OTHER} }} else {{ {LOOPS} }} }}") == [False, False]


def test_a_loop_behind_the_users_own_test_of_malloc_is_kept():
    test = "void *scratch; if ((scratch = __builtin_malloc(n)) == 0) { return; }"
    assert skipped(f"{PLAIN} {{ {test} else {{ {LOOPS} }} }}") == [False]


def test_explain_gives_the_reason_too():
    patched = rewrite(f"{PLAIN} {{\n    {LOOPS}\n}}\n", "interchange(i,j)")
    assert "an earlier patch" in explain(request(patched), Runner())[-1].refusals[0].reason
