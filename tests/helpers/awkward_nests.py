"""Random functions in the styles that rules are for, with near misses that they must leave alone."""

from random import Random

from random_nests import PRELUDE, SIGNATURE, Kernel

_TYPES = """\
#include <limits.h>
#include <stddef.h>
typedef {element} element;
typedef int extent, counter;
#define OVERLAP 1
#define NEGATIVE (-3)
#define LOWEST INT_MIN
#define HIGHEST INT_MAX
"""
_HELPERS = """\
static int shared __attribute__((unused));
static element running;
__attribute__((unused)) static element total(const element *from, int n) {
    element s = 0;
    for (int i = 0; i < n; i++) s += from[i];
    return s;
}
__attribute__((unused)) static element bump(element *to, int i, element by) {
    for (int j = 0; j < 2; j++) to[i + j] += by;
    i++;
    return to[i];
}
"""


def awkward_kernel(random: Random) -> Kernel:
    def pick(*choices):
        return random.choice(choices)

    def skip():
        return pick("", "", "", "if (v[1] > 500) continue;", "if (v[2] > 500) break;")

    def header(name="i", limit="n"):
        return pick(
            f"for (int {name} = 0; {name} < {limit}; {name}++)",
            f"for (int {name} = 0; {name} < {limit}; {name}++)",
            f"for (long {name} = 1; {name} <= {limit}; {name} += {pick(2, 3, 'w + 1')})",
            f"for (int {name} = {limit} - 1; {name} >= 0; {name}--)",
            f"for (int {name} = {limit}; {name} > 1; {name} = {name} - 2)",
        )

    forms = [
        lambda: (
            f"""int i = {pick(0, 1)}; {pick("", "v[0] = i;", "if (m > 3) i = 2;")}
    while (i < n) {{ {pick("", "if (v[i] > 600) { i += 2; continue; }")} f[i] += g[i]; i++;
        {pick("", "v[i] = 1;")} }}
    out[0] = {pick("i", "0")};"""
        ),
        lambda: f"int left = n; while (left-- > 0) {{ f[left] += g[left + 1]; {skip()} }} out[1] = left;",
        lambda: (
            f"""element *p = f, *end = f + (n > 0 ? n : 0);
    while (p {pick("<", "!=")} end) {{
        {pick("*p++ += 2;", "*p *= 2; p++;", "if (*p > 500) *p = 0; else p++;")} }}
    out[2] = p - f;"""
        ),
        lambda: (
            f"""int k = 3; {header()} {{ {skip()} {header("j", "m")} {{
        {pick("f[k++] = a[i][j];", "f[k] = 1; k += 2; g[k] = 2;", "if (a[i][j] > 500) f[k++] = 3;")} }}
        {pick("", "k += 2;")} }} out[3] = {pick("k", "1")};"""
        ),
        lambda: (
            f"""element *now = f, *next = g; {header("t", "m")} {{
        for (int i = 1; i < n; i++) next[i] = now[i - 1] + now[i] / 2 + (element){pick("t", "1")};
        element *spare = now; now = next; next = spare; }}
    now[0] = 7;"""
        ),
        lambda: (
            f"""{pick("running = 1;", "running = v[0];")} for (shared = 0; shared < n; shared++) {{
        {pick("running += v[shared];", "running = g[shared];")} f[shared] = running; {skip()} }}
    out[4] = {pick("running + shared", "0")};"""
        ),
        lambda: (
            f"""element row[2][3] = {{{{0}}}}; {header()} {{
        for (int y = 0; y < 2; y++) for (int x = {pick(0, 0, 1)}; x < 3; x++) {{
            row[y][x] {pick("=", "=", "+=")} a[i][x + y]; {pick("", "", "v[y] += row[1][2];")} }}
        f[i] = row[1][0] + row[0][2]; }}"""
        ),
        lambda: (
            f"""{header()} {{ {pick("f[i] = total(a[i], m) + g[i];", "element s = total(f, i); f[i] = s;")}
        {pick("", "bump(f, i, 2);", "v[i] = bump(g, i, v[i]);", "v[i] = i ? bump(v, 1, 1) : 0;")}
    }}"""
        ),
        lambda: (
            f"""{header()} {{ {pick("", "v[0] += 1;")} f[2 * i] = g[i] + {pick("1", "0.5")};
        f[2 * i + 1] = f[2 * i] * 3; f[2 * i + {pick(2, 3)}] = 4; }}"""
        ),
        lambda: (
            f"""element kept = 1; {header()} {{
        if (f[i] > 500) {pick("g[i] = 1; else g[i] = w / 3.0;", "kept += v[i];", "g[i] = 2; else v[i] = 2;")}
        v[i] += kept; }}"""
        ),
        lambda: (
            f"""{header()} {{
        {skip()} element scale = {pick("w * 2", "v[3]", "(element)(48 / (w + 1))", "i")};
        f[i] = g[i] * scale; {pick("", "v[i] = 9;")} }}"""
        ),
        lambda: (
            f"""element base = {pick("w + 2", "g[1]", "n")};
    {header()} {{ f[i] += base; }} out[5] = {pick("base", 2)};"""
        ),
        lambda: (
            f"{header()} {header('j', pick('m', 'm', 'i'))} {{ {skip()} b[i][j] += a[j][(int)a[i][1] % 7]; }}"
        ),
    ]
    body = "\n".join(f"    {{\n    {form()}\n    }}" for form in random.sample(forms, 3))
    prelude = _TYPES.format(element=pick("float", "double", "unsigned")) + PRELUDE + _HELPERS
    return Kernel(prelude, f"{SIGNATURE}{{\n    (void)running;\n{body}\n}}\n", ())
