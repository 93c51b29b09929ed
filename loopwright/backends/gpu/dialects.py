"""OpenCL C and CUDA C++: all that the two spell differently."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import ClassVar

from loopwright.backends.c.arithmetic import Arithmetic
from loopwright.backends.c.typed_code import Dialect, braced, join_parts, listed
from loopwright.backends.gpu.differences import ABSOLUTE_DIFFERENCE
from loopwright.backends.gpu.unrolling import unrolled_size
from loopwright.backends.kernel_nodes import counter_symbol
from loopwright.backends.magnitudes import Magnitudes
from loopwright.ir import typed_code as ir
from loopwright.ir.poly import ZERO, Poly, Symbol
from loopwright.ir.ranges import Range
from loopwright.ir.types import INT, LONG, CType

_ATOMICS = {"+": "add", "&": "and", "|": "or", "^": "xor", "min": "min", "max": "max"}
Definition = tuple[str, str]  # a name, and the line that declares it


def words(lines: Sequence[str]) -> set[str]:
    return set(re.findall(r"(?<![\w.])[A-Za-z_]\w*", re.sub(r"/\*.*?\*/|#pragma.*", "", "\n".join(lines))))


def define_used(definitions: Sequence[Definition], lines: Sequence[str]) -> list[str]:
    """Puts before the lines the definitions that they use. Compilers would warn of the other definitions."""
    found, used = list(lines), words(lines)
    for name, line in reversed(definitions):
        if name in used:
            found.insert(0, line)
            used |= words([line])
    return found


def loop_lines(header: str, body: Iterable[str], unroll: bool) -> list[str]:
    return ["#pragma unroll", *braced(header, body)] if unroll else braced(header, body)


class Device(Dialect, ABC):
    """The dialect of one design, which notes the size of every polynomial. Counters have the index type."""

    barrier: ClassVar[str]  # orders accesses to shared memory
    fence: ClassVar[str]  # a barrier that orders accesses to the arrays too
    shared: ClassVar[str]  # a format, for a declaration
    address_space: ClassVar[str]  # stands before the type of a pointer to an array
    restrict: ClassVar[str]
    offsets: ClassVar[bool] = False  # the host cannot point into a buffer, so kernels add an offset

    def __init__(self, index_type: CType, aligned: bool) -> None:
        self.aligned = aligned  # element 0 of each array is aligned, as moves of vectors need
        self.index_type, self.magnitudes = index_type, Magnitudes()
        self.unroll = 0  # the most assignments that unrolling a loop may give
        self.atomic: set[Symbol] = set()  # arrays that other threads update too
        self.private: set[Symbol] = set()  # a thread's own stand-ins for such arrays
        self._counters: dict[str, Symbol] = {}
        self._arithmetic = Arithmetic(index_type, self._spelling)

    @abstractmethod
    def thread(self, dimension: int) -> str: ...

    @abstractmethod
    def group(self, dimension: int) -> str:
        """The block's place in the grid."""

    @abstractmethod
    def heading(self, name: str, threads: tuple[int, int], parameters: Sequence[str]) -> str: ...

    @abstractmethod
    def atomically(self, operator: str, place: ir.Element, operand: ir.Expression) -> str: ...

    @abstractmethod
    def _move_vector(self, count: int, own: ir.Element, element: ir.Element, storing: bool) -> str: ...

    def move(self, count: int, own: ir.Element, element: ir.Element, storing: bool) -> str:
        """Copies neighbouring elements between a thread's own array and an aligned place in the device's."""
        if count > 1:
            return self._move_vector(count, own, element, storing)
        return self.assignment(ir.Assign(0, element, own) if storing else ir.Assign(0, own, element))[0]

    def counter(self, name: str) -> Symbol:
        return self._counters.setdefault(name, counter_symbol(name, self.index_type))

    def _spelling(self, symbol: Symbol) -> tuple[str, CType]:
        return symbol.name, self.index_type if symbol.role == "iterator" else symbol.type

    def poly(self, poly: Poly) -> str:
        self.magnitudes.note(poly)
        return self._arithmetic.text(poly)

    def define(self, symbol: Symbol, value: Poly) -> Definition:
        self.magnitudes.counters[symbol] = self.magnitudes.note(value)
        return self.given(symbol, self.poly(value))

    def given(self, symbol: Symbol, text: str) -> Definition:
        return symbol.name, f"const {self.index_type.name} {symbol.name} = {text};"

    def at_most(self, value: Poly, last: Poly) -> str:
        self.magnitudes.note(last + 1)
        self.magnitudes.note(value)
        return f"{self._arithmetic.compared(value)} < {self._arithmetic.compared(last + 1)}"

    def ordered(self, low: Poly, high: Poly) -> str:
        self.magnitudes.note(low)
        self.magnitudes.note(high)
        return f"{self._arithmetic.compared(low)} <= {self._arithmetic.compared(high)}"

    def _affine(self, affine: ir.Affine) -> str:
        poly = affine.poly
        if poly.constant is not None:
            return super()._affine(affine)
        if isinstance(atom := poly.atom, Symbol):
            return atom.name if self._spelling(atom)[1] == affine.type else f"({affine.type.name}){atom.name}"
        wide = affine.type.size == LONG.size
        text = Arithmetic(LONG, self._spelling).text(poly) if wide else self.poly(poly)
        # A choice between two counters has their type, whatever the arithmetic.
        own = self.index_type if not wide else LONG if atom is None else None
        return text if affine.type == own else f"({affine.type.name})({text})"

    def header(self, bounds: Range) -> str:
        name, step = bounds.var.name, bounds.step
        self.magnitudes.count(bounds.var, bounds.first, bounds.last, abs(step))
        if step > 0:
            test = self.at_most(Poly.of(bounds.var), bounds.last)
        else:
            test = f"{name} >= {self._arithmetic.compared(bounds.last)}"
        advance = {1: f"{name}++", -1: f"{name}--"}.get(step, f"{name} += {step}")
        return f"for ({self.index_type.name} {name} = {self.poly(bounds.first)}; {test}; {advance})"

    def loop(self, loop: ir.For) -> list[str]:
        header = self.header(loop.range)
        return loop_lines(header, self.block(loop.body, loop.locals), unrolled_size([loop]) <= self.unroll)

    def assignment(self, node: ir.Assign) -> list[str]:
        target, update = node.target, node.update
        if update and isinstance(target, ir.Element) and target.array in self.atomic:
            return [self.atomically(update.operator, target, update.operand)]
        if update and ir.symbol_of(target) in self.private:
            node = ir.Assign(node.line, target, join_parts(update.operator, target, update.operand))
        return super().assignment(node)

    def unrolled(self, headers: Iterable[str], lines: list[str]) -> list[str]:
        """The lines within loops that the compiler is told to unroll, the innermost first."""
        for header in headers:
            lines = loop_lines(header, lines, unroll=True)
        return lines

    def repeat(self, counter: Symbol, times: int) -> str:
        """The header of a loop that counts from 0."""
        return self.header(Range(counter, ZERO, Poly.of(times - 1), 1))

    def when(self, tests: Sequence[str], lines: list[str]) -> list[str]:
        opening = listed("if (", tests, ")", " &&")
        return braced(opening, lines) if tests else lines

    def either(self, tests: Sequence[str], lines: list[str], otherwise: list[str]) -> list[str]:
        return self.when(tests, lines)[:-1] + braced("} else", otherwise) if tests else lines


class OpenCLC(Device):
    barrier = "barrier(CLK_LOCAL_MEM_FENCE);"
    shared = "__local {} __attribute__((aligned(16)));"
    fence = "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);"
    address_space, restrict = "__global ", "restrict "
    offsets = True

    def thread(self, dimension: int) -> str:
        return f"get_local_id({dimension})"

    def group(self, dimension: int) -> str:
        return f"({self.index_type.name})get_group_id({dimension})"

    def heading(self, name: str, threads: tuple[int, int], parameters: Sequence[str]) -> str:
        size = f"__attribute__((reqd_work_group_size({threads[0]}, {threads[1]}, 1)))"
        return f"__kernel {size}\n" + listed(f"void {name}(", parameters or ["void"], ")")

    def atomically(self, operator: str, place: ir.Element, operand: ir.Expression) -> str:
        name = f"{'atomic' if place.type.size == 4 else 'atom'}_{_ATOMICS[operator]}"
        return f"{name}(&{self.element(place)}, ({place.type.name}){self.operand(operand)});"

    def _move_vector(self, count: int, own: ir.Element, element: ir.Element, storing: bool) -> str:
        """`vload` and `vstore` do not take an address to be aligned, so only the thread's side uses them."""
        name = (element.type.name or "").replace("unsigned ", "u").replace("signed ", "")
        vector_type = f"{'uint' if name == 'unsigned' else name}{count}"
        vector = f"*(__global {'' if storing else 'const '}{vector_type} *)&{self.element(element)}"
        # `vload` takes a `char`, which is signed in OpenCL but is still another type than `signed char`.
        address = ("(char *)" if name == "char" else "") + f"&{self.element(own)}"
        if storing:
            return f"{vector} = vload{count}(0, {address});"
        return f"vstore{count}({vector}, 0, {address});"

    def function(self, call: ir.Call) -> str:
        """OpenCL's functions are overloaded, and its `abs` gives an unsigned number."""
        return f"({call.type.name}){call.name}" if call.name in ("abs", ABSOLUTE_DIFFERENCE) else call.name

    def _operation(self, operation: ir.Operation) -> str:
        first, *others = operation.operands
        if operation.operator == "?" and first.type.kind == "float":  # which OpenCL does not take as a test
            test = ir.Operation("!=", (first, ir.Constant(0.0, first.type)), INT)
            operation = ir.Operation("?", (test, *others), operation.type)
        return super()._operation(operation)


class CudaC(Device):
    barrier = "__syncthreads();"
    shared = "__shared__ __align__(16) {};"
    fence = barrier
    address_space, restrict = "", "__restrict__ "

    def thread(self, dimension: int) -> str:
        return f"threadIdx.{'xyz'[dimension]}"

    def function(self, call: ir.Call) -> str:
        return "lw_abs_diff" if call.name == ABSOLUTE_DIFFERENCE else super().function(call)

    def group(self, dimension: int) -> str:
        return f"lw_block<{self.index_type.name}>(lw_skipped, {dimension})"

    def heading(self, name: str, threads: tuple[int, int], parameters: Sequence[str]) -> str:
        opening = f"static __global__ void __launch_bounds__({threads[0] * threads[1]})\n"
        return opening + listed(f"{name}(", ["LW_SKIPPED", *parameters], ")")

    def atomically(self, operator: str, place: ir.Element, operand: ir.Expression) -> str:
        ctype = place.type.name if place.type.size == 4 else "unsigned long long"
        address = (f"({ctype} *)" if place.type.size != 4 else "") + f"&{self.element(place)}"
        return f"atomic{_ATOMICS[operator].title()}({address}, ({ctype}){self.operand(operand)});"

    def _move_vector(self, count: int, own: ir.Element, element: ir.Element, storing: bool) -> str:
        target, source = map(self.element, (element, own) if storing else (own, element))
        return f"lw_{'store' if storing else 'load'}<{count}>(&{target}, &{source});"
