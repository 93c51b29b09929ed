"""Finds the `if` statements around a loop that may be the guard of an earlier patch.

A patch carries no mark, so its guard is known by what it tests.
"""

import re
from collections.abc import Collection, Iterable, Iterator

from loopwright.frontend.c.locate import LoopNode, Loops
from loopwright.frontend.lower import syntax as s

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
_TYPE_TEST = re.compile(r"sizeof\(\w+\)(==|<=)sizeof\(\w+\)")


def failing_branches(loops: Loops, loop: LoopNode) -> Iterator[s.If]:
    """Each `if` that runs the loop when a test fails: in its `else`, or after `if (!flag)`."""
    for block in s.ancestors(loops.function.translated(loop)):
        if isinstance(block, s.Block) and isinstance(branch := block.parent, s.If):
            test = branch.test
            negated_flag = (
                isinstance(test, s.Unary) and test.operator == "!" and isinstance(test.operand, s.Name)
            )
            if block is (branch.yes if negated_flag else branch.no):
                yield branch


def is_guard(loops: Loops, branch: s.If, conditions: Iterable[str], limits: Collection[int]) -> bool:
    """Whether a patch wrote the branch.

    A patch would test `conditions` for the loops behind the branch, and may compare sizes with `limits`.
    """
    tests = _written_tests(loops, branch)
    if _has_flag(loops, branch) or any(map(_OWN_TEST.search, tests)):
        return True
    own = set(map(_bare, conditions))
    others = [test for test in tests if _bare(test) not in own]
    if others and all(map(_TYPE_TEST.fullmatch, tests)):
        return _compares_equals(loops, branch.test)
    limit = rf".*(<=|>=?-)({'|'.join(str(n + more) for n in limits for more in (0, 1))})L?(-1)?"
    usual = all(re.fullmatch(limit, _bare(test)) or _TYPE_TEST.fullmatch(test) for test in others)
    return usual and others != tests


def _bare(test: str) -> str:
    """A test without its brackets, since releases differ in those that they put around a macro."""
    return re.sub(r"[\s()]", "", test)


def _has_flag(loops: Loops, branch: s.If) -> bool:
    """Whether the branch tests a patch's flag, which is declared in the same block."""
    tested = filter(None, map(s.variable_of, s.descendants(branch.test)))
    declared = (loops.function.tree.declarations.get(each) for each in tested if _FLAG.fullmatch(each.name))
    return any(each and each.parent is branch.parent for each in declared)


def _compares_equals(loops: Loops, test: s.Expression) -> bool:
    """Whether macros make the test true on its face, as in `sizeof(double) == sizeof(double)`."""
    if isinstance(test, s.Binary) and test.operator == "&&":
        return _compares_equals(loops, test.left) and _compares_equals(loops, test.right)
    return len({loops.unit.text(*side.extent) for side in s.operands(test)}) == 1


def _written_tests(loops: Loops, branch: s.If) -> list[str]:
    """The parts that `&&` joins in the condition, with their macros unexpanded and without spaces."""
    source, unit = loops.source, loops.unit
    words = source.tokens[slice(*source.tokens_on(unit.line(branch.position), unit.line(branch.header[1])))]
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
