"""Sums are reordered without --reassociate only where the compiler itself may reorder them."""

import pytest
from support import output_of, parse_nest, request, rewrite

from loopwright.errors import InputError
from loopwright.measure.build.toolchain import Toolchain
from loopwright.sandbox import Runner
from loopwright.tuning.libraries import Linker
from loopwright.tuning.load_source import read_program

SUM = """
{before}
float kernel(int n, const float *x) {{
    {inside}
    float sum = 0;
    for (int i = 0; i < n; i++)
        sum += x[i];
    return sum;
}}
"""
BOTH = ("gcc", "clang")


def reassociates(cc, cflags, before="", inside=""):
    source = SUM.format(before=before, inside=inside)
    return parse_nest(source, function="kernel", cc=cc, cflags=cflags).reassociate


@pytest.mark.parametrize(
    ("cflags", "allowing"),
    [
        ("-O3 -ffast-math", BOTH),
        ("-Ofast -fno-finite-math-only", BOTH),
        ("-O3 -fno-associative-math -ffast-math", BOTH),
        ("-O3 -fassociative-math -fno-signed-zeros -fno-trapping-math", BOTH),
        ("-fno-fast-math -Ofast", ("clang",)),  # gcc applies -Ofast before every other flag
        ("-O3 -ffast-math -fno-associative-math", ()),
        ("-Ofast -fno-unsafe-math-optimizations", ()),
        ("-O3 -ffast-math -fsigned-zeros", ()),
        ("-Ofast -ftrapping-math", ()),
        ("-Ofast -frounding-math", ()),
        ("-Ofast -O2", ()),
    ],
)
@pytest.mark.parametrize("cc", BOTH)
def test_flags_are_resolved_as_the_compiler_resolves_them(cc, cflags, allowing):
    assert reassociates(cc, cflags) == (cc in allowing)


@pytest.mark.parametrize("flag", ["-ffp-model=precise", "-ffp-exception-behavior=strict", "-fprotect-parens"])
def test_clangs_own_flags_forbid_it(flag):
    assert not reassociates("clang", f"-O3 -ffast-math {flag}")


@pytest.mark.parametrize(
    ("cc", "before", "inside", "allowed"),
    [
        ("gcc", '#pragma GCC optimize ("unroll-loops,no-fast-math")', "", False),
        ("gcc", '#pragma GCC optimize "O2"', "", False),
        ("gcc", '#pragma GCC optimize "unroll-loops"', "", True),
        ("gcc", "#pragma GCC push_options\n#pragma GCC optimize 2\n#pragma GCC pop_options", "", True),
        ("gcc", '__attribute__((optimize("-fno-associative-math")))', "", False),
        ("gcc", 'float kernel(int, const float *) __attribute__((__optimize__("signed-zeros")));', "", False),
        ("gcc", '__attribute__((optimize("no-fast-math"))) void other(void) {}', "", True),
        ("clang", "", "#pragma clang fp contract(off) reassociate(off)", False),
        ("clang", "", '_Pragma("float_control(precise, on)")', False),
        ("clang", "#pragma float_control(precise, on, push)", "", False),
        ("clang", "#pragma float_control(precise, on, push)\n#pragma float_control(pop)", "", True),
        ("clang", "__attribute__((optnone, noinline))", "", False),
    ],
)
def test_pragmas_and_attributes_forbid_it_where_they_hold(cc, before, inside, allowed):
    assert reassociates(cc, "-Ofast", before, inside) == allowed


def test_a_sum_that_the_flags_keep_in_order_is_not_split(tmp_path):
    source = SUM.format(before="#include <stdio.h>", inside="")
    source += """int main(void) {
        static float x[100000];
        for (int i = 0; i < 100000; i++) x[i] = (float)(i % 101) * 0.37f;
        printf("%.9g\\n", kernel(100000, x));
    }"""
    split = rewrite(source, "replace(i); accumulate(i,8)", function="kernel", cflags="-O3 -ffast-math")
    assert output_of(split, tmp_path) != output_of(source, tmp_path)

    with pytest.raises(InputError, match="--reassociate allows"):
        rewrite(
            source,
            "replace(i); accumulate(i,8)",
            function="kernel",
            cflags="-O3 -ffast-math -fno-associative-math",
        )


def test_a_library_is_not_called_where_the_flags_forbid_reordering(tmp_path):
    asked = request(
        SUM.format(before="", inside=""), cflags="-Ofast -fno-associative-math", library=("blis",)
    )
    program = read_program(asked, Runner())

    program = read_program(asked, Runner())

    with pytest.raises(InputError, match="--library needs --reassociate"):
        Linker(asked, program, Toolchain(program.compiler, Runner(), tmp_path, 1)).matches([])


def test_a_pragma_can_also_make_signed_overflow_wrap_and_pointers_alias():
    source = SUM.format(before='#pragma GCC optimize ("wrapv", "no-strict-aliasing")', inside="")
    program = read_program(request(source, cc="gcc"), Runner())

    semantics = program.semantics(*program.functions())

    assert (semantics.wraps, semantics.strict_aliasing) == (True, False)
