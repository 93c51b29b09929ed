"""Works out what a compiler can know of a nest's variables from the rest of its file.

The answers are good guesses and not proofs. They only shape the build that is timed: no patch rests on them.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from pycparser import c_ast

from loopwright.frontend.c.function import Function
from loopwright.frontend.c.locate import Loops
from loopwright.frontend.c.syntax import AST, INCREMENTS, descendants
from loopwright.frontend.lower import syntax as s
from loopwright.frontend.lower.variables import Variable, within
from loopwright.ir.outline import Knowledge
from loopwright.ir.refusal import Refusal

_ALLOCATORS = frozenset({"malloc", "calloc", "alloca", "aligned_alloc", "memalign"})
_ALIGNING = frozenset({"aligned_alloc", "memalign"})
DEEPEST = 12  # definitions and calls that a value is followed through
_MOST_CALLERS = 8  # each has to be parsed


@dataclass(frozen=True, slots=True)
class _Target:
    """The array that a pointer leads into."""

    identity: Hashable
    aligned: bool = False


def known_in_file(loops: Loops, roots: Sequence[AST], variables: Sequence[Variable]) -> Knowledge:
    """`variables` are those that the nest uses and does not declare."""
    function, tracer = loops.function, Tracer(loops.function)
    start, end = loops.syntax.position(roots[0]), loops.syntax.end(roots[-1])
    assigned = function.assigned(start, end)
    numbers = [v for v in variables if v.type.is_number and not v.type.volatile and v not in assigned]
    pointers = [v for v in variables if v.type.kind == "pointer" and v.automatic]
    arrays = [v for v in variables if v.type.kind == "array"]
    targets = {v: tracer.target_of(function, v, DEEPEST) for v in (*pointers, *arrays)}
    identities = [target and target.identity for target in targets.values()]
    traced = {v.name: target for v in pointers if v.private and (target := targets[v])}
    fields = _fields(function, roots, variables)
    earlier = function.unit.text(function.declaration.start, start - 1)
    tables = {v: text for v in arrays if (text := _constant_initialiser(function, v))}
    return Knowledge(
        constants=tuple(v.name for v in numbers if tracer.value_of(function, v, DEEPEST)),
        loaded=tuple(field for field in fields if field in earlier),
        tables=tuple((v.name, text) for v, text in tables.items()),
        local_arrays=tuple(
            v.name
            for v in arrays
            if v.private and v not in tables and _only_subscripted(function, v, start, end)
        ),
        distinct=tuple(
            name
            for name, target in traced.items()
            if None not in identities and identities.count(target.identity) == 1
        ),
        aligned=tuple(
            v.name for v in pointers if v.private and tracer.is_aligned(function, v, targets[v], start)
        ),
        integers=(*(v.name for v in numbers if v.type.kind == "int"), *fields),
    )


def _fields(function: Function, roots: Sequence[AST], variables: Sequence[Variable]) -> list[str]:
    """The integers such as `p->rows` that the nest reads, where `p` is set before the nest."""
    found = []
    for node in (node for root in roots for node in descendants(root) if isinstance(node, c_ast.StructRef)):
        holder, ctype = node, function.type_of(node)
        while isinstance(holder, c_ast.StructRef):
            holder = holder.name
        if ctype.kind == "int" and not ctype.volatile and function.variables.get(holder) in variables:
            found.append(function.unit.text(*function.syntax.extent(node)).strip())
    return list(dict.fromkeys(found))


def _only_subscripted(function: Function, array: Variable, start: int, end: int) -> bool:
    """Whether the nest only subscripts the array, so that a pointer can stand for it."""
    return all(function.unit.tokens[at + 1] == "[" for at in within(array.uses, start, end))


def _constant_initialiser(function: Function, array: Variable) -> str | None:
    """The initialiser of a local array that keeps the numbers that it starts with."""
    init = getattr(array.declaration, "init", None)
    unchanged = array.type.innermost.const or not (array.escapes or array.writes)
    if array.storage == "global" or not isinstance(init, c_ast.InitList) or not unchanged:
        return None
    if not array.type.innermost.is_number or any(isinstance(node, c_ast.ID) for node in descendants(init)):
        return None
    return function.unit.text(*function.syntax.initialiser(array.declaration))


class Tracer:
    """Follows a variable back through its only assignment, and a parameter to all its function's callers."""

    def __init__(self, function: Function) -> None:
        self._unit, self._scope = function.unit, function.file
        self._functions: dict[str, Function | None] = {function.name: function}

    def value_of(self, function: Function, variable: Variable, depth: int) -> str | None:
        """A text that is the same for the same constant; None where the variable is not one."""
        if variable.storage == "constant":
            return variable.name
        if variable.storage == "global":
            return variable.name if self.never_changes(variable) else None
        values = {self._value(*source, depth - 1) for source in self.sources(function, variable, depth)}
        return values.pop() if len(values) == 1 else None

    def _value(self, function: Function, node: AST, depth: int) -> str | None:
        match node:
            case c_ast.Constant():
                return str(node.value)
            case c_ast.ID() if node in function.variables:
                return self.value_of(function, function.variables[node], depth)
            case c_ast.Cast():
                return self._value(function, node.expr, depth)
            case c_ast.UnaryOp(op="sizeof"):
                return function.unit.text(*function.syntax.extent(node))
            case c_ast.UnaryOp(op="-" | "+" | "~" | "!") | c_ast.BinaryOp() | c_ast.TernaryOp():
                parts = [self._value(function, part, depth) for part in node]
                return f"{getattr(node, 'op', '?')}{parts}" if all(parts) else None
        return None

    def definition(self, function: Function, variable: Variable) -> s.Node | None:
        """The one expression that gives a local variable its value."""
        sources = self.sources(function, variable, DEEPEST) if variable.storage == "auto" else []
        plain = sources and not isinstance(sources[0][1], c_ast.InitList)
        return function.translated(sources[0][1]) if plain else None

    def target_of(self, function: Function, variable: Variable, depth: int) -> _Target | None:
        if variable.type.kind == "array":
            return _Target(variable, aligned=True)
        targets = {self._target(*source, depth - 1) for source in self.sources(function, variable, depth)}
        return targets.pop() if len(targets) == 1 else None

    def _target(self, function: Function, node: AST, depth: int) -> _Target | None:
        match node:
            case c_ast.ID() if node in function.variables:
                return self.target_of(function, function.variables[node], depth)
            case c_ast.Cast() | c_ast.UnaryOp(op="&"):
                inner = node.expr.name if isinstance(node.expr, c_ast.ArrayRef) else node.expr
                whole = isinstance(node, c_ast.Cast)
                return self._target(function, node.expr if whole else inner, depth)
            case c_ast.UnaryOp(op="*") if function.type_of(node).kind == "array":
                return self._target(function, node.expr, depth)
            case c_ast.BinaryOp(op="+" | "-"):
                moved = self._target(function, node.left, depth)
                return moved and _Target(moved.identity)
            case c_ast.FuncCall(name=c_ast.ID()):
                return self._returned(function, node, depth)
        return None

    def _returned(self, function: Function, call: AST, depth: int) -> _Target | None:
        name = call.name.name.removeprefix("__builtin_")
        if name == "assume_aligned" and call.args:
            given = self._target(function, call.args.exprs[0], depth)
            return given and _Target(given.identity, aligned=True)
        if name in _ALLOCATORS:
            return _Target(call, name in _ALIGNING)
        if depth <= 0 or (callee := self._function(call.name.name)) is None:
            return None
        returns = [node.expr for node in descendants(callee.node.body) if isinstance(node, c_ast.Return)]
        targets = [self._target(callee, returned, depth - 1) for returned in returns]
        allocations = list(descendants(callee.node.body))
        fresh = targets and all(target and target.identity in allocations for target in targets)
        return _Target(call, all(target and target.aligned for target in targets)) if fresh else None

    def is_aligned(self, function: Function, pointer: Variable, target: _Target | None, start: int) -> bool:
        promises = (
            node.args.exprs[0]
            for node in function.parents
            if isinstance(node, c_ast.FuncCall) and node.args
            if getattr(node.name, "name", None) == "__builtin_assume_aligned"
            if function.syntax.position(node) < start
        )
        promised = any(
            pointer in (function.variables.get(node), _assigned_from(function, node)) for node in promises
        )
        return promised or bool(target and target.aligned)

    def sources(self, function: Function, variable: Variable, depth: int) -> list[tuple[Function, AST]]:
        """The expressions that may give the variable its value; none where they are not all known."""
        if depth <= 0 or variable.escapes or variable.storage not in ("auto", "parameter", "static"):
            return []
        if variable.storage == "parameter":
            return [] if variable.writes else self._arguments(function, variable)
        init = getattr(variable.declaration, "init", None)
        if len(variable.writes) + (init is not None) != 1:
            return []
        assignments = (
            node.rvalue
            for node in function.parents
            if isinstance(node, c_ast.Assignment) and node.op == "="
            if function.variables.get(node.lvalue) is variable
        )
        return [(function, given) for given in ([init] if init is not None else assignments)]

    def _arguments(self, function: Function, parameter: Variable) -> list[tuple[Function, AST]]:
        listed = function.node.decl.type.args.params
        at, calls = (
            [getattr(each, "name", None) for each in listed].index(parameter.name),
            self.calls(function),
        )
        if any(not call.args or len(call.args.exprs) <= at for _, call in calls):
            return []
        return [(caller, call.args.exprs[at]) for caller, call in calls]

    def calls(self, function: Function) -> list[tuple[Function, AST]]:
        """Every call, with its caller; none where another file, or a pointer, may call the function too."""
        unit, name = self._unit, function.name
        users = [
            each
            for each in unit.declarations
            if name in unit.tokens[each.body or each.start : each.end]
            and (each.body or name not in each.names)
        ]
        if "static" not in unit.declared_with(name) or len(users) > _MOST_CALLERS:
            return []
        found = []
        for user in users:
            if not user.body or (caller := self._function(user.names[-1])) is None:
                return []
            found += [(caller, use) for use in _uses_of(caller, name)]
        return found if all(isinstance(use, c_ast.FuncCall) for _, use in found) else []

    def _function(self, name: str) -> Function | None:
        if name not in self._functions:
            declaration = self._unit.definition(name)
            try:
                self._functions[name] = Function(self._scope, declaration) if declaration else None
            except Refusal:
                self._functions[name] = None  # a caller that cannot be read only leaves less known
        return self._functions[name]

    def never_changes(self, variable: Variable) -> bool:
        """Whether a global is `const`, or `static` and nowhere assigned or pointed at."""
        tokens, declarations = self._unit.tokens, self._unit.declaring.get(variable.name, [])
        if getattr(variable.declaration, "init", None) is None and variable.value is None:
            return False
        if variable.type.const:
            return True
        uses = (
            at
            for each in self._unit.declarations
            if each not in declarations
            for at in range(each.start, each.end)
            if tokens[at] == variable.name
        )
        static = any("static" in tokens[each.start : each.end] for each in declarations)
        return static and not any(self._may_change(variable, at) for at in uses)

    def _may_change(self, variable: Variable, at: int) -> bool:
        """Whether the use at this position assigns a part of the variable, or points at one."""
        tokens, end, ctype = self._unit.tokens, at + 1, variable.type
        while tokens[end] in ("[", "."):
            ctype, end = ctype.element, self._unit.closing.get(end, end + 1) + 1
        return ctype.kind == "array" or _changes(tokens[at - 1], tokens[end])


def _changes(before: str, after: str) -> bool:
    assigns = after.endswith("=") and after not in ("==", "!=", "<=", ">=")
    return assigns or before == "&" or before in INCREMENTS or after in INCREMENTS


def _uses_of(caller: Function, name: str) -> Iterator[AST]:
    """Each call of the named function; and the name itself, where its address is taken."""
    for node, variable in caller.variables.items():
        if isinstance(node, c_ast.ID) and variable.name == name and variable.storage == "function":
            parent = caller.parents[node]
            yield parent if isinstance(parent, c_ast.FuncCall) and parent.name is node else node


def _assigned_from(function: Function, argument: AST) -> Variable | None:
    """The variable that takes the result of the call that has this argument."""
    node = function.parents[function.parents[function.parents[argument]]]
    while isinstance(node, c_ast.Cast):
        node = function.parents[node]
    return function.variables.get(node.lvalue if isinstance(node, c_ast.Assignment) else node)
