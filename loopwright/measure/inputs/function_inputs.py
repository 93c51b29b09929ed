"""Works out the inputs of a function from those of one of its nests.

The harness holds the nest's inputs: the values of its live-ins. The function's inputs are worked out from
them. After `int n = grid->rows - 2`, for example, a live-in `n` gives `grid->rows` the value `n + 2`. What
does not follow in such a way is made up. A wrong guess gives no wrong figure, since a checking build reports
what the nest is entered with.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from loopwright.frontend.c.call_sites import CallSites, call_sites
from loopwright.frontend.c.function import Function
from loopwright.frontend.c.knowledge import Tracer
from loopwright.frontend.c.locate import LoopNode
from loopwright.frontend.c.program import Program
from loopwright.frontend.lower import syntax as s
from loopwright.frontend.lower.invariants import estimate_integer
from loopwright.frontend.lower.variables import Variable
from loopwright.frontend.source.dialect import ASSEMBLY
from loopwright.frontend.source.tokens import is_name, tokenize
from loopwright.frontend.source.unit import MAIN
from loopwright.ir.outline import OBJECT_PREFIX, LiveIn, Outline
from loopwright.ir.types import CType
from loopwright.measure.build import units
from loopwright.measure.check.callers import Uncallable, numbers_of, parameters_of, spelled

_DEPTH = 3  # of pointers to structs
_REAL_CLASS = 8  # what `__builtin_classify_type` gives for a floating-point value
_INVERSE = {"+": "-", "-": "+", "*": "/", "/": "*", "<<": ">>", ">>": "<<"}


class FunctionInputs:
    """The declarations and steps, in C, that set a function's parameters and globals. Raises Uncallable."""

    def __init__(
        self,
        program: Program,
        function: Function,
        roots: Sequence[LoopNode],
        outline: Outline,
        sizes: Mapping[str, float],
    ) -> None:
        """`roots` are the nest's loops, and `sizes` those that the search timed."""
        self._program, self._function, self._outline, self._sizes = program, function, outline, sizes
        unit, syntax = program.unit, function.syntax
        self._start, self._end = syntax.position(roots[0]), syntax.end(roots[-1])
        reached = _reached(program, function, function.declaration.body or 0, function.declaration.end)
        self._words = set(unit.tokens[function.declaration.start : function.declaration.end])
        self._words |= _words_of(reached)
        if ASSEMBLY & self._words:
            raise Uncallable("the function holds assembly, which must not be given made-up arguments")
        helpers = _reached(program, function, self._start, self._end)
        self._nest_words = set(unit.tokens[self._start : self._end + 1]) | _words_of(helpers)
        self.parameters, self._tracer = parameters_of(function), Tracer(function)
        everything = (v for each in (function, *reached) for v in each.variables.values())
        self._globals = list({v.name: v for v in everything if v.storage == "global"}.values())
        self._live = self._live_variables(roots[0])
        self.copies: dict[Variable, str] = {}  # where each variable's value is kept
        self.declarations: list[str] = []
        self.steps: list[str] = []
        self._helper_words = _words_of(helpers)
        self._settled: set[str] = set()  # the lvalues that have their value from the nest's inputs
        self._made_up_integers: set[str] = set()
        self._untouched: set[str] = set()  # globals that keep the value that the file gives them
        self.sites = self._at_timed_sizes(call_sites(self._tracer, function, self.parameters))
        in_nest = (node for root in roots for node in s.descendants(function.translated(root)))
        self._settled |= {path for node in in_nest if (path := _path(node, self._name))}
        for variable in (*self.parameters, *self._globals):
            self._place(variable)
        self._solve()

    @property
    def makes_up_integers(self) -> bool:
        """Whether an integer keeps a made-up value, which `LOOPWRIGHT_CALL` then chooses."""
        return not self._settled.issuperset(self._made_up_integers)

    def _live_variables(self, loop: LoopNode) -> dict[Variable, LiveIn]:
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
        timed = {
            each: str(int(self._sizes[each.name])) for each in sites.constants if each.name in self._sizes
        }
        constants = {**sites.constants, **timed}
        # Where the other calls disagree with this one now, only inlining still brings the constants in.
        inlined = sites.inlined or (sites.inlinable and constants != sites.constants)
        return replace(sites, constants=constants, inlined=inlined)

    def _name(self, variable: Variable) -> str:
        return (
            variable.name
            if variable.storage == "global"
            else f"loopwright_{variable.position}_{variable.name}"
        )

    def _place(self, variable: Variable) -> str:
        """The global itself, or the entry point's own copy of a variable. It gets its value on first use."""
        if variable in self.copies:
            return self.copies[variable]
        place = self.copies[variable] = self._name(variable)
        live_in, ctype = self._live.get(variable), variable.type
        if variable.storage == "global":
            if not self._prepare_global(variable):
                self._untouched.add(place)
                return place
        else:
            self.declarations.append(f"static {_copy_type(ctype, place)};")
        if self.sites and (constant := self.sites.constants.get(variable)):
            self.steps.append(f"{place} = {constant};")
            self._settled.add(place)
            return place
        source = address(self._outline, live_in) if live_in else None
        if source:
            self._settled.add(place)
        if ctype.kind == "array":
            self.steps += self._copied(variable, f"(__typeof__({place}) *){_memory(source or '0', ctype)}")
            return place
        if source:
            self.steps += self._copied(variable, f"(__typeof__({place}) *){_memory(source, None)}")
        self.steps += self._completed(place, variable.name, ctype, source is not None, 0)
        return place

    def _prepare_global(self, variable: Variable) -> bool:
        """Gives storage to one that another file defines. False where it is to keep the value that it has."""
        unit, name = self._program.unit, variable.name
        declarations = unit.declaring.get(name, [])
        if not any(unit.place(each.start)[0] in (MAIN, *unit.headers) for each in declarations):
            return False  # the C library's
        initialised = any("=" in unit.tokens[each.start : each.end] for each in declarations)
        if not initialised and all("extern" in unit.tokens[each.start : each.end] for each in declarations):
            self.steps.append(f'__asm__(".comm {name},%c0,64" : : "i"(sizeof {name}));')
            return True
        if variable.type.innermost.const:
            return False
        # The compiler takes a static variable that nothing changes for a constant.
        return not initialised or (variable in self._live and not self._tracer.never_changes(variable))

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
            yield _set(place, str(int(alike[0])) if alike else "loopwright_integer()")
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

    def _known(self, node: s.Node) -> str | None:
        """The value of an expression, where it follows from the nest's inputs."""
        node = _without_casts(node)
        if (number := estimate_integer(node)) is not None:
            return f"({number})"
        if isinstance(node, s.Literal) and node.type.is_number:
            return node.text
        if path := _path(node, self._place):
            return path if self._is_settled(path) else None
        if isinstance(node, s.Binary) and node.operator in _INVERSE:
            left, right = self._known(node.left), self._known(node.right)
            return left and right and _operation(left, node.operator, right)
        variable = s.variable_of(node)
        if variable in self._live and variable.type.is_number:
            return self._place(variable)
        definition = self._definition(variable)
        return self._known(definition) if definition else None

    def _definition(self, variable: Variable | None) -> s.Node | None:
        """None where the definition names its variable or a later one, so that following it might not end."""
        if variable is None or not (definition := self._tracer.definition(self._function, variable)):
            return None
        named = filter(None, map(s.variable_of, s.descendants(definition)))
        return None if any(v.automatic and v.position >= variable.position for v in named) else definition

    def _impose(self, node: s.Node, value: str, guess: bool) -> bool:
        """Gives an expression this value, by setting one input. With `guess`, another may stay as made up."""
        node = _without_casts(node)
        if path := _path(node, self._place):
            if not self._is_settled(path) and node.type.kind != "array":
                self.steps.append(_set(path, _converted(value, node.type.kind)))
                self._settled.add(path)
            return True
        if isinstance(node, s.Binary) and node.operator in _INVERSE and node.type.is_number:
            operator, left, right = node.operator, self._known(node.left), self._known(node.right)
            if guess and not (left or right) and self._impose(node.right, str(int(operator in "*/")), guess):
                right = self._known(node.right)
            if right:
                return self._impose(node.left, _operation(value, _INVERSE[operator], right), guess)
            if left and operator in "+*":
                return self._impose(node.right, _operation(value, _INVERSE[operator], left), guess)
            return bool(left) and operator == "-" and self._impose(node.right, f"({left} - {value})", guess)
        definition = self._definition(s.variable_of(node))
        return definition is not None and self._impose(definition, value, guess)

    def _solve(self) -> None:
        function = self._function
        earlier = {v for v in function.variables.values() if v.storage == "auto" and v.position < self._start}
        defined = [
            (variable, definition)
            for variable in sorted(earlier, key=lambda v: v.position)
            if variable.type.kind != "array" and (definition := self._tracer.definition(function, variable))
        ]
        # First the structs that the function has a second name for, as in `struct job *job = argument`.
        for variable, definition in defined:
            if variable.type.kind == "pointer" and variable.type.element.kind == "struct":
                if variable not in self._live and (known := self._known(definition)):
                    self.steps.append(_set(self._place(variable), f"(void *){known}"))
                else:
                    self._impose(definition, self._place(variable), False)
        pending = [(v, definition) for v, definition in defined if v in self._live]
        pending.sort(key=lambda pair: pair[0].name not in self._sizes)
        for guess in (False, False, True):
            pending = [(v, each) for v, each in pending if not self._impose(each, self._place(v), guess)]
        # Sizes that the function checks against each other must agree.
        for node in s.descendants(function.tree.body):
            if isinstance(node, s.Binary) and node.operator in ("==", "!=") and node.position < self._start:
                for one, other in ((node.left, node.right), (node.right, node.left)):
                    varies = one.type.kind == "int" and function.names_variable(*one.extent)
                    if varies and (known := self._known(one)):
                        self._impose(other, known, False)


def address(outline: Outline, live_in: LiveIn) -> str:
    """The address of a live-in's value among the harness's inputs."""
    if live_in.passing == "object":
        return f"{OBJECT_PREFIX}{units.objects(outline).index(live_in)}"
    passed = units.arguments(outline)
    return f"(loopwright_arguments + {units.offset_after(passed[: passed.index(live_in)])})"


def _reached(program: Program, function: Function, start: int, end: int) -> list[Function]:
    """The file's functions that the tokens between two positions may call, directly or not."""
    needed = program.unit.needed(program.unit.mentioned(start, end), bodies=True)
    others = (each for each in needed if each.body is not None and each is not function.declaration)
    return [Function(program.scope, each) for each in others]


def _words_of(functions: Sequence[Function]) -> set[str]:
    return {
        word for each in functions for word in each.unit.tokens[each.declaration.start : each.declaration.end]
    }


def _path(node: s.Node, spell: Callable[[Variable], str]) -> str | None:
    """An lvalue as the entry point writes it, if it names the same memory throughout the function."""
    match node:
        case s.Name(_, variable) if variable:
            ctype = variable.type
            holds_fields = "struct" in (ctype.kind, ctype.element.kind) and ctype.kind != "array"
            if variable.storage in ("parameter", "global") or (variable.automatic and holds_fields):
                return spell(variable)
        case s.Member(record, field, arrow) if outer := _path(record, spell):
            return f"(*{outer}).{field}" if arrow else f"{outer}.{field}"
        case s.Dereference(pointer) if not _untyped(pointer.type) and (outer := _path(pointer, spell)):
            return f"(*{outer})"
        case s.Subscript(array, index) if not _untyped(array.type):
            if (at := estimate_integer(index)) is not None and (outer := _path(array, spell)):
                return f"{outer}[{at}]"
    return None


def _without_casts(node: s.Node) -> s.Expression:
    assert isinstance(node, s.Expression)
    return _without_casts(node.operand) if isinstance(node, s.Conversion) else node


def _untyped(ctype: CType) -> bool:
    """Whether a pointer's copy is a `void *`. The arrays that it points at may have variable lengths."""
    if ctype.kind not in ("pointer", "array"):
        return False
    return ctype.element.kind in ("array", "function") or _untyped(ctype.element)


def _copy_type(ctype: CType, name: str) -> str:
    return f"void *{name}" if _untyped(ctype) else spelled(ctype, name)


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
    return f"(void *){value}" if kind == "pointer" else value


def _operation(left: str, operator: str, right: str) -> str:
    return f"({right} ? {left} / {right} : 0)" if operator == "/" else f"({left} {operator} {right})"
