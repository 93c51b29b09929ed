"""A platform for tests: the kernel as sequential C, which tests all that the real platforms share."""

from loopwright.backends.c.typed_code import Dialect, braced, prototype
from loopwright.backends.design import Design
from loopwright.measure.platforms.base import Platform, Tools


def plain_c(kernel):
    body = [*Dialect().block(kernel.body, kernel.locals), "return 0;"]
    return "\n".join(["#include <math.h>", "#include <stdlib.h>", *braced(prototype(kernel), body), ""])


class Plain(Platform):
    name = "mpi"
    tools = Tools(builds=True, runs=True, detail="the C compiler", device="CPU")

    def designs(self, kernel, sizes):
        yield Design(
            kernel, "", {f"{kernel.name}.c": plain_c(kernel)}, (f"{kernel.name}.o",), "it is plain C"
        )

    def rules(self, designs):
        return "".join(
            f"{name}.o check/{name}.o: {name}.c\n\t$(CC) $(CFLAGS) $(DEFINES) -c $< -o $@\n"
            for name in (design.kernel.name for design in designs)
        )
