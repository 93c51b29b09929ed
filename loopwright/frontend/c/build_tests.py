"""Tests that tell the build which was analysed from those in which a nest may mean something else.

`#if` can switch a helper, a type, a declaration or a function-like macro, and `-D` can set any macro. Only
this build's meaning is analysed, so a patch tests the switches, and other builds compile the original loops.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from itertools import takewhile
from typing import NamedTuple

from pycparser import c_ast

from loopwright.frontend.c.constants import literal
from loopwright.frontend.c.declarations import FileScope
from loopwright.frontend.c.function import Function
from loopwright.frontend.c.syntax import descendants
from loopwright.frontend.lower import syntax as s
from loopwright.frontend.source.dialect import TYPE_WORDS
from loopwright.frontend.source.macro_definitions import OPENING, MacroDefinitions
from loopwright.frontend.source.macros import (
    ANYTHING,
    Expanded,
    Expander,
    Mismatch,
    definitions_for,
    names_used,
)
from loopwright.frontend.source.token_map import TokenMap
from loopwright.frontend.source.tokens import Source, for_display, is_name, tokenize
from loopwright.frontend.source.unit import MAIN, Declaration, join
from loopwright.ir.refusal import Refusal
from loopwright.ir.types import INT, CType, common_type

# Code under these tests spells the same thing for each compiler and language standard.
_DIALECT = re.compile(r"defined$|__(GNUC|clang|STDC|cplusplus|INTEL|has_|is_)|_MSC_")
_FEATURE_TEST = re.compile(r"__(has|is)_\w+ \( [^)]*\)")
_UNDEFINING = re.compile(r"(?:ifdef|if defined) (\w+) undef \1")
_VALUES = (c_ast.Cast, c_ast.BinaryOp, c_ast.UnaryOp, c_ast.TernaryOp, c_ast.ID, c_ast.FuncCall)
_HIGH_CHARACTER = re.compile(r"'\\(x[89a-fA-F]\w|[23]\d\d)")
_INTEGER_ARITHMETIC = re.compile(r"(0[xX][0-9a-fA-F]+|\d+)[uUlL]*|[-+*/()|&~]|<<|>>")


@dataclass(frozen=True, slots=True)
class _Lines:
    file: Source
    first: int
    last: int


@dataclass(slots=True)
class _Conditional:
    """From an `#if` to its `#endif`."""

    file: Source
    first: int
    last: int = 0
    tested: set[str] = field(default_factory=set)
    compared: set[str] = field(default_factory=set)  # the tested macros whose values count
    defined: set[str] = field(default_factory=set)  # macros that it defines: an include guard, or a default


class Tests(NamedTuple):
    """Where all hold, the nest means what it does in this build. `Site` describes each kind."""

    switches: tuple[str, ...]
    types: tuple[str, ...]
    spellings: tuple[tuple[str, str], ...]
    numbers: tuple[tuple[str, CType], ...]
    built_in: tuple[str, ...]
    lost_macro: str
    char: str


class BuildTests:
    def __init__(
        self, scope: FileScope, macros: MacroDefinitions, headers: Source | None, starts: Mapping[str, int]
    ) -> None:
        """`headers` is the text of all the user's headers, and `starts` has the line before each."""
        self._scope, self._unit, self._source, self._macros = scope, scope.unit, scope.source, macros
        self._headers, self._starts = headers, starts
        files = [file for file in (self._source, headers) if file]
        self._conditionals = {file: _conditionals(file) for file in files}
        self._defines: dict[str, list[_Lines]] = {}
        self._includes: dict[str, list[_Lines]] = {}  # by the header's name without its folder
        for file in files:
            for directive in (each for each in file.directives if each.words[1:]):
                lines = _Lines(file, directive.line, directive.line)
                if directive.name in ("define", "undef"):
                    self._defines.setdefault(directive.words[1], []).append(lines)
                elif directive.name == "include":
                    path = "".join(directive.words[1:]).strip('"<>')
                    self._includes.setdefault(posixpath.basename(path), []).append(lines)

    def of(
        self, function: Function, origins: TokenMap, start: int, end: int, parameters: Iterable[str] = ()
    ) -> Tests:
        """The tests for the code between two tokens. Raises Refusal where none can tell the builds apart."""
        unit = self._unit
        spans = self._relied_on(function, start, end)
        places, words = list(filter(None, (self._lines(*span) for span in spans))), self._words(spans)
        expanded = {use[0] for at in range(start, end + 1) for use in origins.within.get(at, ())}
        names = list(filter(is_name, names_used(unit.macros, [*words, *sorted(expanded)], start)))
        self._refuse_counting_callee(function, start, end)
        for name in names:
            if name in self._defines and not self._is_number(name, start) and not self._macros.is_hint(name):
                places += self._defines[name]
        places += self._other_uses(function, start, end)
        tested, compared = set[str](), self._pasted(names, start) - expanded
        for conditional in self._governing(places, unit.line(start)):
            tested |= conditional.tested - conditional.defined
            compared |= conditional.compared
            self._refuse_lost_switch(conditional, unit.line(start))
        tested |= {name for name in names_used(unit.macros, list(compared), start) if is_name(name)}
        switches = (self._switch_test(name, start, name in compared) for name in sorted(tested))
        types = (test for name in names for test in self._type_tests(name, start))
        spellings = filter(None, (self._spelling(name, start) for name in names))
        used = expanded.union(*map(tokenize, parameters))
        numbers = (
            (name, self._number_type(name, function, start))
            for name in sorted(used)
            if self._macros.is_setting(name)
        )
        return Tests(
            tuple(filter(None, switches)),
            tuple(types),
            tuple(spellings),
            tuple((name, ctype) for name, ctype in numbers if ctype),
            tuple(self._built_in(function, origins, start, end)),
            next((name for span in spans for name in self._lost_macros(span, start)), ""),
            self._char_test(span for span in spans if self._lines(*span)),
        )

    def _built_in(self, function: Function, origins: TokenMap, start: int, end: int) -> Iterator[str]:
        """Typed code has no names for the macros in a helper, or in the lengths of its own arrays."""
        unit = self._unit
        used = unit.needed(set(unit.mentioned(start, end)), bodies=True)
        callees = [each for each in used if each.body is not None and each is not function.declaration]
        spans = [(each.start, each.end) for each in callees]
        nodes = [each for each in s.descendants(function.tree.body) if start <= each.position <= end]
        if any(map(_has_lengths_elsewhere, nodes)):
            spans += function.local_types
        else:
            used = unit.needed({name for span in spans for name in unit.mentioned(*span)}, bodies=True)
        spans += [(each.start, each.end) for each in used if self._defines_type(each)]
        words = self._words(spans)
        declarations = (each for each in nodes if isinstance(each, s.Declaration))
        for length in filter(None, (length for each in declarations for length in each.lengths)):
            words += (
                use[0]
                for at in range(length.extent[0], length.extent[1] + 1)
                for use in origins.within.get(at, ())
            )
        for name in sorted(filter(is_name, names_used(unit.macros, words, start))):
            if self._macros.is_setting(name) and self._is_number(name, start):
                yield from _same_number(name, join(self._expansion(name, start)))

    def _lost_macros(self, span: tuple[int, int], nest: int) -> Iterator[str]:
        """Macros that a build can set, and that do not mean at the nest what they mean in these tokens."""
        table, (first, last) = self._unit.macros, span
        words = self._words([span])
        for name in names_used(table, words, first) | names_used(table, words, last):
            changes = [at for at, _ in table.history.get(name, ())] if name in self._defines else []
            if changes and changes[0] <= nest:
                del changes[0]  # it may be defined within the helper, and last until the nest
            if any(min(first, nest) < at <= max(last, nest) for at in changes):
                bodies = [word for body in self._macros.bodies(name) for word in body]
                parts = names_used(table, [name, *bodies], first)
                if any(map(self._macros.is_setting, filter(table.history.__contains__, parts))):
                    yield name

    def _defines_type(self, declaration: Declaration) -> bool:
        tokens = self._unit.tokens[declaration.start : declaration.end]
        return declaration.typedef or (declaration.body is None and "{" in takewhile("=".__ne__, tokens))

    def _words(self, spans: Iterable[tuple[int, int]]) -> list[str]:
        """What the user wrote on the lines of these tokens."""
        places = filter(None, (self._lines(*span) for span in spans))
        return [
            word for at in places for word in at.file.tokens[slice(*at.file.tokens_on(at.first, at.last))]
        ]

    def _char_test(self, spans: Iterable[tuple[int, int]]) -> str:
        """A plain `char` is signed on x86-64 and unsigned on AArch64, and a flag can make it either."""
        tokens = self._unit.tokens
        for at in (at for first, last in spans for at in range(first, last + 1)):
            plain = tokens[at] == "char" and not {"signed", "unsigned"} & {tokens[at - 1], tokens[at + 1]}
            if plain or _HIGH_CHARACTER.match(tokens[at]):
                return f"(char)-1 / 2 {'>' if self._unit.predefined('__CHAR_UNSIGNED__') else '=='} 0"
        return ""

    def _refuse_counting_callee(self, function: Function, start: int, end: int) -> None:
        """Refuses a callee that uses `__COUNTER__`, which differs in a build that has counted further."""
        unit = self._unit
        for callee in unit.needed(set(unit.mentioned(start, end)), bodies=True):
            words = self._words([(callee.start, callee.end)])
            if not words or callee.body is None or callee is function.declaration:
                continue
            expander = Expander(unit.macros)
            expander.position = callee.start
            with suppress(Mismatch, RecursionError):
                expanded = expander.whole([Expanded(word, 0, 0) for word in words])
                written = sum(token.text.isdigit() for token in expanded)
                # One that is pasted into a variable's name adds no number.
                if (
                    expander.counted
                    and sum(map(str.isdigit, unit.tokens[callee.start : callee.end])) > written
                ):
                    reason = f"`{callee.names[-1]}` uses `__COUNTER__`, which another build may advance"
                    raise Refusal(unit.line(start), for_display(reason), "write the number itself")

    def _refuse_lost_switch(self, conditional: _Conditional, nest_line: int) -> None:
        """A test at the nest says nothing of an earlier `#if` whose macro has been changed since."""
        for name in sorted(conditional.tested - conditional.defined):
            for at in () if _DIALECT.match(name) else self._defines.get(name, ()):
                tested = self._order(conditional.file, conditional.first)
                if tested < self._order(at.file, at.first) < (nest_line,):
                    place = f"line {at.first}" if at.file is self._source else "a header"
                    reason = f"an `#if` that the nest depends on tests `{name}`, which {place} then changes"
                    remedy = "leave the macro as it is until after the nest, so that a patch can test it"
                    raise Refusal(nest_line, for_display(reason), remedy)

    def _order(self, file: Source, line: int) -> tuple[int, ...]:
        """A key in the compiler's order: the lines of the `#include`s on the way, and then this line."""
        pending: list[tuple[Source, tuple[int, ...]]] = [(file, (line,))]
        seen: set[str] = set()
        found: list[tuple[int, ...]] = []
        for within, lines in pending:
            if within is self._source:
                found.append(lines)
            elif (header := posixpath.basename(self._header(lines[0]))) not in seen:
                seen.add(header)
                pending += [(at.file, (at.first, *lines)) for at in self._includes.get(header, ())]
        return min(found, default=(0, line))

    def _header(self, line: int) -> str:
        return [path for path, before in self._starts.items() if before < line][-1]

    def _spelling(self, name: str, position: int) -> tuple[str, str] | None:
        """A use of a macro that `-D` can replace, and what the use stands for in this build."""
        macro = self._unit.macros.at(name, position)
        if macro is None or not self._macros.is_replaceable(name, macro):
            return None
        for word in {"_Pragma", "__COUNTER__"} & names_used(self._unit.macros, [name], position).keys():
            reason = f"`-D` can replace `{name}`, and a patch cannot compare a macro that has `{word}`"
            remedy = "define it without `#ifndef`, and not on the command line"
            raise Refusal(self._unit.line(position), for_display(reason), remedy)
        if macro.parameters is None:
            return name, macro.definition.removeprefix(f"#define {name}").strip()
        use, body = f"{name}({','.join(macro.parameters)})", macro.definition.partition(")")[2].strip()
        if "#" in macro.body or "##" in macro.body:
            body = re.sub(r"#\s*(\w+)", r'"\1"', re.sub(r"\s*##\s*", "", body))
        return use.replace("__VA_ARGS__", "rest"), body.replace("__VA_ARGS__", "rest")

    def _number_type(self, name: str, function: Function, position: int) -> CType | None:
        if not self._is_number(name, position):
            return self._constant_type(name, function, position)
        words = (word for word in self._expansion(name, position) if re.match(r"\.?\d", word))
        types = [literal(c_ast.Constant("", word))[1] for word in words]
        return reduce(common_type, types) if types and all(each.is_number for each in types) else None

    def _constant_type(self, name: str, function: Function, position: int) -> CType | None:
        """The type of a default that has a cast, `sizeof` or an enumerator, from the function's use of it."""
        macro = self._unit.macros.at(name, position)
        if macro is None or not self._macros.is_optional(name) or self._macros.is_replaceable(name, macro):
            return None
        words, tokens = tuple(self._expansion(name, position)), self._unit.tokens
        for node in (each for each in descendants(function.node.body) if isinstance(each, _VALUES)):
            spans = function.syntax.bracketings(node)
            if any(tuple(tokens[first : last + 1]) == words for first, last in spans):
                ctype = function.type_of(node)
                return common_type(ctype, INT) if ctype.is_number else None
        return None

    def _relied_on(self, function: Function, start: int, end: int) -> list[tuple[int, int]]:
        """The nest's tokens, and those of every declaration that it uses, directly or not."""
        unit, spans = self._unit, [(start, end), *function.local_types]
        for variable in {function.named_at.get(at) for at in range(start, end + 1)}:
            if variable and variable.declaration and variable.storage in ("auto", "parameter", "static"):
                spans.append((variable.position, function.syntax.position(variable.declaration)))
        used = unit.needed({name for span in spans for name in unit.mentioned(*span)}, bodies=True)
        return [*sorted(spans), *((each.start, each.end) for each in used)]

    def _other_uses(self, function: Function, start: int, end: int) -> Iterator[_Lines]:
        """Where any build takes the address of one of the nest's variables, or has a macro that names one."""
        source, body = self._source, self._lines(function.declaration.start, function.declaration.end)
        variables = filter(None, map(function.named_at.get, range(start, end + 1)))
        own = {variable.name for variable in variables if variable.automatic}
        tokens = range(*source.tokens_on(body.first, body.last)) if body else range(0)
        for at in tokens:
            if source.tokens[at] in own and source.tokens[at - 1] == "&" and source.tokens[at + 1] != "[":
                line = source.line(source.starts[at])
                yield _Lines(source, line, line)
        for name in names_used(self._unit.macros, [source.tokens[at] for at in tokens], start):
            if name in self._defines and self._macros.names_any(name, own):
                yield from self._defines[name]

    def _lines(self, start: int, end: int) -> _Lines | None:
        """The user's lines that hold these tokens; None in a system header."""
        (path, first), last = self._unit.place(start), self._unit.line(end)
        if path == MAIN:
            return _Lines(self._source, first, last)
        if self._headers is None or path not in self._starts:
            return None
        return _Lines(self._headers, self._starts[path] + first, self._starts[path] + last)

    def _governing(self, places: list[_Lines], nest_line: int) -> Iterator[_Conditional]:
        """The conditionals around or within these lines or their `#include`, unless around the nest too."""
        pending, seen = list(set(places)), set(places)
        while pending:
            at = pending.pop()
            for each in self._conditionals[at.file]:
                around_nest = at.file is self._source and each.first < nest_line < each.last
                if each.first <= at.last and at.first <= each.last and not around_nest:
                    yield each
            if at.file is self._headers:
                including = set(self._includes.get(posixpath.basename(self._header(at.first)), ())) - seen
                seen |= including
                pending += including

    def _pasted(self, names: list[str], position: int) -> set[str]:
        """Numbers that may become part of a name, as in `CONCAT(solve_, ORDER)`."""
        pastes = any(
            left == "##" and right in (macro.parameters or ()) and right != "__VA_ARGS__"
            for macro in definitions_for(self._unit.macros, names, position)
            for left, right in zip(macro.body, macro.body[1:], strict=False)
        )
        return {
            name
            for name in names
            if pastes and self._macros.is_setting(name) and self._is_number(name, position)
        }

    def _expansion(self, name: str, position: int) -> list[str]:
        expander = Expander(self._unit.macros)
        expander.position = position
        try:
            return [token.text for token in expander.whole([Expanded(name, 0, 0)])]
        except Mismatch:
            return [name]

    def _is_number(self, name: str, position: int) -> bool:
        """Whether the macro expands to numbers and operators alone. A patch holds for any such value."""
        words = self._expansion(name, position)
        return bool(words) and not any(map(is_name, words))

    def _switch_test(self, name: str, position: int, by_value: bool) -> str | None:
        if _DIALECT.match(name) or self._expansion(name, position) == [ANYTHING]:  # such as `__COUNTER__`
            return None
        if self._unit.macros.at(name, position) is None:
            return f"!defined({name})"
        value = self._expansion(name, position)
        integer = value and all(map(_INTEGER_ARITHMETIC.fullmatch, value))
        if by_value and integer and name in self._unit.defined_in:
            return f"defined({name}) && ({name}) == " + (f"({' '.join(value)})" if value[1:] else value[0])
        return f"defined({name})"

    def _type_tests(self, name: str, position: int) -> Iterator[str]:
        """Tests in C for a macro that stands for a type of number, since `#if` cannot compare types."""
        if not self._macros.is_optional(name) or self._unit.macros.at(name, position) is None:
            return
        words = self._expansion(name, position)
        alias = self._scope.find(words[0]) if len(words) == 1 and words[0] in self._unit.typedefs else None
        if not (alias.type.is_number if alias else words and TYPE_WORDS - {"void"} >= set(words)):
            return
        floating = alias.type.kind == "float" if alias else not {"float", "double"}.isdisjoint(words)
        yield f"sizeof({name}) == sizeof({' '.join(words)})"
        yield f"(int)(({name})0.5 * 2) == {int(floating)}"
        if not floating:
            yield f"({name})-1 / 2 == ({' '.join(words)})-1 / 2"  # zero if it is signed


def _has_lengths_elsewhere(node: s.Node) -> bool:
    """Whether the node declares or copies an object whose lengths a type or an enumerator may give."""
    if not (isinstance(node, s.Declaration) and node.variable):
        return isinstance(node, s.Assignment) and node.target.type.kind == "struct"
    ctype = node.variable.type
    while ctype.kind == "array" and not ctype.name:
        ctype = ctype.element
    parts = (part for length in node.lengths if length for part in s.descendants(length))
    return ctype.kind in ("array", "struct") or any(isinstance(part, s.Name) for part in parts)


def _same_number(name: str, value: str) -> Iterator[str]:
    """The same value, of the same type, in a form that an operator beside it takes apart in the same way."""
    yield f"({name}) <= ({value}) && ({name}) >= ({value})"  # compilers can warn of `==`
    for form in ("sizeof({})", "(int)((0 * ({}) - 1) / 2 * 2)", "(long)(sizeof +{})"):
        yield f"{form.format(name)} == {form.format(value)}"


def _only_undefines(conditional: _Conditional) -> bool:
    """`#ifdef X`, `#undef X`, `#endif` is `#undef X` in every build."""
    if conditional.last - conditional.first != 2:
        return False
    within = [each for each in conditional.file.directives if 0 <= each.line - conditional.first < 2]
    words = " ".join(word for each in within for word in each.words if word not in ("(", ")"))
    return bool(_UNDEFINING.fullmatch(words))


def _conditionals(file: Source) -> list[_Conditional]:
    found: list[_Conditional] = []
    around: list[_Conditional] = []
    for directive in file.directives:
        if directive.name in OPENING:
            around.append(_Conditional(file, directive.line))
        if not around:
            continue
        if directive.name == "endif":
            around[-1].last = directive.line
            if not _only_undefines(closed := around.pop()):
                found.append(closed)
        elif directive.name == "define":
            for conditional in around:
                conditional.defined.update(directive.words[1:2])
        elif directive.name.startswith(("if", "elif")):
            test = _FEATURE_TEST.sub("", " ".join(directive.words[1:]))
            around[-1].tested.update(filter(is_name, test.split()))
            if directive.name in ("if", "elif"):
                around[-1].compared.update(filter(is_name, re.sub(r"defined (\( )?\S+", "", test).split()))
    return found
