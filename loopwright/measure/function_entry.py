"""Writes the entry point through which the harness calls a nest's whole function.

The harness holds the nest's inputs: the values of its live-ins. The function's inputs are worked out from
them. After `int n = grid->rows - 2`, for example, a live-in `n` gives `grid->rows` the value `n + 2`. What
does not follow in such a way is made up. A wrong guess gives no wrong figure, since a checking build reports
what the nest is entered with.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from pycparser import c_ast

from loopwright.frontend.call_sites import (
    CallSites,
    call_sites,
    only_definition,
    without_casts,
)
from loopwright.frontend.constants import estimate
from loopwright.frontend.declarations import Variable
from loopwright.frontend.dialect import ASSEMBLY
from loopwright.frontend.function import Function
from loopwright.frontend.program import Program
from loopwright.frontend.source import is_name, tokenize
from loopwright.frontend.syntax import AST, descendants
from loopwright.frontend.unit import MAIN
from loopwright.ir.outline import OBJECT_PREFIX, LiveIn, Outline
from loopwright.ir.types import CType, pointer_to
from loopwright.measure import units
from loopwright.measure.callers import Uncallable, numbers_of, parameters_of, spelled
from loopwright.measure.generate import SUPPORT

WATCHED = 48  # live-ins whose values the checking build compares, as in function.c
_DEPTH = 3  # of pointers to structs
_REAL_CLASS = 8  # what `__builtin_classify_type` gives for a floating-point value
_INTEGER = "loopwright_integer()"
_INVERSE = {"+": "-", "-": "+", "*": "/", "/": "*", "<<": ">>", ">>": "<<"}
_CHANGES = frozenset({"=", "++", "--", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>="})
_DECLARED = """
#pragma GCC visibility push(default)
void loopwright_begin(void), loopwright_end(void), loopwright_expect(int, const void *);
void loopwright_copy(const volatile void *, const void *, unsigned long);
void loopwright_keep(const volatile void *);
void *loopwright_memory(const void *, int, int, unsigned long, int);
void *loopwright_fresh(void *) __attribute__((malloc));
long loopwright_integer(void);
long loopwright_no_integer(void) { return 0; }
double loopwright_no_real(void) { return 0; }
void *loopwright_no_pointer(void) { return loopwright_memory(0, 0, 0, 1, 0); }
"""
_REPORTING = (
    "extern void loopwright_pass(void), loopwright_size(int, long),"
    " loopwright_arrive(int, const void *, unsigned long);"
)


class FunctionEntry:
    """`text` goes at the end of the file. Raises Uncallable."""

    def __init__(
        self,
        program: Program,
        function: Function,
        roots: Sequence[AST],
        outline: Outline,
        sizes: Mapping[str, float],
    ) -> None:
        """`roots` are the nest's loops, and `sizes` those that the search timed."""
        self._program, self._function, self._outline, self._sizes = program, function, outline, sizes
        unit, syntax = program.unit, function.syntax
        self._start, self._end = syntax.position(roots[0]), syntax.end(roots[-1])
        reached = _reached(program, function, function.node.body)
        self._words = set(unit.tokens[function.declaration.start : function.declaration.end])
        self._words |= _words_of(reached)
        if ASSEMBLY & self._words:
            raise Uncallable("it has assembly in it, which must not be given made-up arguments")
        helpers = [each for root in roots for each in _reached(program, function, root)]
        self._nest_words = set(unit.tokens[self._start : self._end + 1]) | _words_of(helpers)
        self._parameters = parameters_of(function)
        everything = (v for each in (function, *reached) for v in each.variables.values())
        self._globals = list({v.name: v for v in everything if v.storage == "global"}.values())
        self._live = self._live_variables(roots[0])
        self._copies: dict[Variable, str] = {}
        self._declarations: list[str] = []
        self._steps: list[str] = []
        self._helper_words = _words_of(helpers)
        self._settled: set[str] = set()  # the lvalues that have their value from the nest's inputs
        self._made_up_integers: set[str] = set()
        self._untouched: set[str] = set()  # globals that keep the value that the file gives them
        self._sites = self._at_timed_sizes(call_sites(program, function))
        self._settled |= {
            path for root in roots for node in descendants(root) if (path := self._path(node, False))
        }
        for variable in (*self._parameters, *self._globals):
            self._place(variable)
        self._solve()
        self.text = self._write()

    @property
    def makes_up_integers(self) -> bool:
        """Whether an integer keeps a made-up value, which `LOOPWRIGHT_CALL` then chooses."""
        return not self._settled.issuperset(self._made_up_integers)

    def _live_variables(self, loop: AST) -> dict[Variable, LiveIn]:
        found = {}
        for live_in in self._outline.live_ins:
            if live_in.declared:
                variable = next((v for v in self._globals if v.name == live_in.name), None)
            else:
                variable = self._function.visible(live_in.name, loop, self._start)
            if variable is not None and live_in.read:
                found[variable] = live_in
        return found

    def _at_timed_sizes(self, sites: CallSites | None) -> CallSites | None:
        """A size that the search timed takes the place of the callers' constant, and is as constant."""
        if sites is None:
            return None
        constants, inlined = {}, sites.inlined
        for at, variable in enumerate(self._parameters):
            if at in sites.constants and variable.type.is_number:
                timed = self._sizes.get(variable.name)
                constants[at] = sites.constants[at] if timed is None else str(int(timed))
                # The other calls disagree with this one now, so only inlining still brings the constant in.
                inlined |= sites.inlinable and constants[at] != sites.constants[at]
        return replace(sites, constants=constants, inlined=inlined)

    def _address(self, live_in: LiveIn) -> str:
        """Of the live-in's value among the harness's inputs."""
        if live_in.passing == "object":
            return f"{OBJECT_PREFIX}{units.objects(self._outline).index(live_in)}"
        passed = units.arguments(self._outline)
        return f"(loopwright_arguments + {units.offset_after(passed[: passed.index(live_in)])})"

    def _name(self, variable: Variable) -> str:
        return (
            variable.name
            if variable.storage == "global"
            else f"loopwright_{variable.position}_{variable.name}"
        )

    def _place(self, variable: Variable) -> str:
        """The global itself, or the entry point's own copy of a variable. It gets its value on first use."""
        if variable in self._copies:
            return self._copies[variable]
        place = self._copies[variable] = self._name(variable)
        live_in, ctype = self._live.get(variable), _decayed(variable)
        if variable.storage == "global":
            if not self._prepare_global(variable):
                self._untouched.add(place)
                return place
        else:
            self._declarations.append(f"static {_copy_type(ctype, place)};")
        constants = self._sites.constants if self._sites else {}
        if variable in self._parameters and (constant := constants.get(self._parameters.index(variable))):
            self._steps.append(f"{place} = {constant};")
            self._settled.add(place)
            return place
        source = self._address(live_in) if live_in else None
        if source:
            self._settled.add(place)
        if ctype.kind == "array":
            self._steps += self._copied(variable, f"(__typeof__({place}) *){_memory(source or '0', ctype)}")
            return place
        if source:
            self._steps += self._copied(variable, f"(__typeof__({place}) *){_memory(source, None)}")
        self._steps += self._completed(place, variable.name, ctype, source is not None, 0)
        return place

    def _prepare_global(self, variable: Variable) -> bool:
        """Gives storage to one that another file defines. False where it is to keep the value that it has."""
        unit, name = self._program.unit, variable.name
        declarations, words = unit.declaring.get(name, []), unit.declared_with(name)
        if not any(unit.place(each.start)[0] in (MAIN, *unit.headers) for each in declarations):
            return False  # the C library's
        initialised = any("=" in unit.tokens[each.start : each.end] for each in declarations)
        if not initialised and all("extern" in unit.tokens[each.start : each.end] for each in declarations):
            self._steps.append(f'__asm__(".comm {name},%c0,64" : : "i"(sizeof {name}));')
            return True
        if variable.type.innermost.const:
            return False
        # The compiler takes a static variable that nothing changes for a constant.
        return not initialised or (
            variable in self._live and ("static" not in words or self._changes(variable))
        )

    def _changes(self, variable: Variable) -> bool:
        """Whether anything in the file may assign it, or take its address."""
        unit = self._program.unit
        bodies = (range(each.body, each.end) for each in unit.declarations if each.body is not None)
        for at in (at for body in bodies for at in body if unit.tokens[at] == variable.name):
            after = at + 1
            while unit.tokens[after] in ("[", "."):
                after = unit.closing.get(after, after + 1) + 1
            decays = variable.type.kind == "array" and after == at + 1
            if decays or unit.tokens[after] in _CHANGES or unit.tokens[at - 1] in ("&", "++", "--"):
                return True
        return False

    def _copied(self, variable: Variable, source: str) -> Iterator[str]:
        """A static global is assigned by name, since the compiler may rely on nothing pointing at it."""
        place, ctype = self._name(variable), variable.type
        if variable.storage != "global" or "static" not in self._program.unit.declared_with(variable.name):
            yield f"loopwright_copy(&{place}, {source}, sizeof {place});"
            return
        loops, path = "", ""
        while ctype.kind == "array":
            index, whole = f"loopwright_index{len(path)}", f"{place}{path}"
            length = f"sizeof {whole} / sizeof *{whole}"
            loops += f"{{ unsigned long {index}; for ({index} = 0; {index} < {length}; {index}++) "
            ctype, path = ctype.element, f"{path}[{index}]"
        copy = f"{loops}{place}{path} = (*loopwright_from){path};{'}' * loops.count('{')}"
        yield f"{{ __typeof__({place}) *loopwright_from = {source}; {copy} }}"

    def _completed(self, place: str, name: str, ctype: CType, held: bool, depth: int) -> Iterator[str]:
        """Makes up a value, unless the nest's inputs have `held` one, and then does so for its fields."""
        if ctype.kind == "int" and not held:
            # Arrays that are used together mostly have the same sizes.
            alike = [
                v for size, v in self._sizes.items() if depth and size.endswith((f">{name}", f".{name}"))
            ]
            self._made_up_integers.add(place)
            yield _set(place, str(int(alike[0])) if alike else _INTEGER)
        elif ctype.kind == "float" and not held:
            yield _set(place, "0.5")
        elif ctype.kind == "array" and ctype.length and not held:
            yield f"loopwright_copy({place}, {_memory('0', ctype)}, sizeof {place});"
        elif ctype.kind == "struct":
            for field, own in ctype.fields.items():
                inner = f"{place}.{field}"
                used = inner in self._settled or field in self._helper_words
                # The nest may use the field under another name for the struct, or in its other elements.
                used |= field in self._nest_words and not (own.kind == "int" and self._is_size(field))
                if field in self._words:
                    yield from self._completed(inner, field, own, held and used, max(depth, 1))
        elif ctype.kind == "pointer" and ctype.element.kind == "function":
            yield _set(place, "(void *)loopwright_no_integer")
        elif ctype.kind == "pointer":
            yield _set(place, _memory(f"(const void *){place}" if held else "0", ctype))
            if ctype.element.kind == "struct" and depth < _DEPTH:
                yield from self._completed(f"(*{place})", name, ctype.element, held, depth + 1)

    def _is_settled(self, path: str) -> bool:
        return path in self._settled or next(filter(is_name, tokenize(path))) in self._untouched

    def _is_size(self, field: str) -> bool:
        return any(size.endswith((f">{field}", f".{field}")) for size in self._sizes)

    def _path(self, node: AST, prepare: bool = True) -> str | None:
        """An lvalue as the entry point writes it, where it is the same throughout the function."""
        function = self._function
        match node:
            case c_ast.UnaryOp(op="*", expr=holder) | c_ast.ArrayRef(name=holder) if _untyped(
                function.type_of(holder)
            ):
                return None
            case c_ast.ID() if variable := function.variables.get(node):
                holds_fields = (
                    "struct" in (variable.type.kind, variable.type.element.kind)
                    and variable.type.kind != "array"
                )
                if variable.storage in ("parameter", "global") or (variable.automatic and holds_fields):
                    return self._place(variable) if prepare else self._name(variable)
            case c_ast.StructRef() if holder_path := self._path(node.name, prepare):
                return (
                    f"(*{holder_path}).{node.field.name}"
                    if node.type == "->"
                    else f"{holder_path}.{node.field.name}"
                )
            case c_ast.UnaryOp(op="*") if pointer := self._path(node.expr, prepare):
                return f"(*{pointer})"
            case c_ast.ArrayRef() if (index := self._number(node.subscript)) is not None:
                array = self._path(node.name, prepare)
                return array and f"{array}[{index}]"
        return None

    def _number(self, node: AST) -> int | None:
        def value(name: AST) -> int | None:
            variable = self._function.variables.get(name)
            return variable.value if variable and variable.storage == "constant" else None

        return estimate(node, value)

    def _known(self, node: AST) -> str | None:
        """The value of an expression, where it follows from the nest's inputs."""
        node = without_casts(node)
        if (number := self._number(node)) is not None:
            return f"({number})"
        if isinstance(node, c_ast.Constant) and self._function.type_of(node).is_number:
            return str(node.value)
        if path := self._path(node):
            return path if self._is_settled(path) else None
        if isinstance(node, c_ast.BinaryOp) and node.op in _INVERSE:
            left, right = self._known(node.left), self._known(node.right)
            return left and right and _operation(left, node.op, right)
        variable = self._function.variables.get(node)
        if variable in self._live and variable.type.is_number:
            return self._place(variable)
        definition = variable and only_definition(self._function, variable)
        return None if definition is None or self._refers(definition, variable) else self._known(definition)

    def _refers(self, definition: AST, variable: Variable | None) -> bool:
        """Whether the definition names its variable or a later one, so that following it might not end."""
        named = (self._function.variables.get(node) for node in descendants(definition))
        return any(
            each and variable and each.automatic and each.position >= variable.position for each in named
        )

    def _impose(self, node: AST, value: str, guess: bool) -> bool:
        """Gives an expression this value, by setting one input. With `guess`, another may stay as made up."""
        node, function = without_casts(node), self._function
        if path := self._path(node):
            kind = function.type_of(node).kind
            decays = (
                kind == "array"
                and isinstance(node, c_ast.ID)
                and function.variables[node] in self._parameters
            )
            if not self._is_settled(path) and (kind != "array" or decays):
                self._steps.append(_set(path, _converted(value, kind)))
                self._settled.add(path)
            return True
        if isinstance(node, c_ast.BinaryOp) and node.op in _INVERSE and function.type_of(node).is_number:
            left, right = self._known(node.left), self._known(node.right)
            if guess and not (left or right) and self._impose(node.right, str(int(node.op in "*/")), guess):
                right = self._known(node.right)
            if right:
                return self._impose(node.left, _operation(value, _INVERSE[node.op], right), guess)
            if left and node.op in "+*":
                return self._impose(node.right, _operation(value, _INVERSE[node.op], left), guess)
            return bool(left) and node.op == "-" and self._impose(node.right, f"({left} - {value})", guess)
        variable = function.variables.get(node)
        definition = variable and only_definition(function, variable)
        if definition is None or self._refers(definition, variable):
            return False
        return self._impose(definition, value, guess)

    def _solve(self) -> None:
        function = self._function
        earlier = {v for v in function.variables.values() if v.storage == "auto" and v.position < self._start}
        defined = [
            (variable, definition)
            for variable in sorted(earlier, key=lambda v: v.position)
            if variable.type.kind != "array"
            and (definition := only_definition(function, variable)) is not None
        ]
        # First the structs that the function has a second name for, as in `struct job *job = argument`.
        for variable, definition in defined:
            if variable.type.kind == "pointer" and variable.type.element.kind == "struct":
                if variable not in self._live and (known := self._known(definition)):
                    self._steps.append(_set(self._place(variable), f"(void *){known}"))
                else:
                    self._impose(definition, self._place(variable), False)
        pending = [(v, definition) for v, definition in defined if v in self._live]
        pending.sort(key=lambda pair: pair[0].name not in self._sizes)
        for guess in (False, False, True):
            pending = [(v, each) for v, each in pending if not self._impose(each, self._place(v), guess)]
        # Sizes that the function checks against each other must agree.
        for node in descendants(function.node.body):
            compared = isinstance(node, c_ast.BinaryOp) and node.op in ("==", "!=")
            if compared and function.syntax.position(node) < self._start:
                for one, other in ((node.left, node.right), (node.right, node.left)):
                    varies = function.type_of(one).kind == "int" and function.varies(one)
                    if varies and (known := self._known(one)):
                        self._impose(other, known, False)

    def _write(self) -> str:
        function, sites, name = self._function, self._sites, self._function.name
        arguments, fresh = [], []
        for at, variable in enumerate(self._parameters):
            place, ctype = self._copies[variable], _decayed(variable)
            if sites and at in sites.distinct and ctype.element.innermost.is_number:
                fresh.append(f"void *loopwright_fresh{at} = loopwright_fresh({place});")
                place = f"loopwright_fresh{at}"
            arguments.append(sites.constants.get(at, place) if sites else place)
        kept = [f"loopwright_keep({each});" for each in arguments if each.startswith("loopwright_fresh")]
        # Through a pointer, the call tells the compiler nothing.
        callee = name if sites else "loopwright_function"
        call = f"{callee}({', '.join(arguments)});"
        if function.returns.kind != "void":
            call = f"{{ __auto_type loopwright_result = {call} loopwright_keep(&loopwright_result); }}"
        objects = [f"{OBJECT_PREFIX}{number}" for number in range(len(units.objects(self._outline)))]
        expected = [
            f"loopwright_expect({at}, {self._address(live_in)});"
            for at, live_in in enumerate(watched(self._outline))
        ]
        static = "static" in self._program.unit.declared_with(name)
        lines = [
            SUPPORT,
            _DECLARED,
            *(f'extern char {each}[]; __asm__(".weak {each}");' for each in objects),
            "#pragma GCC visibility pop",
            "" if static else f"extern __typeof__({name}) {name};",  # an `inline` one is then compiled too
            f'__attribute__((visibility("default"))) {self._outline.attributes}',
            "__attribute__((flatten))" if sites and sites.inlined else "",
            "void loopwright_entry(char *loopwright_arguments) {",
            self._outline.local_types,
            *self._declarations,
            "" if sites else f"__typeof__({name}) *volatile loopwright_function = {name};",
            "loopwright_begin();",
            *expected,
            *self._steps,
            "{",
            *fresh,
            *kept,
            call,
            *kept,
            "}",
            "loopwright_end();",
            "}\n",
        ]
        return "\n".join(lines)


def watched(outline: Outline) -> list[LiveIn]:
    """The live-ins whose values the checking build compares with those among the inputs."""
    passed = (each for each in units.arguments(outline) if each.read)
    return [each for each in passed if units.passed_type(each).kind in ("int", "float", "pointer")][:WATCHED]


def checking(outline: Outline, sizes: Sequence[str], text: str) -> str:
    """The nest's text, after calls that report its sizes and its live-ins."""
    lines = [f"loopwright_size({at}, {size});" for at, size in enumerate(sizes)]
    for at, live_in in enumerate(watched(outline)):
        pointer = units.passed_type(live_in).kind == "pointer"
        stored = "const volatile void *" if pointer else f"__typeof__({live_in.name})"
        arrive = f"loopwright_arrive({at}, (const void *)&loopwright_value, sizeof loopwright_value);"
        lines.append(f"{{ {stored} loopwright_value = {live_in.name}; {arrive} }}")
    return f"{{ {_REPORTING} {' '.join(lines)} loopwright_pass();\n{text}\n}}"


def _reached(program: Program, function: Function, node: AST) -> list[Function]:
    """The file's functions that a part of this one may call, directly or not."""
    unit, syntax = program.unit, function.syntax
    needed = unit.needed(unit.mentioned(syntax.position(node), syntax.end(node)), bodies=True)
    others = (each for each in needed if each.body is not None and each is not function.declaration)
    return [Function(program.scope, each) for each in others]


def _words_of(functions: Sequence[Function]) -> set[str]:
    return {
        word for each in functions for word in each.unit.tokens[each.declaration.start : each.declaration.end]
    }


def _decayed(variable: Variable) -> CType:
    ctype = variable.type
    return pointer_to(ctype.element) if ctype.kind == "array" and variable.storage == "parameter" else ctype


def _copy_type(ctype: CType, name: str) -> str:
    return f"void *{name}" if _untyped(ctype) else spelled(ctype, name)


def _untyped(ctype: CType) -> bool:
    """Whether a pointer's copy is a `void *`. The arrays that it points at may have variable lengths."""
    if ctype.kind not in ("pointer", "array"):
        return False
    return ctype.element.kind in ("array", "function") or _untyped(ctype.element)


def _memory(given: str, holder: CType | None) -> str:
    """A call that announces what a pointer or an array holds, and makes that up where `given` is null."""
    if holder is None:
        return f"loopwright_memory({given}, 0, 0, 1, 0)"
    element, depth = holder.element.innermost, 0
    while element.kind == "pointer":
        element, depth = element.element.innermost, depth + 1
    return f"loopwright_memory({given}, {numbers_of(element)}, {element.size or 64}, {depth})"


def _set(place: str, value: str) -> str:
    return f"LOOPWRIGHT_SET({place}, {value})"


def _converted(value: str, kind: str) -> str:
    """An integer may have been worked out from a quotient that was rounded."""
    if kind == "int":
        return (
            f"__builtin_classify_type({value}) == {_REAL_CLASS} ? __builtin_llround({value}) : (long){value}"
        )
    return f"(void *){value}" if kind in ("pointer", "array") else value


def _operation(left: str, operator: str, right: str) -> str:
    return f"({right} ? {left} / {right} : 0)" if operator == "/" else f"({left} {operator} {right})"
