"""Prepares a source for the preprocessor; a bare loop gets a function around it."""

from loopwright.frontend.source.tokens import BOM, Source
from loopwright.frontend.source.unit import MAIN

FRAGMENT_FUNCTION = "kernel"
_OPENING = "#include <math.h>\n#include <stddef.h>\n#include <stdint.h>\n"


def fragment_start(source: Source) -> int | None:
    """Where the statements of a bare loop begin: after the includes and functions before it."""
    depth = start = 0
    function_body = False
    for at, token in enumerate(source.tokens):
        if depth == 0 and token in ("for", "while", "do"):
            includes = source.directives_between(start, source.starts[at])
            start = max([start, *(d.end for d in includes if d.name == "include")])
            return start or (len(BOM) if source.text.startswith(BOM) else 0)
        if depth == 0 and token == "{":
            function_body = source.tokens[at - 1] == ")"
        depth += (token in ("(", "{")) - (token in (")", "}"))
        if depth == 0 and token == "}" and function_body:
            start = source.end(at)
    return None


def preprocessor_input(source: Source, start: int | None) -> str:
    """The text to preprocess. Its lines keep their numbers, whatever `#line` directives it has."""
    text = source.text
    if text.startswith(BOM):
        text = " " * len(BOM) + text[len(BOM) :]
    pieces, done = [], 0
    for directive in source.directives:
        if directive.name == "line" or directive.name.isdigit():
            blank = "".join(c if c == "\n" else " " for c in text[directive.start : directive.end])
            pieces += [text[done : directive.start], blank]
            done = directive.end
    text = "".join([*pieces, text[done:]])
    if start is None:
        return f'#line 1 "{MAIN}"\n{text}\n'
    before, after = (
        f'#line 1 "{MAIN}"\n{text[:start]}',
        f'#line {source.line(start)} "{MAIN}"\n{text[start:]}',
    )
    wrapper = '\n#line 1 "<wrapper>"\n'
    return f"{before}{wrapper}{_OPENING}void {FRAGMENT_FUNCTION}(void) {{\n{after}{wrapper}}}\n"
