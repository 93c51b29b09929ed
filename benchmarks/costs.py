"""What the tuner itself costs: its rate of measuring, its keeping to a budget, its memory, and its scaling.

Usage: python benchmarks/costs.py
"""

import random
import tempfile
from pathlib import Path
from statistics import median

from common import KERNELS, loopwright

SHORT_KERNELS = {
    "transposed add": """void kernel(int n, float *a, const float *b) {
        for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) a[i * n + j] += b[j * n + i];
    }""",
    "matrix times vector": """void kernel(int n, const double *a, const double *x, double *y) {
        for (int i = 0; i < n; i++) {
            double sum = 0;
            for (int j = 0; j < n; j++) sum += a[i * n + j] * x[j];
            y[i] = sum;
        }
    }""",
}
FUNCTIONS = (
    """/* Blends each pixel with a neighbour. */
static void blend{n}(const struct image *in, struct image *out, float weight)
{{
    if (in->width != out->width || in->height != out->height)
        return;
    for (int y = {a}; y < in->height - {b}; y++) {{
        const float *row = in->pixels + y * in->width;
        for (int x = {b}; x < in->width - {a}; x++) {{
            int at = y * in->width + x;
            float value = row[x] * weight + row[x + {a}] * (1 - weight);
            out->pixels[at] = value > {c} ? {c} : value;
        }}
    }}
}}
""",
    """/* A product with a bias. */
void product{n}(int rows, int cols, int inner, const double *a, const double *b, double *c)
{{
    for (int i = 0; i < rows - {a}; i++)
        for (int j = {b}; j < cols; j++) {{
            double sum = {c};
            for (int k = 0; k < inner; k++)
                sum += a[i * inner + k] * b[k * cols + j];
            c[i * cols + j] = sqrt(fabs(sum));
        }}
}}
""",
    """/* Reads a setting, with a default. */
int setting{n}(const char *name, int fallback)
{{
    const char *text = getenv(name);
    char *end;
    long value;
    if (text == NULL || *text == 0)
        return fallback;
    value = strtol(text, &end, 10);
    if (*end != 0 || value < {a} || value > {c}) {{
        fprintf(stderr, "%s is out of range\\n", name);
        return fallback + {b};
    }}
    return (int)value;
}}
""",
    """/* Describes an image. */
void describe{n}(const struct image *image, FILE *log)
{{
    int large = image->width > {c} && image->height > {c};
    if (image->pixels == NULL) {{
        fputs("no image\\n", log);
        return;
    }}
    fprintf(log, "%d by %d%s\\n", image->width + {a}, image->height + {b}, large ? ", large" : "");
    fflush(log);
}}
""",
)
OPENING = """#include <math.h>
#include <stdio.h>
#include <stdlib.h>
struct image { int width, height; float *pixels; };
"""


def source_of(lines: int) -> str:
    """Half of its functions hold a nest, each with its own constants."""
    chance, parts, count = random.Random(0), [OPENING], 0
    while count < lines:
        constants = {
            "a": chance.randrange(1, 30),
            "b": chance.randrange(1, 30),
            "c": chance.randrange(99, 999),
        }
        parts.append(FUNCTIONS[len(parts) % len(FUNCTIONS)].format(n=len(parts), **constants) + "\n")
        count += parts[-1].count("\n")
    return "".join(parts)


def explaining(folder: Path) -> None:
    seconds = {}
    for lines in (10, 2_000, 20_000):
        (folder / "long.c").write_text(source_of(lines))
        runs = [loopwright(folder, "explain", folder / "long.c") for _ in range(3)]
        seconds[lines] = median(run.seconds for run in runs)
        print(f"explain, {lines} lines, {len(runs[0].answer['nests'])} nests: {seconds[lines]:.2f} s")
    growth = (seconds[20_000] - seconds[10]) / (seconds[2_000] - seconds[10])
    print(f"ten times the source, start-up aside: {growth:.1f} times the time")


def measuring(folder: Path) -> None:
    for name, source in SHORT_KERNELS.items():
        (folder / "short.c").write_text(source)
        run = loopwright(folder, "tune", folder / "short.c", "--arg", "n=900")
        (loop,) = run.answer["loops"]
        measured = sum(candidate["status"] != "predicted" for candidate in loop["candidates"])
        rate = f"{measured} variants in {run.seconds:.1f} s, {measured / run.seconds:.1f} a second"
        print(f"{name} ({1000 * loop['seconds']:.1f} ms): {rate}")


def budgets(folder: Path) -> None:
    for budget in (5, 10, 30):
        run = loopwright(
            folder, "tune", KERNELS / "matmul_flat.c", "--function", "kernel", "--budget", budget
        )
        print(
            f"budget {budget} s: took {run.seconds / budget:.2f} of it, for {run.answer['speedup'] or 1:.1f}x"
        )


def memory(folder: Path) -> None:
    run = loopwright(folder, "tune", KERNELS / "dense_layer.c", "--function", "kernel", watch_memory=True)
    print(f"peak memory, with compilers and harnesses, for 3 MB of data: {run.peak_bytes / 1e6:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for benchmark in (explaining, measuring, budgets, memory):
            benchmark(Path(scratch))
