"""Puts libraries' headers into the user's file, where they change the meaning of nothing in it."""

from collections.abc import Callable, Sequence

from loopwright.errors import InputError
from loopwright.frontend.c.program import Program
from loopwright.frontend.source.tokens import Source
from loopwright.frontend.source.unit import Unit


def place_for(includes: Sequence[str], program: Program, first: int, read: Callable[[bytes], Program]) -> int:
    """An offset before `first` where the includes do no harm. Raises InputError with the last failure."""
    source = program.source
    for at in _places(source, first):
        # The lines keep their numbers, which `assert` puts into the code.
        text = insert_lines(source, source.data, at, [*includes, f"#line {source.line(at)}"])
        try:
            if (name := _changed(program, read(text).unit)) is None:
                return at
            cause = f"it changes what `{name}` means"
        except InputError as error:
            cause = error.cause
    raise InputError(cause)


def insert_lines(source: Source, text: bytes, at: int, lines: Sequence[str]) -> bytes:
    """Puts lines into `text`, which is the same as the source as far as `at`."""
    added = "".join(line + source.newline(at) for line in lines).encode()
    return text[: source.byte_offset(at)] + added + text[source.byte_offset(at) :]


def _places(source: Source, first: int) -> list[int]:
    """Offsets to try: before the file's first include, and after its includes and definitions."""
    found, depth, included = list[int](), 0, False
    for directive in (each for each in source.directives if each.end < first):
        if directive.name == "include" and not depth and not found:
            found.append(source.line_start(directive.line))
        depth += directive.name.startswith("if") - (directive.name == "endif")
        included |= directive.name in ("include", "define")
        if included and not depth:
            after = source.line_start(source.line(directive.end - 1) + 1)
            found, included = [*(found[:1] or [0]), after], False
    return list(dict.fromkeys(found or [0]))


def _changed(program: Program, new: Unit) -> str | None:
    """A name whose declaration is another with the headers, or a macro that they define otherwise."""
    old = program.unit
    kept = {tuple(new.tokens[each.start : each.end + 1]) for each in new.declarations}
    for each in old.declarations:
        if each.names and tuple(old.tokens[each.start : each.end + 1]) not in kept:
            return each.names[-1]
    for directive in program.source.directives:
        if directive.name == "define" and (name := next(iter(directive.words[1:]), None)):
            before, after = ({text for _, text in unit.macros.history.get(name, ())} for unit in (old, new))
            if after - before - {None}:
                return name
    return None
