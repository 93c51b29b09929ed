"""Puts a function's body in the place of a call to it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from pycparser import c_ast

from loopwright.frontend.c.locate import Loops
from loopwright.frontend.c.side_effects import (
    always_evaluates,
    call_reads,
    calls,
    harmless,
    loads,
    only_reads,
    own_statements,
    targets,
)
from loopwright.frontend.c.syntax import AST, LOOPS, descendants, items
from loopwright.frontend.lower.variables import Variable
from loopwright.frontend.source.edits import Edit
from loopwright.frontend.source.tokens import is_name, tokenize
from loopwright.frontend.source.unit import MAIN, join
from loopwright.ir.types import CType
from loopwright.transform.rules.code import Code, overriding
from loopwright.transform.rules.moving import TAGS, assignable, separate, writable_type
from loopwright.transform.rules.rule import NameRule

_MAX_TOKENS = 2000
_HOLDERS = (*LOOPS, c_ast.Compound, c_ast.If, c_ast.Switch, c_ast.Case, c_ast.Default)
_OF_ITS_FRAME = frozenset(
    {"__func__", "__FUNCTION__", "__PRETTY_FUNCTION__", "alloca", "__builtin_alloca", "..."}
)


@dataclass(frozen=True, slots=True)
class Inline(NameRule):
    """x = f(a);  ->  T result; {P p = a; BODY; result = E;} x = result; for the loop's first call to f."""

    name: ClassVar[str] = "inline"
    usage: ClassVar[str] = "inline(FUNCTION,LOOP)"

    @classmethod
    def offers(cls, code: Code, loop: AST, label: str) -> Iterator[Self]:
        own = (each for each in own_statements(loop) if isinstance(each, c_ast.FuncCall))
        names = dict.fromkeys(code.function.callee(each) for each in own)
        yield from (cls(name, label) for name in names if name and code.unit.definition(name))

    def edits(self, code: Code, loop: AST) -> Sequence[Edit]:
        in_code = (each for each in calls(loop.stmt) if each in code.function.parents)  # and not in a type
        call = next((each for each in in_code if code.function.callee(each) == self.subject), None)
        if call is None:
            raise code.refusal(loop, f"it does not call `{self.subject}`")
        callee, statement = self._callee(code, call), _statement(code, call)
        function, body = callee.function, callee.function.node.body
        listed = function.node.decl.type.args.params if function.node.decl.type.args else ()
        parameters = [function.variables[each] for each in listed if isinstance(each, c_ast.Decl)]
        arguments = list(call.args or ())
        if len(arguments) != len(parameters) or not all(harmless(code, each) for each in arguments):
            raise code.refusal(call, "an argument has side effects, or the function has no prototype")
        if not all(writable_type(each) for each in (function.returns, *(p.type for p in parameters))):
            raise code.refusal(call, f"`{self.subject}` takes or gives a type that has no name")
        names: dict[str, str] = {}
        for parameter in parameters:
            names[parameter.name] = code.fresh(f"{self.subject}_{parameter.name}", *names.values())
        pairs = zip(parameters, arguments, strict=True)
        direct = {each.name: given.name for each, given in pairs if _is_alias(code, given, callee, each)}
        names |= direct
        edits = [edit for each in parameters for edit in callee.renamed(each, body, names[each.name])]
        lines, earlier = [], dict[str, str]()
        for parameter, argument in zip(parameters, arguments, strict=True):
            ctype = _with_lengths(replace(parameter.type, restrict=False), earlier)
            if parameter.name in direct:
                continue
            earlier[parameter.name] = own = names[parameter.name]
            lines.append(f"{code.declaration(call, ctype, own)} = {assignable(code, argument)};")
            if not callee.names(parameter, body):
                lines.append(f"(void){names[parameter.name]};")
        result = code.fresh(f"{self.subject}_result", *names.values())
        last = next(reversed(items(body)), None)
        used = statement is not call
        if used and _has_constant(function.returns):
            raise code.refusal(call, f"what `{self.subject}` returns has a `const` member")
        if isinstance(last, c_ast.Return):
            value = assignable(callee, last.expr, edits) if last.expr else None
            text = f"{result} = {value};" if used else f"(void)({value});" if value else ""
            edits = overriding(edits, Edit(*callee.span(last), text))
        elif used:
            raise code.refusal(call, f"`{self.subject}` does not end with a `return`")
        block = code.braced("", lines + callee.inside(body, edits))
        if not used:
            return [code.replaced(statement, block)]
        rest = code.lines(statement, [Edit(*code.tokens_span(call, *code.syntax.extent(call)), result)])
        lines = [f"{code.declaration(call, function.returns.writable(), result)};", *block, *rest]
        return [code.replaced(statement, lines, enclose=code.is_unbraced(statement))]

    def _callee(self, code: Code, call: AST) -> Code:
        """The called function. Raises Refusal unless its text means the same where the call stands."""
        program, unit, name = code.loops.program, code.unit, self.subject
        definition, position = unit.definition(name), code.syntax.position(call)
        if not (definition and definition.body and unit.files(definition.start, definition.end) == {MAIN}):
            raise code.refusal(call, f"`{name}` is not defined in this file")
        if program.definitions.function(name) is None or name == code.function.name:
            raise code.refusal(call, f"`{name}` is recursive, or another build or library may replace it")
        callee, tokens = Code(Loops(program, definition)), unit.tokens[definition.start : definition.end]
        function, body = callee.function, callee.function.node.body
        returns = [each for each in descendants(body) if isinstance(each, c_ast.Return)]
        stateful = any(v.storage == "static" for v in function.variables.values()) or function.labels
        odd = (
            callee.syntax.unread or callee.syntax.altered or function.node.param_decls or function.local_types
        )
        recursive = name in tokens[definition.body - definition.start :]
        if stateful or odd or recursive or len(tokens) > _MAX_TOKENS or _OF_ITS_FRAME & {*tokens}:
            raise code.refusal(
                call, f"`{name}` is long or recursive, or has a label, a type or a static variable"
            )
        if returns not in ([], items(body)[-1:]):
            raise code.refusal(call, f"`{name}` returns before its end")
        start, end = callee.span(body)
        words = {word for word in (*tokens, *tokenize(code.source.text[start:end])) if is_name(word)}
        if code.source.directives_between(start, end) or any(
            unit.macros.at(word, position) != unit.macros.at(word, definition.body) for word in words
        ):
            raise code.refusal(call, f"`{name}` holds a directive, or a macro that means something else here")
        own = {v.name for v in function.variables.values() if v.automatic}
        foreign = {v.name for v in function.variables.values() if not v.automatic} | (words & unit.typedefs)
        for word in sorted(foreign | (unit.mentioned(definition.start, definition.end) - own) - {name}):
            known = any(each.start < position for each in unit.declaring.get(word, ()))
            hidden = code.function.visible(word, call, position) is not program.scope.find(word)
            if word in unit.declaring and (hidden or not known):
                raise code.refusal(call, f"`{word}`, which `{name}` uses, means something else here")
        return callee


def _with_lengths(ctype: CType, names: dict[str, str]) -> CType:
    """Renames the parameters in the lengths of a type's arrays."""
    if ctype.name is not None or ctype.target is None:
        return ctype
    words = list(tokenize(ctype.length or ""))
    renamed = (
        word if before in (".", "->", *TAGS) else names.get(word, word)
        for before, word in zip(["", *words], words, strict=False)
    )
    return replace(ctype, target=_with_lengths(ctype.target, names), length=join(renamed))


def _has_constant(record: CType) -> bool:
    members = (each.innermost for each in record.fields.values())
    return any(member.const or _has_constant(member) for member in members)


def _statement(code: Code, call: AST) -> AST:
    """The statement that holds the call, where the call may run before all the rest of it."""
    node, parents = call, code.function.parents
    while not isinstance(parents[node], (c_ast.Compound, c_ast.If, *LOOPS)):
        parent = parents[node]
        listing = isinstance(parent, c_ast.ExprList) and isinstance(parents[parent], c_ast.FuncCall)
        if not (always_evaluates(parent) or listing or isinstance(parent, c_ast.FuncCall)):
            raise code.refusal(call, "the call is not always made when its statement runs")
        node = parent
    parent = parents[node]
    if not isinstance(parent, c_ast.Compound) and not any(
        getattr(parent, arm, None) is node for arm in ("stmt", "iftrue", "iffalse")
    ):
        raise code.refusal(call, "the call is in a test or in a loop's header")
    if not separate(code, node):
        raise code.refusal(call, "its declaration declares several variables, or is part of a macro's call")
    if isinstance(node, c_ast.Decl) and code.function.variables.get(node) in code.mentioned(call):
        raise code.refusal(call, f"it is given `{node.name}`, which it initialises")
    if node is call and isinstance(parent, c_ast.Compound) and not isinstance(parents[parent], _HOLDERS):
        raise code.refusal(call, "it may be the value of a statement expression")
    within, stored = set(descendants(call)), getattr(node, "lvalue", None)
    effects = [each for each in targets(node) if each is not stored]
    effects += [each for each in calls(node) if each not in within and call_reads(code, each) is None]
    shared = [
        each for each in loads(code, node) if each not in within and not (each is stored and node.op == "=")
    ]
    shared = [each for each in shared if not ((root := code.function.root(each)) and root.private)]
    shared += [each for each in calls(node) if each not in within and call_reads(code, each)]
    if effects or (shared and not only_reads(code.loops.program, call.name.name)):
        raise code.refusal(call, "the order of the call and the rest of its statement may matter")
    return node


def _is_alias(code: Code, argument: AST, callee: Code, parameter: Variable) -> bool:
    """Whether a local array can go by its own name, which the analysis follows where a pointer loses it."""
    array, function = code.function.variables.get(argument), callee.function
    if array is None or array.storage != "auto" or array.type.kind != "array" or array.type.element.volatile:
        return False
    element, uses = parameter.type.element, callee.names(parameter, function.node.body)
    own = code.unit.tokens[function.declaration.start : function.declaration.end]
    alike = element.is_number and element == array.type.element and not element.volatile
    indexed = all(isinstance(function.parents[use], c_ast.ArrayRef) for use in uses)
    unique = array.name == parameter.name or array.name not in own
    return alike and indexed and unique and bool(uses) and not callee.syntax.unevaluated
