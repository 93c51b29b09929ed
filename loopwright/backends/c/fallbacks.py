"""Recognises the copy of the original that an earlier patch keeps behind its guard.

That copy runs only where the guard fails, so a gain in it is no gain in the program. A patch carries no mark,
so its guard is known by what it tests.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from pycparser import c_ast

from loopwright.analysis.facts import LIMITS
from loopwright.analysis.nests import FoundNest
from loopwright.backends.c.arithmetic import condition
from loopwright.frontend.c.locate import Loops
from loopwright.frontend.c.syntax import AST, descendants
from loopwright.ir.refusal import Refusal

_FLAG = re.compile(r"(apart|callable|ported)_?\d*")  # what a patch names the outcome of a longer guard
# Tests that only a patch writes: of overlap, of a buffer, and of a macro's spelling or type. Without spaces.
_OWN_TEST = re.compile(
    r"\((uintptr_t|size_t|unsignedlong)\)[^|]*\+sizeof[^|]*<=\(\1\)[^|]*\|\|\(\1\)"
    r"|\(scratch_?\d*=(__builtin_)?malloc\(.*\)!=0$"
    r"|\(void\)\(scratch_?\d*=(__builtin_)?malloc\("
    r"|__builtin_strcmp\(LW_TEXT\("
    r"|\(0\*\(.*[-+]1\)/2(==|>)0"
    r"|\(int\)\(\(\w+\)0\.5\*2\)=="
)
_LIMIT = re.compile(rf".*(<=|>=?-)({'|'.join(str(n + more) for n in LIMITS for more in (0, 1))})L?(-1)?")
_TYPE_TEST = re.compile(r"sizeof\(\w+\)(==|<=)sizeof\(\w+\)")
_REASON = "it is the original that an earlier patch keeps for when its guard fails, so it may never run"
_REMEDY = "to tune this loop afresh, revert that patch"


def without_fallbacks(found: Sequence[FoundNest]) -> list[FoundNest]:
    """The same loops, with those refused that are such copies."""
    behind: dict[AST, list[FoundNest]] = {}
    for each in found:
        for choice in _choices(each):
            behind.setdefault(choice, []).append(each)
    copies = {id(each) for choice, kept in behind.items() if _is_guard(choice, kept) for each in kept}
    return [
        replace(each, nest=None, refusals=(Refusal(each.line, _REASON, _REMEDY),))
        if id(each) in copies
        else each
        for each in found
    ]


def _choices(found: FoundNest) -> Iterator[AST]:
    """Each `if` that runs the loop when something does not hold: in its `else`, or after `if (!flag)`."""
    node, parents = found.node, found.loops.function.parents if found.loops else {}
    while (parent := parents.get(node)) is not None:
        if isinstance(parent, c_ast.If) and isinstance(node, c_ast.Compound):
            negated = isinstance(parent.cond, c_ast.UnaryOp) and parent.cond.op == "!"
            flag = negated and isinstance(parent.cond.expr, c_ast.ID)
            if node is (parent.iftrue if flag else parent.iffalse):
                yield parent
        node = parent


def _is_guard(choice: AST, kept: Sequence[FoundNest]) -> bool:
    loops = kept[0].loops
    assert loops is not None
    tests = _written_tests(loops, choice)
    if _has_flag(loops, choice) or any(map(_OWN_TEST.search, tests)):
        return True
    # Otherwise it must test nothing but what the analysis takes for granted of these very loops.
    facts = (fact for each in kept if each.nest for fact in each.nest.assumptions.conditions)
    own = {_bare(condition(part)) for fact in facts for part in fact.alternatives("min")}
    others = [test for test in tests if _bare(test) not in own]
    if others and all(map(_TYPE_TEST.fullmatch, tests)):
        return _compares_equals(loops, choice.cond)
    return others != tests and all(
        _LIMIT.fullmatch(_bare(test)) or _TYPE_TEST.fullmatch(test) for test in others
    )


def _bare(test: str) -> str:
    """Releases differ in the brackets that they put around a macro."""
    return re.sub(r"[\s()]", "", test)


def _has_flag(loops: Loops, choice: AST) -> bool:
    """Whether it tests a patch's flag, which is declared in the same block."""
    function = loops.function
    tested = (function.variables.get(node) for node in descendants(choice.cond) if isinstance(node, c_ast.ID))
    return any(
        _FLAG.fullmatch(flag.name) and function.parents.get(flag.declaration) is function.parents[choice]
        for flag in tested
        if flag
    )


def _compares_equals(loops: Loops, test: AST) -> bool:
    """Whether its macros make it true on its face, as in `sizeof(double) == sizeof(double)`."""
    sides = [loops.unit.text(*loops.syntax.extent(side)) for side in test]
    return all(_compares_equals(loops, side) for side in test) if test.op == "&&" else sides[0] == sides[1]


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
