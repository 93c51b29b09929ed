"""What `#if` leaves out of this build, and may put into another."""

from bisect import bisect_left

from loopwright.frontend.source import Directive, Source, is_name
from loopwright.frontend.unit import Unit

_OPENING = ("if", "ifdef", "ifndef")
_CONTINUING = ("elif", "elifdef", "elifndef", "else")


def disabled_tokens(source: Source, unit: Unit) -> set[int]:
    """The source tokens in conditional groups that left no trace in the preprocessor's output."""
    active = sorted(unit.active_lines)
    disabled: set[int] = set()
    groups: list[Directive] = []
    for directive in source.directives:
        if directive.name in (*_CONTINUING, "endif") and groups:
            opening = groups.pop()
            after = bisect_left(active, opening.line)
            if after == len(active) or active[after] > directive.line:
                first, last = (bisect_left(source.starts, at) for at in (opening.end, directive.start))
                disabled.update(range(first, last))
        if directive.name in (*_OPENING, *_CONTINUING):
            groups.append(directive)
    return disabled


def switched_macros(source: Source) -> dict[str, int]:
    """Macros that `#if` gives another meaning, beyond a number, type or name; each with its line."""
    definitions: dict[str, list[Directive]] = {}
    depth = 0
    for directive in source.directives:
        depth += (directive.name in _OPENING) - (directive.name == "endif")
        if directive.name == "define" and depth and len(directive.words) > 1:
            definitions.setdefault(directive.words[1], []).append(directive)
    return {
        name: found[0].line
        for name, found in definitions.items()
        if len({d.words for d in found}) > 1 and not all(_plain(source, d) for d in found)
    }


def _plain(source: Source, definition: Directive) -> bool:
    name, *body = definition.words[1:]
    if body[:1] == ["("] and f"{name}(" in source.text[definition.start : definition.end]:
        parameters, body = body[: body.index(")") + 1], body[body.index(")") + 1 :]
        # `x`, `x##f` and `sqrtf(x)`
        arguments = body[1:] if len(body) > 1 and is_name(body[0]) else []
        return len(body) == 1 or "##" in body[1:2] or arguments == parameters
    return not {"[", "=", "++", "--", "->", "."} & set(body)
