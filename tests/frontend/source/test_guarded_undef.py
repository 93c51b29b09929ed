"""`#ifdef X`, `#undef X`, `#endif` leaves every build alike, so a nest after it can be patched."""

import pytest
from support import request

from loopwright.sandbox import Runner
from loopwright.tuning import variants

PROGRAM = """
#ifdef WINDOWS
%s
#undef NEAR
#endif
#include <windows.h>
#endif
#ifdef DOS
#define NEAR _near
#endif
#ifndef NEAR
#define NEAR
#endif
static float NEAR A[16][16];
void kernel(int n) { for (int c = 0; c < n; c++) for (int r = 0; r < n; r++) A[r][c] += 1; }
"""


@pytest.mark.parametrize("opening", ["#ifdef NEAR", "#if defined(NEAR)"])
def test_a_macro_that_is_undefined_only_if_defined_is_no_switch(opening):
    new = variants.apply(request(PROGRAM % opening, function="kernel"), Runner(), "interchange(c,r)")[0]

    assert new.index(b"for (int r") < new.index(b"for (int c")
