"""Where the compiler fuses multiplies and adds differently in a variant than in the original."""

import platform

import pytest
from support import CASES, output_of, request, rewrite

from loopwright.errors import InputError
from loopwright.sandbox import Runner
from loopwright.tuning.jobs.tune import tune
from loopwright.tuning.observer import Observer
from loopwright.tuning.result import Candidate, LoopReport

# With these, gcc fuses nothing in a sum that it keeps in a register, and fuses a sum in memory.
FLAGS = ("-O3", "-mavx2", "-mfma", "--param=avoid-fma-max-bits=512")
QR = (CASES / "rounding/gram_schmidt.c").read_text()
needs_fma = pytest.mark.skipif(platform.machine() != "x86_64", reason="the flags are for x86-64")


@needs_fma
def test_no_verified_variant_of_an_ill_conditioned_loop_moves_its_results():
    asked = request(QR, function="qr", cc="gcc", cflags=" ".join(FLAGS), mode="dynamic", top_k=2, budget=120)

    (loop,) = tune(asked, Runner(), Observer()).loops

    measured = [each for each in loop.candidates if each.max_error is not None]
    assert {each.status for each in measured if each.max_error > 1e-10} == {"inexact"}
    assert any(each.schedule.startswith("unfuse(") and each.max_error == 0 for each in measured)


@needs_fma
@pytest.mark.parametrize(
    "update", ["y[j] += a[i][j] * x[i];", "y[j] = y[j] - a[i][j] * x[i];", "y[j] = a[i][j] * x[i] + y[j];"]
)
def test_an_unfused_sum_rounds_each_product_whatever_the_flags(tmp_path, update):
    source = f"""#include <stdio.h>
        float a[50][64], x[50], y[64];
        void kernel(void) {{
            for (int j = 0; j < 64; j++)
                for (int i = 0; i < 50; i++)
                    {update}
        }}
        int main(void) {{
            for (int i = 0; i < 3200; i++) a[i / 64][i % 64] = x[i % 50] = 1.0f / (float)(i + 3);
            kernel();
            for (int j = 0; j < 64; j++) printf("%a ", (double)y[j]);
        }}"""
    exact, fusing = output_of(source, tmp_path), ["gcc", "-O2", "-mfma", "-Wall", "-Werror"]

    def printed(schedule):
        return output_of(rewrite(source, schedule, function="kernel"), tmp_path, compiler=fusing)

    assert printed("interchange(j,i)") != exact
    assert printed("unfuse(i); interchange(j,i)") == printed("unfuse(i); vectorize(j,16)") == exact


def test_a_loop_without_a_sum_of_products_cannot_be_unfused():
    with pytest.raises(InputError, match="no floating-point sum of products"):
        rewrite("void f(int n, float *x) { for (int i = 0; i < n; i++) x[i] += 2 * x[i]; }", "unfuse(i)")


@pytest.mark.parametrize(("error", "stated"), [(0.0, False), (3e-7, True)])
def test_a_small_difference_is_stated(error, stated):
    winner = Candidate(1, "unroll(i,2)", 2.0, 2.0, (1.9, 2.1), "verified", "proved", error)
    report = LoopReport("f", 3, "i", candidates=(winner,), recommended=winner.schedule)

    assert ("move by up to 3e-07" in (report.rounding or "")) == stated
    assert (report.rounding is not None) == stated
