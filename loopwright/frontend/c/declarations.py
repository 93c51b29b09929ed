"""What names mean: scopes, variables and their types."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Literal

from pycparser import c_ast

from loopwright.frontend.c.constants import estimate
from loopwright.frontend.c.syntax import AST, Syntax
from loopwright.frontend.lower.variables import Scope, Storage, Variable
from loopwright.frontend.source.dialect import TYPEOF
from loopwright.frontend.source.tokens import Source
from loopwright.frontend.source.unit import MAIN, Declaration, Unit
from loopwright.frontend.source.volatile import VOLATILE, leads_to_volatile, words_reached
from loopwright.ir.refusal import Refusal
from loopwright.ir.types import INT, OPAQUE, CType, pointer_to

_ALIGNED = frozenset({"aligned", "__aligned__"})


class FileScope(Scope):
    """Parses a top-level declaration when one of its names is first looked up."""

    def __init__(self, unit: Unit, source: Source) -> None:
        super().__init__(None)
        self.unit, self.source = unit, source
        self._parsed: set[Declaration] = set()

    def find(self, name: str) -> Variable | None:
        for declaration in self.unit.declaring.get(name, ()):
            if declaration not in self._parsed:
                self._parsed.add(declaration)
                self._declare(declaration)
        return self.names.get(name)

    def syntax(self, start: int, end: int, own: list[str]) -> Syntax:
        typedefs = (self.unit.mentioned(start, end) & self.unit.typedefs) - set(own)
        return Syntax(self.unit, start, end, sorted(typedefs))

    def _declare(self, declaration: Declaration) -> None:
        function = declaration.body is not None
        end = declaration.end if declaration.body is None else declaration.body - 1
        with suppress(Refusal):
            syntax = self.syntax(declaration.start, end, declaration.names)
            for node in syntax.nodes:
                Declarer(syntax, self).declare(node, self, (declaration.start, end))
        for name in declaration.names:
            kind: Storage = "function" if function else "typedef" if declaration.typedef else "global"
            ctype = CType("function") if function else replace(OPAQUE, volatile=True)
            self.names.setdefault(name, Variable(name, ctype, kind, declaration.start))

    def written_words(self, position: int) -> list[str]:
        """The unexpanded line that a token came from, where that is the user's own."""
        file, line = self.unit.place(position)
        return self.source.tokens[slice(*self.source.tokens_on(line, line))] if file == MAIN else []


class Declarer:
    """Reads the declarations and type names of one syntax tree."""

    def __init__(self, syntax: Syntax, file: FileScope) -> None:
        self.syntax, self._file = syntax, file
        self._defined: dict[AST, CType] = {}

    def declare(
        self, node: AST, scope: Scope, span: tuple[int, int], parameter: bool = False
    ) -> Variable | None:
        if not isinstance(node, c_ast.Decl | c_ast.Typedef):
            return None
        ctype = self.type_of(node.type, scope)
        if node.name is None:
            return None
        if any(span[0] <= at <= span[1] for at in self.syntax.altered) and ctype.kind != "function":
            ctype = self._not_understood() if isinstance(node, c_ast.Typedef) else OPAQUE.as_volatile()
        if parameter and ctype.kind in ("array", "function"):
            quals = getattr(node.type, "dim_quals", ())
            element = ctype.element if ctype.kind == "array" else ctype
            ctype = replace(pointer_to(element), restrict="restrict" in quals, count=ctype.count)
        storage: Storage = "parameter" if parameter else "auto"
        if isinstance(node, c_ast.Typedef):
            storage = "typedef"
            if ctype.is_number and not _ALIGNED.isdisjoint(self.syntax.unit.tokens[span[0] : span[1]]):
                ctype = replace(ctype, underlying=ctype.underlying or ctype.name)
        elif ctype.kind == "function":
            storage = "function"
        elif scope.parent is None or "extern" in node.storage:
            storage = "global"
        elif "static" in node.storage:
            storage = "static"
        variable = Variable(node.name, ctype, storage, span[0], node)
        if getattr(node, "init", None) is not None:
            variable.value = self.constant(node.init, scope, variables=True)
        if storage == "global" and (earlier := self._file.find(node.name)):
            if scope.parent is None and (ctype.count or variable.value is not None):
                earlier.type, earlier.value = ctype, variable.value
            variable = earlier
        scope.names[node.name] = variable
        return variable

    def _not_understood(self) -> CType:
        """A type such as `typeof(x)`. It is volatile if anything that it could come from is."""
        return OPAQUE.as_volatile() if self._reaches_volatile else OPAQUE

    def _type_of_operand(self, at: int, scope: Scope) -> CType:
        """The type of the `typeof(...)` at this token. It is volatile if anything in the operand may be."""
        unit = self.syntax.unit
        span = at, unit.closing[at + 1]
        words = set(unit.tokens[span[0] : span[1] + 1])
        if words & {"struct", "union", "{"}:
            return self._not_understood()
        named = [variable.type for word in words if (variable := scope.find(word))]
        volatile = leads_to_volatile(named) or not VOLATILE.isdisjoint(words_reached(unit, [span]))
        return OPAQUE.as_volatile() if volatile else OPAQUE

    @cached_property
    def _reaches_volatile(self) -> bool:
        return not VOLATILE.isdisjoint(words_reached(self.syntax.unit, [self.syntax.span]))

    def constant(self, node: AST, scope: Scope, variables: bool = False) -> int | None:
        def named(name: AST) -> int | None:
            found = scope.find(name.name)
            return found.value if found and (variables or found.storage == "constant") else None

        return estimate(node, named)

    def type_of(self, node: AST, scope: Scope) -> CType:
        match node:
            case c_ast.Typename():
                return self.type_of(node.type, scope)
            case c_ast.TypeDecl():
                return _qualified(self.type_of(node.type, scope), node.quals)
            case c_ast.PtrDecl():
                return _qualified(pointer_to(self.type_of(node.type, scope)), node.quals)
            case c_ast.ArrayDecl():
                length = count = None
                if node.dim is not None and not (isinstance(node.dim, c_ast.ID) and node.dim.name == "*"):
                    length = self.syntax.unit.text(*self.syntax.extent(node.dim))
                    count = self.constant(node.dim, scope)
                return CType("array", target=self.type_of(node.type, scope), length=length, count=count)
            case c_ast.FuncDecl():
                return CType("function", target=self.type_of(node.type, scope))
            case c_ast.IdentifierType():
                return self._named(node, scope)
            case c_ast.Struct() | c_ast.Union() | c_ast.Enum():
                if node not in self._defined:
                    tagged = self._enumeration if isinstance(node, c_ast.Enum) else self._record
                    self._defined[node] = tagged(node, scope)
                return self._defined[node]
        return OPAQUE

    def _named(self, node: AST, scope: Scope) -> CType:
        words: list[str] = node.names
        spelling = self._spelling(node, scope)
        alias = scope.find(words[0]) if len(words) == 1 else None
        if alias is not None and alias.storage == "typedef":
            # A name that hides a `const` could not declare a copy that is assigned.
            return (
                alias.type
                if alias.type.const and alias.type.is_number
                else replace(alias.type, name=spelling)
            )
        if words[0].startswith("__loopwright"):
            at = self.syntax.position(node)
            return (
                self._type_of_operand(at, scope)
                if self.syntax.unit.tokens[at] in TYPEOF
                else self._not_understood()
            )
        if words in (["_Bool"], ["bool"]):
            return CType("opaque", signed=False, name=spelling)
        if {"_Complex", "__int128"} & set(words) or {"long", "double"} <= set(words):
            return CType("opaque", name=spelling)
        if words == ["void"]:
            return CType("void", name=spelling)
        if "float" in words or "double" in words:
            return CType("float", 4 if "float" in words else 8, name=spelling)
        size = 1 if "char" in words else 2 if "short" in words else 8 if "long" in words else 4
        plain_unsigned = words == ["char"] and self._file.unit.predefined("__CHAR_UNSIGNED__") is not None
        return CType("int", size, "unsigned" not in words and not plain_unsigned, name=spelling)

    def _spelling(self, node: AST, scope: Scope) -> str:
        """A macro such as `REAL` where the user wrote one, so that new variables follow it."""
        position, table = self.syntax.position(node), self.syntax.unit.macros
        written = self._file.written_words(position)
        for word in written if node.names[0] not in written else ():
            macro = table.at(word, position)
            while macro and len(macro.body) == 1 and macro.body[0] != word:
                if (deeper := table.at(macro.body[0], position)) in (None, macro):
                    break
                macro = deeper
            if macro and macro.parameters is None and list(macro.body) == node.names:
                return word
        return " ".join(node.names)

    def _enumeration(self, node: AST, scope: Scope) -> CType:
        value: int | None = -1
        for member in node.values.enumerators if node.values else ():
            following = None if value is None else value + 1
            value = following if member.value is None else self.constant(member.value, scope)
            ctype = INT if value is None or INT.minimum <= value <= INT.maximum else OPAQUE
            position = self.syntax.position(member)
            scope.names[member.name] = Variable(member.name, ctype, "constant", position, value=value)
            scope.types += 1
        return CType("opaque", name=f"enum {node.name}" if node.name else None)

    def _record(self, node: AST, scope: Scope) -> CType:
        kind: Literal["struct", "union"] = "struct" if isinstance(node, c_ast.Struct) else "union"
        tag = f"{kind} {node.name}" if node.name else None
        known = None if tag is None else scope.names.get(tag) if node.decls else scope.find(tag)
        ctype = known.type if known else CType(kind, name=tag)
        if tag and not known:
            scope.names[tag] = Variable(tag, ctype, "tag")
            scope.types += 1
        if node.decls and self.syntax.altered:
            if self._reaches_volatile:  # its tag and earlier typedefs share these fields
                ctype.fields["<not understood>"] = self._not_understood()
            return self._not_understood()
        for member in node.decls or ():
            if not isinstance(member, c_ast.Decl):
                continue
            member_type = self.type_of(member.type, scope)
            if member.name:
                bit_field = replace(OPAQUE, volatile=member_type.volatile)
                ctype.fields[member.name] = member_type if member.bitsize is None else bit_field
            elif member_type.kind in ("struct", "union"):
                ctype.fields[f"<anonymous {len(ctype.fields)}>"] = _qualified(member_type, member.quals)
        return ctype


def _qualified(ctype: CType, qualifiers: list[str]) -> CType:
    if not qualifiers:
        return ctype
    return replace(
        ctype.as_volatile() if VOLATILE.intersection(qualifiers) else ctype,
        const=ctype.const or "const" in qualifiers,
        restrict=ctype.restrict or "restrict" in qualifiers,
    )
