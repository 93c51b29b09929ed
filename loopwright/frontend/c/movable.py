"""Whether the text of a nest can be taken apart, copied and put together again."""

import re
from collections.abc import Sequence
from itertools import pairwise

from pycparser import c_ast

from loopwright.frontend.c.function import Function
from loopwright.frontend.c.syntax import AST, LOOPS, descendants
from loopwright.frontend.source.conditionals import Configurations
from loopwright.frontend.source.macros import ANYTHING, names_used
from loopwright.frontend.source.pragmas import Pragmas
from loopwright.frontend.source.token_map import TokenMap
from loopwright.frontend.source.tokens import for_display
from loopwright.ir.refusal import Refusal

_POSITIONS = ("__builtin_LINE", "__builtin_COLUMN")
_TRIGRAPH = re.compile(r"\?\?[=/'()!<>-]")


def movable_span(
    function: Function, origins: TokenMap, configurations: Configurations, loop: AST, pragmas: Pragmas
) -> tuple[int, int]:
    """The loop's first and last source token; a refusal where something ties its text down."""
    syntax, source = function.syntax, origins.source
    start, end, line = syntax.position(loop), syntax.end(loop), syntax.line(loop)
    if pragmas.pinning:
        reason = f"`{for_display(pragmas.pinning)}` speaks of this loop as it is written"
        raise Refusal(line, reason, "remove it, to let the loop be rewritten")
    if isinstance(loop, c_ast.DoWhile):
        raise Refusal(line, "a `do` loop is not rewritten", "write it as a `for` loop")
    span = _span(origins, start, end, line)
    words = source.tokens[span[0] : span[1] + 1]
    if switched := configurations.switched_among(words, start):
        raise switched.refusal(line)
    _refuse_numbering(function, origins, loop, span)
    for first, _ in syntax.unread:
        if start <= first <= end:
            raise unparsed(function.unit.line(first))
    if not {"case", "default", "static", "extern", ":"}.isdisjoint(function.unit.tokens[start:end]):
        for node in descendants(loop):
            if what := _unique(function, node):
                raise Refusal(
                    syntax.line(node), f"the loop holds {what}, which cannot be copied", "move it out"
                )
    return span


def _refuse_numbering(function: Function, origins: TokenMap, loop: AST, span: tuple[int, int]) -> None:
    """Refuses `__COUNTER__` and `__LINE__`, which differ in each copy. `__LINE__` in a message may shift."""
    syntax, unit = function.syntax, function.unit
    start, end = syntax.position(loop), syntax.end(loop)
    used = names_used(unit.macros, origins.source.tokens[span[0] : span[1] + 1], start)
    if "__COUNTER__" in used or any(span[0] <= at <= span[1] for at in origins.counted):
        reason = "the loop uses `__COUNTER__`, which each copy of its text would advance"
        raise Refusal(syntax.line(loop), reason, "give its value a name with `enum`, before the loop")
    calls = (node for node in descendants(loop) if isinstance(node, c_ast.FuncCall))
    reports = [syntax.extent(call) for call in calls if any(map(_is_string, call.args or ()))]
    for position in range(start, end + 1):
        token = unit.tokens[position]
        numbered = token in _POSITIONS or (origins.of[position].text == ANYTHING and token.isdigit())
        if numbered and not any(first <= position <= last for first, last in reports):
            name = token if token in _POSITIONS else "__LINE__"
            reason = f"the loop computes with `{name}`, which differs in each copy of its text"
            raise Refusal(unit.line(position), reason, "give its value a name with `enum`, before the loop")


def _is_string(node: AST) -> bool:
    return isinstance(node, c_ast.Constant) and node.value.endswith('"')


def run_span(origins: TokenMap, spans: Sequence[tuple[int, int]], line: int) -> tuple[int, int]:
    """The span of several movable loops together, where only comments stand between them."""
    source = origins.source
    if len(spans) > 1 and follows_disabled_code(origins, spans[0][0]):
        raise Refusal(line, "in another build, what `#if` hides before the first loop may govern it alone")
    for (_, last), (first, _) in pairwise(spans):
        if directives := source.directives_between(source.end(last), source.starts[first]):
            raise Refusal(directives[0].line, f"`#{directives[0].name}` stands between the loops")
        if last + 1 != first:
            raise Refusal(source.line(source.starts[last + 1]), "a macro stands between the loops")
    return spans[0][0], spans[-1][1]


def follows_disabled_code(origins: TokenMap, token: int) -> bool:
    """In another build, what `#if` hides here may be an `if` that governs the statement."""
    return token - 1 in origins.disabled and origins.source.tokens[token - 1] not in (";", "}")


def unparsed(line: int) -> Refusal:
    return Refusal(line, "the parser does not know the form of this statement", "write it in standard C")


def _span(origins: TokenMap, start: int, end: int, line: int) -> tuple[int, int]:
    source = origins.source
    span = origins.whole(start, end) if start in origins.calls and end in origins.calls else None
    if span and (directives := source.directives_between(source.starts[span[0]], source.end(span[1]))):
        reason = (
            f"`#{directives[0].name}` stands inside the nest, and what it says cannot be moved with the code"
        )
        raise Refusal(directives[0].line, reason, "move it outside the loops")
    if span is None or not origins.aligned(start, end):
        lines = slice(source.line_start(line), source.line_start(origins.unit.line(end) + 1))
        if trigraph := _TRIGRAPH.search(source.text[lines]):
            raise Refusal(line, f"the loop has the trigraph `{trigraph[0]}`", "write the character itself")
        raise Refusal(line, "the loop comes from a macro, or has one that cannot be followed", "write it out")
    return span


def _unique(function: Function, node: AST) -> str | None:
    """Describes a node that a function cannot hold twice, such as a label."""
    if isinstance(node, c_ast.Decl) and {"static", "extern"} & set(node.storage):
        return f"the {node.storage[0]} declaration of `{for_display(node.name)}`"
    if isinstance(node, c_ast.Case | c_ast.Default):
        while not isinstance(node, (c_ast.Switch, *LOOPS)):
            node = function.parents[node]
        return None if isinstance(node, c_ast.Switch) else "a label"
    return "a label" if isinstance(node, c_ast.Label) else None
