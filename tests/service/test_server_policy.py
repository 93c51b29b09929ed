import pytest

from loopwright.errors import InputError
from loopwright.service.access.policy import admit_options, check_names
from loopwright.tuning.request import Options


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "-O3 -march=native",
        "-include config.h -imacros a/b.h -iquote . -isystem vendor -idirafter last",
        "-Ofast -mavx2 -mfma -mno-avx512f -std=gnu11 -fno-math-errno -ffp-contract=off",
        "-O2 -Wall -Wno-unused -Werror=vla -g -DN=100 -D 'MAX(a,b)=((a)>(b)?(a):(b))' -UX -Iinclude -I .",
    ],
)
def test_ordinary_flags_are_allowed(flags):
    assert admit_options(Options(cflags=flags)).cflags == flags


@pytest.mark.parametrize(
    "flags",
    [
        "-Wl,-x",
        "-Wp,-MD,x",
        "-B.",
        "@more",
        "-o x",
        "-mllvm",
        "-specs=x",
        "-I/",
        "-I ..",
        "-I",
        "-include /x.h",
        "-isystem ../up",
        "-imacros",
        "-include-pch x",
        "-D",
        "x.c",
        "'",
    ],
)
def test_flags_that_name_files_or_reach_other_programs_are_refused(flags):
    with pytest.raises(InputError):
        admit_options(Options(cflags=flags))


@pytest.mark.parametrize("define", ["", "-x", "A=1\n#error", "1=2"])
def test_a_define_is_a_name_and_one_line(define):
    with pytest.raises(InputError, match="NAME=VALUE"):
        admit_options(Options(defines=(define,)))


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (["./k.c"], "clashes"),
        (["k.c/x.h"], "clashes"),
        (["a/x.h", "a"], "names a folder"),
        (["a/"], "names a folder"),
        (["."], "names a folder"),
        ([""], "not a plain"),
        (["./-x.h"], "not a plain"),
        (["a\0.h"], "not a plain"),
        (["\udce9.h"], "not a plain"),
        (["é" * 200], "longer than"),
        ([f"{number}.h" for number in range(1001)], "at most 1000 files"),
    ],
)
def test_file_names_must_make_a_tree(files, cause):
    with pytest.raises(InputError, match=cause):
        check_names("k.c", files)
