"""Prints the tree of a nest as C, in the user's words wherever they still hold."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from loopwright.analysis.facts import Facts
from loopwright.backends.c import loop_headers as headers
from loopwright.backends.c import templates
from loopwright.backends.c.arithmetic import Arithmetic, choices
from loopwright.backends.c.buffers import flattened_axes, own_part
from loopwright.backends.c.errno import may_set_errno
from loopwright.backends.c.hints import hints
from loopwright.backends.c.lanes.statements import lane_block
from loopwright.backends.c.openmp import Sections, clauses, parallel_region, with_openmp
from loopwright.backends.c.scope import Block, Names, Scope, indented
from loopwright.backends.c.searches import Skipping
from loopwright.backends.c.templates import filled
from loopwright.backends.c.vectors import Vectors
from loopwright.ir import tree
from loopwright.ir.nest import Branch, IrregularLoop, Loop, Nest, Node, Statement
from loopwright.ir.poly import Poly, Symbol
from loopwright.ir.refusal import Refusal
from loopwright.ir.text import Comment, Index, Text
from loopwright.ir.types import INT, LONG, CType
from loopwright.transform.lanes.programs import LaneProgram
from loopwright.transform.openmp.parallel import private_buffers, shared_loops
from loopwright.transform.openmp.teams import Team
from loopwright.transform.searches.plan import planned_searches, search_key

_CHUNKED_LIMIT = 1_000_000_000


class Printer:
    """What the new loop headers need in order not to overflow is added to `facts`."""

    def __init__(
        self,
        nest: Nest,
        facts: Facts,
        teams: Mapping[str, Team] = {},
        programs: Mapping[str, LaneProgram] = {},
    ) -> None:
        self._nest, self._site, self._facts, self._teams = nest, nest.site, facts, teams
        self._programs, self.searches = programs, planned_searches(nest)
        self._marks: list[str] = []  # declarations that searches need before the whole nest
        # A macro that uses a variable by name needs that name, even where it shadows another.
        hidden = (
            hole for node, _ in tree.walk(nest.body) for text in tree.texts(node) for hole in text.hidden
        )
        needed = {(hole.original if isinstance(hole, Index) else hole.symbol).name for hole in hidden}
        self.names = Names(nest.site, set(nest.borrowed) - needed)
        self.vectors = Vectors(nest)
        lengths: dict[Symbol, tuple[str, ...]] = {}
        self.scope = Scope(folded=self.vectors.folded, lengths=lengths)
        self.scope.active.update(self.vectors.typedefs)
        for buffer in nest.buffers:
            self.names.bind(buffer.symbol, buffer.symbol.type, self.scope)
            wanted = f"{self.scope.name(buffer.symbol)}_length"
            lengths[buffer.symbol] = tuple(
                self.names.fresh(wanted, self.scope) if extent.constant is None else str(extent.constant)
                for extent in flattened_axes(buffer)
            )
        self._commented: set[int] = set()

    def print(self) -> Block:
        bounds = self._held_bounds()
        block = self._block(self._nest.body, self._nest.locals, self.scope)
        block.opening[:0] = self._marks
        block.declares |= bool(self._marks)
        for symbol in reversed(bounds):
            name, ctype = self.scope.variables.pop(symbol)  # buffers are allocated before these lines
            block.opening.insert(0, f"{ctype.declare(name)} = {symbol.name};")
            block.declares = True
        for symbol, final in self._nest.exits:
            block.add(
                f"{symbol.name} = {Arithmetic.fitting(final, symbol.type).converted(final, symbol.type)};"
            )
            self.names.borrowed.add(symbol.name)
        if self._nest.unsigned_parts:
            block.rest[:0] = [
                "#pragma GCC diagnostic push",
                '#pragma GCC diagnostic ignored "-Wsign-conversion"',
            ]
            block.rest.append("#pragma GCC diagnostic pop")
        printed = " ".join(" ".join(block.lines).split())
        block.opening[:0] = [c.text for c in self._site.comments if " ".join(c.text.split()) not in printed]
        block.opening[:0] = self.vectors.typedefs.values()
        block.declares |= bool(self.vectors.typedefs)
        return block

    def _held_bounds(self) -> list[Symbol]:
        """Names the parameters that the loop headers take from variables."""
        held = {each.text: each for each in self._nest.held}
        used = {symbol for loop in tree.loops(self._nest.body) for symbol in loop.range.symbols}
        bounds = [s for s in self._nest.parameters.values() if s in used and Text((s.name,)) in held]
        for symbol in bounds:
            temporary = held[Text((symbol.name,))]
            name = self.names.fresh(temporary.name, self.scope)
            self.scope.definitions[templates.definition(temporary, self.scope)] = name
            self.scope.variables[symbol] = name, symbol.type
        return bounds

    def _block(
        self,
        nodes: tuple[Node, ...],
        variables: tuple[Symbol, ...],
        scope: Scope,
        vectors: Mapping[Symbol, CType] | None = None,
    ) -> Block:
        block = Block(self._site.c89)
        targets = (leaf.statement.initialises for leaf in tree.leaves(nodes)) if variables else ()
        initialised = {target.symbol for target in targets if target and not target.subscripts}
        for variable in variables:
            ctype = (vectors or self.vectors.arrays).get(variable, variable.type)
            retyped = variable.outside and ctype is not variable.type
            if not self.names.bind(variable, ctype, scope, retyped) and variable not in initialised:
                block.declare(ctype, scope.name(variable))
        for node in nodes:
            for temporary in templates.temporaries(node):
                definition = templates.definition(temporary, scope)
                if definition not in scope.definitions:
                    name = scope.definitions[definition] = self.names.own(
                        temporary.name, scope, block.overtaken
                    )
                    block.declare(temporary.type, name, definition[1])
            if isinstance(node, Statement):
                self._statement(node, scope, block)
            elif isinstance(node, Loop) and node.masked:
                lines, alone = self._lanes(node, scope.inner()), not (nodes[1:] or block.lines)
                block.add(*(lines if alone else self._braced("", Block(False, rest=lines))))
                block.declares |= alone
            elif isinstance(node, Loop):
                self._loop(node, scope, block)
            elif isinstance(node, Branch):
                self._branch(node, scope, block)
            else:
                self._irregular(node, scope, block)
        return block

    def _lanes(self, loop: Loop, scope: Scope) -> list[str]:
        """Lanes that see a load overlap a store have stored nothing yet. They then run one at a time."""
        program = self._programs[loop.label]
        if not program.code.stores:
            return lane_block(program, self._site, self.names, scope, "")
        # A label belongs to the whole function, in which the loop's own label is unique.
        words = "".join(letter if letter.isalnum() else "_" for letter in loop.label)
        label, done = (self.names.fresh(name, scope) for name in (f"after_{words}", "done"))
        lines = lane_block(program, self._site, self.names, scope.inner(), label)
        vectors, plain = Block(False, rest=[*lines, f"{done} = 1;"]), replace(loop, masked=False)
        in_order = self._braced(f"if (!{done})", self._block((plain,), (), scope.inner()))
        return [f"int {done} = 0;", *self._braced("", vectors), f"{label}:", *in_order]

    def _comments(self, comments: tuple[Comment, ...], block: Block) -> str:
        """Adds those that stand before, and gives those that trail; each only the first time."""
        new = [c for c in comments if c.offset not in self._commented and c.offset < self._site.end]
        self._commented.update(comment.offset for comment in new)
        block.rest += [comment.text for comment in new if not comment.trailing]
        return "".join(f" {comment.text}" for comment in new if comment.trailing)

    def _statement(self, node: Statement, scope: Scope, block: Block) -> None:
        trailing = self._comments(node.comments, block)
        if node.skips:
            if node.initialises and not node.initialises.subscripts:
                name, ctype = scope.spelling(node.initialises.symbol)
                block.declare(ctype, name)
            skipping = self._skipping(node, scope.inner())
            block.add(*skipping.whole_statement(node))
            return
        text, rebindings = filled(node.text, scope), templates.rebindings(node.text, scope, node.line)
        if (target := node.initialises) is not None:
            name = templates.variable(target, scope)
            if not target.subscripts and not rebindings:
                block.declare(scope.spelling(target.symbol)[1], name, text, trailing)
                return
            if node.text.traits.aggregate:
                raise Refusal(node.line, "a macro in an initialiser in braces uses an iterator by name")
            if not target.subscripts:
                block.declare(target.symbol.type, name)
            text = f"{name} = {text};"
        block.add((f"{{ {' '.join(rebindings)} {text} }}" if rebindings else text) + trailing)

    def _braced(self, opening: str, body: Block) -> list[str]:
        return [f"{opening} {{".lstrip(), *indented(body.lines, self._site.indent_unit), "}"]

    def _needs_braces(self, loop: Loop, body: Block) -> bool:
        if body.statements != 1 or body.declares or any(line.startswith("#") for line in body.lines):
            return True
        if self._site.braces_loops or not isinstance(only := loop.body[0], Statement):
            return self._site.braces_loops
        # A macro may make several statements of what looks like one, unless the user did without braces too.
        return self._site.has_braces and not only.text.names() <= self._site.free

    def _branch(self, node: Branch, scope: Scope, block: Block) -> None:
        self._comments(node.test.comments, block)
        _refuse_rebinding([node.test.text], scope, node.test.line)
        lines = self._braced(f"if {filled(node.test.text, scope)}", self._block(node.body, (), scope.inner()))
        if node.otherwise:
            lines[-1:] = self._braced("} else", self._block(node.otherwise, (), scope.inner()))
        block.add(*lines)

    def _irregular(self, node: IrregularLoop, scope: Scope, block: Block) -> None:
        self._comments(node.header.comments, block)
        _refuse_rebinding([t for inner, _ in tree.walk([node]) for t in tree.texts(inner)], scope, node.line)
        body = Block(self._site.c89)
        for copy in range(node.copies):
            if copy and node.advance:
                body.add(f"{filled(node.advance, scope)};")
            if copy and node.test:
                body.add(f"if (!({filled(node.test, scope)}))", f"{self._site.indent_unit}break;")
            once = self._block(node.body, (), scope.inner())
            # Anything but an assignment may declare a name, which the next copy would declare again.
            plain = all(isinstance(each, Statement) and each.text.traits.assignment for each in node.body)
            bare = node.copies == 1 or (plain and not once.declares)
            body.add(*(once.lines if bare else self._braced("", once)))
        if not node.header.skips:
            block.add(*self._braced(filled(node.header.text, scope), body))
            return
        own, inner, header = Block(self._site.c89), scope.inner(), filled(node.header.text, scope)
        skipping = self._skipping(node.header, inner)
        counter = skipping.search.counter
        if parts := node.header.text.around_start():
            before, start, after = (filled(part, scope) for part in parts)
            counter = skipping.variable("from", counter.type)
            own.declare(counter.type, inner.name(counter.symbol), start)
            header = before + inner.name(counter.symbol) + after
        own.add(*skipping.before_loop(node.header.skips, counter), *self._braced(header, body))
        block.add(*self._braced("", own))

    def _skipping(self, statement: Statement, scope: Scope) -> Skipping:
        search = self.searches[search_key(statement, scope.around)]
        return Skipping(search, self.names, scope, self._mark, self._site.indent_unit)

    def _mark(self, wanted: str, start: str, scope: Scope) -> str:
        """Declares a subscript before the whole nest."""
        name = self.names.fresh(wanted, self.scope, scope.active)
        scope.active.add(name)
        self._marks.append(f"long {name} = {start};")
        return name

    def _loop(self, loop: Loop, outer: Scope, block: Block) -> None:
        self._comments(loop.comments, block)
        scope = outer.inner()
        if loop.label in self.vectors.blocks:
            for statements in self.vectors.blocks[loop.label]:
                body = self._block(statements, loop.locals, outer.inner(), self.vectors.scalars[loop.label])
                block.add(*(self._braced("", body) if body.declares else body.lines))
                block.statements += body.statements - 1
            return
        band = shared_loops(loop)
        openings = [self._opening(loop, scope, outer, block)]
        # Nothing may stand between the headers of collapsed loops, so what they need is declared before all.
        for inner in band[1:]:
            self._comments(inner.comments, block)
            openings.append(
                self._opening(replace(inner, pragma=loop.pragma, header=None), scope, outer, block)
            )
        scope.around += tuple(band)
        if loop.pragma:
            scope.counters.clear()  # the threads would share them
        parts: list[str] = []
        for buffer in private_buffers(self._nest, loop) if loop.threaded else ():
            whole = scope.name(buffer.symbol)
            scope.variables[buffer.symbol] = self.names.fresh(f"own_{whole}", scope), buffer.symbol.type
            parts += own_part(buffer, whole, scope)
        team = self._teams.get(loop.label)
        starts = self._block(team.starts, team.locals, scope) if team and team.starts else None
        body = self._block(band[-1].body, band[-1].locals, scope.inner() if starts else scope)
        (starts or body).opening[:0] = parts
        if self._needs_braces(band[-1], body):
            lines = self._braced(openings[-1], body)
        else:
            lines = [openings[-1], *indented(body.lines, self._site.indent_unit)]
        for opening in reversed(openings[:-1]):
            lines = [opening, *indented(lines, self._site.indent_unit)]
        if team is None:
            block.add(*self._pragmas(loop, openings[0], outer), *lines)
            return
        assert loop.pragma is not None
        reductions = "".join(filled(text, outer) for text in team.clauses)
        chosen = clauses(loop.pragma, reductions, bool(private_buffers(self._nest, loop)))
        errno = may_set_errno(loop, self._site)
        if starts or errno:
            joins = self._block(team.joins, (), scope.inner())
            sections = Sections(starts.lines if starts else [], lines, joins.lines)
            fresh = partial(self.names.fresh, scope=scope) if errno else None
            block.add(*parallel_region(chosen, sections, fresh, self._site.indent_unit))
        else:
            block.add(*with_openmp(f"#pragma omp parallel for{chosen.of_loop}{chosen.of_team}"), *lines)

    def _pragmas(self, loop: Loop, opening: str, outer: Scope) -> list[str]:
        if loop.pragma and loop.pragma.written:
            return [loop.pragma.written.replace(f"\n{self._site.indent}", "\n")]
        # gcc warns that it ignores a hint on a loop whose test branches.
        branches = loop.header is not None and (any(choices(loop.range.last)) or "?" in opening)
        return [] if branches else hints(self._nest, loop, outer.around)

    def _opening(self, loop: Loop, scope: Scope, outer: Scope, block: Block) -> str:
        """Names the counter in `scope`, and gives the `for (...)`: the user's own, if it still holds."""
        var, rename = loop.var, templates.contests_name(loop)
        declared_alike = not scope.parallel if var.outside else not self._site.c89
        free = not rename and var.name not in scope.active and var.name not in self._site.free
        unchanged = all(scope.spelling(symbol) == (symbol.name, symbol.type) for symbol in loop.range.symbols)
        if loop.header is not None and declared_alike and free and unchanged:
            self.names.bind(var, var.type, scope)
            return filled(loop.header, scope)
        around = tuple(each.range for each in outer.around)
        if loop.pragma and loop.pragma.dealing == "static" and loop.pragma.chunk:
            # gcc works out where a thread's next chunk starts before it tests whether there is one.
            self._facts.limit((s for each in (*around, loop.range) for s in each.symbols), _CHUNKED_LIMIT)
        form = headers.choose(self._nest, loop, around, self._facts, outer.spelling)
        if loop.pragma:  # OpenMP converts the limit to the counter's type, where -1 may become 255
            form = replace(form, type=form.type.promoted)
        # gcc 12 runs no iteration of a loop that counts an `unsigned` down under a dynamic schedule.
        descends_unsigned = bool(loop.pragma) and loop.range.step < 0 and not form.type.signed
        if form.type.size < LONG.size and (descends_unsigned or _counts_beyond_int(loop)):
            form = replace(form, type=LONG)
        counter = self._counter(var, form, rename, scope, outer, block)
        arithmetic = Arithmetic(form.type, scope.spelling)
        # A `min` gets a name: it reads better, and compilers count the iterations more easily.
        for bound, role in ((form.limit, "end"), (loop.range.first, "start")):
            for op in choices(bound):
                ctype, value = replace(arithmetic.type, const=True), arithmetic.text(Poly.of(op))
                definition = ctype.declare(role), value
                if op not in arithmetic.named and definition not in outer.definitions:
                    name = outer.definitions[definition] = self.names.fresh(
                        f"{var.name}_{role}", scope, block.overtaken
                    )
                    outer.active.add(name)
                    block.declare(ctype, name, value)
                if op not in arithmetic.named:
                    arithmetic.named[op] = outer.definitions[definition]
        return form.text(loop.range, counter, scope.name(var), arithmetic)

    def _counter(
        self, var: Symbol, form: headers.Form, rename: bool, scope: Scope, outer: Scope, block: Block
    ) -> str:
        """Names the counter, and gives what the header assigns to: its declaration, where C allows one."""
        if (var, form.type) in outer.counters and not rename:
            scope.variables[var] = outer.counters[var, form.type], form.type
            return scope.name(var)
        borrowed = self.names.bind(var, form.type, scope, rename or form.type != var.type, block.overtaken)
        name = scope.name(var)
        if borrowed:
            return name
        if not self._site.c89:
            return form.type.declare(name)
        block.declare(form.type, name)
        outer.counters[var, form.type] = name
        outer.active.add(name)
        return name


def _counts_beyond_int(loop: Loop) -> bool:
    """OpenMP may count the iterations of collapsed loops in the type of their widest counter."""
    trips = [inner.range.most_trips or INT.maximum for inner in shared_loops(loop)]
    return bool(trips[1:]) and math.prod(trips) > INT.maximum


def _refuse_rebinding(texts: list[Text], scope: Scope, line: int) -> None:
    if any(templates.rebindings(text, scope, line) for text in texts):
        raise Refusal(line, "a macro in this test uses an iterator by name", "pass it as an argument")
