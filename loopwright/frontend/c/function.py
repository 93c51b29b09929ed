"""One function, parsed, with every name resolved and every expression typed."""

from pycparser import c_ast

from loopwright.frontend.c.constants import literal
from loopwright.frontend.c.declarations import Declarer, FileScope
from loopwright.frontend.c.syntax import AST, INCREMENTS, LOOPS
from loopwright.frontend.c.translation import Translation
from loopwright.frontend.lower import syntax as s
from loopwright.frontend.lower.routine import Routine
from loopwright.frontend.lower.variables import Scope, Variable, field_path, within
from loopwright.frontend.source.tokens import is_name
from loopwright.frontend.source.unit import Declaration
from loopwright.ir.typed_code import COMPARISONS
from loopwright.ir.types import INT, LONG, OPAQUE, UNSIGNED_LONG, CType, common_type, pointer_to


class Function(Routine):
    def __init__(self, scope: FileScope, declaration: Declaration) -> None:
        self.unit, self.declaration = scope.unit, declaration
        self.file: FileScope = scope
        self.syntax = scope.syntax(declaration.start, declaration.end, [])
        self.node = self.syntax.nodes[0]
        self.name = self.node.decl.name
        self.unread, self.altered = self.syntax.unread, self.syntax.altered
        self.annotated = self.syntax.annotated
        self.variables: dict[AST, Variable] = {}  # of names and of declarations
        self.named_at, self.local_types = {}, []
        self.parents: dict[AST, AST] = {}
        self._scopes: dict[AST, Scope] = {}  # of blocks and `for` statements
        self.labels: dict[str, AST] = {}
        self.loops: list[AST] = []  # in order of position
        self._types: dict[AST, CType] = {}
        self._declarer = Declarer(self.syntax, scope)
        self._unread = {word for first, last in self.unread for word in self.unit.tokens[first : last + 1]}
        self.returns = self._declarer.type_of(self.node.decl.type, scope).element
        outer = Scope(scope)
        listed = self.node.decl.type.args.params if self.node.decl.type.args else ()
        for parameter in self.node.param_decls or listed:
            if isinstance(parameter, c_ast.Decl):
                self._declare(parameter, outer, self._parameter_span(parameter), parameter=True)
        for parameter in listed:
            if isinstance(parameter, c_ast.ID) and parameter.name not in outer.names:  # an implicit `int`
                variable = Variable(parameter.name, INT, "parameter", self.syntax.position(parameter))
                outer.names[parameter.name] = self.variables[parameter] = variable
        self._block(self.node.body, outer, self.node)
        for variable in set(self.variables.values()):
            variable.uses.sort()
        self._translation = Translation(self.syntax, self.variables, self._scopes, self.type_of)
        self.tree = self._translation.function(self.node)
        self.find_writes_and_escapes(self._translation.nodes.values())

    def translated(self, node: AST) -> s.Node:
        """What one of pycparser's statements or expressions became in `tree`.

        `tree` leaves out the expressions in types, designators and static assertions. This translates them.
        """
        return self._translation.nodes.get(node) or self._translation.expression(node)

    def callee(self, call: AST) -> str | None:
        """The function that a call names, unless the call goes through a pointer."""
        translated = self.translated(call)
        return translated.name if isinstance(translated, s.Call) else None

    def _parameter_span(self, parameter: AST) -> tuple[int, int]:
        """A parameter's tokens from the start of its type, which include its attributes."""
        first = last = self.syntax.position(parameter)
        while self.unit.tokens[first - 1] not in (",", ";") and self.unit.closing.get(first - 1, 0) < last:
            first -= 1
        return first, last

    def _visit_lengths(self, node: AST, scope: Scope) -> None:
        declarator = node.type
        while declarator is not None:
            if getattr(declarator, "dim", None) is not None:
                self._visit(declarator.dim, scope, node)
            declarator = getattr(declarator, "type", None)

    def _declare(self, node: AST, scope: Scope, span: tuple[int, int], parameter: bool = False) -> None:
        self._visit_lengths(node, scope)
        before = scope.types
        variable = self._declarer.declare(node, scope, span, parameter)
        declares_type = scope.types != before or isinstance(node, c_ast.Typedef)
        if declares_type and not parameter and span not in self.local_types:
            self.local_types.append(span)
        if variable is not None:
            self.variables[node] = variable
            if variable.automatic and node.name in self._unread:
                variable.escapes = True
        if getattr(node, "init", None) is not None:
            self._visit(node.init, scope, node)

    def _block(self, block: AST, scope: Scope, parent: AST) -> None:
        self.parents[block] = parent
        self._scopes[block] = scope
        start = self.syntax.position(block) + 1
        end = start - 1
        for item in block.block_items or ():
            if (following := self.syntax.end(item)) != end:
                start, end = end + 1, following
            self._resolve_unevaluated(scope, start, end)
            if isinstance(item, c_ast.Decl | c_ast.Typedef):
                self.parents[item] = block
                self._declare(item, scope, (start, end))
            else:
                self._visit(item, scope, block)

    def _resolve_unevaluated(self, scope: Scope, start: int, end: int) -> None:
        """Names in `typeof` and in assembly are not in the tree, but they are uses all the same."""
        for position in within(self.syntax.unevaluated, start, end):
            word = self.unit.tokens[position]
            if is_name(word) and (variable := scope.find(word)):
                self.named_at[position] = variable
                if variable.automatic:
                    variable.uses.append(position)
                    variable.escapes |= bool(within(self.syntax.altered, start, position))

    def _visit(self, node: AST, scope: Scope, parent: AST) -> None:
        self.parents[node] = parent
        if isinstance(node, LOOPS):
            self.loops.append(node)
        match node:
            case c_ast.ID():
                self._use(node, scope)
            case c_ast.Compound():
                self._block(node, Scope(scope), parent)
            case c_ast.Decl() | c_ast.Typedef():
                position = self.syntax.position(node)
                self._declare(node, scope, (position, position))
            case c_ast.Typename():
                self._types[node] = self._declarer.type_of(node, scope)
                self._visit_lengths(node, scope)
            case c_ast.StructRef():
                self._visit(node.name, scope, node)
            case c_ast.NamedInitializer():
                self._visit(node.expr, scope, node)
            case c_ast.FuncCall(name=c_ast.ID(name="offsetof")):
                self._types[node] = UNSIGNED_LONG
            case c_ast.For():
                scope = self._scopes[node] = Scope(scope)
                for child in node:
                    self._visit(child, scope, node)
                    if child is node.init:
                        self._resolve_unevaluated(scope, self.syntax.position(node), self.syntax.end(node))
            case _:
                if isinstance(node, c_ast.Label):
                    self.labels[node.name] = node
                for child in node:
                    self._visit(child, scope, node)

    def _use(self, node: AST, scope: Scope) -> None:
        variable = scope.find(node.name)
        if variable is not None:
            position = self.syntax.position(node)
            self.variables[node] = self.named_at[position] = variable
            if variable.storage in ("auto", "parameter", "static"):
                variable.uses.append(position)

    def root(self, node: AST) -> Variable | None:
        return s.root(self.translated(node))

    def is_pointed_at(self, node: AST) -> bool:
        translated = self.translated(node)
        return isinstance(translated, s.Expression) and s.is_pointed_at(translated)

    def varies(self, node: AST) -> bool:
        return self.names_variable(*self.syntax.extent(node))

    def jumps_out_of(self, node: AST) -> set[str]:
        """The kinds of jump that leave a statement."""
        return {jump.kind for jump in s.jumps_out_of(self.translated(node))}

    def visible(self, name: str, node: AST, position: int) -> Variable | None:
        return s.visible(name, self.translated(node), position)

    def type_of(self, node: AST) -> CType:
        """The type of an expression, before arrays decay."""
        if node not in self._types:
            self._types[node] = self._infer(node)
        return self._types[node]

    def _infer(self, node: AST) -> CType:
        of = self.type_of
        match node:
            case c_ast.ID():
                return self.variables[node].type if node in self.variables else OPAQUE
            case c_ast.Constant():
                return literal(node)[1]
            case c_ast.ArrayRef():
                return of(node.name).element if of(node.name).target else of(node.subscript).element
            case c_ast.StructRef():
                record = of(node.name).element if node.type == "->" else of(node.name)
                path = field_path(record, node.field.name)
                found = path[-1][0].fields[path[-1][1]] if path else OPAQUE
                volatile = any(outer.volatile for outer, _ in path) if path else record.holds_volatile
                return found.as_volatile() if volatile else found
            case c_ast.Cast():
                return of(node.to_type)
            case c_ast.FuncCall() if of(node.name).kind == "function":
                return of(node.name).element
            case c_ast.CompoundLiteral():
                return of(node.type)
            case c_ast.Assignment():
                return of(node.lvalue)
            case c_ast.ExprList():
                return of(node.exprs[-1])
            case c_ast.UnaryOp(op="sizeof" | "_Alignof"):
                return UNSIGNED_LONG
            case c_ast.UnaryOp(op="!"):
                return INT
            case c_ast.UnaryOp(op="*"):
                return of(node.expr).element
            case c_ast.UnaryOp(op="&"):
                return pointer_to(of(node.expr))
            case c_ast.UnaryOp():
                return of(node.expr) if node.op in INCREMENTS else of(node.expr).promoted
            case c_ast.TernaryOp():
                yes, no = of(node.iftrue), of(node.iffalse)
                return pointer_to(yes.element) if yes.target else common_type(yes, no)
            case c_ast.BinaryOp():
                return _binary_type(node.op, of(node.left), of(node.right))
        return OPAQUE


def _binary_type(operator: str, left: CType, right: CType) -> CType:
    if operator in (*COMPARISONS, "&&", "||"):
        return INT
    if left.target and right.target:
        return LONG
    if left.target or right.target:
        return pointer_to(left.target or right.element)
    return left.promoted if operator in ("<<", ">>") else common_type(left, right)
