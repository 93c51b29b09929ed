"""Statements that may be one call together, with the calls among them written out as loops.

Each such window is put into a loop that runs once, so that it is analysed and run as any nest is.
"""

from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from loopwright.backends.c.arithmetic import Arithmetic
from loopwright.frontend.c.locate import LoopNode, Loops
from loopwright.frontend.c.statement_runs import Argument, Statement, statement_lists
from loopwright.frontend.c.written import WrittenFunction
from loopwright.frontend.lower.variables import Variable
from loopwright.frontend.source.edits import Edit
from loopwright.ir.poly import ONE
from loopwright.ir.refusal import Refusal
from loopwright.ir.types import LONG
from loopwright.libraries.learned import Case, Learned, Library
from loopwright.libraries.printing import name_supply
from loopwright.libraries.programs import body, overwritten_outputs
from loopwright.libraries.spec.signatures import Parameter, Signature

ONCE = "lw_once"
_MOST_WORK, _MOST_BEFORE = 4, 4  # loops and calls in a window; and statements that lead up to them
Known = Mapping[str, tuple[Library, Learned]]  # by the function's name


@dataclass(frozen=True, slots=True)
class Window:
    function: str
    start: int  # offsets into the source's text
    end: int
    text: str  # with the calls inlined, on as many lines as before
    tests: tuple[str, ...]
    nonzero: tuple[str, ...]  # the tests that no call is ignoring an old output, which may then be unset
    inlined: tuple[tuple[Library, Signature], ...]
    alone: bool  # the window is the unbraced body of another statement
    lone_call: bool

    def wrapped(self, number: int) -> Edit:
        name = f"{ONCE}{number}"
        return Edit(
            self.start,
            self.end,
            f"{{ int {name}; for ({name} = 0; {name} < 1; {name}++) {{ {self.text} }} }}",
        )


def windows(loops: Loops, known: Known, hopeless: Container[LoopNode]) -> Iterator[Window]:
    """The windows whose loops and calls all write one array, and hand something on from each to the next."""
    reader = _Reader(code := WrittenFunction(loops), known)
    for items, alone in statement_lists(code):
        for at, item in enumerate(items):
            work, written = 0, set[Variable]()
            for end in range(at, len(items) if reader.works(item) else at):
                if not reader.works(items[end]):
                    if not items[end].is_simple:
                        break
                    continue
                if work and written.isdisjoint(items[end].mentioned):
                    break
                work, written = work + 1, written | reader.written(items[end])
                if work > _MOST_WORK or sum(not variable.type.is_number for variable in written) > 1:
                    break
                if all(each.node in hopeless for each in items[at : end + 1] if reader.works(each)):
                    continue
                first = at
                while first and at - first < _MOST_BEFORE and _leads(items[first - 1], items[end + 1 :]):
                    first -= 1
                for start in dict.fromkeys([first, at] if work > 1 else [] if item.is_loop else [at]):
                    # A declaration of several variables is one piece of text, which must be inside or out.
                    if not (start and items[start].shares_text_with(items[start - 1])):
                        yield from reader.window(items[start : end + 1], items[end + 1 :], alone)


def _leads(item: Statement, later: Sequence[Statement]) -> bool:
    """Whether the statement only sets a number that is not used after the window."""
    variable = item.variable
    if not (item.is_simple and variable and variable.type.kind == "float" and variable.storage == "auto"):
        return False
    return item.has_harmless_value and not any(variable in each.mentioned for each in later)


class _Reader:
    def __init__(self, code: WrittenFunction, known: Known) -> None:
        self._code, self._known = code, known

    def _called(self, item: Statement) -> tuple[Library, Learned] | None:
        """The learned function that the statement calls, or whose result it assigns."""
        found = self._known.get(item.callee or "")
        return found if found and len(item.arguments) == len(found[1].signature.parameters) else None

    def works(self, item: Statement) -> bool:
        return item.is_loop or self._called(item) is not None

    def written(self, item: Statement) -> set[Variable]:
        """The first variable in each target and in each output of a call, apart from counters."""
        outputs = set[Variable]()
        if called := self._called(item):
            outputs = {
                v for each, given in _pairs(called[1], item) if each.output for v in given.mentioned[:1]
            }
        return (item.assigned | outputs) - item.private

    def window(self, items: Sequence[Statement], later: Sequence[Statement], alone: bool) -> Iterator[Window]:
        code, declared = self._code, {item.variable for item in items if item.is_declaration}
        if any(v is None or v.name in code.liveness.disabled for v in declared):
            return
        if any(not declared.isdisjoint(each.mentioned) for each in later):
            return
        with suppress(Refusal):
            start, end = items[0].span[0], items[-1].span[1]
            changing = declared.union(*(item.assigned for item in items))
            calls = [(item, *called) for item in items if (called := self._called(item))]
            inlined = [self._inlined(item, function, changing) for item, _, function in calls]
            yield Window(
                code.function.name,
                start,
                end,
                code.between((start, end), [edit for edit, _ in inlined]),
                tuple(test for _, tests in inlined for test in tests),
                tuple(
                    test for item, _, function in calls for test in self._nonzero(item, function, changing)
                ),
                tuple((library, function.signature) for _, library, function in calls),
                alone,
                len(items) == 1,
            )

    def _case(self, call: Statement, function: Learned) -> Case:
        chosen = [(each, argument.value) for each, argument in _pairs(function, call) if each.choices]
        for case in function.cases:
            if all(each.choices[case.choices[each.name]] == value for each, value in chosen):
                return case
        raise self._code.refusal(call.node, "it was not learned with these constants")

    def _nonzero(self, call: Statement, function: Learned, changing: set[Variable | None]) -> Iterator[str]:
        for each, argument in _pairs(function, call):
            if each.name in self._case(call, function).discards and not argument.is_literal:
                text = f"*{argument.text}" if each.passing == "reference" else argument.text
                yield f"{text} != 0" if changing.isdisjoint(argument.mentioned) else "0"

    def _inlined(
        self, call: Statement, function: Learned, changing: set[Variable | None]
    ) -> tuple[Edit, list[str]]:
        """The edit that writes a call out as loops, and the tests under which the function does the same."""
        code, case, signature = self._code, self._case(call, function), function.signature
        fresh, lines, names, texts = name_supply(code.loops.program.names), [], {}, {}
        for each, argument in _pairs(function, call):
            by_pointer = each.passing == "reference" and (argument.is_address or not each.choices)
            text = argument.target if by_pointer else argument.text
            moves = each.name in signature.sizes and not changing.isdisjoint(argument.mentioned)
            if (
                not argument.harmless
                or moves
                or case.offsets
                or (each.passing == "null" and argument.value != 0)
            ):
                reason = "an argument has an effect, or is not known before the first statement"
                raise code.refusal(call.node, reason)
            name = names[each.symbol] = fresh(f"lw_{each.name}")
            texts[each.symbol] = f"({each.type}){text}"
            declared = each.declare(name) if each.passing == "array" else f"const {each.type} {name}"
            unused = each.choices or each.passing == "null"
            lines.append(f"(void)({text});" if unused else f"{declared} = {text};")
        result = fresh("lw_result")
        loops = body(
            signature, case, names.__getitem__, lambda wanted: fresh(f"lw_{wanted}"), result, headed=False
        )
        if overwritten_outputs(case):
            raise code.refusal(call.node, "it works on a copy of its output")
        if signature.returns:
            lines.append(f"{signature.returns} {result};")
        lines += loops
        if call.assignment:
            lines.append(f"{call.assignment} {result};")
        arithmetic, tests = Arithmetic(LONG, lambda symbol: (texts[symbol], LONG)), []
        for each, argument in _pairs(function, call):
            least = case.strides.get(each.name, ONE)
            plain = least == ONE and argument.is_literal and (argument.value or 0) >= 1
            if each.name in signature.sizes and not plain:
                tests.append(f"{texts[each.symbol]} >= {arithmetic.text(least)}")
        start, end = call.span
        padding = "\n" * (code.source.text.count("\n", start, end) - "".join(lines).count("\n"))
        return Edit(start, end, f"{{ {' '.join(lines)} }}{padding}"), tests


def _pairs(function: Learned, call: Statement) -> Iterator[tuple[Parameter, Argument]]:
    return zip(function.signature.parameters, call.arguments, strict=True)
