"""The four applications of the paper on transformation strategies, each in many awkward styles."""

import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

FUNCTION = "kernel"
SIZES = {"rows": 768, "columns": 640, "passes": 4, "step": 1, "level": 90}
SIMULATED_SIZES = {**SIZES, "rows": 10, "columns": 12, "passes": 2}


@dataclass(frozen=True, slots=True)
class _Application:
    """The work for one position. `IN(r, c)` is an input near it, and `OUT(name)` its output."""

    name: str
    outputs: tuple[str, ...]
    body: str
    border: int = 0
    width: int = 1  # of one position in the input
    table: str = ""
    scratch: int = 0  # the length of the array `part`
    helper: str = ""  # a function that may stand for the `{sum}` lines
    called: str = ""
    written_out: str = ""


_APPLICATIONS = (
    _Application(
        "compress",
        ("out",),
        "for (int u = 0; u < 8; u++)\n    part[u] = IN(0, u) - 128;\nint kept = 0;\n"
        "for (int v = 0; v < 4; v++) {\n{sum}\n    kept += sum >> (7 + v);\n}\n"
        "OUT(out) = (unsigned char)kept;",
        width=8,
        table="static const int basis[32] = {64, 64, 64, 64, 64, 64, 64, 64,\n"
        "    89, 75, 50, 18, -18, -50, -75, -89,\n"
        "    84, 35, -35, -84, -84, -35, 35, 84, 75, -18, -89, -50, 50, 89, 18, -75};",
        scratch=8,
        helper="static int project(const int *wave, const int *samples) {\n    int total = 0;\n"
        "    for (int k = 0; k < 8; k++)\n        total += wave[k] * samples[k];\n    return total;\n}",
        called="    int sum = project(basis + 8 * v, part);",
        written_out="    int sum = 0;\n    for (int k = 0; k < 8; k++)\n"
        "        sum += basis[8 * v + k] * part[k];",
    ),
    _Application(
        "split",
        ("reds", "greens", "blues"),
        "{sum}\nOUT(greens) = IN(0, 1);\nOUT(blues) = IN(0, 2);",
        width=3,
        helper="static void put(unsigned char *place, int value) {\n    *place = (unsigned char)value;\n}",
        called="put(&OUT(reds), IN(0, 0));",
        written_out="OUT(reds) = IN(0, 0);",
    ),
    _Application(
        "sobel",
        ("out",),
        "for (int u = 0; u < 3; u++)\n    part[u] = IN(u - 1, 1) - IN(u - 1, -1);\n{sum}\n"
        "int down = IN(1, -1) + 2 * IN(1, 0) + IN(1, 1) - IN(-1, -1) - 2 * IN(-1, 0) - IN(-1, 1);\n"
        "int edge = (across < 0 ? -across : across) + (down < 0 ? -down : down);\n"
        "if (edge > 255)\n    edge = 255;\nOUT(out) = (unsigned char)edge;",
        border=1,
        scratch=3,
        helper="static int smooth(const int *three) {\n    int total = three[1];\n"
        "    for (int k = 0; k < 3; k++)\n        total += three[k];\n    return total;\n}",
        called="int across = smooth(part);",
        written_out="int across = part[0] + 2 * part[1] + part[2];",
    ),
    _Application(
        "threshold",
        ("out",),
        "int value = IN(0, 0), mask = 0;\nif (value > level)\n    mask = 255;\n{sum}",
        helper="static void mark(unsigned char *place, int mask) {\n    *place = (unsigned char)mask;\n}",
        called="mark(&OUT(out), mask);",
        written_out="OUT(out) = (unsigned char)mask;",
    ),
)
# The first of each is the plain way.
_STYLES = {
    "outer": ("for", "while", "stepped", "down"),
    "inner": ("for", "while", "stepped", "countdown"),
    "output": ("flat", "rows", "index", "counted", "pointer"),
    "total": ("none", "local", "global"),
    "counters": ("local", "global"),
    "helper": ("none", "called"),
    "scratch": ("inside", "outside", "global"),
    "passes": ("one", "swapped"),
    "pointers": ("plain", "restrict"),
    "carried": ("nothing", "along rows", "throughout"),
}


@dataclass(frozen=True, slots=True)
class Variation:
    family: str
    source: bytes


def variations(seed: int) -> Iterator[Variation]:
    """Every style comes soon, at first nearly alone, and later with up to four others."""
    chance = random.Random(seed)
    unusual = [(aspect, style) for aspect, styles in _STYLES.items() for style in styles[1:]]
    for number in count():
        lead = unusual[number % len(unusual)]
        chosen = dict([*chance.sample(unusual[:-2], min(number // len(unusual) + 1, 4)), lead])
        style = {aspect: styles[0] for aspect, styles in _STYLES.items()} | chosen
        fitting = [each for each in _APPLICATIONS if _fits(each, *lead)]
        application = fitting[(number + number // len(unusual)) % len(fitting)]
        style |= {
            aspect: _STYLES[aspect][0] for aspect in style if not _fits(application, aspect, style[aspect])
        }
        yield Variation(f"{application.name}, {' '.join(lead)}", _source(application, style).encode())


def _fits(application: _Application, aspect: str, style: str) -> bool:
    if style == "swapped":
        return application.width == 1
    return aspect != "scratch" or bool(application.scratch)


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _loop(name: str, limit: str, form: str, border: int, declared: bool, body: list[str]) -> list[str]:
    begin, end = f"{'int ' if declared else ''}{name} = ", f"{limit} - {border}" if border else limit
    if form == "while":
        return [f"{begin}{border};", f"while ({name} < {end}) {{", *_indented([*body, f"{name}++;"]), "}"]
    if form == "countdown":
        return [f"{begin}{end};", f"while ({name}-- > {border}) {{", *_indented(body), "}"]
    header = {
        "for": f"{begin}{border}; {name} < {end}; {name}++",
        "stepped": f"{begin}{border}; {name} < {end}; {name} += step",
        "down": f"{begin}{end} - 1; {name} >= {border}; {name}--",
    }
    return [f"for ({header[form]}) {{", *_indented(body), "}"]


def _source(application: _Application, style: dict[str, str]) -> str:
    called, local, width = style["helper"] == "called", style["counters"] == "local", application.width
    output = "flat" if style["passes"] == "swapped" else style["output"]
    body = application.body.replace("{sum}", application.called if called else application.written_out)
    if style["carried"] != "nothing":
        body += (
            f"\ntrail = (trail * 3 + IN(0, 0)) >> 2;\nOUT({application.outputs[0]}) ^= (unsigned char)trail;"
        )
    if style["total"] != "none":
        body += "\ntotal += IN(0, 0) > 128;"
    returned = "at" if output == "counted" else "total" if style["total"] == "local" else None
    output = "index" if output == "counted" else output
    element = {"flat": r"\1[y * columns + x]", "rows": r"\1[y][x]", "index": r"\1[at]", "pointer": r"*\1"}
    body = re.sub(r"OUT\((\w+)\)", element[output], body)
    body = re.sub(r"IN\(([^,]*), ([^)]*)\)", rf"in[((y + (\1)) * columns + x) * {width} + (\2)]", body)
    lines = (f"{body}\nat++;" if output == "index" else body).split("\n")
    lines += [f"{name}++;" for name in application.outputs if output == "pointer"]
    scratch = {style["scratch"]: [f"int part[{application.scratch}];"]} if application.scratch else {}
    trail = {style["carried"]: ["int trail = 0;"]}
    lines = _loop(
        "x", "columns", style["inner"], application.border, local, scratch.get("inside", []) + lines
    )
    lines = _loop("y", "rows", style["outer"], application.border, local, trail.get("along rows", []) + lines)
    counter = ["int at = 0;"] if output == "index" else []
    lines = [*scratch.get("outside", []), *trail.get("throughout", []), *counter, *lines]
    used = [name for name in ("step", "level") if re.search(rf"\b{name}\b", " ".join(lines))]
    sizes = ["rows", "columns", *used]
    restrict = "restrict " if style["pointers"] == "restrict" and style["passes"] == "one" else ""
    if style["passes"] == "swapped":
        swap = ["unsigned char *spare = in;", "in = out;", "out = spare;"]
        lines, sizes = _loop("pass", "passes", "for", 0, True, lines + swap), [*sizes, "passes"]
    if style["total"] == "local":
        lines.insert(0, "int total = 0;")
    if returned:
        lines.append(f"return {returned};")
    declarator = f"(*{restrict}{{}})[columns]" if output == "rows" else f"*{restrict}{{}}"
    arrays = [f"*{restrict}in", *map(declarator.format, application.outputs)]
    parameters = ", ".join(
        [*(f"int {name}" for name in sizes), *(f"unsigned char {each}" for each in arrays)]
    )
    before = [application.table, application.helper if called else "", "" if local else "static int x, y;"]
    if style["total"] == "global":
        before.append("static int total;\nint last_total(void) { return total; }")
    before += [f"static {line}" for line in scratch.get("global", [])]
    head = f"{'int' if returned else 'void'} {FUNCTION}({parameters}) {{"
    return "\n".join([*filter(None, before), head, *_indented(lines), "}", ""])
