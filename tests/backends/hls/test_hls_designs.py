"""Every plan for high-level synthesis computes what its kernel does, and claims only what is true."""

import re
from dataclasses import replace

import pytest
from kernels_of import APPLICATIONS, kernel_of
from plain_platform import plain_c
from support import output_of

from loopwright.backends.hls import copies
from loopwright.backends.hls.designs import design, designs, plans

HEAD = "int counts[16];\nvoid f(int n, int m, int *restrict a, int *restrict b, float *restrict x) {\n"
GRID = "for (int i = 0; i < n; i++) for (int j = 0; j < m; j++)"
FORMS = [
    # Windows that are written, that move backward or in strides, and that reach outside their arrays.
    f"{GRID} for (int c = 0; c < m; c++) b[i * m + c] += a[i * m + j] * a[j * m + c];",
    (
        "for (int i = n - 1; i > 0; i--) for (int j = 1; j < m; j++) b[i * m + j] = a[i * m + j]"
        " - a[i * m + j - 1] + a[(i - 1) * m + j] * a[(i - 1) * m + j - 1];"
    ),
    (
        "for (int i = 0; i < n; i += 2) for (int j = 0; j < m; j++) for (int u = 0; u < 5; u++)"
        " b[i * m + j] += a[(i + u) * m + j] * (u + 1);"
    ),
    (
        f"{GRID} b[i * m + j] = i > 0 && i < n - 1 ? a[(i - 1) * m + j] + a[i * m + j] * a[(i + 1) * m + j]"
        " + a[i * m + j] - a[(i + 1) * m + j] : 0;"
    ),
    "for (int i = 0; i < n; i++) for (int j = 0; j <= i; j++) x[i - 2] += x[j - 2] * 0.25f;",
    f"{GRID} counts[(a[i * m + j] & 7) + 3]++;",
    f"{GRID} {{ int v = a[j] & 63, s = 0; while (v) {{ v >>= 1; s += a[i]; }} b[i] += s; }}",
]
DRIVER = """
#include <stdio.h>
#include <string.h>
/* Exactly the elements that may be touched, so that the sanitizer sees any other. */
#define MAKE(type, name, low, count) \\
    type *name##_block = malloc(sizeof(type) * (count)), *name = name##_block - (low); \\
    for (long at = 0; at < (count); at++) name##_block[at] = (type)((at * 37 + 11) % 101)
static unsigned hashed(unsigned hash, void *block, size_t bytes) {
    for (size_t at = 0; at < bytes; at++) hash = hash * 31 + ((unsigned char *)block)[at];
    free(block);
    return hash;
}
"""


def sized(kernel, *values):
    integers = [symbol for symbol in kernel.scalars if symbol.type.kind == "int"]
    return {symbol: values[at % len(values)] for at, symbol in enumerate(integers)}


def call(kernel, name, sizes):
    """Prints the status and a hash of the arrays."""
    lines, hashing = [], "0"
    for array in kernel.arrays:
        low, count = array.low.evaluate(sizes), (array.high - array.low + 1).evaluate(sizes)
        lines.append(f"MAKE({array.element.name}, {array.name}, {low}, {count});")
        hashing = f"hashed({hashing}, {array.name}_block, {count * array.element.size})"
    passed = [*(str(sizes.get(symbol, 2)) for symbol in kernel.scalars), *(a.name for a in kernel.arrays)]
    lines += [f"int lw_status = {name}({', '.join(passed)});", f'printf("%d %x\\n", lw_status, {hashing});']
    return f"{{ {' '.join(lines)} }}"


def compare(kernels, folder, tuned=(14, 12, 13), others=((3, 5, 4), (9, 7, 3), (11, 40, 6))):
    """Gives the plans that differ in more than pragmas, and the status of each call."""
    texts, calls, cases, compared = [], [], [], []
    for number, kernel in enumerate(kernels):
        bodies = {}
        for priced in plans(kernel, sized(kernel, *tuned)):
            code = re.sub(r"(?m)^ *#.*\n", "", design(priced).files[f"{kernel.name}_top.c"])
            bodies.setdefault(code, priced)
        names = [f"plain{number}", *(f"design{number}_{at}" for at in range(len(bodies)))]
        texts.append(plain_c(replace(kernel, name=names[0])))
        for name, priced in zip(names[1:], bodies.values(), strict=True):
            files = design(
                replace(priced, plan=replace(priced.plan, kernel=replace(kernel, name=name)))
            ).files
            texts += [files[f"{name}_top.c"], files[f"{name}.c"]]
        compared += [priced.plan for priced in bodies.values()]
        for sizes in (sized(kernel, *values) for values in (tuned, *others)):
            if all(fact.evaluate(sizes) >= 0 for fact in kernel.facts):
                calls += [call(kernel, name, sizes) for name in names]
                cases.append((number, sizes, [priced.plan.schedule for priced in bodies.values()]))
    source = "\n".join([*texts, DRIVER, "int main(void) {", *calls, "}"])
    flags = "-O0", "-std=gnu11", "-fwrapv", "-Wall", "-Wextra", "-Werror", "-Wno-unused-parameter"
    lines, statuses = iter(output_of(source, folder, *flags).splitlines()), []
    for number, sizes, schedules in cases:
        expected = next(lines)
        for schedule, line in zip(schedules, lines, strict=False):
            assert line == expected or line.startswith("1 "), (number, schedule, list(sizes.values()))
            statuses.append(int(line[0]))
    return compared, statuses


def test_every_plan_agrees_with_its_kernel_or_declines(tmp_path, monkeypatch):
    monkeypatch.setattr(copies, "_LEAST_CAPACITY", 1)  # so that rings wrap around at these sizes
    sources = [*sorted(APPLICATIONS.glob("*.c")), *(f"{HEAD}{form}\n}}" for form in FORMS)]

    compared, statuses = compare(list(map(kernel_of, sources)), tmp_path)

    kinds = {(bool(c.loop), c.ring, c.written) for plan in compared for c in plan.copies}
    assert kinds >= {(False, False, False), (False, False, True), (True, False, True), (True, True, False)}
    assert 0 < statuses.count(1) < statuses.count(0) / 3


def top_of(body, schedule):
    kernel = kernel_of(f"{HEAD}{body}\n}}")
    found = {each.plan.schedule: each for each in plans(kernel, sized(kernel, 100))}
    return design(found[schedule]).files["kernel_port_top.c"]


@pytest.mark.parametrize(
    ("statement", "claimed"),
    [
        ("a[i * m + j] += i;", True),
        ("a[j + 1] = a[j] + i;", False),
        ("a[0] += b[j];", False),
        ("{ int own[2] = {i, j}; own[b[j] & 1]++; x[j] = own[0]; }", False),
    ],
)
def test_only_what_a_loop_does_not_carry_is_said_to_be_independent(statement, claimed):
    kernel = kernel_of(f"{HEAD}{GRID} {statement}\n}}")

    texts = [design(each).files["kernel_port_top.c"] for each in plans(kernel, sized(kernel, 100))][1:]

    assert texts
    assert all(("dependent=false" in text) == ("loop_flatten off" in text) == claimed for text in texts)


def test_pragmas_follow_the_accesses():
    body = f"{GRID} b[i * m + j] = a[j] + a[j + 1] + a[j + 2];"

    text = top_of(body, "pipeline(j); unroll(j,4); buffer(a)")

    assert "interface mode=m_axi port=a offset=slave bundle=gmem0 depth=102" in text
    assert "array_partition variable=lw_a_0 type=cyclic factor=4" in text
    assert re.search(r"j_loop:\n.*\n.*unroll factor=4\n.*\n.*\n.*\n.*loop_tripcount min=100 max=100", text)
    assert "malloc" not in text


@pytest.mark.parametrize("name", ["convolve", "sobel", "dot", "threshold"])
def test_the_first_design_fits_and_is_modelled_at_an_iteration_a_cycle(name):
    kernel = kernel_of(APPLICATIONS / f"{name}.c")

    first, *others = (each.settings.estimate for each in designs(kernel, sized(kernel, 200)))

    assert first.share <= 1
    assert set(first.intervals.values()) == {1}
    assert all(
        other.share > 1 or (other.cycles > first.cycles and other.share <= first.share) for other in others
    )


def test_a_floating_point_sum_keeps_its_order_and_waits_for_its_adder():
    kernel = kernel_of(APPLICATIONS / "multiply.c")

    first = next(designs(kernel, sized(kernel, 100)))

    assert first.settings.estimate.intervals["k"] > 1
    assert "unroll" not in first.schedule
