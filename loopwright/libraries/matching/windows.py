"""Statements that may be one call together, with the calls among them written out as loops.

Each such window is put into a loop that runs once, so that it is analysed and run as any nest is.
"""

import re
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from pycparser import c_ast

from loopwright.backends.c.arithmetic import Arithmetic
from loopwright.frontend.c.constants import estimate
from loopwright.frontend.c.declarations import Variable
from loopwright.frontend.c.syntax import AST, descendants
from loopwright.ir.poly import ONE
from loopwright.ir.refusal import Refusal
from loopwright.ir.types import LONG
from loopwright.libraries.learned import Case, Learned, Library
from loopwright.libraries.printing import numbered
from loopwright.libraries.programs import body
from loopwright.libraries.spec.signatures import Parameter, Signature
from loopwright.transform.rules.code import Code, Edit
from loopwright.transform.rules.conduct import harmless, targets

ONCE = "lw_once"
_MOST_WORK, _MOST_BEFORE = 4, 4  # loops and calls in a window; and statements that lead up to them
Known = Mapping[str, tuple[Library, Learned]]  # by the function's name


@dataclass(frozen=True, slots=True)
class Window:
    function: str
    start: int  # offsets into the source's text
    end: int
    text: str  # with its calls inlined, on as many lines
    tests: tuple[str, ...]
    nonzero: tuple[str, ...]  # the tests that no call is ignoring an old output, which may then be unset
    inlined: tuple[tuple[Library, Signature], ...]
    alone: bool  # it is the unbraced body of another statement
    lone_call: bool

    def wrapped(self, number: int) -> Edit:
        name = f"{ONCE}{number}"
        return Edit(
            self.start,
            self.end,
            f"{{ int {name}; for ({name} = 0; {name} < 1; {name}++) {{ {self.text} }} }}",
        )


def windows(code: Code, known: Known, hopeless: Container[AST]) -> Iterator[Window]:
    """Those whose loops and calls all write one array, and hand something on from each to the next."""
    reader = _Reader(code, known)
    for node in descendants(code.function.node.body):
        items = node.block_items or [] if isinstance(node, c_ast.Compound) else []
        for arm in (getattr(node, name, None) for name in ("stmt", "iftrue", "iffalse")):
            if not isinstance(node, c_ast.TernaryOp) and reader.call(arm):
                yield from reader.window([arm], [], alone=True)
        for at, item in enumerate(items):
            work, written = 0, set[Variable]()
            for end in range(at, len(items) if reader.works(item) else at):
                if not reader.works(items[end]):
                    if not _simple(items[end]):
                        break
                    continue
                if work and written.isdisjoint(code.mentioned(items[end])):
                    break
                work, written = work + 1, written | reader.written(items[end])
                if work > _MOST_WORK or sum(not variable.type.is_number for variable in written) > 1:
                    break
                if all(each in hopeless for each in items[at : end + 1] if reader.works(each)):
                    continue
                first = at
                while (
                    first and at - first < _MOST_BEFORE and reader.leads(items[first - 1], items[end + 1 :])
                ):
                    first -= 1
                for start in (
                    dict.fromkeys([first if work > 1 else at, at]) if work > 1 or reader.call(item) else ()
                ):
                    yield from reader.window(items[start : end + 1], items[end + 1 :], alone=False)


def _simple(item: AST) -> bool:
    return isinstance(item, c_ast.Decl) or (
        isinstance(item, c_ast.Assignment) and isinstance(item.lvalue, c_ast.ID)
    )


class _Reader:
    def __init__(self, code: Code, known: Known) -> None:
        self._code, self._known = code, known

    def call(self, item: AST) -> AST | None:
        """Of a learned function, as a statement or as what one assigns."""
        node = item.rvalue if isinstance(item, c_ast.Assignment) else item
        named = (
            isinstance(node, c_ast.FuncCall)
            and isinstance(node.name, c_ast.ID)
            and node.name.name in self._known
        )
        if not named or self._code.unit.definition(node.name.name):
            return None
        variable, signature = (
            self._code.function.variables.get(node.name),
            self._known[node.name.name][1].signature,
        )
        whole = len(node.args.exprs if node.args else ()) == len(signature.parameters)
        return node if whole and (variable is None or variable.storage == "function") else None

    def works(self, item: AST) -> bool:
        return isinstance(item, c_ast.For) or self.call(item) is not None

    def _pairs(self, call: AST) -> list[tuple[Parameter, AST]]:
        signature = self._known[call.name.name][1].signature
        return list(zip(signature.parameters, call.args.exprs if call.args else (), strict=True))

    def written(self, item: AST) -> set[Variable]:
        """By the first name in each target; without the counters."""
        places, code = list(targets(item)), self._code
        if call := self.call(item):
            places += [argument for parameter, argument in self._pairs(call) if parameter.output]
        steps = (loop.next for loop in descendants(item) if isinstance(loop, c_ast.For) and loop.next)
        counters = {variable for step in steps for variable in code.mentioned(step)}
        own = {
            code.function.variables.get(each) for each in descendants(item) if isinstance(each, c_ast.Decl)
        }
        return {
            first for place in places for first in code.mentioned(place)[:1] if first not in own
        } - counters

    def leads(self, item: AST, later: Sequence[AST]) -> bool:
        """Whether it only sets a number that is not used after the window."""
        variable = self._code.function.variables.get(
            item.lvalue if isinstance(item, c_ast.Assignment) else item
        )
        value = item.rvalue if isinstance(item, c_ast.Assignment) else getattr(item, "init", None)
        if not (_simple(item) and variable and variable.type.kind == "float" and variable.storage == "auto"):
            return False
        return (value is None or harmless(self._code, value)) and not any(
            self._code.names(variable, e) for e in later
        )

    def window(self, items: Sequence[AST], later: Sequence[AST], alone: bool) -> Iterator[Window]:
        code = self._code
        declared = [code.function.variables.get(item) for item in items if isinstance(item, c_ast.Decl)]
        if any(
            v is None or v.name in code.liveness.disabled or any(code.names(v, e) for e in later)
            for v in declared
        ):
            return
        with suppress(Refusal):
            start, end = code.span(items[0])[0], code.span(items[-1])[1]
            # A declaration of several variables is one piece of text, which must be inside or out.
            siblings = [] if alone else code.function.parents[items[0]].block_items
            before = siblings[: siblings.index(items[0])] if siblings else []
            if before and code.syntax.end(before[-1]) >= code.syntax.position(items[0]):
                return
            changing = {
                v for item in items for each in targets(item) for v in code.mentioned(each)[:1]
            } | set(declared)
            inlined = [self._inlined(item, call, changing) for item in items if (call := self.call(item))]
            names = (self._known[call.name.name] for item in items if (call := self.call(item)))
            yield Window(
                code.function.name,
                start,
                end,
                code.between((start, end), [edit for edit, _ in inlined]),
                tuple(test for _, tests in inlined for test in tests),
                tuple(test for item in items for test in self._nonzero(item, changing)),
                tuple((library, function.signature) for library, function in names),
                alone,
                len(items) == 1,
            )

    def _value(self, argument: AST) -> float | None:
        def enumerator(name: AST) -> int | None:
            known = self._code.function.variables.get(name)
            return known.value if known and known.storage == "constant" else None

        if isinstance(argument, c_ast.Constant) and re.fullmatch(r"""["']\w+["']""", argument.value):
            return ord(argument.value[1])
        return estimate(argument, enumerator)

    def _case(self, call: AST) -> Case:
        chosen = [(each, self._value(argument)) for each, argument in self._pairs(call) if each.choices]
        for case in self._known[call.name.name][1].cases:
            if all(each.choices[case.choices[each.name]] == value for each, value in chosen):
                return case
        raise self._code.refusal(call, "it was not learned with these constants")

    def _nonzero(self, item: AST, changing: set[Variable | None]) -> Iterator[str]:
        for each, argument in self._pairs(call) if (call := self.call(item)) else ():
            if each.name in self._case(call).discards and not isinstance(argument, c_ast.Constant):
                text = f"{'*' * (each.passing == 'reference')}{self._code.operand(argument)} != 0"
                yield text if changing.isdisjoint(self._code.mentioned(argument)) else "0"

    def _inlined(self, item: AST, call: AST, changing: set[Variable | None]) -> tuple[Edit, list[str]]:
        """With the tests under which the function does what was learned."""
        code, case, signature = self._code, self._case(call), self._known[call.name.name][1].signature
        fresh, lines, names, texts = numbered(code.loops.program.names), [], {}, {}
        for each, argument in self._pairs(call):
            addressed = each.passing == "reference" and getattr(argument, "op", None) == "&"
            text = code.operand(argument.expr if addressed else argument)
            text = (
                f"(*{text})" if each.passing == "reference" and not addressed and not each.choices else text
            )
            moves = each.name in signature.sizes and not changing.isdisjoint(code.mentioned(argument))
            if (
                not harmless(code, argument)
                or moves
                or case.offsets
                or (each.passing == "null" and self._value(argument) != 0)
            ):
                raise code.refusal(
                    call, "an argument has an effect, or is not known before the first statement"
                )
            names[each.symbol], texts[each.symbol] = fresh(f"lw_{each.name}"), f"({each.type}){text}"
            array = each.passing == "array"
            declared = (
                each.declare(names[each.symbol]) if array else f"const {each.type} {names[each.symbol]}"
            )
            lines.append(
                f"(void)({text});" if each.choices or each.passing == "null" else f"{declared} = {text};"
            )
        result = fresh("lw_result")
        loops = body(
            signature, case, names.__getitem__, lambda wanted: fresh(f"lw_{wanted}"), result, headed=False
        )
        lines += [*[f"{signature.returns} {result};"] * bool(signature.returns), *loops]
        if any("malloc(" in line for line in loops):
            raise code.refusal(call, "it works on a copy of its output")
        lines += [f"{code.expression(item.lvalue)} {item.op} {result};"] if item is not call else []
        arithmetic, tests = Arithmetic(LONG, lambda symbol: (texts[symbol], LONG)), []
        for each, argument in (pair for pair in self._pairs(call) if pair[0].name in signature.sizes):
            least = case.strides.get(each.name, ONE)
            if least != ONE or not isinstance(argument, c_ast.Constant) or (self._value(argument) or 0) < 1:
                tests.append(f"{texts[each.symbol]} >= {arithmetic.text(least)}")
        start, end = code.span(item)
        padding = "\n" * (code.source.text.count("\n", start, end) - "".join(lines).count("\n"))
        return Edit(start, end, f"{{ {' '.join(lines)} }}{padding}"), tests
