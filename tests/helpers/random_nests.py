"""Random loop nests in C, each defined at every size that `nest_driver.h` calls it with."""

from dataclasses import dataclass, field, replace
from random import Random

PRELUDE = """\
#define S 48
#define WIDTH 7
#define MIN(x, y) ((x) < (y) ? (x) : (y))
#define MAX(x, y) ((x) > (y) ? (x) : (y))
#define AT(x, y) f[(x) * w + (y)]
#define TRIPLE(x) x * 3
#define BOTH(x, y) x += 2; y += 1
#define SCOPED(x) { int j = 2, k = 1; x += (element)(j + k); }
#define HERE v[i]
#define DEEP a[i][j]
struct grid { int rows, cols; element *data; element total; };
struct cell { element x, y; };
extern struct __attribute__((packed)) packed_row { char tag; element v[S]; } packed[S];
"""
SIGNATURE = """\
void kernel(extent n, extent m, counter lo, counter hi, int w, element a[S][S], element b[S][S], element *f,
            element *g, element **r, element *v, struct grid *s, struct cell *c, double *out)
"""
_REDUCTIONS = (
    *("total += @;", "total = total - @;", "total++;", "s->total += (element)@;", "count ^= (unsigned)@;"),
    *("if (@ > most) most = @;", "most = MAX(@, most);", "least = MIN(least, (short)@);"),
    *("total += total > @;", "if (@ < most) most = @;"),  # these do not mix with the others
)
_UNSIGNED = ("unsigned", "size_t", "unsigned short")
_LIMITS = {
    "int": ("INT_MIN", "INT_MAX"),
    "long": ("LONG_MIN", "LONG_MAX"),
    "short": ("SHRT_MIN", "SHRT_MAX"),
    "unsigned": ("0", "UINT_MAX"),
    "size_t": ("0", "ULONG_MAX"),
    "unsigned short": ("0", "USHRT_MAX"),
}


@dataclass(frozen=True)
class Kernel:
    prelude: str
    function: str
    flags: tuple[str, ...]
    other_build: tuple[str, ...] = ()  # further flags, with which a patch must hold too


@dataclass(frozen=True)
class Place:
    """What a statement may use. Every index lies between 0 and 20."""

    indices: tuple[str, ...] = ()
    scalars: tuple[str, ...] = ()
    rows: tuple[str, ...] = ()
    depth: int = 0


@dataclass
class Block:
    declarations: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)


class Generator:
    def __init__(self, random: Random, threads: bool = False) -> None:
        """With `threads`, the nest is built with OpenMP, has no pragma, and has reductions of every kind."""
        self.random, self.pick = random, random.choice
        self.element = self.pick(["unsigned", "unsigned", "unsigned", "float", "double"])
        self.counter = self.pick(["int", "int", "int", *_LIMITS])
        self.extent = self.pick([self.counter, self.counter, "int", "long", "unsigned"])
        self.signed = self.counter not in _UNSIGNED and self.extent not in _UNSIGNED
        self.c89, self.parallel, self.tame = self.chance(0.2), self.chance(0.15), self.chance(0.6)
        self.threads, self.parallel, self.tame = threads, self.parallel and not threads, self.tame or threads
        self.outside = self.c89 or self.chance(0.4)
        self.arrays = random.sample(["a", "b", "f", "g", "r", "v", "s", "c"], 4)
        self.depth = self.pick([2, 2, 2, 3, 3])
        self.shared: dict[str, str] = {}  # the variables declared before the nest, with their types

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def kernel(self) -> Kernel:
        nest = self.loop(Place())
        if self.parallel:
            private = f" private({', '.join(self.shared)})" if self.shared else ""
            nest.insert(0, f"#pragma omp parallel for num_threads(3) reduction(+ : count){private}")
        if self.chance(0.15):
            nest = ["if (w > 3)", *_indented(nest), "else", "    count = 5;"]
        read = [name for name in self.shared if not self.parallel and self.chance(0.2)]
        read = [*["total", "least", "most"] * self.threads, *read]
        body = [
            *["int total = -5;", "short least = 9;", "long most = -3;"] * self.threads,
            "element sum = 1;",
            "unsigned count = 0;",
            *(f"{ctype} {name}{' = 0' * (name in read)};" for name, ctype in self.shared.items()),
            *nest,
            *(f"out[{at}] = (double){name};" for at, name in enumerate(["sum", "count", *read][:16])),
        ]
        lowest, highest = _LIMITS[self.counter]
        prelude = (
            f"#include <limits.h>\n#include <stddef.h>\ntypedef {self.element} element;\n"
            f"typedef {self.counter} counter;\ntypedef {self.extent} extent;\n"
            f"#define LOWEST {lowest}\n#define HIGHEST {highest}\n#define NEGATIVE {-3 * self.signed}\n"
            f"#define OVERLAP {int(not self.parallel)}\n{PRELUDE}"
        )
        flags = ("-std=c89", "-pedantic-errors") * self.c89 + ("-fopenmp",) * (self.parallel or self.threads)
        return Kernel(prelude, SIGNATURE + "\n".join(["{", *_indented(body), "}\n"]), flags)

    def header(self, name: str, place: Place) -> tuple[str, str]:
        """What follows `for (TYPE`, and the iterator as an index."""
        size = self.pick(["n", "n", "m", "m", "s->rows", "WIDTH", "8"])
        first, step = self.pick(["0", "0", "1", "2"]), self.pick([2, 3])
        forms = [f"{first}; @ < {size}; @++"] * 7 + [
            f"{first}; @ <= {size}; ++@",
            f"{first}; @ < {size}; @ += {step}",
            f"{size}; @ > 0; @--",
            f"{size}; @ >= {step}; @ -= {step}",
            "0; @ < MIN(n, m); @++",
            f"0; @ < {size} / 2; @++",
        ]
        if self.signed:
            forms += [f"{size} - 1; @ >= 0; @--", f"1; @ < {size} - 1; @++", f"{size}; @ >= 0; @ -= {step}"]
        for outer in (index for index in place.indices if index in "ijk"):
            forms += [
                f"0; @ < {outer}; @++",
                f"{outer} + 1; @ < {size}; @++",
                f"{outer}; @ <= {size}; @ += {self.pick([1, 2])}",
                f"{outer}; @ > 0; @--",
                f"{outer}; @ < MIN({outer} + 3, {size}); @++",
                *[f"MAX(0, {outer} - 2); @ <= {outer}; @++"] * self.signed,
            ]
        if self.parallel and not place.depth:
            return f"{name} = {self.pick(forms)}".replace("@", name), name
        if self.chance(0.12):
            extreme = self.pick(["lo; @ < hi; @++", "hi; @ > lo; @--"])
            return f"{name} = {extreme}".replace("@", name), f"({name} - lo)"
        if self.chance(0.05):
            irregular = self.pick([f"1; @ < {size}; @ *= 2", "0; @ < 6 && v[@] > 100; @++"])
            return f"{name} = {irregular}".replace("@", name), name
        if not self.signed and self.extent in _UNSIGNED and self.chance(0.1):
            return f"{name} = n; {name}-- > 0;", name
        return f"{name} = {self.pick(forms)}".replace("@", name), name

    def loop(self, place: Place) -> list[str]:
        name = "ijk"[place.depth]
        header, index = self.header(name, place)
        if self.outside:
            self.shared[name] = "counter"
        opening = f"for ({'counter ' * (not self.outside)}{header})"
        body = self.body(replace(place, indices=(*place.indices, index), depth=place.depth + 1))
        single = len(body) == 1 and not body[0].startswith("BOTH")
        if single or (body[0].startswith("for") and all(line[0] in " }" for line in body[1:])):
            return [opening, *_indented(body)]
        return [f"{opening} {{", *_indented(body), "}"]

    def body(self, place: Place) -> list[str]:
        block, inner = Block(), place.depth < self.depth
        if inner and self.chance(0.5):
            return self.loop(place)
        outer = place
        for _ in range(self.pick([0, 1, 1, 2])):
            place = self.temporary(place, block)
        if self.chance(0.1):
            block.lines.append(f"if ({self.test(place)}) continue;")
        block.lines += [self.statement(place) for _ in range(self.pick([0, 1] if inner else [1, 1, 2, 3]))]
        for _ in range(self.pick([1, 1, 1, 2]) * inner):
            block.lines += self.inner_loop(place)
            block.lines += [self.statement(place) for _ in range(self.pick([0, 1]))]
        uses = [*place.scalars[len(outer.scalars) :], *(f"{row}[1]" for row in place.rows[len(outer.rows) :])]
        uses += [f"(element){index}" for index in place.indices if index not in outer.indices]
        if uses:
            block.lines.append(f"{self.memory(place, True)} += ({' + '.join(uses)}) / 4;")
        return block.declarations + block.lines

    def inner_loop(self, place: Place) -> list[str]:
        if self.chance(0.1):
            return ["{", *_indented(self.body(place)), "}"]
        loop = self.loop(place)
        if not self.chance(0.15):
            return loop
        otherwise = ["} else {", f"    {self.statement(place)}"] if self.chance(0.4) else []
        return [f"if ({self.test(place)}) {{", *_indented(loop), *otherwise, "}"]

    def temporary(self, place: Place, block: Block) -> Place:
        kind = self.pick(["scalar", "scalar", "scalar", "index", "index", "row", "row", "pair"])
        # Sibling blocks repeat their names.
        name = f"{kind}{len(place.indices) + len(place.scalars) + len(place.rows)}"
        if kind == "pair":
            block.declarations.append(f"element {name}[2];")
            block.lines += [f"{name}[{at}] = {self.value(place)};" for at in (0, 1)]
            return replace(place, scalars=(*place.scalars, f"{name}[{self.pick(place.indices)} & 1]"))
        if kind == "scalar":
            ctype, value = "element", self.value(place)
            place = replace(place, scalars=(*place.scalars, name))
        elif kind == "index":
            ctype, value = "int", f"{self.pick(place.indices)} + 1"
            place = replace(place, indices=(name, *place.indices))
        else:
            row = "i" if self.parallel else self.pick(place.indices)
            ctype, value = "element *", self.pick([f"a[{row}]", f"g + {row} * S", f"r[{row}]"])
            if self.parallel and not value.startswith("r"):
                return place
            place = replace(place, rows=(*place.rows, name))
        if ctype != "element *" and (block.lines or self.chance(0.4)):
            self.shared[name] = ctype
            block.lines.append(f"{name} = {value};")
        elif block.lines:
            block.declarations.append(f"{ctype} {name};")
            block.lines.append(f"{name} = {value};")
        else:
            block.declarations.append(f"{ctype} {name} = {value};")
        return place

    def subscript(self, place: Place, plain: bool) -> str:
        index = self.pick(place.indices)
        if plain or self.chance(0.4):
            return index
        other = self.pick(place.indices)
        return self.pick(
            [f"{index} + 1", f"{index} + 2", f"{index} + {other}", f"2 * {index}", f"20 - {index}", "3"]
        )

    def memory(self, place: Place, writes: bool) -> str:
        # A tame nest seldom reads what it writes, so that long schedules are legal too.
        apart = self.parallel or (self.tame and self.chance(0.9))
        array = self.pick((self.arrays[:2] if writes else self.arrays[2:]) if apart else self.arrays[:3])
        x, y = (self.subscript(place, writes and self.tame) for _ in "xy")
        if writes and self.tame and len(place.indices) > 1:
            x, y = self.random.sample(place.indices, 2)
        if self.parallel and (writes or array == "r"):
            x = "i"
        if place.rows and self.chance(0.4):
            return f"{self.pick(place.rows)}[{y}]"
        if not self.parallel and "i" in place.indices and self.chance(0.06):
            return "DEEP" if "j" in place.indices else "HERE"
        width = "S" if self.parallel else self.pick(["w", "w", "S"])
        return {
            "f": f"AT({x}, {y})" if width == "w" and self.chance(0.5) else f"f[({x}) * {width} + {y}]",
            "g": f"g[{y} + {width} * ({x})]",
            "v": f"v[{x}]",
            "s": f"s->data[({x}) * {width.replace('w', 's->cols')} + {y}]",
            "c": f"c[{x}].{self.pick('xy')}",
        }.get(array, f"{array}[{x}][{y}]")

    def value(self, place: Place) -> str:
        index = self.pick(place.indices)
        extras = [
            f"(element){index}",
            f"(element)(TRIPLE({index}))",
            self.memory(place, False),
            *place.scalars * 2,
        ]
        scale = "3u" if self.element == "unsigned" else "0.37f"
        return f"{self.memory(place, False)} * {scale} + {self.pick(extras)}"

    def test(self, place: Place) -> str:
        x, y = self.pick(place.indices), self.pick(place.indices)
        return self.pick(
            [f"{x} > 2", f"{x} % 2", f"{x} != {y} + 1", "m > 4", f"{self.memory(place, False)} > 500"]
        )

    def statement(self, place: Place) -> str:
        targets = [self.memory(place, True)] * 8 + [*place.scalars * 5]
        targets += [] if self.parallel else ["sum", "s->total"]
        text = f"{self.pick(targets)} {self.pick(['=', '+=', '+='])} {self.value(place)};"
        if self.chance(0.06):
            text = f"count += (unsigned){self.pick(place.indices)};"
        if self.threads and self.chance(0.35):
            text = self.pick(_REDUCTIONS).replace("@", f"((int){self.pick(place.indices)} * 7 % 11 - 4)")
        if self.chance(0.1):
            text = f"if ({self.test(place)}) {text}"
        elif self.chance(0.06):
            text = f"BOTH({self.pick(targets)}, {self.memory(place, True)});"
        elif place.scalars and self.chance(0.1):
            text = f"SCOPED({self.pick(place.scalars)})"
        return text + self.pick([""] * 6 + [" /* a note */", " // a remark" * (not self.c89)])


class ScratchGenerator(Generator):
    """Its outer loop fills a scratch array or a temporary, though not always enough, and then uses it."""

    def __init__(self, random: Random) -> None:
        super().__init__(random, threads=True)
        self.arrays, self.depth = random.sample(["a", "b", "f", "r"], 4), 2
        self.scratch = self.pick(
            ["v[@]", "v[2 * (@)]", "s->data[@]", "g[w + @]", "packed[1].v[@]", "s->total", "sum"]
        )

    def body(self, place: Place) -> list[str]:
        if place.depth != 1:
            return [self.statement(place) for _ in range(self.pick([1, 2]))]
        header, index = self.header("j", place) if self.chance(0.6) else ("j = 0; j < 21; j++", "j")
        if self.outside:
            self.shared["j"] = "counter"
        opening = f"for ({'' if self.outside else 'counter '}{header})"
        inner = Place((*place.indices, index), depth=2)
        fill = [opening, f"    {self.scratch.replace('@', index)} = {self.value(inner)};"]
        if self.chance(0.15):
            fill = [f"if ({self.test(place)}) {{", *_indented(fill), "}"]
        use = [f"{opening} {{", *_indented(self.body(inner)), "}"] if self.chance(0.6) else self.loop(place)
        return [*fill, *use]

    def statement(self, place: Place) -> str:
        row, index = place.indices[0], place.indices[-1]
        element = self.scratch.replace("@", self.pick([*[index] * 6, "0", f"{index} + 1", row]))
        own, data = f"{self.arrays[0]}[{row}][{index}]".replace("f[", "a["), f"((int){index} * 7 & 3)"
        text = self.pick(
            [
                *[f"{own} += {element};"] * 4,
                f"{element} += {self.memory(place, False)};",
                f"{own} = {self.scratch.replace('@', data)};",
                f"c[0].x = {element};",
                f"v[{data} + 42] += 3;",
                f"if ({data} {self.pick(['>', '>='])} most) {{ most = {data}; total = (int){row}; }}",
                f"if ({data} == 1) count = (unsigned){row};",
                self.pick(_REDUCTIONS).replace("@", data),
            ]
        )
        return f"if ({self.test(place)}) {text}" if self.chance(0.1) else text


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def random_kernel(random: Random, threads: bool = False) -> Kernel:
    return Generator(random, threads).kernel()
