"""A function's statements as its blocks list them, with the variables that each writes and names."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from pycparser import c_ast

from loopwright.frontend.c.side_effects import harmless, targets
from loopwright.frontend.c.syntax import AST, descendants, items
from loopwright.frontend.c.written import Span, WrittenFunction
from loopwright.frontend.lower.variables import Variable


class Argument:
    """What a call is given for one parameter."""

    def __init__(self, code: WrittenFunction, node: AST) -> None:
        self._code, self._node = code, node
        self.is_literal = isinstance(node, c_ast.Constant)
        self.is_address = getattr(node, "op", None) == "&" and isinstance(node, c_ast.UnaryOp)
        self.mentioned, self.harmless = code.mentioned(node), harmless(code, node)

    @property
    def value(self) -> int | None:
        """The value of a constant. A string stands for its first character, as it does in Fortran's BLAS."""
        if self.is_literal and re.fullmatch(r"""["']\w+["']""", self._node.value):
            return ord(self._node.value[1])
        return self._code.integer_constant(self._node)

    @property
    def text(self) -> str:
        """The argument, fit to be an operand. Raises Refusal."""
        return self._code.operand(self._node)

    @property
    def target(self) -> str:
        """The lvalue that the argument points at. Raises Refusal."""
        return self._code.operand(self._node.expr) if self.is_address else f"(*{self.text})"


class Statement:
    def __init__(self, code: WrittenFunction, node: AST) -> None:
        self._code, self.node = code, node
        self.is_loop, self.is_declaration = isinstance(node, c_ast.For), isinstance(node, c_ast.Decl)
        self._assigns = isinstance(node, c_ast.Assignment)
        self._value = node.rvalue if self._assigns else node.init if self.is_declaration else None
        self._call = node.rvalue if self._assigns else node
        # It declares or assigns one variable by name.
        self.is_simple = self.is_declaration or (self._assigns and isinstance(node.lvalue, c_ast.ID))
        self.variable = code.function.variables.get(node.lvalue if self._assigns else node)

    @property
    def callee(self) -> str | None:
        """The function from another file that the statement calls, or whose result it assigns."""
        called = isinstance(self._call, c_ast.FuncCall) and self._code.function.callee(self._call)
        return called if called and not self._code.unit.definition(called) else None

    @cached_property
    def arguments(self) -> list[Argument]:
        return [Argument(self._code, each) for each in self._call.args or ()]

    @property
    def assignment(self) -> str | None:
        """The text before the value, such as `x[i] +=`. Raises Refusal."""
        return f"{self._code.expression(self.node.lvalue)} {self.node.op}" if self._assigns else None

    @property
    def has_harmless_value(self) -> bool:
        return self._value is None or harmless(self._code, self._value)

    @property
    def span(self) -> Span:
        """Raises Refusal."""
        return self._code.span(self.node)

    @cached_property
    def mentioned(self) -> set[Variable]:
        return set(self._code.mentioned(self.node))

    @cached_property
    def assigned(self) -> set[Variable]:
        """The first variable in the target of each assignment."""
        return {first for place in targets(self.node) for first in self._code.mentioned(place)[:1]}

    @cached_property
    def private(self) -> set[Variable | None]:
        """The variables that the statement declares, and those in the steps of its loops."""
        nodes = list(descendants(self.node))
        steps = (loop.next for loop in nodes if isinstance(loop, c_ast.For) and loop.next)
        declared = {self._code.function.variables.get(each) for each in nodes if isinstance(each, c_ast.Decl)}
        return declared.union(*map(self._code.mentioned, steps))

    def shares_text_with(self, earlier: "Statement") -> bool:
        """Whether the two are declarators of one declaration."""
        return self._code.syntax.end(earlier.node) >= self._code.syntax.position(self.node)


def statement_lists(code: WrittenFunction) -> Iterator[tuple[Sequence[Statement], bool]]:
    """The statements of each block, with False; and each body that has no braces, with True."""
    for node in descendants(code.function.node.body):
        if isinstance(node, c_ast.Compound):
            yield [Statement(code, item) for item in items(node)], False
        elif not isinstance(node, c_ast.TernaryOp):
            arms = (getattr(node, name, None) for name in ("stmt", "iftrue", "iffalse"))
            unbraced = (arm for arm in arms if arm is not None and not isinstance(arm, c_ast.Compound))
            yield from (([Statement(code, arm)], True) for arm in unbraced)
