"""Every `#define` in the user's files, active or not: which macros another build may change, and how far."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from loopwright.frontend.source.dialect import ATTRIBUTES, KEYWORDS
from loopwright.frontend.source.macros import Macro
from loopwright.frontend.source.pure_functions import PURE, library_name
from loopwright.frontend.source.tokens import Directive, Source, for_display, is_name
from loopwright.frontend.source.unit import MAIN, Unit
from loopwright.ir.refusal import Refusal

OPENING = ("if", "ifdef", "ifndef")
_EFFECTS = frozenset({"[", "=", "++", "--", "->", ".", ";", "{"})
_LINKAGE = frozenset({"static", "extern", "inline", "__inline", "__inline__", "__forceinline"})
_RESTRICT = frozenset({"restrict", "__restrict", "__restrict__"})
_PREFIXES = ("(", "-", "+", "~", "!")


@dataclass(frozen=True, slots=True)
class Switched:
    """A macro whose meanings may differ by more than a number, a type or the name of a pure function."""

    name: str
    place: str  # of a definition

    def refusal(self, line: int) -> Refusal:
        name = for_display(self.name)
        reason = f"`#if` gives the macro `{name}` several meanings, and only this build's can be checked"
        return Refusal(line, reason, f"keep one definition of it ({self.place})")


@dataclass(frozen=True, slots=True)
class _Definition:
    macro: Macro | None  # None for `#undef`
    line: int | None  # None in a header
    conditional: bool
    default: bool  # an `#if` around it asks whether the macro is defined already


class MacroDefinitions:
    def __init__(self, source: Source, headers: Source | None, unit: Unit, disabled: Collection[int]) -> None:
        self._source, self._unit = source, unit
        self._words = {word for at, word in enumerate(source.tokens) if at not in disabled}
        self._hidden_words = {source.tokens[at] for at in disabled}
        self._written: dict[str, list[_Definition]] = {}
        for file in filter(None, (source, headers)):
            for name, definition in _definitions(file, file is source):
                self._written.setdefault(name, []).append(definition)
        self._switched: dict[str, Switched | None] = {}

    def is_setting(self, name: str) -> bool:
        """Whether another build may give this object-like macro another value, with no edit to the file."""
        file = self._unit.defined_in.get(name)
        written = self._written.get(name, [])
        if self.is_optional(name) or any(
            each.default or (each.line and each.conditional) for each in written
        ):
            return True
        # Another build may have another header, as with a generated `config.h`.
        meanings = self._meanings(name)
        numeric = not any(is_name(word) for macro in meanings for word in macro.body)
        return file not in (None, MAIN) and (numeric or len(meanings) > 1)

    def is_optional(self, name: str) -> bool:
        """Whether the macro comes from `-D`, or has a default that `-D` overrides."""
        written = self._written.get(name, ())
        return name in self._unit.from_options or any(each.default and each.macro for each in written)

    def is_replaceable(self, name: str, macro: Macro) -> bool:
        """Whether `-D` can turn the macro into other code, not just another number, type or hint."""
        if not self.is_optional(name) or (macro.body and self.is_hint(name)):
            return False
        qualifies = not macro.body or not _RESTRICT.isdisjoint(macro.body)  # `-D` may make it `volatile`
        return macro.parameters is not None or qualifies or not self._alike(name)

    def bodies(self, name: str) -> list[tuple[str, ...]]:
        """The macro's bodies in all builds."""
        return [macro.body for macro in self._meanings(name)]

    def defaults_as_options(self) -> list[str]:
        """`-DN=100` for each `#ifndef N`, `#define N 100` that this build uses."""
        macros = {name: self._unit.macros.at(name, len(self._unit.tokens)) for name in self._written}
        return [
            f"-D{name}={' '.join(macro.body)}"
            for name, macro in macros.items()
            if macro and macro.body and macro.parameters is None and self.is_optional(name)
        ]

    def names_any(self, name: str, words: set[str]) -> bool:
        """Whether the macro's body has one of these words under some meaning, other than as a parameter."""
        meanings = self._meanings(name)
        return any(words.intersection(macro.body).difference(macro.parameters or ()) for macro in meanings)

    def is_hint(self, name: str) -> bool:
        """Whether the macro gives only attributes and linkage in every build, as `INLINE` and `EXPORT` do."""
        return all(_LINKAGE.issuperset(_evaluated(macro.body)) for macro in self._meanings(name))

    def switched(self, name: str) -> Switched | None:
        if name not in self._switched:
            self._switched[name] = self._examine(name)
        return self._switched[name]

    def _examine(self, name: str) -> Switched | None:
        # A header's function-like macros are mostly checks and hints, so only those that locate data count.
        written = [
            each
            for each in self._written.get(name, ())
            if each.line or not each.macro or each.macro.parameters is None or _may_locate(each.macro)
        ]
        if name not in self._unit.from_options and not any(
            each.conditional and (each.macro or each.line) for each in written
        ):
            return None
        macros = [each.macro for each in written if each.macro]
        several = len({(macro.parameters, macro.body) for macro in macros}) > 1
        if macros and library_name(name) not in PURE:
            several |= self._is_sometimes_no_macro(name, written)
        if not several or self._alike(name):
            return None
        lines = [each.line for each in written if each.line and each.macro]
        return Switched(name, f"line {lines[0]}" if lines else "in a header")

    def _is_sometimes_no_macro(self, name: str, written: Sequence[_Definition]) -> bool:
        """Whether some build has the name as no macro, like `b` after `#ifdef IN_PLACE`, `#define b a`."""
        if name not in self._unit.macros.history:
            return name not in self._unit.typedefs  # a patch tests what renames a type, as it does a typedef
        first = min((each.line for each in written if each.line), default=None)
        objects = all(each.macro is None or each.macro.parameters is None for each in written)
        if not objects or first is None:
            return objects and name in self._unit.declaring
        earlier = name in self._source.tokens[: self._source.tokens_on(first, first)[0]]
        undefined = written[-1].macro is None and written[-1].conditional
        return earlier or undefined or name in self._hidden_words or name in self._unit.declaring

    def _meanings(self, name: str) -> list[Macro]:
        """The macro's definitions in the user's files for any build, and from anywhere in this build."""
        active = (Macro.parse(text) for _, text in self._unit.macros.history.get(name, ()) if text)
        written = (each.macro for each in self._written.get(name, ()) if each.macro)
        return list({(macro.parameters, macro.body): macro for macro in (*written, *active)}.values())

    def _alike(self, name: str) -> bool:
        """Whether the meanings differ only in a number, a type or the name of a pure function."""
        meanings = self._meanings(name)
        firsts = {macro.body[0] if macro.body else "" for macro in meanings}
        if "" in firsts and not firsts.isdisjoint(_PREFIXES):  # `a[i SHIFT]`, with `+ 1` or with nothing
            return False
        return all(
            _is_operand(macro.body) and self._is_inert(macro, {name})
            if macro.parameters is None
            else _forwards(macro)
            for macro in meanings
        )

    def _is_inert(self, macro: Macro, seen: set[str]) -> bool:
        """Whether the macro names no variable and no impure function, in any build."""
        body, unit = _evaluated(macro.body), self._unit
        if not _EFFECTS.isdisjoint(body):
            return False
        for word in set(filter(is_name, body)).difference(macro.parameters or ()):
            if word not in seen and (meanings := self._meanings(word)):
                if not all(self._is_inert(inner, seen | {word}) for inner in meanings):
                    return False
                if word in unit.macros.history:
                    continue
            known = word in KEYWORDS or word in unit.typedefs or word in unit.enumerators
            # A name in capitals that nothing declares is a macro of the build that reads this definition.
            foreign = word.isupper() and word not in unit.declaring and word not in self._words
            if word == "__COUNTER__" or not (known or foreign or library_name(word) in PURE):
                return False
        return True


def _definitions(file: Source, numbered: bool) -> Iterator[tuple[str, _Definition]]:
    tests: list[set[str]] = []
    for directive in file.directives:
        if directive.name in OPENING:
            tests.append(set(directive.words[1:]))
        elif directive.name == "endif":
            del tests[-1:]
        elif directive.name in ("define", "undef") and directive.words[1:] and is_name(directive.words[1]):
            name, macro = directive.words[1], _macro(file, directive) if directive.name == "define" else None
            default = any(name in test for test in tests)
            yield name, _Definition(macro, directive.line if numbered else None, bool(tests), default)


def _macro(file: Source, definition: Directive) -> Macro:
    name, *rest = definition.words[1:]
    takes_arguments = file.text[definition.start : definition.end].partition(name)[2].startswith("(")
    return Macro.parse(f"#define {name}{'' if takes_arguments else ' '}{' '.join(rest)}")


def _may_locate(macro: Macro) -> bool:
    """Whether the macro may give an address or a subscript, as `grid[i][j]` and `(i) * N + (j)` do."""
    return ";" not in macro.body and not {"[", "->", "*", "+"}.isdisjoint(macro.body)


def _evaluated(body: Sequence[str]) -> list[str]:
    """A macro's body without attributes, tags and the operands of `sizeof`."""
    kept: list[str] = []
    words = iter(body)
    for word in words:
        if word in (*ATTRIBUTES, "sizeof", "struct", "union", "enum"):
            depth = int(next((following for following in words if following != "*"), None) == "(")
            while depth and (following := next(words, None)):
                depth += (following == "(") - (following == ")")
        else:
            kept.append(word)
    return kept


def _is_operand(body: Sequence[str]) -> bool:
    """Whether a macro's body is an operand, a type or empty, and not an operator such as `<`."""
    if not body:
        return True
    first, last = (word[0].isalnum() or len(word) > 2 or is_name(word) for word in (body[0], body[-1]))
    return (first or body[0] in _PREFIXES or body[0][-1].isdigit()) and (
        last or body[-1] in (")", "*") or body[-1][-1].isdigit()
    )


def _forwards(macro: Macro) -> bool:
    """Whether the macro only passes its arguments on, as in `x`, `x##f` and `sqrtf(x)`."""
    parameters, body = macro.parameters or (), macro.body
    listed = tuple(word for parameter in parameters for word in (",", parameter))[1:]
    if body[1:] == ("(", *listed, ")") and library_name(body[0]) in PURE:
        return True
    return len(parameters) == 1 and (body == parameters or body[1:2] == ("##",))
