"""The `if` statements that run a loop only when their test fails."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from pycparser import c_ast

from loopwright.frontend.c.locate import Loops
from loopwright.frontend.c.syntax import AST, descendants


@dataclass(frozen=True, slots=True)
class Branch:
    """An `if` that holds the loop in its `else`, or after `if (!flag)`."""

    position: int
    tests: list[str] = field(compare=False)  # the parts that `&&` joins, as written but without spaces
    flags: list[str] = field(compare=False)  # the variables in the test that the same block declares
    trivial: bool = field(compare=False)  # each part compares a text with itself, once macros are expanded


def failing_branches(loops: Loops, node: AST) -> Iterator[Branch]:
    """The branches around a loop, from the inside out."""
    function = loops.function
    while (parent := function.parents.get(node)) is not None:
        if isinstance(parent, c_ast.If) and isinstance(node, c_ast.Compound):
            test, block = parent.cond, function.parents[parent]
            negated_flag = (
                isinstance(test, c_ast.UnaryOp) and test.op == "!" and isinstance(test.expr, c_ast.ID)
            )
            if node is (parent.iftrue if negated_flag else parent.iffalse):
                tested = (function.variables.get(each) for each in descendants(test))
                flags = [v.name for v in tested if v and function.parents.get(v.declaration) is block]
                tests, trivial = _written_tests(loops, parent), _compares_equals(loops, test)
                yield Branch(loops.syntax.position(parent), tests, flags, trivial)
        node = parent


def _compares_equals(loops: Loops, test: AST) -> bool:
    if not isinstance(test, c_ast.BinaryOp):
        return False
    if test.op == "&&":
        return all(_compares_equals(loops, side) for side in test)
    left, right = (loops.unit.text(*loops.syntax.extent(side)) for side in test)
    return left == right


def _written_tests(loops: Loops, choice: AST) -> list[str]:
    """The parts that `&&` joins in its condition, with their macros unexpanded and without spaces."""
    source = loops.source
    first, last = loops.syntax.line(choice), loops.unit.line(loops.syntax.header(choice)[1])
    words = source.tokens[slice(*source.tokens_on(first, last))]
    tests, depth = [""], 0
    for word in words[words.index("if") + 2 :] if "if" in words else ():
        depth += (word == "(") - (word == ")")
        if depth < 0:
            break
        if word == "&&" and not depth:
            tests.append("")
        else:
            tests[-1] += word
    return tests
