"""Arrays that stay on the device between ported functions, and the folders' CMake libraries."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
from gpu_runs import EMULATE, LINE, WARNINGS, shaped
from kernels_of import binding_of

from loopwright.backends.c.patch import apply_rewrites
from loopwright.backends.gpu.block import Shape
from loopwright.backends.host.call import call_site
from loopwright.backends.host.host_access import host_accesses
from loopwright.frontend.source.tokens import Source
from loopwright.measure.platforms.cuda import CUDA
from loopwright.sandbox import Runner

HEADING = "void f(int n, unsigned *a, unsigned *b, unsigned *c)"
# The first five leave their arrays on the device. None reaches beyond 3 * n + 2 elements.
BODIES = [
    f"{LINE} a[i] = 3 * b[i] + c[i + 1];",
    f"{LINE} {{ a[2 * i + 1] += b[i]; c[i] ^= i; }}",
    f"{LINE} for (int j = 0; j < 2; j++) a[3 * i + j] = b[i] + j;",
    (
        "for (int t = 0; t < 2; t++) { for (int i = 1; i < n; i++) a[i] = b[i - 1] + b[i + 1];"
        " for (int i = 1; i < n; i++) b[i] = a[i] + c[i]; }"
    ),
    f"{LINE} a[i] = n + i;",
    f"b[0] += a[1]; {LINE} a[i] += b[i]; c[0] = a[0];",
    f"{LINE} a[i] += b[i] + *c;",
    f"{LINE} if (b[i] & 1) a[i] += c[i];",
]
# Each thread makes random calls on a pool of its own, and the original's on a copy. Arrays often overlap each
# other, which leaves a call to the original, and the ends of what has begun.
WALK = """
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "lw_data.h"
enum { PART = 128, SIZE = 4 * PART };
static void *walk(void *seed) {
    unsigned pool[SIZE], right[SIZE];
#define BELOW(count) (rand_r(seed) % (count))
    for (int at = 0; at < SIZE; at++) pool[at] = right[at] = rand_r(seed);
    for (int turn = 0; turn < TURNS; turn++) {
        int low = BELOW(SIZE), count = BELOW(SIZE - low + 1), n = BELOW(3) ? BELOW(40) : BELOW(2);
        int which = BELOW(sizeof ported / sizeof *ported), at[3];
        for (int each = 0; each < 3; each++) at[each] = BELOW(5) ? PART * BELOW(4) : BELOW(3 * PART);
        switch (BELOW(16)) {
        case 0: DATA(data_begin)(pool + low, 4 * count); break;
        case 1: DATA(data_begin)(pool, sizeof pool); break;
        case 2: DATA(data_begin)(pool + at[0], 4 * (BELOW(2) ? n : PART)); break;
        case 3: DATA(host_write)(pool + low, 4); pool[low] += 5, right[low] += 5; break;
        case 4: DATA(data_end)(pool + low, 4 * count); /* fall through */
        case 5: DATA(host_read)(pool + low, 4 * count);
            if (memcmp(pool + low, right + low, 4 * count)) exit(printf("wrong at turn %d", turn));
            break;
        default:
            which = BELOW(3) ? which % 5 : which;
            ported[which](n, pool + at[0], pool + at[1], pool + at[2]);
            original[which](n, right + at[0], right + at[1], right + at[2]);
        }
    }
    DATA(data_end)(pool, sizeof pool);
    return memcmp(pool, right, sizeof pool) ? seed : NULL;
}
static int walks(void) {
    pthread_t threads[2];
    unsigned seeds[3] = {1, 2, 3};
    void *wrong[3] = {walk(seeds + 2)};
    for (int at = 0; at < 2; at++) pthread_create(threads + at, NULL, walk, seeds + at);
    for (int at = 0; at < 2; at++) pthread_join(threads[at], wrong + 1 + at);
    return printf("%d", !wrong[0] && !wrong[1] && !wrong[2]) < 0;
}
/* It breaks the rules, so as to see that nothing moves. */
static int peek(void) {
    unsigned a[4] = {0}, b[4] = {1, 1, 1, 1}, c[5] = {0};
    printf("%d", DATA(data_begin)(a, sizeof a) + DATA(data_begin)(b, sizeof b));
    printf("%d%d ", DATA(data_begin)(a + 1, 4), DATA(data_begin)(c, 0));
    ported[0](4, a, b, c);
    printf("%u ", a[0]);
    a[0] = b[0] = 100;
    ported[0](4, b, a, c);
    DATA(data_discard)(a, sizeof a), DATA(data_end)(b, sizeof b);
    return printf("%u %u", a[0], b[0]) < 0;
}
static int failing(void) {
    unsigned a[4] = {0}, b[4] = {1, 1, 1, 1}, c[5] = {0};
    DATA(data_begin)(a, sizeof a), DATA(data_begin)(b, sizeof b);
    for (int call = 0; call < 3; call++) ported[0](4, call ? b : a, call ? a : b, c);
    DATA(data_end)(a, sizeof a), DATA(data_end)(b, sizeof b);
    return printf("%u %u", a[0], b[0]) < 0;
}
int main(int count, char **words) { return count < 2 ? walks() : *words[1] == 'p' ? peek() : failing(); }
"""
BREAKING = """
#include <stdlib.h>
#define ARGUMENTS(T) T(void *) a, T(void *) b, T(int) c, T(void *) d, T(void *) e, T(void *) f, T(int) g, \\
    T(void *) h, T(void *) i
#define TYPED(type) type
#define BARE(type)
int __real_clEnqueueNDRangeKernel(ARGUMENTS(TYPED));
int __wrap_clEnqueueNDRangeKernel(ARGUMENTS(TYPED)) {
    static int calls;
    if (getenv("FAILING") && ++calls == atoi(getenv("FAILING"))) return -5;
    return __real_clEnqueueNDRangeKernel(ARGUMENTS(BARE));
}
"""


def built(language, folder, turns=3000):
    """Each function is ported by itself, and linked with its own copy of the run-time library."""
    prefix, originals = f"lw_{language}", []
    for at, body in enumerate(BODIES):
        text = f"{HEADING.replace(' f(', f' f{at}(')} {{\n{body}\n}}\n"
        binding = binding_of(text, f"port{at}")
        shape = Shape((2, 1), (4, 1), True, run=4) if at % 2 == 0 and at != 2 else Shape((4, 1))
        files = dict(shaped(language, binding.kernel, f"port{at}", shape).files)
        pauses = [edit for each in host_accesses([binding], []) for edit in each.pause(prefix, False)]
        ported = apply_rewrites(Source(text.encode(), "f.c"), [call_site(binding, False, prefix)], pauses)
        files[f"f{at}.c"] = ported.decode()
        files[f"port{at}_source.h"] = json.dumps(files.get(f"port{at}.cl"))
        for name, own in files.items():
            (folder / name).write_text(own)
        originals.append(text.replace(f" f{at}(", f" g{at}(") + text.partition(" {")[0] + ";\n")
    tables = [
        HEADING.replace(" f(", f" (*{table}[])(") + " = {" + ", ".join(names) + "};"
        for table, letter in (("ported", "f"), ("original", "g"))
        for names in [(f"{letter}{at}" for at in range(len(BODIES)))]
    ]
    macros = [f"#define DATA(name) {prefix}_##name", f"#define TURNS {turns}"]
    (folder / "walk.c").write_text("\n".join([*macros, *originals, *tables, WALK]))
    (folder / "breaking.c").write_text(BREAKING)
    if language == "opencl":
        linked = "lw_opencl.c lw_opencl.c port*.c breaking.c -Wl,--wrap=clEnqueueNDRangeKernel -lOpenCL"
        command = f"cc walk.c f*.c {linked} -o walk"
    else:
        gpu = CUDA(Runner(), 1).timed
        compiler = " ".join(["nvcc", "-arch=native"] if gpu else [*EMULATE, *WARNINGS])
        (folder / "others.cu").write_text("".join(f'#include "port{n}.cu"\n' for n in range(1, len(BODIES))))
        command = (
            f"{compiler} -c port0.cu others.cu && cc -c walk.c f*.c && {compiler.split()[0]} *.o -o walk"
        )
    subprocess.run(["sh", "-c", command], cwd=folder, check=True)
    return folder


def walked(folder, *words, **settings):
    settings = {"POCL_CACHE_DIR": str(folder / "cache"), "LOOPWRIGHT_OPENCL_COPY": "1", **settings}
    return subprocess.run(
        ["./walk", *words], cwd=folder, env=os.environ | settings, capture_output=True, text=True, check=False
    )


@pytest.fixture(scope="module")
def opencl(tmp_path_factory):
    return built("opencl", tmp_path_factory.mktemp("opencl"))


@pytest.fixture(scope="module")
def cuda(tmp_path_factory):
    return built("cuda", tmp_path_factory.mktemp("cuda"))


@pytest.mark.parametrize(("language", "copy"), [("cuda", "1"), ("opencl", "1"), ("opencl", "0")])
def test_random_calls_between_begin_and_end_give_the_originals_results(language, copy, request):
    done = walked(request.getfixturevalue(language), LOOPWRIGHT_OPENCL_COPY=copy)

    assert (done.stdout, done.stderr) == ("1", "")


@pytest.mark.parametrize("language", ["cuda", "opencl"])
def test_nothing_moves_between_calls_and_a_discarded_array_never_returns(language, request):
    assert walked(request.getfixturevalue(language), "peek").stdout == "011 0 100 9"


@pytest.mark.parametrize("launch", ["1", "2"])
def test_after_a_failure_the_original_runs_on_the_latest_values(opencl, launch):
    done = walked(opencl, "fail", FAILING=launch)

    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (0, "3 9", 1)


def test_a_failure_that_may_have_spoiled_the_only_copy_stops_the_program(opencl):
    done = walked(opencl, "fail", FAILING="3")

    assert (done.returncode, done.stdout) == (-signal.SIGABRT, "")
    assert "had the only copy of the array" in done.stderr


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (f"float s = sqrtf(n); int m = sizeof a[0] + in->n; {LINE} a[i] = s * m;", None),
        ("for (int i = 0; i < in->n; i++) a[i] = in->values[i];", None),
        (f"#pragma scop\n{LINE} a[i] *= 2;", None),
        (f"{LINE} a[i] *= 2; a[0] = 1;", "it uses an array outside its kernels"),
        (f"float x = p->x; {LINE} a[i] *= x;", "it uses an array outside its kernels"),
        (f"{LINE} a[i] *= 2; other(a);", "it calls a function outside its kernels"),
        (f"{LINE} a[i] *= p->x;", "it reads `p[0].x` on the host"),
        ("for (int i = 0; i < counts[2]; i++) a[i] *= 2;", "it reads `counts[2]` on the host"),
        ("for (int i = 0; i < COUNT; i++) a[i] *= 2;", "it reads `COUNT` on the host"),
        ("for (int i = 0; i < TWICE; i++) a[i] *= 2;", None),
        (f"{LINE} for (int j = 0; j < n; j++) rows[i][j] = 1;", "it gathers an array on the host"),
        (f"{LINE} a[i] *= 2;\n#ifdef DEBUG\nother(a);\n#endif", "it differs between builds"),
    ],
)
def test_a_function_that_uses_arrays_on_the_host_is_known(body, reason):
    types = "#include <math.h>\nstruct image { int n; float *values; };\nstruct point { float x, y; };"
    macros = "#define COUNT counts[1]\n#define TWICE (in->n * 2)"
    heading = "int n, float *restrict a, struct image *in, struct point *p, const int *counts, float **rows"
    binding = binding_of(f"{types}\n{macros}\nvoid other(float *);\nvoid f({heading}) {{\n{body}\n}}")

    assert [each.reason for each in host_accesses([binding], [])] == ([reason] if reason else [])


FIRST = """
#include "sizes.h"
void scale(int n, float *a) { for (int i = 0; i < n; i++) a[i] = a[i] * 1.1f + 0.3f; }
const char *name(void) { return NAME; }
"""
SECOND = """
#include <math.h>
void roots(int n, const float *a, float *b) {
    for (int i = 0; i < n; i++) b[i] = sqrtf(a[i]);
    b[0] = a[1];
    for (int i = 0; i < n; i++) b[i] = fabsf(b[i]);
}
"""
PROJECT = """
cmake_minimum_required(VERSION 3.18)
project(demo C)
add_subdirectory(one)
add_subdirectory("the other")
add_executable(demo main.c)
target_link_libraries(demo PRIVATE first_{0} second_{0})
"""
MAIN = """
#include <math.h>
#include <stdio.h>
#include "lw_data.h"
#include "scale_{0}_on_device.h"
void scale(int, float *), roots(int, const float *, float *);
const char *name(void);
int main(void) {{
    static float a[999], b[999];
    volatile float product = 0.3f * 1.1f;
    lw_{0}_data_begin(a, sizeof a);
    scale(999, a), scale(999, a), roots(999, a, b);
    lw_{0}_data_end(a, sizeof a);
    printf("%s %d %d", name(), b[0] == product + 0.3f, b[998] == sqrtf(product + 0.3f));
}}
"""


@pytest.mark.skipif(not shutil.which("cmake"), reason="there is no CMake")
@pytest.mark.parametrize("platform", ["opencl", "cuda"])
def test_a_cmake_project_links_two_folders_that_share_an_array(platform, tmp_path):
    if platform == "cuda" and not shutil.which("nvcc"):
        pytest.skip("there is no nvcc")
    for name in ("include", "empty"):
        (tmp_path / name).mkdir()
    files = {"first.c": FIRST, "second.c": SECOND, "include/sizes.h": "#define SIZE 3\n"}
    files |= {"CMakeLists.txt": PROJECT.format(platform), "main.c": MAIN.format(platform)}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    flags = (
        "-O2 -Wall -Wextra -Wnested-externs -Wredundant-decls -Werror -Iempty -Iinclude '-DNAME=\"a; $b\"'"
    )
    settings = os.environ | {"POCL_CACHE_DIR": str(tmp_path / "cache"), "LOOPWRIGHT_OPENCL_COPY": "1"}

    def run(*command):
        done = subprocess.run(
            command, cwd=tmp_path, env=settings, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    for source, out in (("first.c", "one"), ("second.c", "the other")):
        options = ["--to", platform, "--cflags", flags, "--arg", "n=999", "--budget", "1", "--out", out]
        run(sys.executable, "-m", "loopwright", "port", source, *options)
    run("cmake", "-B", "build", "-DLOOPWRIGHT_CUDA_ARCH=")
    run("cmake", "--build", "build")
    done = run("build/demo")

    assert done.stdout == "a; $b 1 1"
    assert not done.stderr or (platform == "cuda" and not CUDA(Runner(), 1).timed)
    assert "`roots` cannot leave arrays on the device" in (tmp_path / "the other" / "README.md").read_text()
    assert "cannot leave" not in (tmp_path / "one" / "README.md").read_text()
