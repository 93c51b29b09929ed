"""Random loops with conditions, calls, narrow integers, loaded bounds and scratch arrays.

Each is free of undefined behaviour, but only because of its conditions: a lane that ran an arm which it does
not take would divide by zero, overflow, or read beyond an array.
"""

PRELUDE = """
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#define GAIN 0.75f
#define LOW(a, b) ((a) < (b) ? (a) : (b))
typedef struct { float x; int tag; unsigned char part[4]; } Cell;
static const short table[8] = {3, -1, 4, -1, 5, -9, 2, 6};
static __inline__ int clamp(int v, int low, int high) { if (v < low) return low; return v > high ? high : v; }
static __inline__ int bits(unsigned v) { int n = 0; while (v) { v &= v - 1; n++; } return n; }
static __inline__ float smooth(Cell *c, float v) { c->x = c->x * 0.5f + v; return c->x; }
static __inline__ int first_over(const int *p, int n, int v) {
    for (int k = 0; k < n; k++) if (p[k] > v) return k;
    return -1;
}
"""
SIGNATURE = """(int n, int m, const int *restrict p, const float *restrict f,
    const unsigned char *restrict bytes, const double *restrict d, const int *restrict half,
    const int *restrict grid, int *restrict q, float *restrict g, unsigned char *restrict out,
    Cell *restrict cells, short *restrict rows)"""
# Each array has just the elements that the loops may touch. `half` has one for each `i` below `n / 2`.
DRIVER = """
static unsigned state;
static void *noise(size_t count, size_t size, char kind) {
    unsigned char *made = malloc(count * size + !count);
    for (size_t at = 0; at < count; at++) {
        int number = (int)((state = state * 1664525u + 1013904223u) >> 24) - 100;
        Cell cell = {(float)number / 8, number % 5, {1, 2, (unsigned char)number, 4}};
        float single = (float)number / 16;
        double wide = number * 1e8;
        void *value = kind == 'c' ? (void *)&cell : kind == 'f' ? (void *)&single : (void *)&number;
        memcpy(made + at * size, kind == 'd' ? &wide : value, size);
    }
    return made;
}
static unsigned hash(unsigned sum, const void *start, size_t size) {
    for (size_t at = 0; at < size; at++) sum = sum * 31 + ((const unsigned char *)start)[at];
    return sum;
}
int main(void) {
    static const int shapes[][2] = {{0, 3}, {3, 2}, {16, 1}, {37, 5}, {70, 9}, {133, 4}};
    for (size_t at = 0; at < sizeof kernels / sizeof *kernels; at++) {
        printf("%d:", (int)at);
        for (size_t shape = 0; shape < sizeof shapes / sizeof *shapes; shape++) {
            size_t n = shapes[shape][0], m = shapes[shape][1];
            state = 7;
            int *p = noise(n, 4, 'i'), *half = noise(n / 2, 4, 'i'), *grid = noise(n * m, 4, 'i');
            int *q = noise(n, 4, 'i');
            float *f = noise(n, 4, 'f'), *g = noise(n, 4, 'f');
            unsigned char *bytes = noise(3 * n, 1, 'i'), *out = noise(3 * n, 1, 'i');
            double *d = noise(n, 8, 'd');
            Cell *cells = noise(n, sizeof(Cell), 'c');
            short *rows = noise(n * m, 2, 'i');
            errno = 0;
            kernels[at](n, m, p, f, bytes, d, half, grid, q, g, out, cells, rows);
            unsigned sum = errno != 0;
            for (size_t i = 0; i < n; i++) {
                if (g[i] != g[i]) g[i] = 1;
                if (cells[i].x != cells[i].x) cells[i].x = 1;
            }
            sum = hash(hash(hash(sum, q, 4 * n), g, 4 * n), out, 3 * n);
            printf(" %x", hash(hash(sum, cells, n * sizeof(Cell)), rows, 2 * n * m));
        }
        printf("\\n");
        fflush(stdout);
    }
}
"""


def program(bodies):
    """One function for each body, and a `main` that prints a line of checksums for each."""
    functions = "".join(f"void kernel{at}{SIGNATURE} {{\n{body}\n}}\n" for at, body in enumerate(bodies))
    names = ", ".join(f"kernel{at}" for at in range(len(bodies)))
    return f"{PRELUDE}{functions}static __typeof__(kernel0) *kernels[] = {{{names}}};{DRIVER}"


def mixed_nest(random):
    return _Generator(random).nest()


class _Generator:
    """Every `int` variable stays within a thousand of zero, and every `int` expression within a million."""

    def __init__(self, random):
        self.random, self.counters, self.names = random, [], 0
        self.doubles = random.random() < 0.25
        self.in_loop = False

    def one_of(self, *makers):
        chosen = self.random.choice(makers)
        return chosen() if callable(chosen) else chosen

    def small(self):
        looped = [*self.counters, *(f"grid[{c} * n + i]" for c in self.counters if c.startswith("j"))]
        looped += [f"grid[i * m + {c}]" for c in self.counters if c.startswith("j")]
        leaves = [
            "a",
            "b",
            "a",
            "b",
            "i",
            "m",
            "p[i]",
            "p[0]",
            "bytes[i]",
            "bytes[3 * i + 1]",
            "cells[i].tag",
        ]
        leaves += ["w[a & 3]", "w[1]", "s", "table[b & 7]", "own.tag", "p[n - 1 - i]", "(q[i] % 999)"]
        return self.one_of(*leaves, *looped, *looped, lambda: str(self.random.randint(0, 9)))

    def integer(self, depth=2):
        if not depth:
            return self.small()
        small, inner, real = self.small, lambda: self.integer(depth - 1), lambda: self.real(depth - 1)
        divisor, wide = small(), real()
        return self.one_of(
            small,
            lambda: f"({small()} {self.one_of('+', '-', '*', '&', '|', '^')} {small()})",
            lambda: f"({inner()} {self.one_of('+', '-')} {inner()}) / 2",
            lambda: f"({self.test(depth - 1)} ? {inner()} : {inner()})",
            lambda: f"({divisor} ? {inner()} {self.one_of('/', '%')} ({divisor}) : 1)",
            lambda: f"(i < n / 2 ? half[i] : {inner()})",
            lambda: f"({divisor} >= 0 && {divisor} < n ? p[{divisor}] : 0)",
            lambda: f"(abs({divisor}) < 3 ? ({divisor}) * 1000000000 / 2000000 : 4)",
            lambda: f"(fabsf({wide}) < 999 ? (int)({wide}) : 2)",
            lambda: f"({divisor} >= 0 && {divisor} < 9 ? 5 << ({divisor}) : {small()} >> 2)",
            lambda: f"LOW({inner()}, {inner()})",
            lambda: f"clamp({inner()}, -9, {self.random.randint(0, 50)})",
            lambda: f"p[clamp(i + {self.random.randint(-2, 2)}, 0, n - 1)]",
            lambda: f"bits((unsigned){small()})",
            lambda: f"first_over(grid + i * m, m, {small()})",
            lambda: f"({self.one_of('unsigned char', 'signed char', 'short')})({inner()})",
            lambda: f"(int)((unsigned){inner()} * 2654435761u >> 23)",
            lambda: f"({self.test(depth - 1)})",
            lambda: f"(int)((long){small()} * 5000000000 % 777)" if self.doubles else small(),
        )

    def real(self, depth=2):
        leaf = self.one_of("x", "y", "x", "y", "f[i]", "GAIN", "cells[i].x", "own.x", "f[0]", "-0.0f", "g[i]")
        if not depth:
            return leaf

        def inner():
            return self.real(depth - 1)

        return self.one_of(
            leaf,
            lambda: f"({inner()} {self.one_of('+', '-', '*', '/')} {inner()})",
            lambda: f"({inner()} * (float){self.integer(depth - 1)})",
            lambda: f"({self.test(depth - 1)} ? {inner()} : -({inner()}))",
            lambda: f"{self.one_of('sqrtf', 'fabsf', 'floorf')}({inner()})",
            lambda: f"tanhf({inner()} + f[i])",  # a compiler would round a constant's otherwise
            lambda: f"({leaf} > 0 ? sqrtf({leaf}) : {inner()})",
            lambda: f"(float)(d[i] * 1e-9 + {inner()})" if self.doubles else leaf,
            lambda: f"tanhf((float)(i * {self.one_of('2', *self.counters)}) / 99 + f[0])",
        )

    def test(self, depth=1):
        order = self.one_of("<", "<=", ">", "==", "!=")
        simple = (
            lambda: f"{self.integer(depth)} {order} {self.integer(0)}",
            lambda: f"{self.real(depth)} {order} {self.real(0)}",
            lambda: f"({self.small()} & {self.random.randint(1, 3)})",
            lambda: (
                f"{self.one_of('m', 'i', *self.counters)} {order} {self.one_of('i', '2', *self.counters)} + 0"
            ),
        )
        if not depth or self.random.random() < 0.6:
            return self.one_of(*simple)
        return f"({self.one_of('', '!')}({self.test(0)}) {self.one_of('&&', '||')} ({self.test(depth - 1)}))"

    def statement(self, depth):
        rows = [f"rows[{c} * n + i]" for c in self.counters if c.startswith("j")]
        stored = self.one_of("q[i]", "out[i]" if self.dense else "out[3 * i + 2]", *rows)
        simple = (
            lambda: f"{self.one_of('a', 'b', 'w[b & 3]', 'w[2]', 'own.tag')} = {self.integer()} % 1000;",
            lambda: f"{self.one_of('a', 'b')} = {self.one_of('m', '1', *self.counters)};",
            lambda: f"{self.one_of('x', 'y', 'own.x', 'g[i]')} {self.one_of('=', '+=')} {self.real()};",
            lambda: f"{stored} = {self.integer()};",
            lambda: f"s = (unsigned char)(s + {self.integer(1)});",
            lambda: f"y = smooth(&cells[i], {self.real(1)});",
            lambda: f"if ({self.test()}) {self.one_of('break', 'continue')};" if self.in_loop else "s++;",
        )
        if not depth or self.random.random() < 0.5:
            return self.one_of(*simple)
        return self.one_of(
            lambda: f"if ({self.test()}) {self.block(depth - 1)}",
            lambda: f"if ({self.test()}) {self.block(depth - 1)} else {self.block(depth - 1)}",
            lambda: self.loop(depth - 1),
            lambda: self.loop(depth - 1),
        )

    def loop(self, depth):
        self.names += 1
        j, t = f"j{self.names}", f"t{self.names}"
        counter, header = self.random.choice(
            [
                (j, f"for (int {j} = 0; {j} < m; {j}++)"),
                (j, f"for (int {j} = 0; {j} < m; {j}++)"),
                (j, f"for (int {j} = m - 1; {j} >= 0; {j}--)"),
                (j, f"for (int {j} = 0; {j} < ({self.small()} & 15) % (m + 1); {j}++)"),
                (t, f"for (int {t} = 0; {t} < i; {t} += 7)"),
                (t, f"for (int {t} = i; {t} < i + 3; {t}++)"),
                (t, f"for (int {t} = {self.small()} & 63; {t}; {t} /= 2)"),
            ]
        )
        outer = self.in_loop
        self.counters.append(counter)
        self.in_loop = self.random.random() < 0.6
        body = self.block(depth)
        self.counters.pop()
        self.in_loop = outer
        return f"{header} {body}"

    def block(self, depth):
        return "{\n" + "\n".join(self.statement(depth) for _ in range(self.random.randint(1, 3))) + "\n}"

    def nest(self):
        self.dense = self.random.random() < 0.5
        header = self.one_of(*["for (int i = 0; i < n; i++)"] * 3, "for (int i = n - 1; i >= 0; i--)")
        start = "int a = p[i], b = 1, w[4] = {1, a}; unsigned char s = 3;"
        start += "float x = f[i], y = 0; Cell own = cells[i];"
        body = "\n".join(self.statement(3) for _ in range(self.random.randint(2, 3)))
        end = self.one_of(
            "q[i] ^= a + b + w[0] + w[3] + s + own.tag; g[i] += x + y + own.x;", "q[i] = a; g[i] = y;"
        )
        in_order = self.one_of(
            *[""] * 4,
            lambda: f"total = (total * 3 + {self.integer()}) % 1000;",
            lambda: f"if ({self.test()}) {{ sum += {self.real()}; total = i; }} else b = total; q[i] ^= b;",
            lambda: f"seen[{self.integer(1)} & 7]++; {self.statement(2)} total ^= a;",
        )
        before = "int total = 0, seen[8] = {0}; float sum = 0;"
        after = "if (n) q[0] ^= total + seen[1] + seen[6], g[0] += sum;"
        return f"{before}\n{header} {{\n{start}\n{body}\n{end}\n{in_order}\n}}\n{after}"
