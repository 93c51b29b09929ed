"""Builds many circuits with the platform's own rules, and runs each beside its kernel as plain C."""

import ctypes
import subprocess
from dataclasses import replace
from random import Random

from plain_platform import plain_c

from loopwright.backends.verilog.designs import design
from loopwright.measure.platforms.verilog import Verilog
from loopwright.sandbox import Runner

_MAKEFILE = """\
CFLAGS = -fPIC -Wall -Wextra -Werror
DEFINES = -DLOOPWRIGHT_CHECK
rig.so: plain.o {objects}
\t$(CC) -shared $^ -o $@
plain.o: plain.c
\t$(CC) -fPIC -fwrapv -w -c $< -o $@
"""
_NOTES = """\
double noted_cycles;
void loopwright_note(const char *name, double value) { if (*name == 'c') noted_cycles = value; }
"""
_MARGIN = 8  # elements on either side of an array, which must stay as they are
_TYPES = {
    (size, signed): getattr(ctypes, f"c_{'u' * (not signed)}int{8 * size}")
    for size in (1, 2, 4, 8)
    for signed in (False, True)
}


def _random(random, ctype):
    """Often an extreme or a small number, where mistakes of width and sign show."""
    near = random.choice([ctype.minimum, ctype.maximum, 0, 0, None, None, None])
    if near is None:
        return random.randint(ctype.minimum, ctype.maximum)
    return min(max(near + random.randint(-4, 4), ctype.minimum), ctype.maximum)


class Rig:
    def __init__(self, folder, wanted, edit=lambda text: text):
        """`wanted` has a kernel and its settings for each key. `edit` may change a module's text."""
        self.designs = {
            key: design(replace(kernel, name=f"circuit{at}"), {}, settings)
            for at, (key, (kernel, settings)) in enumerate(wanted.items())
        }
        made = list(self.designs.values())
        for each in made:
            for name, text in each.files.items():
                (folder / name).write_text(edit(text) if name == f"{each.kernel.name}.v" else text)
        plain = (plain_c(replace(each.kernel, name=f"plain_{each.kernel.name}")) for each in made)
        (folder / "plain.c").write_text(_NOTES + "".join(plain))
        objects = " ".join(dict.fromkeys(name for each in made for name in each.objects))
        (folder / "Makefile").write_text(_MAKEFILE.format(objects=objects) + Verilog(Runner(), 1).rules(made))
        built = subprocess.run(["make", "-s"], cwd=folder, capture_output=True, text=True, check=False)
        assert (built.returncode, built.stderr) == (0, "")
        self._library = ctypes.CDLL(str(folder / "rig.so"))

    def run(self, key, sizes, seed=0, plain=False):
        """The status, and the arrays before and after. Scalars that `sizes` does not name are random."""
        kernel, random = self.designs[key].kernel, Random(seed)
        values = {s: sizes[s.name] if s.name in sizes else _random(random, s.type) for s in kernel.scalars}
        assert all(fact.evaluate(values) >= 0 for fact in kernel.facts)
        arguments = [_TYPES[s.type.size, s.type.signed](value) for s, value in values.items()]
        buffers = []
        for array in kernel.arrays:
            low, high, element = array.low.evaluate(values), array.high.evaluate(values), array.element
            data = [_random(random, element) for _ in range(high - low + 1 + 2 * _MARGIN)]
            buffers.append((_TYPES[element.size, element.signed] * len(data))(*data))
            arguments.append(ctypes.c_void_p(ctypes.addressof(buffers[-1]) + (_MARGIN - low) * element.size))
        before = list(map(list, buffers))
        status = getattr(self._library, "plain_" * plain + kernel.name)(*arguments)
        return status, before, list(map(list, buffers))

    def cycles(self, key, sizes, seed=0):
        """Of a run that must agree with the C."""
        assert self.run(key, sizes, seed) == self.run(key, sizes, seed, plain=True), (key, sizes, seed)
        return int(ctypes.c_double.in_dll(self._library, "noted_cycles").value)
