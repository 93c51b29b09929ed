"""One function, parsed, with every name resolved and every expression typed."""

from bisect import bisect_left
from dataclasses import replace

from pycparser import c_ast

from loopwright.frontend.constants import literal
from loopwright.frontend.declarations import Declarer, FileScope, Scope, Variable, field_path
from loopwright.frontend.source import is_name
from loopwright.frontend.syntax import AST, INCREMENTS
from loopwright.frontend.unit import Declaration
from loopwright.ir.types import INT, LONG, OPAQUE, UNSIGNED_LONG, CType, common_type, pointer_to

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")


def within(positions: list[int], start: int, end: int) -> list[int]:
    return positions[bisect_left(positions, start) : bisect_left(positions, end + 1)]


class Function:
    def __init__(self, scope: FileScope, declaration: Declaration) -> None:
        self.unit, self.file, self.declaration = scope.unit, scope, declaration
        self.syntax = scope.syntax(declaration.start, declaration.end, [])
        self.node = self.syntax.nodes[0]
        self.name: str = self.node.decl.name
        self.variables: dict[AST, Variable] = {}  # of names and of declarations
        self.named_at: dict[int, Variable] = {}
        self.parents: dict[AST, AST] = {}
        self.scopes: dict[AST, Scope] = {}  # of blocks and `for` statements
        self.labels: dict[str, AST] = {}
        self.local_types: list[tuple[int, int]] = []  # declarations of typedefs, tags and enumerators
        self._types: dict[AST, CType] = {}
        self._declarer = Declarer(self.syntax)
        self._unevaluated = list(self.syntax.unevaluated)
        self._unread = {
            word for first, last in self.syntax.unread for word in self.unit.tokens[first : last + 1]
        }
        self.returns = self._declarer.type_of(self.node.decl.type, scope).element
        outer = Scope(scope)
        listed = self.node.decl.type.args.params if self.node.decl.type.args else ()
        for parameter in self.node.param_decls or listed:
            if isinstance(parameter, c_ast.Decl):
                position = self.syntax.position(parameter)
                self._declare(parameter, outer, (position, position), parameter=True)
        self._block(self.node.body, outer, self.node)
        for variable in set(self.variables.values()):
            variable.uses.sort()
            variable.writes.sort()

    def _declare(self, node: AST, scope: Scope, span: tuple[int, int], parameter: bool = False) -> None:
        declarator = node.type
        while declarator is not None and not isinstance(declarator, c_ast.FuncDecl):
            if getattr(declarator, "dim", None) is not None:
                self._visit(declarator.dim, scope, node)
            declarator = getattr(declarator, "type", None)
        before = {name for name, known in scope.names.items() if known.storage in ("tag", "constant")}
        variable = self._declarer.declare(node, scope, span, parameter)
        after = {name for name, known in scope.names.items() if known.storage in ("tag", "constant")}
        if not parameter and (after != before or isinstance(node, c_ast.Typedef)):
            self.local_types += [span] * (span not in self.local_types)
        if variable is not None:
            self.variables[node] = variable
            if variable.automatic and node.name in self._unread:
                variable.escapes = True
        if getattr(node, "init", None) is not None:
            self._visit(node.init, scope, node)

    def _block(self, block: AST, scope: Scope, parent: AST) -> None:
        self.parents[block] = parent
        self.scopes[block] = scope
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
        for position in within(self._unevaluated, start, end):
            word = self.unit.tokens[position]
            if is_name(word) and (variable := scope.find(word)):
                self.named_at[position] = variable
                if variable.automatic:
                    variable.uses.append(position)
                    variable.escapes |= bool(within(self.syntax.altered, start, position))

    def _visit(self, node: AST, scope: Scope, parent: AST) -> None:
        self.parents[node] = parent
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
                if isinstance(node.type, c_ast.ArrayDecl | c_ast.PtrDecl):
                    self._declare(
                        c_ast.Decl(None, [], [], [], [], node.type, None, None), scope, (0, -1), True
                    )
            case c_ast.StructRef():
                self._visit(node.name, scope, node)
                self._note_escape(node)
            case c_ast.NamedInitializer():
                self._visit(node.expr, scope, node)
            case c_ast.FuncCall(name=c_ast.ID(name="offsetof")):
                self._types[node] = UNSIGNED_LONG
            case _:
                if isinstance(node, c_ast.For):
                    scope = self.scopes[node] = Scope(scope)
                elif isinstance(node, c_ast.Label):
                    self.labels[node.name] = node
                for child in node:
                    self._visit(child, scope, node)
                self._note_escape(node)
                self._note_write(node)

    def _use(self, node: AST, scope: Scope) -> None:
        variable = scope.find(node.name)
        if variable is not None:
            position = self.syntax.position(node)
            self.variables[node] = self.named_at[position] = variable
            if variable.storage in ("auto", "parameter", "static"):
                variable.uses.append(position)
            self._note_escape(node)

    def root(self, node: AST) -> Variable | None:
        """The variable that an lvalue is part of, unless it is reached through a pointer."""
        while isinstance(node, c_ast.StructRef | c_ast.ArrayRef):
            if self.type_of(node.name).kind == "pointer":
                return None
            node = node.name
        return self.variables.get(node) if isinstance(node, c_ast.ID) else None

    def _note_escape(self, node: AST) -> None:
        parent = self.parents[node]
        operator = parent.op if isinstance(parent, c_ast.UnaryOp) else None
        if not isinstance(node, c_ast.ID | c_ast.StructRef | c_ast.ArrayRef) or operator == "sizeof":
            return
        subscripted = isinstance(parent, c_ast.ArrayRef) and parent.name is node
        decays = self.type_of(node).kind == "array" and not subscripted
        if (operator == "&" or decays) and (variable := self.root(node)):
            variable.escapes = True

    def _note_write(self, node: AST) -> None:
        increments = isinstance(node, c_ast.UnaryOp) and node.op in INCREMENTS
        if increments or isinstance(node, c_ast.Assignment):
            target = node.expr if increments else node.lvalue
            if isinstance(target, c_ast.UnaryOp) and target.op == "+":  # `__real__ z = ...`
                target = target.expr
            variable = self.root(target)
            if variable is not None and variable.storage != "global":
                variable.writes.append(self.syntax.extent(target)[0])

    def visible(self, name: str, node: AST, position: int) -> Variable | None:
        """What a name means at a position within this node."""
        while node not in self.scopes:
            node = self.parents[node]
        scope: Scope | None = self.scopes[node]
        while scope is not None and scope.parent is not None:
            if (variable := scope.names.get(name)) and variable.position <= position:
                return variable
            scope = scope.parent
        return self.file.find(name)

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
                return replace(found, volatile=True) if record.volatile else found
            case c_ast.Cast():
                return of(node.to_type)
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
