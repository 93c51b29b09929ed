"""A patch builds with the user's flags, suits the user's types, and needs little more stack."""

import subprocess

import pytest
from support import CASES, find, output_of, request, rewrite

from loopwright.errors import InputError
from loopwright.ir import tree
from loopwright.sandbox import Runner
from loopwright.tuning.build_check import BuildCheck
from loopwright.tuning.jobs.tune import tune
from loopwright.tuning.observer import Observer
from loopwright.tuning.variants import variants

BLOCKED = "vectorize(j,8); pack(b,i); jam(i,2)"
STRICT = "-O2 -Wall -Wextra -Wconversion -Wsign-conversion -Wshadow -Wvla -Wcast-qual -Wcast-align -pedantic"
# The original has no frame to speak of, and an array for each of 64 columns needs one.
SMALL_FRAME = "-O2 -Werror=frame-larger-than=300"
COLUMNS = """
    void kernel(int n, const double a[restrict][1500], double *restrict out) {
        for (int c = 0; c < n; c++) {
            double s = 0;
            for (int r = 0; r < n; r++) s += a[r][c];
            out[c] = s;
        }
    }"""


def case(name):
    return (CASES / "patches" / f"{name}.c").read_bytes()


def errors(text, folder, command):
    (folder / "patched.c").write_bytes(text)
    arguments = [*command.split(), "-c", "patched.c"]
    built = subprocess.run(arguments, cwd=folder, capture_output=True, text=True, check=False)
    return built.stderr if built.returncode else None


def test_arrays_of_an_overaligned_type_are_declared_without_its_alignment(tmp_path):
    source = case("aligned_element_typedef")

    new = rewrite(source, f"replace(k); {BLOCKED}", function="kernel")

    assert output_of(new, tmp_path, compiler=["gcc"]) == output_of(source, tmp_path, compiler=["gcc"])


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize(
    "packing", [b"struct __attribute__((packed)) record", b"#pragma pack(1)\nstruct record"]
)
def test_vectors_assume_no_alignment_of_a_member(tmp_path, packing, compiler):
    source = case("packed_member_vector").replace(b"struct __attribute__((packed)) record", packing)

    new = rewrite(
        source, "replace(k); vectorize(j,8)", function="kernel", cc=compiler, cflags="-Wall -Werror"
    )

    assert b"vector_size" in new
    assert output_of(new, tmp_path) == ""


def test_vectors_assume_no_alignment_that_a_typedef_takes_away(tmp_path):
    source = """
        typedef double loose __attribute__((aligned(1)));
        void kernel(int n, loose *a) {
            for (int i = 0; i < n; i++)
                for (int t = 0; t < 9; t++) a[i] += a[i] * 2;
        }"""

    new = rewrite(source, "vectorize(i,2)")

    assert b"*(double_x2_unaligned *)&a[i]" in new
    assert errors(new, tmp_path, "gcc -Wall -Wcast-align=strict -Werror") is None


@pytest.mark.parametrize("schedule", ["strip(c,1024); sink(c)", "strip(c,128); sink(c); parallel(c.outer)"])
def test_expanded_scalars_fit_a_thread_with_the_smallest_stack(tmp_path, schedule):
    source, flags = case("small_thread_stack"), ["-pthread", "-O1"]

    new = rewrite(source, schedule, function="kernel", cflags="-O1 -Werror=stack-usage=4500")

    expected = output_of(source, tmp_path, *flags, compiler=["gcc"])
    assert output_of(new, tmp_path, *flags, compiler=["gcc"]) == expected
    roomy = new.replace(b"16384", b"1 << 20")
    assert output_of(roomy, tmp_path, *flags, "-fopenmp") == expected


def test_the_original_runs_and_nothing_leaks_where_only_some_buffers_are_granted(tmp_path):
    source = case("small_thread_stack").replace(b"16384", b"1 << 20").replace(b"N 1500", b"N 50")
    counting = b"""
        #include <stdlib.h>
        static int asked, held;
        static void *granting(size_t size) { return ++asked == 3 ? 0 : (held++, malloc(size)); }
        static void releasing(void *block) { held -= !!block; free(block); }
        __attribute__((destructor)) static void check(void) { if (held || asked < 3) abort(); }
    """

    new = rewrite(source, "strip(c,1024); sink(c)", function="kernel")

    failing = counting + new.replace(b"__builtin_malloc", b"granting").replace(
        b"__builtin_free", b"releasing"
    )
    assert output_of(failing, tmp_path, "-pthread") == output_of(source, tmp_path, "-pthread")


def test_large_copies_are_refused_where_nothing_can_be_allocated():
    with pytest.raises(InputError, match="more than 4 KiB of stack, and memory cannot be allocated here"):
        rewrite(COLUMNS, "strip(c,1024); sink(c)", cflags="-ffreestanding")


def is_barred(source, **options):
    return any(a.barrier for f in find(source, **options) if f.nest for a in tree.accesses(f.nest.body))


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_a_type_generic_call_is_as_pure_as_the_function_that_it_names(compiler):
    source = case("tgmath_frexp")

    assert is_barred(source, function="kernel", cc=compiler)
    assert not is_barred(
        source.replace(b"frexp(x[r][c], &e)", b"sqrt(x[r][c])"), function="kernel", cc=compiler
    )


@pytest.mark.parametrize(
    ("declaration", "call"),
    [
        ("int parity(int);", "parity(i)"),
        ("void round(int);", "round(i)"),
        ("double nan(const char *);", "nan(s)"),
    ],
)
def test_a_function_is_not_pure_for_its_name_alone(declaration, call):
    assert is_barred(f"{declaration} void f(char *s) {{ for (int i = 0; i < 9; i++) {call}; }}")


@pytest.mark.parametrize("command", ["gcc -std=c89", "clang", "g++ -x c++", "clang++ -x c++"])
def test_a_patch_is_clean_under_strict_flags_and_in_other_dialects(tmp_path, command):
    source = case("werror_flags_ignored")
    assert errors(source, tmp_path, f"{command} {STRICT} -Werror") is None

    new = rewrite(source, f"strip(i,64); {BLOCKED.replace('b,i', 'b,i.outer')}", function="kernel")

    assert b"vector_size" in new
    assert errors(new, tmp_path, f"{command} {STRICT} -Werror") is None


def test_static_mode_gives_a_patch_that_builds_with_strict_flags(tmp_path):
    asked = request(
        case("werror_flags_ignored"), function="kernel", mode="static", cflags=f"{STRICT} -Werror"
    )

    result = tune(asked, Runner(), Observer())

    assert result.patch
    assert errors(result.rewritten, tmp_path, f"cc {STRICT} -Werror") is None


def test_apply_refuses_code_that_the_users_flags_reject():
    with pytest.raises(InputError, match=r"with your flags, the compiler rejects .*frame size") as error:
        rewrite(COLUMNS, "strip(c,128); sink(c)", cflags=SMALL_FRAME)

    assert error.value.line == 3


def test_warnings_that_stop_the_original_too_do_not_stop_a_patch():
    assert b"c_tile" in rewrite(COLUMNS, "strip(c,128)", cflags="-Werror -Wmissing-prototypes")


def test_variants_leaves_out_what_the_users_flags_reject(tmp_path):
    flags = "-O0 -Werror=frame-larger-than=100"

    written = [each.text for each in variants(request(COLUMNS, cflags=flags), Runner(), 3)]

    assert len(written) == 3
    assert not any(errors(text, tmp_path, f"cc {flags}") for text in written)


@pytest.mark.parametrize("mode", ["static", "dynamic"])
def test_tune_writes_nothing_that_the_users_flags_reject(tmp_path, mode):
    # Nearly every rewrite has one of these words.
    source = "#pragma GCC poison if typedef const\n" + COLUMNS.replace("const ", "")

    result = tune(request(source, mode=mode, budget=3, top_k=2), Runner(), Observer())

    assert errors(result.rewritten, tmp_path, "cc") is None


def test_static_mode_falls_back_on_another_variant_where_the_best_is_rejected(monkeypatch):
    compiled = []

    def rejecting_the_first(check, compiler, text):
        compiled.extend([text] * (text != asked.source))
        return "a warning" if text in compiled[:1] else None

    monkeypatch.setattr(BuildCheck, "_run", rejecting_the_first)
    asked = request(case("werror_flags_ignored"), function="kernel", mode="static", threshold=1.0)

    result = tune(asked, Runner(), Observer())

    assert result.rewritten in compiled
    assert result.rewritten != compiled[0]
