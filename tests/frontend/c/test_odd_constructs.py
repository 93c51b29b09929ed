"""A whole function is translated at once, so no odd construct in it may cost it its other loops."""

import pytest
from support import find, output_of, parse_nest, request, rewrite

from loopwright.errors import InputError
from loopwright.sandbox import Runner
from loopwright.tuning.explain import explain

HEAD = "#include <stddef.h>\nstruct pair { int x, y; };\nint other(int);\n"
HEAD += "static int same(int v) { return v; }\n"
LOOP = "for (int i = 0; i < n; i++)"
BESIDE = [
    "m = ((struct pair){.y = 2}).x + (int[]){1, 2}[m];",
    "m = _Generic(m, int: 1, default: other(m));",
    "m = ({ int t = m; t * t; });",
    "m = " + " + ".join(["m"] * 2000) + ";",
    "a[0] = 1.5d;",
    "a[0] = 0x1p99999;",
    "a[0] = 1e-99999999f;",
    "a[0] = 1'000.5f;",
    "int (*(*f)(int))[({ 3; })] = 0;",
    "again: int z = m--; if (z) goto again;",
]
INSIDE = [
    "enum { AT = offsetof(struct pair, y) }; a[i] = AT;",
    '_Static_assert(sizeof other(1) == 4, "");',
    "int z[9] = {[offsetof(struct pair, y)] = 1}; a[i] = z[m];",
    "a[i] = sizeof(int[m]);",
    "enum { SIZE = sizeof same(1) }; a[i] = SIZE;",
    "float s; if ((s = a[i])) continue; a[i] = s + 1;",
]


def functions(bodies):
    return HEAD + "".join(
        f"void f{at}(int n, int m, float *a) {{ {body} }}\n" for at, body in enumerate(bodies)
    )


def test_a_loop_beside_an_odd_construct_is_still_a_nest():
    found = find(functions(f"{LOOP} a[i] *= 2; {odd}" for odd in BESIDE), cflags="-std=gnu2x")

    assert [(each.nest is not None, each.refusals) for each in found] == [(True, ())] * len(BESIDE)


def test_a_loop_that_holds_an_odd_construct_is_explained_with_its_rules():
    explained = explain(request(functions(f"{LOOP} {{ a[i] *= 2; {odd} }}" for odd in INSIDE)), Runner())

    assert [(len(each.loops), bool(each.abstraction)) for each in explained] == [(1, True)] * len(INSIDE)
    assert not [refusal for each in explained for refusal in each.refusals if "failed" in refusal.reason]


def test_parameters_in_the_old_style_are_read():
    nest = parse_nest("int f(n, a) float *a; { int i; for (i = 0; i < n; i++) a[i] = 0; return 0; }")

    assert nest.site.label == "i"


def test_an_element_is_not_moved_out_of_the_scope_of_a_variable_that_a_macro_declares():
    source = """
        #define COLUMN const int t = 2
        void f(int n, int t, float *restrict a, float *restrict b) {
            for (int i = 0; i < n; i++) { { COLUMN; b[t] += a[i]; } }
        }"""

    with pytest.raises(InputError, match="cannot replace"):
        rewrite(source, "replace(i)")


def test_each_copy_of_an_assignment_that_defines_a_type_has_its_own_block(tmp_path):
    source = """#include <stdio.h>
        int f(int n) { int s = 0; for (int j = 1; j < n; j *= 2) s += (enum { THREE = 3 })j; return s; }
        int main(void) { printf("%d", f(20)); }"""

    assert output_of(rewrite(source, "unroll(j,2)"), tmp_path) == "31"
