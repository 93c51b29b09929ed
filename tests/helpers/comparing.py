"""Checks one rewrite against its original, by building and running both."""

import textwrap

from support import CHECKED, output_of, rewrite

STRICT = ("-O0", "-Wall", "-Wextra", "-Werror")
_HEAD = "#include <stdio.h>\n#include <limits.h>\n"


def same_output(folder, source, schedule, *flags, compiler=CHECKED):
    """Gives the rewritten file, having seen it build without a warning and print what the original does."""
    old = _HEAD + textwrap.dedent(source)
    new = rewrite(old, schedule, function="kernel", cflags=" ".join(flags))
    expected = output_of(old, folder, *STRICT, *flags, compiler=compiler)
    assert expected, "the program must print its results"
    assert output_of(new, folder, *STRICT, *flags, compiler=compiler) == expected, new.decode()
    return new.decode()
