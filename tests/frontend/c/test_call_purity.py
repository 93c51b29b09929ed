"""A call moves only where its effects are known, in every build."""

import pytest
from support import find

from loopwright.ir import tree

KERNEL = "\nvoid f(int n, int *a) { for (int i = 0; i < n; i++) a[i] = g(a[i]); }"


@pytest.mark.parametrize(
    ("callee", "pure"),
    [
        ("#include <math.h>\nint g(int x) { return sqrt(x); }", True),
        ("int g(int x) { static const int t[] = {1, 2}; int y[2]; y[0] = t[x]; return y[0]; }", True),
        ("int g(int x);", False),
        ("int (*g)(int x);", False),
        ("int g(int x) { static int calls; return x + calls++; }", False),
        ("int s; int h(void) { while (s < 9) s++; return s; } int g(int x) { return x + h(); }", False),
        ("int *p; int g(int x) { while (p[x]) x++; return x; }", True),
        ("int g(int x) { return x > 0 ? g(x - 1) : 0; }", False),
        ("int g(int x) __attribute__((weak)); int g(int x) { return x; }", False),
        ("#pragma weak g\nint g(int x) { return x; }", False),
        ("volatile int v; int g(int x) { return x + v; }", False),
        ("__attribute__((weak)) int g(int x) { return x; }", False),
        ("int s; int g(int x) {\n#ifdef COUNT\ns++;\n#endif\nreturn x; }", False),
        ("int s;\n#ifdef C\nint g(int x) { return s++; }\n#else\nint g(int x) { return x; }\n#endif", False),
        (
            "int s;\n#ifdef C\n#define T s++\n#else\n#define T 0\n#endif\nint g(int x) { return x + T; }",
            False,
        ),
    ],
)
def test_purity(callee, pure):
    (found,) = find(callee + KERNEL, function="f")

    assert any(access.barrier for access in tree.accesses(found.nest.body)) != pure


@pytest.mark.parametrize(
    ("linkage", "cflags", "pure"),
    [("", "-fPIC", False), ("static", "-fPIC", True), ("", "-fPIE", True),
     ("", "-fPIC -fno-semantic-interposition", True)],
)  # fmt: skip
def test_the_loader_may_replace_what_a_shared_library_exports(linkage, cflags, pure):
    (found,) = find(linkage + " int g(int x) { return x; }" + KERNEL, cflags=cflags)

    assert any(access.barrier for access in tree.accesses(found.nest.body)) != pure


@pytest.mark.parametrize(
    "callee",
    [
        "int s; int h(void) { return s++; } int g(int x) { return x + h(); }",
        "int s[1]; int g(int x) { __typeof__(&s[0]) p = s; return p[0] += x; }",
    ],
)
def test_what_a_helper_writes_counts_as_an_access(callee):
    (found,) = find(callee + KERNEL, function="f")

    assert any(access.writes and access.base.text != "a" for access in tree.accesses(found.nest.body))


def test_what_a_pure_call_reads_counts_as_an_access():
    (found,) = find("int gain; int g(int x) { return x * gain; }" + KERNEL)

    assert "gain in g()" in [access.text for access in tree.accesses(found.nest.body)]
