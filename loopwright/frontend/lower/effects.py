"""Everything that one statement may read, write and compute."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from pycparser import c_ast

from loopwright.frontend.c.declarations import Variable
from loopwright.frontend.c.helpers import given_values, may_return, must_return
from loopwright.frontend.c.purity import type_generic_name
from loopwright.frontend.c.syntax import AST, INCREMENTS, LOOPS, descendants, items
from loopwright.frontend.lower.accumulators import marked
from loopwright.frontend.lower.context import Place, Temporary, Value
from loopwright.frontend.lower.lvalues import alike, object_base
from loopwright.frontend.source.pure_functions import CHEAP, library_name
from loopwright.ir.memory import UNKNOWN, Access
from loopwright.ir.poly import Symbol
from loopwright.ir.types import OPAQUE, common_type

if TYPE_CHECKING:
    from loopwright.frontend.lower.affine_expressions import Values

_ACCUMULATING = {"+": "+", "-": "+", "*": "*", "&": "&", "|": "|", "^": "^"}
_OWN = "$$"  # the key of a variable that no other statement can see


def see_through(
    values: "Values", variable: Variable, initialiser: AST, passed: bool = False, loaded: bool = False
) -> Value | Place | None:
    """What a variable that is assigned just once stands for, where that is a polynomial or a pointer.

    With `passed`, the variable is a helper's parameter and the initialiser is its argument. With
    `loaded`, a GPU's nest may take a pointer's subscripts from data, as in `x + column[e] * width`.
    """
    context = values.context
    if not variable.private or variable in context.demoted:
        return None
    pending = len(context.obligations), len(context.loads)
    found: Value | Place | None = None
    if variable.type.kind == "int" and (value := values.integer(initialiser)):
        found = values.convert(value, variable.type, variable)
    elif variable.type.kind == "pointer":
        given, wanted = context.function.type_of(initialiser).element, variable.type.element
        place = values.places.pointer(initialiser) if alike(given, wanted, not passed) else None
        lost = ("unknown",) if context.for_gpu else ("unknown", "local")
        if place and place.base.kind not in lost and not place.partial:
            unknown = None in place.path
            found = (
                place if not unknown else replace(place, reach=None) if loaded and context.for_gpu else None
            )
    if found is None:
        del context.obligations[pending[0] :], context.loads[pending[1] :]
    return found


class Effects:
    def __init__(self, values: "Values") -> None:
        self.values, self.context, self.function = values, values.context, values.function
        self.accesses: list[Access] = []
        self.operations: list[str] = []
        self.references: set[tuple[int, int]] = set()  # the first and last source token of each access
        self._always = True
        self._breakable = self._loops = 0
        self._addressing = False

    def statement(self, node: AST) -> None:
        start = len(self.accesses)
        match node:
            case c_ast.Compound() if self.context.call:
                self._helper_block(items(node))
            case c_ast.Return() if self.context.call:
                if node.expr is not None:
                    self.value(node.expr)
            case c_ast.Compound() | c_ast.DeclList():
                for child in node:
                    self.statement(child)
            case c_ast.Decl():
                self._declaration(node)
            case c_ast.If():
                self.value(node.cond)
                self.operations.append("select")
                for arm, holds in ((node.iftrue, True), (node.iffalse, False)):
                    if arm is not None:
                        self._perhaps(arm, node.cond, holds, statement=True)
            case c_ast.For() | c_ast.While() | c_ast.DoWhile() | c_ast.Switch():
                self._repeated(node)
            case c_ast.Case() | c_ast.Default():
                for child in node.stmts:
                    self.statement(child)
            case c_ast.Break() | c_ast.Continue():
                if not (self._breakable if isinstance(node, c_ast.Break) else self._loops):
                    self._barrier(node, f"`{type(node).__name__.lower()}` ends an iteration early")
            case c_ast.Return() | c_ast.Goto():
                if getattr(node, "expr", None) is not None:
                    self.value(node.expr)
                self._barrier(node, f"`{type(node).__name__.lower()}` leaves the loop early")
            case c_ast.EmptyStatement() | c_ast.Typedef() | c_ast.StaticAssert():
                pass
            case _:
                if not self._reduction(node):
                    self.value(node)
        self.accesses[start:] = marked(self.function, node, self.accesses[start:])

    def _helper_block(self, statements: list[AST]) -> None:
        """What follows a `return` runs only where that was not taken."""
        definitions = self.context.definitions
        for at, statement in enumerate(statements):
            with self.context.defining([statement], given_values(self.function, statement)):
                self.statement(statement)
            if may_return(statement):
                leaves = isinstance(statement, c_ast.If) and must_return(statement.iftrue)
                with self._unsure(statement.cond if leaves else None, False):
                    self._helper_block(statements[at + 1 :])
                break
        self.context.definitions = definitions

    def _declaration(self, node: AST) -> None:
        variable = self.function.variables.get(node)
        if variable is None or not variable.automatic:
            return
        declarator = node.type
        while declarator is not None:
            if getattr(declarator, "dim", None) is not None:
                self.value(declarator.dim)
            declarator = getattr(declarator, "type", None)
        self.context.meanings[variable] = None
        if self.context.for_gpu and (variable.escapes or variable.type.kind == "array"):
            # A helper may be given its address, and its accesses must then lead somewhere.
            self.context.meanings[variable] = Symbol(_OWN, variable.name, variable.type, "local")
        if variable.type.holds_volatile:
            self._barrier(node, f"`{variable.name}` is volatile, or has an attribute that is not understood")
        if node.init is not None:
            self.value(node.init)
            if not variable.writes and (value := see_through(self.values, variable, node.init, loaded=True)):
                self.context.meanings[variable] = Temporary(value, None)

    def _repeated(self, node: AST) -> None:
        loop = isinstance(node, LOOPS)
        if getattr(node, "init", None) is not None:
            self.statement(node.init)
        self.operations.append("loop" if loop else "select")
        self._breakable, self._loops = self._breakable + 1, self._loops + loop
        for part in (node.cond, node.stmt, getattr(node, "next", None)):
            if part is not None:
                self._perhaps(part, None, True, statement=part is node.stmt)
        self._breakable, self._loops = self._breakable - 1, self._loops - loop

    def _perhaps(self, node: AST, test: AST, holds: bool, statement: bool = False) -> None:
        with self._unsure(test, holds):
            (self.statement if statement else self.value)(node)

    @contextmanager
    def _unsure(self, test: AST, holds: bool) -> Iterator[None]:
        always, self._always = self._always, False
        with self.context.under(self.values.implied(test, holds) if test is not None else ()):
            yield
        self._always = always

    def _reduction(self, node: AST) -> bool:
        """Takes `x op= e`, `x = x op e` and `x++` as updates whose order may not matter."""
        if isinstance(node, c_ast.UnaryOp) and node.op in INCREMENTS:
            target, operator, operand = node.expr, "+", None
        elif not isinstance(node, c_ast.Assignment):
            return False
        elif node.op != "=":
            target, operator, operand = node.lvalue, node.op[:-1], node.rvalue
        elif isinstance(node.rvalue, c_ast.BinaryOp) and self._same(node.lvalue, node.rvalue.left):
            target, operator, operand = node.lvalue, node.rvalue.op, node.rvalue.right
        else:
            return False
        ctype = self.function.type_of(target)
        worked = common_type(ctype, ctype if operand is None else self.function.type_of(operand))
        # Reordering a signed sum could overflow where the original does not.
        exact = worked.kind == "int" and (operator in "&|^" or not worked.signed)
        if operator not in _ACCUMULATING or not (exact or ctype.kind == "float" == worked.kind):
            return False
        if operand is not None:
            self.value(operand)
        self._count(operator)
        self.operations += ["float"] * (not exact)
        read = node.rvalue.left if node.op == "=" else target
        self._touch(read, False, _ACCUMULATING[operator])
        self._touch(target, True, _ACCUMULATING[operator], addressed=read is target)
        return True

    def _same(self, left: AST, right: AST) -> bool:
        tokens = self.function.unit.tokens
        (a, b), (c, d) = self.function.syntax.extent(left), self.function.syntax.extent(right)
        if tokens[a : b + 1] != tokens[c : d + 1] or {"++", "--", "="} & set(tokens[a : b + 1]):
            return False
        calls = (node for node in descendants(left) if isinstance(node, c_ast.FuncCall))
        return not any(access.writes for call in calls for access in self.values.calls.accesses(call) or ())

    def value(self, node: AST) -> None:
        if isinstance(node, c_ast.BinaryOp | c_ast.Assignment) and "float" not in self.operations:
            operands = (self.function.type_of(operand).kind for operand in node)
            self.operations += ["float"] * any(kind in ("float", "opaque") for kind in operands)
        match node:
            case c_ast.Constant() | c_ast.Typename() | c_ast.UnaryOp(op="_Alignof"):
                pass
            case c_ast.UnaryOp() if node in self.context.steps:
                pass
            case c_ast.UnaryOp(op="sizeof"):
                self._perhaps(node.expr, None, True)
            case c_ast.UnaryOp(op="&"):
                self._address(node.expr)
            case c_ast.ID() | c_ast.ArrayRef() | c_ast.StructRef() | c_ast.UnaryOp(op="*"):
                if self.function.type_of(node).kind in ("array", "function"):
                    self._address(node)
                else:
                    self._touch(node, False)
            case c_ast.UnaryOp() | c_ast.Assignment() if node.op in INCREMENTS or hasattr(node, "lvalue"):
                target = node.lvalue if isinstance(node, c_ast.Assignment) else node.expr
                if isinstance(node, c_ast.Assignment):
                    self.value(node.rvalue)
                if node.op != "=":
                    self._count(node.op.strip("p=")[0])
                    self._touch(target, False)
                self._touch(target, True, addressed=node.op != "=")
            case c_ast.BinaryOp(op="&&" | "||"):
                self.value(node.left)
                self._perhaps(node.right, node.left, node.op == "&&")
            case c_ast.TernaryOp():
                self.value(node.cond)
                self._count("select")
                self._perhaps(node.iftrue, node.cond, True)
                self._perhaps(node.iffalse, node.cond, False)
            case c_ast.FuncCall():
                self._call(node)
            case c_ast.Compound():
                self._statement_expression(node)
            case c_ast.CompoundLiteral():
                self.value(node.init)
                if self.function.is_pointed_at(node):
                    self._barrier(node.type, "a pointer to a compound literal is valid only in its own block")
            case c_ast.NamedInitializer():
                self.value(node.expr)
            case c_ast.GenericSelection():
                for child in node:
                    self._perhaps(child, None, True)
            case _:
                if isinstance(node, c_ast.BinaryOp):
                    self._count(node.op)
                for child in node:
                    self.value(child)

    def _statement_expression(self, node: AST) -> None:
        *before, last = node.block_items or [c_ast.EmptyStatement()]
        for item in before:
            self.statement(item)
        # The last one gives the value, so it is not a mere update.
        (self.value if isinstance(last, c_ast.Assignment | c_ast.UnaryOp) else self.statement)(last)

    def _count(self, operator: str) -> None:
        if not self._addressing:
            self.operations.append({"*": "*", "/": "/", "%": "/", "select": "select"}.get(operator, "+"))

    def _call(self, node: AST) -> None:
        name = node.name.name if isinstance(node.name, c_ast.ID) else None
        if name == "__assert_fail" and (self.context.call or self.context.purity.assertions_hold):
            return  # assertions are taken to hold; what they read is kept in order like the rest
        for argument in node.args if node.args and name != "offsetof" else ():
            self.value(argument)
        reads = self.context.purity.of_call(self.function, node)
        if (reads != frozenset() or self._addressing) and self._inline(node):
            return
        if reads is None:
            self.value(node.name)
            what = (
                "this statement"
                if name and name.startswith("__loopwright")
                else f"the call to `{type_generic_name(node) or name or '?'}`"
            )
            remedy = "move it out of the loop, or make it a static function with no loop or unknown call"
            self._barrier(node.name, f"{what} may have side effects, whose order must be kept", remedy)
            return
        inlined = name is not None and self.function.unit.definition(name) is not None
        self.operations.append("+" if library_name(name or "") in CHEAP else "inline" if inlined else "call")
        for variable in sorted(reads, key=lambda variable: variable.name):
            text = f"{variable.name} in {name}()"
            whole = Access(object_base(variable), (), False, variable.type.innermost, text, partial=True)
            self.accesses.append(replace(whole, always=False))

    def _inline(self, node: AST) -> bool:
        """Takes a helper's accesses for the call's own, where nothing else in it must be kept in order."""
        mark = self.context.mark()
        values = self.values.calls.enter(node)
        if values is None:
            return False
        inner = Effects(values)
        inner._always, inner._addressing = self._always, self._addressing
        inner.statement(values.function.node.body)
        if any(access.barrier for access in inner.accesses):
            self.context.restore(mark)
            return False
        # Its text is out of a step's reach, so an accumulator in it can be neither split nor held.
        place = f" in {values.function.name}()"
        self.accesses += [
            replace(a, text=a.text + place, reduction=None, gathers=None) for a in inner.accesses
        ]
        self.operations += ["inline"] * (not self._addressing) + inner.operations
        for note in values.context.notes:
            self.context.note(node, f"{place.strip()}, {note.reason}", note.remedy)
        return True

    def _address(self, node: AST) -> None:
        """What finding an lvalue reads."""
        addressing, self._addressing = self._addressing, True
        if isinstance(node, c_ast.StructRef):
            (self.value if node.type == "->" else self._address)(node.name)
        elif isinstance(node, c_ast.ArrayRef | c_ast.UnaryOp):
            for child in node:
                self.value(child)
        elif isinstance(node, c_ast.ID):
            self._name(node)
        else:
            self.value(node)
        self._addressing = addressing

    def _name(self, node: AST) -> None:
        variable = self.function.variables.get(node)
        if variable is None and not node.name.startswith("__") and self.function.syntax.unread:
            self._barrier(node, f"the declaration of `{node.name}` is not understood")
        elif self.context.for_gpu:
            pass  # a kernel refuses any pointer that it cannot follow
        elif variable and variable.escapes and self.context.meaning(variable) is not None:
            self._barrier(node, f"the address of the loop's own variable `{variable.name}` is taken")

    def _touch(self, node: AST, writes: bool, reduction: str | None = None, addressed: bool = False) -> None:
        if not addressed:
            self._address(node)
        place = self.values.places.place(node)
        if place is None or place.base.key == _OWN:
            return
        access = self.values.places.access(node, place, writes)
        if access.type.holds_volatile:
            self._barrier(node, f"`{access.text}` is volatile or atomic, so its order must be kept")
            return
        variable = self.function.root(node)
        unchanging = variable is not None and variable.private and variable not in self.context.modified
        if unchanging and place.base.kind == "object" and not self.context.every_read:
            return
        if place.base is UNKNOWN and (writes or not isinstance(node, c_ast.ID)):
            reason = f"`{access.text}` goes through a pointer that changes in the loop, so it may be anywhere"
            self.context.note(node, reason, "index a pointer that stays fixed")
        elif None in place.path and writes:
            self.context.note(node, f"the subscript of `{access.text}` is not affine, so any two may collide")
        reference = (
            self._reference(node) if not isinstance(node, c_ast.ID) or place.base.kind == "object" else None
        )
        self.accesses.append(replace(access, always=self._always, reference=reference, reduction=reduction))

    def _reference(self, node: AST) -> tuple[int, int] | None:
        for extent in () if self.context.call else self.function.syntax.bracketings(node):
            if span := self.context.origins.span(*extent):
                self.references.add(span)
                return span
        return None

    def _barrier(self, node: AST, reason: str, remedy: str | None = None) -> None:
        self.context.note(node, reason, remedy)
        self.context.interrupted = True
        self.accesses.append(Access(UNKNOWN, (), True, OPAQUE, reason, always=False))
