"""Random filters over images: any way to treat the borders, any layout of channels, and narrow arithmetic.

Each image has just its own elements, so that the sanitizers see a vector that reaches beyond it.
"""

PRELUDE = """
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#define LOW(a, b) ((a) < (b) ? (a) : (b))
#define HIGH(a, b) ((a) > (b) ? (a) : (b))
#define R 2
#define RGB 3
static const int weights[5] = {1, -4, 6, 300, 2};
static __inline__ int clamp(int v, int low, int high) { return v < low ? low : v > high ? high : v; }
static __inline__ int mirror(int v, int n) {
    if (v < 0) return -v - 1;
    if (v >= n) return 2 * n - 1 - v;
    return v;
}
"""
DRIVER = """
int main(void) {
    static const int widths[] = {2, 3, 5, 12, 36, 67, 150};
    for (size_t at = 0; at < sizeof kernels / sizeof *kernels; at++) {
        printf("%d:", (int)at);
        for (size_t shape = 0; shape < sizeof widths / sizeof *widths; shape++) {
            int w = widths[shape], h = 3, r = shape % 3, channels = kernels[at].channels;
            channels -= kernels[at].varies && shape % 2;
            size_t bytes = (size_t)w * h * channels * kernels[at].size;
            unsigned char *in = malloc(bytes), *out = calloc(bytes, 1);
            unsigned state = shape, sum = 0;
            for (size_t i = 0; i < bytes; i++) {
                state = state * 1664525u + 1013904223u;
                in[i] = state >> 30 == 0 ? 255 : state >> 30 == 1 ? state >> 8 & 128 : state >> 16;
                if (kernels[at].size == 4 && i % 4 == 3) in[i] = 0x41;
            }
            kernels[at].run(w, h, r, channels, in, out);
            for (size_t i = 0; i < bytes; i++) sum = sum * 31 + out[i];
            printf(" %x", sum);
            free(in), free(out);
        }
        printf("\\n");
        fflush(stdout);
    }
}
"""
_TYPES = {"uint8_t": 1, "int8_t": 1, "uint16_t": 2, "int16_t": 2, "float": 4}
# Each leaves a column in `{v}`, given the wanted column `{e}` and the width `{n}`.
CLAMPS = (
    "int {v} = clamp({e}, 0, {n} - 1);",
    "int {v} = LOW(HIGH({e}, 0), {n} - 1);",
    "int {v} = {e}; if ({v} < 0) {v} = 0; if ({v} >= {n}) {v} = {n} - 1;",
    "int {v} = {e}; if ({v} < 0) {v} = 0; else if ({v} > {n} - 1) {v} = {n} - 1;",
    "int {v} = mirror({e}, {n});",
    "int {v} = ({e} + {n}) % {n};",
    "int {v} = {e}; if ({v} < 0 || {v} >= {n}) continue;",
)


def program(filters):
    """One function for each filter, and a `main` that prints a line of checksums for each."""
    functions = "".join(each.function(f"kernel{at}") for at, each in enumerate(filters))
    rows = ", ".join(
        f"{{(Run)kernel{at}, {each.channels}, {_TYPES[each.element]}, {int(each.count == 'channels')}}}"
        for at, each in enumerate(filters)
    )
    table = "typedef void (*Run)(int, int, int, int, const void *, void *);\n"
    table += f"static const struct {{ Run run; int channels, size, varies; }} kernels[] = {{{rows}}};"
    return PRELUDE + functions + table + DRIVER


class Filter:
    """`layout` says whether channels are a `loop`, `written` out one by one, or the `fields` of a struct."""

    def __init__(self, random):
        self.random = random
        self.element = random.choice(["uint8_t", "uint8_t", *_TYPES])
        self.channels = random.randint(1, 4)
        self.layout = random.choice(["loop", "loop", "written", "fields"]) if self.channels > 1 else "written"
        counts = [str(self.channels), "channels", *(["RGB"] if self.channels == 3 else [])]
        self.count = random.choice(counts) if self.layout == "loop" else str(self.channels)

    def function(self, name):
        choose, pixel, declared = self.random.choice, self.element, ""
        if self.layout == "fields":
            pixel = f"struct {name}_pixel"
            declared = f"{pixel} {{ {self.element} {', '.join(f'c{c}' for c in range(self.channels))}; }};\n"
        channels = ["c"] if self.layout == "loop" else [str(c) for c in range(self.channels)]
        self.random.shuffle(channels)
        radius = choose(["1", "1", "2", "R", "r"])
        window = choose(
            [
                (f"for (int dx = -{radius}; dx <= {radius}; dx++)", "(int)x + dx", "dx + 2"),
                (f"for (int i = (int)x - {radius}; i <= (int)x + {radius}; i++)", "i", "i - x + 2"),
            ]
        )
        row = choose(CLAMPS[:-1]).format(v="row", e="y + dy", n="h")
        column = choose(CLAMPS).format(v="column", e=window[1], n="w")
        total = "float" if self.element == "float" else choose(["int", "int", "unsigned", "uint16_t"])
        updates = (self._update(f"s{c}", self._at("in", "row * w + column", c), window[2]) for c in channels)
        stores = (f"{self._at('out', 'y * w + x', c)} = {self._result(f's{c}', c)};" for c in channels)
        counter = choose(["int", "int", "int", "long", "unsigned", "size_t"])
        upward = f"for ({counter} x = 0; x < ({counter})w; x++)".replace("(int)", "")
        along = choose([*[upward] * 5, "for (int x = w - 1; x >= 0; x--)"])
        return f"""{declared}
        void {name}(int w, int h, int r, int channels, const {pixel} *in, {pixel} *out) {{
            for (int y = 0; y < h; y++) {along}
            {f"for (int c = 0; c < {self.count}; c++)" if self.layout == "loop" else ""} {{
                {total} {", ".join(f"s{c} = 0" for c in channels)};
                for (int dy = -1; dy <= 1; dy++) {{
                    {row}
                    {window[0]} {{ {column} {" ".join(updates)} }}
                }}
                {" ".join(stores)}
            }}
        }}\n"""

    def _at(self, image, pixel, channel):
        if self.layout == "fields":
            return f"{image}[{pixel}].c{channel}"
        return f"{image}[({pixel}) * {self.count} + {channel}]"

    def _update(self, total, sample, tap):
        usual = [
            f"{total} += {sample};",
            f"{total} += weights[{tap}] * {sample};",
            f"if ({sample} > {total}) {total} = {sample};",
        ]
        whole = [
            f"{total} -= {sample} * 9;",
            f"{total} ^= {sample} >> 1;",
            f"{total} += {sample} > r * 150 - 9;",
        ]
        return self.random.choice(usual if self.element == "float" else usual + whole)

    def _result(self, total, channel):
        if self.element == "float":
            return f"{total} / 9"
        own, value = self._at("in", "y * w + x", channel), f"(int){total}"
        for _ in range(self.random.randint(0, 2)):
            number = self.random.choice([1, 2, 4, 7, 8, 9])
            value = self.random.choice(
                [
                    f"(({value} + 128) >> {number})",
                    f"({value} / {number})",
                    f"({value} % {number})",
                    f"({value} & {(1 << number) - 1})",
                    f"abs({value} - {own})",
                    f"clamp({value}, 0, 255)",
                    f"({value} > {number} ? {number} : LOW(-3, {value}))",
                    f"({value} < {number} ? {number} : {value} > 7 ? 7 : {value})",
                    f"{self.random.choice(['LOW', 'HIGH'])}({value}, {own})",
                    f"(({value} + {own} + 1) >> 1)",
                    f"({value} < {own} ? ~{own} : (int)x)",
                    f"({self.random.choice(list(_TYPES)[:4])}){value}",
                    f"(int)((unsigned){value} << {number} >> 12)",
                ]
            )
        return value
