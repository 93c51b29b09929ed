"""What `borders` and `linearise` take and refuse, and the vectors that `lanes` then makes of a filter."""

import platform
import re

import pytest
from image_nests import CLAMPS, PRELUDE
from support import output_of, parse_nest, rewrite

from loopwright.errors import InputError
from loopwright.ir.refusal import Refusal
from loopwright.search.space import Space
from loopwright.transform.schedule import Schedule

ROW = """
void kernel(int w, int r, int channels, const uint8_t *in, uint8_t *out) {{
    for (int x = 0; x < w; x++)
        for (int c = 0; c < {count}; c++) {{
            int sum = 0;
            for (int dx = -r; dx <= r; dx++) {{ {clamp} sum += in[column * {count} + c]; }}
            out[x * {count} + c] = sum >> 2;
        }}
}}"""
NATIVE = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
BY_LANE = re.compile(r"for \(u = 0;|LW_LOAD")


def row(clamp=CLAMPS[0], count="3"):
    return PRELUDE + ROW.format(clamp=clamp.format(v="column", e="x + dx", n="w"), count=count)


def patched(source, schedule):
    return rewrite(source, schedule, function="kernel", cflags="-O2").decode()


@pytest.mark.parametrize("clamp", CLAMPS)
def test_the_interior_loads_whole_vectors_however_its_borders_are_written(clamp):
    assert BY_LANE.search(patched(row(clamp), "linearise(x,c); lanes(x,16)"))
    assert not BY_LANE.search(patched(row(clamp), "borders(x); linearise(x,c); lanes(x,16)"))


@pytest.mark.parametrize(
    ("count", "start"),
    [
        ("3", "borders(x)"),
        ("RGB", "specialise(RGB,x,3); borders(x)"),
        ("channels", "borders(x); specialise(channels,x,3)"),
    ],
)
def test_the_search_starts_from_the_interior_with_its_channels_joined(count, start):
    source = row(count=count)
    source = source.replace("for (int x =", "for (int y = 0; y < 9; y++) for (int x =")

    first = next(Space(parse_nest(source, cflags="-O2"), "default").seeds()["lanes"])

    assert str(first) == f"{start}; linearise(x,c); lanes(x,8); lanes(x.rest,4)"


@pytest.mark.parametrize(
    ("source", "schedule", "reason"),
    [
        (row("int {v} = {e} + r;"), "borders(x)", "nothing in it tests for the ends of its range"),
        (
            """void kernel(int w, int *a) {
                for (int x = 0; x < w; x++) {
                    int seen[3];
                    for (int c = 0; c < 3; c++) { seen[c] = a[3 * x + c]; a[3 * x + c] -= seen[0]; }
                }
            }""",
            "linearise(x,c)",
            "the iterations of c share a variable of x",
        ),
        (row(count="channels"), "linearise(x,c)", "c is not known to have 2 to 16 iterations"),
        (row(count="40"), "linearise(x,c)", "c is not known to have 2 to 16 iterations"),
        (row(), "linearise(c,dx)", "they are not perfectly nested"),
        (row(), "specialise(channels,x,3)", "have no size `channels`"),
        (row(count="RGB"), "specialise(RGB,x,4)", "`RGB` cannot be 4"),
        (row().replace("x++", "x += 2"), "linearise(x,c)", "count up by 1"),
        (row().replace("x++", "x += 2"), "borders(x)", "its step is not 1"),
    ],
    ids=range(9),
)
def test_a_refusal_gives_its_reason(source, schedule, reason):
    with pytest.raises((Refusal, InputError), match=reason):
        Schedule.parse(schedule).apply(parse_nest(source))


EVERY_PAIR = """
void kernel(int n, int t, const uint8_t *a, const uint8_t *b, {result} *out) {{
    for (int i = 0; i < n; i++) {{ int p = a[i], q = b[i]; out[i] = {value}; }}
}}
int main(void) {{
    static uint8_t a[65536], b[65536];
    static {result} out[65536];
    static const int thresholds[] = {{-70000, -1, 0, 100, 255, 256, 65636}};
    for (int i = 0; i < 65536; i++) a[i] = i, b[i] = i >> 8;
    for (int at = 0; at < 7; at++) {{
        unsigned sum = 0;
        kernel(65536, thresholds[at], a, b, out);
        for (int i = 0; i < 65536; i++) sum = sum * 31 + out[i];
        printf("%x\\n", sum);
    }}
}}"""


@pytest.mark.parametrize(
    ("value", "result", "bytes_of_a_lane"),
    [
        ("HIGH(p, q) - t", "uint8_t", 1),
        ("p > t ? 255 : q", "uint8_t", 2),
        ("(p * t + q) >> 8", "uint8_t", 2),
        ("(p * t + q) >> 9", "uint8_t", 4),
        ("clamp(abs(p - 2 * q) - (p - q) / 3, 0, 255)", "uint8_t", 2),
        ("(p - q) >> 3", "int16_t", 2),
        ("(p * q + 510) / 255", "uint16_t", 2),
        ("(p * q + 511) / 255", "uint16_t", 4),
    ],
)
def test_lanes_are_as_narrow_as_the_values_allow(value, result, bytes_of_a_lane, tmp_path):
    source = PRELUDE + EVERY_PAIR.format(value=value, result=result)

    new = patched(source, "lanes(i,16)")

    assert set(re.findall(r"typedef .*_v(\d+) ", new)) == {str(16 // bytes_of_a_lane)}
    assert output_of(new, tmp_path, "-O0") == output_of(source, tmp_path, "-O0")


PIXELS = """
typedef struct {{ {fields} }} Pixel;
void kernel(int n, Pixel *p) {{ for (int i = 0; i < n; i++) {{ {body} }} }}
int main(void) {{
    Pixel *p = calloc(32, sizeof *p);
    for (int i = 0; i < 32; i++) p[i].r = i, p[i].g = 2 * i + 1, p[i].b = 90 - i;
    kernel(32, p);
    for (int i = 0; i < 32; i++) printf("%d %d %d\\n", p[i].r, p[i].g, p[i].b);
}}"""
PLAIN, PADDED = "uint8_t r, g, b;", "uint8_t r, g __attribute__((aligned(2))), b;"


@pytest.mark.parametrize(
    ("fields", "body", "joined"),
    [
        (PLAIN, "p[i].b += p[i].r; p[i].g *= 3; p[i].r -= 2;", True),
        (PADDED, "p[i].b += p[i].r; p[i].g *= 3; p[i].r -= 2;", True),
        (PLAIN, "p[i].r += 9; p[i].g = p[i].r; p[i].b++;", False),
        (PLAIN, "p[i].r += 9; p[i].b++;", False),
    ],
    ids=["plain", "padded", "read after its store", "a gap"],
)
def test_stores_are_joined_only_where_they_fill_the_pixel_and_may_wait(fields, body, joined, tmp_path):
    source = PRELUDE + PIXELS.format(fields=fields, body=body)

    new = patched(source, "lanes(i,16)")

    assert ("LW_STORE" in new) == joined
    assert output_of(new, tmp_path, "-O0") == output_of(source, tmp_path, "-O0")


@pytest.mark.parametrize("element", ["uint8_t", "double"])
def test_idle_lanes_touch_nothing_beyond_either_end_of_a_page(element, tmp_path):
    """The sanitizers do not see into a masked move, but the pages around these arrays cannot be touched."""
    source = f"""
    #include <sys/mman.h>
    #include <unistd.h>
    typedef {element} T;
    void kernel(int n, const uint8_t *keep, const T *restrict in, T *restrict out) {{
        for (int i = 0; i < n; i++) if (keep[i]) out[i - 5] = in[i - 5] + 1;
    }}
    static T *fenced(long page) {{
        char *pages = mmap(0, 3 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        mprotect(pages + page, page, PROT_READ | PROT_WRITE);
        return (T *)(pages + page);
    }}
    int main(void) {{
        long page = sysconf(_SC_PAGESIZE), n = page / sizeof(T), sum = 0;
        T *in = fenced(page), *out = fenced(page);
        uint8_t *keep = calloc(n + 64, 1);
        for (int i = 0; i < n; i++) in[i] = i % 99, keep[i + 5] = i % 7 != 3;
        kernel(n + 64, keep, in, out);
        for (int i = 0; i < n; i++) sum += i * (long)out[i];
        printf("%ld\\n", sum);
    }}"""
    new = rewrite(PRELUDE + source, "lanes(i,64)", function="kernel", cflags=NATIVE).decode()

    assert output_of(new, tmp_path, NATIVE, "-O0") == output_of(PRELUDE + source, tmp_path, "-O0")
