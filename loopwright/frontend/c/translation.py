"""Translates pycparser's tree of a function into the typed syntax tree that lowering reads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from pycparser import c_ast

from loopwright.frontend.c.constants import literal, literal_value
from loopwright.frontend.c.syntax import AST, INCREMENTS, Syntax
from loopwright.frontend.lower import syntax as s
from loopwright.frontend.lower.routine import Tree
from loopwright.frontend.lower.variables import Scope, Variable
from loopwright.ir.types import CType

_DERIVED = (c_ast.ArrayDecl, c_ast.PtrDecl, c_ast.FuncDecl)
_JUMPS: dict[type, s.JumpKind] = {
    c_ast.Return: "return", c_ast.Break: "break", c_ast.Continue: "continue", c_ast.Goto: "goto",
}  # fmt: skip


@dataclass
class Translation:
    syntax: Syntax
    variables: Mapping[AST, Variable]
    scopes: Mapping[AST, Scope]
    type_of: Callable[[AST], CType]
    nodes: dict[AST, s.Node] = field(default_factory=dict)  # what each of pycparser's nodes became

    def function(self, definition: AST) -> Tree:
        listed = definition.decl.type.args.params if definition.decl.type.args else ()
        given = [node for node in listed if not _is_void(node)]
        for node in definition.param_decls or given:
            if isinstance(node, c_ast.Decl):
                self.nodes[node] = self._declaration(node)
        prototyped = all(isinstance(node, c_ast.Decl) and node in self.variables for node in given)
        parameters = tuple(self.variables[node] for node in given) if prototyped else None
        body, nodes = self._block(definition.body), self.nodes.values()
        declared = {n.variable: n for n in nodes if isinstance(n, s.Declaration) and n.variable}
        return Tree(body, parameters, declared, [node for node in nodes if isinstance(node, s.Label)])

    def _block(self, node: AST) -> s.Block:
        block = self._statement(node)
        assert isinstance(block, s.Block)
        return block

    def _statement(self, node: AST) -> s.Node:
        each, value, syntax = self._statement, self.expression, self.syntax
        found: s.Node
        match node:
            case c_ast.Compound():
                found = s.Block(tuple(map(each, node.block_items or ())), self.scopes[node])
            case c_ast.Decl() | c_ast.Typedef():
                found = self._declaration(node)
            case c_ast.DeclList():
                self.nodes[node] = s.Declarations(tuple(map(each, node.decls)))
                return self.nodes[node]
            case c_ast.If():
                arms = each(node.iftrue), node.iffalse and each(node.iffalse)
                found = s.If(value(node.cond), *arms, syntax.header(node))
            case c_ast.For():
                start, test = node.init and each(node.init), node.cond and value(node.cond)
                advance, body = node.next and value(node.next), each(node.stmt)
                found = s.Loop("for", start, test, advance, body, syntax.header(node), self.scopes[node])
            case c_ast.While():
                test, header = value(node.cond), syntax.header(node)
                found = s.Loop("while", None, test, None, each(node.stmt), header, None)
            case c_ast.DoWhile():
                keyword = syntax.position(node)
                found = s.Loop("do", None, value(node.cond), None, each(node.stmt), (keyword, keyword), None)
            case c_ast.Switch():
                found = s.Switch(value(node.cond), each(node.stmt))
            case c_ast.Case() | c_ast.Default():
                label = value(node.expr) if isinstance(node, c_ast.Case) else None
                found = s.Case(label, tuple(map(each, node.stmts or ())))
            case c_ast.Label():
                found = s.Label(each(node.stmt))
            case c_ast.Return() | c_ast.Break() | c_ast.Continue() | c_ast.Goto():
                given = getattr(node, "expr", None)
                found = s.Jump(_JUMPS[type(node)], given and value(given))
            case c_ast.EmptyStatement() | c_ast.StaticAssert():
                found = s.Empty()
            case _:
                found = value(node)
        if node.coord:
            found.position = syntax.position(node)
        found.last = syntax.end(node)
        self.nodes[node] = found
        return found

    def _declaration(self, node: AST) -> s.Declaration:
        given = getattr(node, "init", None)
        return s.Declaration(
            self.variables.get(node) if isinstance(node, c_ast.Decl) else None,
            self._lengths(node.type),
            given and self.expression(given),
            self.syntax.initialiser(node) if given else (0, -1),
            position=self.syntax.position(node),
        )

    def _lengths(self, declarator: AST) -> tuple[s.Expression | None, ...]:
        if not isinstance(declarator, _DERIVED):
            return ()
        length = getattr(declarator, "dim", None)
        return length and self.expression(length), *self._lengths(declarator.type)

    def expression(self, node: AST) -> s.Expression:
        found = self._operation(node)
        if isinstance(found, s.Aggregate | s.TypeName):  # pycparser does not say where these start
            found.position = self.syntax.position(node) if node.coord else -1
            found.bracketings = ((found.position, found.position),)
            return found
        found.type, found.bracketings = self.type_of(node), tuple(self.syntax.bracketings(node))
        found.position = self.syntax.position(node) if node.coord else found.extent[0]
        self.nodes[node] = found
        return found

    def _operation(self, node: AST) -> s.Expression:
        value = self.expression
        match node:
            case c_ast.ID():
                return s.Name(node.name, self.variables.get(node))
            case c_ast.Constant():
                return s.Literal(node.value, literal(node)[0], literal_value(node))
            case c_ast.ArrayRef():
                left, right = value(node.name), value(node.subscript)
                return s.Subscript(right, left) if right.type.target else s.Subscript(left, right)
            case c_ast.BinaryOp():
                return s.Binary(node.op, value(node.left), value(node.right))
            case c_ast.Assignment():
                return s.Assignment(node.op, value(node.lvalue), value(node.rvalue))
            case c_ast.StructRef():
                return s.Member(value(node.name), node.field.name, node.type == "->")
            case c_ast.UnaryOp() if node.op in INCREMENTS:
                return s.Increment(value(node.expr), INCREMENTS[node.op], node.op.startswith("p"))
            case c_ast.UnaryOp(op="*"):
                return s.Dereference(value(node.expr))
            case c_ast.UnaryOp(op="&"):
                return s.AddressOf(value(node.expr))
            case c_ast.UnaryOp(op="-" | "+" | "~" | "!"):
                return s.Unary(node.op, value(node.expr))
            case c_ast.UnaryOp():
                return s.SizeOf(value(node.expr))
            case c_ast.TernaryOp():
                return s.Conditional(value(node.cond), value(node.iftrue), value(node.iffalse))
            case c_ast.Cast():
                return s.Conversion(value(node.to_type), value(node.expr))
            case c_ast.Typename():
                return s.TypeName(self._lengths(node.type))
            case c_ast.FuncCall(name=c_ast.ID(name="offsetof")):  # its arguments are not expressions
                return s.Call(value(node.name), ())
            case c_ast.FuncCall():
                return s.Call(value(node.name), tuple(map(value, node.args or ())))
            case c_ast.ExprList():
                return s.Comma(tuple(map(value, node.exprs)))
            case c_ast.Compound():
                return s.BlockValue(self._block(node))
            case c_ast.InitList():
                given = [each.expr if isinstance(each, c_ast.NamedInitializer) else each for each in node]
                return s.Aggregate(tuple(map(value, given)), given != list(node))
            case c_ast.CompoundLiteral():
                return s.CompoundLiteral(value(node.type), value(node.init))
        parts = (part.expr if isinstance(part, c_ast.GenericAssociation) else part for part in node)
        return s.Unmodelled(tuple(map(value, parts)))


def _is_void(parameter: AST) -> bool:
    inner = getattr(getattr(parameter, "type", None), "type", None)
    return isinstance(parameter, c_ast.Typename) and getattr(inner, "names", None) == ["void"]
