"""Random nests like those of numerical code: products, triangular solvers, sweeps and recurrences.

They are plain enough for vectors, packing and wavefronts, which most of `random_nests` are not.
"""

from random import Random

from random_nests import Generator, Kernel, Place


class DenseGenerator(Generator):
    def __init__(self, random: Random) -> None:
        super().__init__(random)
        self.element = self.pick(["float", "double", "double", "unsigned"])
        self.parallel = False
        self.scale = {"float": "0.37f", "double": "0.37", "unsigned": "3u"}[self.element]
        self.grids = random.sample(["a", "b", "f", "g", "r", "s"], 3)

    def loop(self, place: Place) -> list[str]:
        return self.pick([self.product, self.product, self.sweeps])()

    def opening(self, name: str, outer: str = "") -> str:
        size = self.pick(["n", "n", "m", "s->rows"])
        forms = [f"0; @ < {size}; @++"] * 4 + [f"1; @ <= {size}; @++", f"{size}; @ > 0; @--"]
        for other in outer:
            forms += [f"0; @ < {other}; @++", f"0; @ <= {other}; @++", f"{other} + 1; @ < {size}; @++"]
        if self.outside:
            self.shared[name] = "counter"
        return f"for ({'counter ' * (not self.outside)}{name} = {self.pick(forms)})".replace("@", name)

    def cell(self, grid: str, x: str, y: str) -> str:
        flat = {"f": f"AT({x}, {y})", "g": f"g[({x}) * S + {y}]", "s": f"s->data[({x}) * s->cols + {y}]"}
        return flat.get(grid, f"{grid}[{x}][{y}]")

    def product(self) -> list[str]:
        out = self.cell(self.grids[0], *self.random.sample("ij", 2))
        left, right = (
            self.cell(self.pick(self.grids[1:] * 2 + self.grids[:1]), *self.random.sample(axes, 2))
            for axes in ("ik", "kj")
        )
        term = self.pick(
            [f"{left} * {right}", f"{self.scale} * {left} * {right}", f"({left} - v[k])/2*{right}"]
        )
        if self.chance(0.3):
            first, second, third = self.random.sample("ijk", 3)
            loops = self.opening(first), self.opening(second, first), self.opening(third, first + second)
            return [*("    " * at + loop for at, loop in enumerate(loops)), f"            {out} += {term};"]
        if self.chance(0.2):
            body = [f"element part = {left};", self.opening("j", "ik"), f"    {out} += part * {right};"]
            return [
                self.opening("i"),
                f"    {self.opening('k', 'i')} {{",
                *(" " * 8 + s for s in body),
                "    }",
            ]
        inner = self.opening("k", "ij")
        body = self.pick(
            [
                ["element total = 0;", inner, f"    total += {term};", f"{out} = total;"],
                [f"element total = {out};", inner, f"    total -= {term};", f"{out} = total / 4;"],
                [f"{out} = v[i];", inner, f"    {out} += {term};", f"{out} *= {self.scale};"],
                [
                    "element total = v[j];",
                    f"{inner} {{",
                    f"    element gap = {left} - {right};",
                    "    total += gap * gap;",
                    "}",
                    f"{out} = total > 9 ? total : 1;",
                ],
            ]
        )
        return [self.opening("i"), f"    {self.opening('j', 'i')} {{", *(" " * 8 + s for s in body), "    }"]

    def sweeps(self) -> list[str]:
        lines = []
        for _ in range(self.pick([1, 2, 2, 3])):
            x, y = self.pick(["ij", "ij", "jk"])
            loops = [self.opening(x), "    " + self.opening(y)]
            if self.chance(0.15):
                loops, x = [self.opening(y)], "0"
            target, *sources = (
                self.cell(self.pick(self.grids[:2]), *(f"{z} + {self.pick([0, 1, 1, 2])}" for z in (x, y)))
                for _ in range(3)
            )
            lines += [*loops, f"        {target} = {self.scale} * ({' + '.join(sources)}) + v[t];"]
        steps = f"for ({'int ' * (not self.outside)}t = 0; t < w % 4 + 3; t++) {{"
        self.shared |= {"t": "int"} if self.outside else {}
        return [steps, *("    " + line for line in lines), "}"]


def dense_kernel(random: Random) -> Kernel:
    return DenseGenerator(random).kernel()
