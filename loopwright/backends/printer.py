"""Prints the tree of a nest as C, in the user's words wherever they still hold."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

from loopwright.analysis.facts import Facts
from loopwright.backends import headers
from loopwright.backends.expressions import Arithmetic
from loopwright.ir import tree
from loopwright.ir.nest import Branch, IrregularLoop, Loop, Nest, Node, Range, Statement
from loopwright.ir.poly import ZERO, Op, Poly, Symbol
from loopwright.ir.refusal import Refusal
from loopwright.ir.text import Comment, Derived, Index, Local, Reference, Text
from loopwright.ir.types import INT, LONG, CType

Key = Symbol | tuple[str, str]  # a variable, or a temporary's name and definition


@dataclass(slots=True)
class Scope:
    names: dict[Key, tuple[str, CType]] = field(default_factory=dict)
    active: set[str] = field(default_factory=set)  # every name that this rewrite uses here
    ranges: tuple[Range, ...] = ()
    parallel: bool = False  # inside an OpenMP loop, where an outer variable would be shared

    def inner(self) -> "Scope":
        return Scope(dict(self.names), set(self.active), self.ranges, self.parallel)

    def spelling(self, symbol: Symbol) -> tuple[str, CType]:
        return (symbol.name, symbol.type) if symbol.role == "parameter" else self.names[symbol]


@dataclass(slots=True)
class Block:
    """Lines of C. Before C99, declarations must open their block."""

    c89: bool
    declarations: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    count: int = 0  # statements, counting a declaration as two since it cannot stand without braces

    def add(self, *lines: str, statements: int = 1) -> None:
        self.lines += lines
        self.count += statements

    def declare(self, ctype: CType, name: str, value: str | None = None, comment: str = "") -> None:
        self.count += 2
        if value is None:
            (self.declarations if self.c89 else self.lines).append(f"{ctype.writable().declare(name)};")
        elif not self.c89 or not self.lines:
            (self.declarations if self.c89 else self.lines).append(
                f"{ctype.declare(name)} = {value};{comment}"
            )
        elif value.startswith("{"):
            raise Refusal(0, f"`{name}` has an initialiser in braces, which C89 allows only first in a block")
        else:
            self.declarations.append(f"{ctype.writable().declare(name)};")
            self.lines.append(f"{name} = {value};{comment}")

    @property
    def all(self) -> list[str]:
        return self.declarations + self.lines


class Printer:
    def __init__(
        self, nest: Nest, facts: Facts, hints: Callable[[Loop, tuple[Loop, ...]], list[str]]
    ) -> None:
        self.nest, self.site, self.facts, self._hints = nest, nest.site, facts, hints
        self.borrowed: set[str] = set()  # variables from outside that the new text still uses
        self.reserved: set[str] = set()
        self._commented: set[int] = set()
        self._around: tuple[Loop, ...] = ()

    def fresh(self, wanted: str, scope: Scope | None = None) -> str:
        name, number = wanted, 1
        while name in self.site.taken or name in self.reserved or (scope and name in scope.active):
            number += 1
            name = f"{wanted}_{number}"
        (scope.active if scope else self.reserved).add(name)
        return name

    def indented(self, lines: Iterable[str]) -> list[str]:
        return [self.site.indent_unit + part if part else "" for line in lines for part in line.split("\n")]

    def print(self) -> Block:
        block = self._block(self.nest.body, self.nest.locals, Scope())
        for symbol, final in self.nest.exits:
            block.add(f"{symbol.name} = {Arithmetic(LONG).text(final)};")
            self.borrowed.add(symbol.name)
        text = " ".join(" ".join(block.all).split())
        block.declarations[:0] = [c.text for c in self.site.comments if " ".join(c.text.split()) not in text]
        return block

    def _name(self, symbol: Symbol, scope: Scope, ctype: CType, keep: bool = True) -> bool:
        """Gives a variable its name. True where that is the user's variable from outside, as it stands."""
        own = (
            keep
            and not symbol.generated
            and symbol.name not in scope.active
            and symbol.name not in self.site.free
        )
        stem = symbol.name if keep else f"{symbol.name}_at"
        scope.names[symbol] = symbol.name if own else self.fresh(stem, scope), ctype
        scope.active.add(scope.names[symbol][0])
        borrowed = own and symbol.outside and not scope.parallel
        self.borrowed |= {symbol.name} if borrowed else set()
        return borrowed

    def _block(self, nodes: tuple[Node, ...], variables: tuple[Symbol, ...], scope: Scope) -> Block:
        block = Block(self.site.c89)
        targets = (leaf.statement.initialises for leaf in tree.leaves(nodes)) if variables else ()
        initialised = {target.symbol for target in targets if target and not target.subscripts}
        for variable in variables:
            if not self._name(variable, scope, variable.type) and variable not in initialised:
                block.declare(variable.type, scope.names[variable][0])
        for node in nodes:
            self._temporaries(node, scope, block)
            if isinstance(node, Statement):
                self._statement(node, scope, block)
            elif isinstance(node, Loop):
                self._loop(node, scope, block)
            elif isinstance(node, Branch):
                self._branch(node, scope, block)
            else:
                self._irregular(node, scope, block)
        return block

    def _temporaries(self, node: Node, scope: Scope, block: Block) -> None:
        """Declares those that the node needs and that can be worked out before it."""
        for hole in _ready(node, ()):
            key = hole.name, self._text(hole.text, scope)
            if key not in scope.names:
                symbol = Symbol("", hole.name, hole.type, "local")
                self._name(symbol, scope, hole.type)
                scope.names[key] = scope.names.pop(symbol)
                block.declare(hole.type, scope.names[key][0], key[1])

    def _text(self, text: Text, scope: Scope) -> str:
        parts = []
        for piece in text.pieces:
            match piece:
                case str():
                    parts.append(piece)
                case Reference():
                    parts.append(self._text(piece.text, scope))
                case Derived():
                    parts.append(scope.names[piece.name, self._text(piece.text, scope)][0])
                case Local():
                    parts.append(self._local(piece, scope))
                case Index():
                    parts.append(self._index(piece, scope))
        return "".join(parts)

    def _local(self, local: Local, scope: Scope) -> str:
        subscripts = (
            Arithmetic(_widest(poly, scope), scope.spelling).text(poly) for poly in local.subscripts
        )
        return scope.names[local.symbol][0] + "".join(f"[{subscript}]" for subscript in subscripts)

    def _index(self, index: Index, scope: Scope) -> str:
        value, ctype = index.value, index.original.type
        worked = _widest(value, scope)
        arithmetic = Arithmetic(worked, scope.spelling)
        named = isinstance(value.atom, Symbol) and scope.spelling(value.atom)[1] == ctype
        if worked != ctype and not named:
            return f"(({ctype.declare('')}){arithmetic.operand(value)})"
        rising = all(factor > 0 for factor in value.terms.values())
        bare = index.setting == "free" or (index.setting == "tail" and rising)
        return arithmetic.text(value) if bare else arithmetic.operand(value)

    def _rebindings(self, text: Text, scope: Scope, line: int) -> list[str]:
        """Declarations that give macros the names that they use."""
        found = []
        for hole in text.hidden:
            name = hole.original.name if isinstance(hole, Index) else hole.symbol.name
            value = (
                self._index(replace(hole, setting="free"), scope)
                if isinstance(hole, Index)
                else self._local(hole, scope)
            )
            if value != name:
                if isinstance(hole, Local) or name in scope.active:
                    raise Refusal(
                        line, f"a macro uses `{name}` by name, and here that name means something else"
                    )
                found.append(f"{replace(hole.original.type, const=True).declare(name)} = {value};")
        return found

    def _comments(self, comments: tuple[Comment, ...], block: Block) -> str:
        """Adds those that stand before, and gives those that trail; each only the first time."""
        new = [comment for comment in comments if comment.offset not in self._commented]
        self._commented.update(comment.offset for comment in new)
        block.add(*(comment.text for comment in new if not comment.trailing), statements=0)
        return "".join(f" {comment.text}" for comment in new if comment.trailing)

    def _statement(self, node: Statement, scope: Scope, block: Block) -> None:
        trailing = self._comments(node.comments, block)
        text, rebindings = self._text(node.text, scope), self._rebindings(node.text, scope, node.line)
        if (target := node.initialises) is not None:
            name = self._local(target, scope)
            if not target.subscripts and not rebindings:
                block.declare(target.symbol.type, name, text, trailing)
                return
            if text.startswith("{"):
                raise Refusal(node.line, "a macro in an initialiser in braces uses an iterator by name")
            if not target.subscripts:
                block.declare(target.symbol.type, name)
            text = f"{name} = {text};"
        block.add((f"{{ {' '.join(rebindings)} {text} }}" if rebindings else text) + trailing)

    def _braced(self, opening: str, body: Block, always: bool = False) -> list[str]:
        lines = body.all
        if body.count == 1 and not always and not any(line.startswith("#") for line in lines):
            block = len(lines) == 1 and lines[0].startswith("{") and "\n" in lines[0]
            return [f"{opening} {lines[0]}"] if block else [opening, *self.indented(lines)]
        return [f"{opening} {{".lstrip(), *self.indented(lines), "}"]

    def _branch(self, node: Branch, scope: Scope, block: Block) -> None:
        self._comments(node.test.comments, block)
        self._refuse_rebinding([node.test.text], scope, node.test.line)
        body = self._block(node.body, (), scope.inner())
        lines = self._braced(f"if {self._text(node.test.text, scope)}", body, always=True)
        if node.otherwise:
            lines[-1:] = self._braced("} else", self._block(node.otherwise, (), scope.inner()), always=True)
        block.add(*lines)

    def _refuse_rebinding(self, texts: list[Text], scope: Scope, line: int) -> None:
        if any(self._rebindings(text, scope, line) for text in texts):
            raise Refusal(line, "a macro in this test uses an iterator by name", "pass it as an argument")

    def _irregular(self, node: IrregularLoop, scope: Scope, block: Block) -> None:
        self._comments(node.header.comments, block)
        self._refuse_rebinding(
            [text for inner, _ in tree.walk([node]) for text in tree.texts(inner)], scope, node.line
        )
        body = Block(self.site.c89)
        for copy in range(node.copies):
            if copy and node.advance:
                body.add(f"{self._text(node.advance, scope)};")
            if copy and node.test:
                body.add(f"if (!({self._text(node.test, scope)}))", *self.indented(["break;"]))
            once = self._block(node.body, (), scope.inner())
            simple = (
                once.count == 1
                and isinstance(node.body[0], Statement)
                and "=" in once.all[-1]
                and " " not in once.all[-1].split("=")[0].strip()
            )
            body.add(*(once.all if node.copies == 1 or simple else self._braced("", once, always=True)))
        block.add(*self._braced(self._text(node.header.text, scope), body, always=True))

    def _loop(self, loop: Loop, outer: Scope, block: Block) -> None:
        self._comments(loop.comments, block)
        scope, var = outer.inner(), loop.var
        # A macro that names the iterator gets it from a declaration, so the counter must leave the name free.
        hidden = (
            hole for node, _ in tree.walk(loop.body) for text in tree.texts(node) for hole in text.hidden
        )
        keep = not any(isinstance(h, Index) and h.original == var and h.value != Poly.of(var) for h in hidden)
        written = (
            loop.header is not None
            and keep
            and all(scope.names[s] == (s.name, s.type) for s in loop.range.symbols if s.role == "iterator")
        )
        form = None if written else self._form(loop, outer)
        ctype = var.type if form is None else form.type
        borrowed = self._name(var, scope, ctype, keep and ctype == var.type)
        name = scope.names[var][0]
        if (
            loop.header is not None
            and written
            and name == var.name
            and borrowed == var.outside
            and not (var.outside is False and self.site.c89)
        ):
            opening = self._text(loop.header, scope)
        else:
            opening = self._header(loop, form or self._form(loop, outer), scope, outer, block, borrowed)
        scope.ranges, scope.parallel = (*scope.ranges, loop.range), scope.parallel or loop.pragma is not None
        hints = self._hints(loop, self._around)
        self._around += (loop,)
        body = self._block(loop.body, loop.locals, scope)
        self._around = self._around[:-1]
        block.add(*([loop.pragma] if loop.pragma else hints), *self._braced(opening, body))

    def _form(self, loop: Loop, scope: Scope) -> headers.Form:
        needed = _relevant(loop.range, scope.ranges)
        types = tuple(scope.spelling(bounds.var)[1] for bounds in needed)
        key = ("form", loop.range, needed, types, tuple(self.facts.known), bool(loop.pragma))
        cache = self.nest.assumptions.cache
        if key not in cache:
            form = headers.choose(
                loop.range, needed, self.facts, scope.spelling, loop.line, bool(loop.pragma)
            )
            cache[key] = form, tuple(self.facts.known)
        form, self.facts.known[:] = cache[key]
        return form

    def _header(
        self, loop: Loop, form: headers.Form, scope: Scope, outer: Scope, block: Block, borrowed: bool
    ) -> str:
        bounds, (name, ctype) = loop.range, scope.names[loop.var]
        if form.type != ctype:
            raise Refusal(loop.line, f"the counter `{name}` would need a wider type")
        arithmetic = Arithmetic(ctype, scope.spelling)
        # A `min` gets a name: it reads better, and compilers count the iterations more easily.
        for poly, role in ((form.limit, "end"), (bounds.first, "start")):
            for op in _choices(poly):
                if op not in arithmetic.named:
                    text = arithmetic.text(Poly.of(op))
                    key = (f"{role} {arithmetic.type.declare('')}", text)
                    if key not in outer.names:
                        outer.names[key] = self.fresh(f"{loop.var.name}_{role}", scope), ctype
                        outer.active.add(outer.names[key][0])
                        block.declare(replace(arithmetic.type, const=True), outer.names[key][0], text)
                    arithmetic.named[op] = outer.names[key][0]
        declaration = name
        if not borrowed and self.site.c89:
            if name not in outer.active:
                block.declare(ctype, name)
                outer.active.add(name)
        elif not borrowed:
            declaration = ctype.declare(name)
        tested = name if form.ahead == ZERO else f"{name} + {arithmetic.text(form.ahead)}"
        step = {1: "++", -1: "--"}.get(
            bounds.step
        ) or f" {'+' if bounds.step > 0 else '-'}= {abs(bounds.step)}"
        first, limit = arithmetic.text(bounds.first), arithmetic.compared(form.limit)
        return f"for ({declaration} = {first}; {tested} {form.operator} {limit}; {name}{step})"


def _relevant(bounds: Range, around: tuple[Range, ...]) -> tuple[Range, ...]:
    """The loops around that the bounds depend on, directly or not."""
    symbols, found = set(bounds.symbols), []
    for outer in reversed(around):
        if outer.var in symbols:
            found.append(outer)
            symbols |= outer.symbols
    return tuple(reversed(found))


def _choices(poly: Poly) -> Iterator[Op]:
    for monomial in poly.terms:
        for atom in monomial:
            if isinstance(atom, Op):
                yield from (inner for operand in atom.operands for inner in _choices(operand))
                if atom.kind in ("min", "max"):
                    yield atom


def _widest(poly: Poly, scope: Scope) -> CType:
    """The type in which a sum of counters is right."""
    types = [scope.spelling(symbol)[1].promoted for symbol in poly.symbols]
    return types[0] if types and all(ctype == types[0] for ctype in types) else LONG if types else INT


def _ready(node: Node, path: tuple[Loop, ...]) -> Iterator[Derived]:
    """A temporary leaves no loop that it depends on or that enclosed its definition, and no branch."""
    if isinstance(node, Loop):
        for child in node.body:
            yield from _ready(child, (*path, node))
        return
    inside = [node] if isinstance(node, Branch) else [inner for inner, _ in tree.walk([node])]
    for hole in (hole for inner in inside for text in tree.texts(inner) for hole in text.holes()):
        if isinstance(hole, Derived):
            symbols = hole.text.symbols() if path else set()
            if not any(loop.var in symbols or loop.origin in hole.within for loop in path):
                yield hole
