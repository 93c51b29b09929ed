"""Applies rules to a request's function, reading the file again after each."""

from collections.abc import Sequence
from dataclasses import replace

from loopwright.backends.c.rewrite import choice_of_build
from loopwright.errors import InputError
from loopwright.frontend.c.locate import Loops
from loopwright.frontend.c.program import Program
from loopwright.frontend.source.edits import Edit
from loopwright.frontend.source.tokens import for_display
from loopwright.sandbox import Runner
from loopwright.transform.rules.code import Code
from loopwright.transform.rules.rule import Rule
from loopwright.transform.step import Step
from loopwright.tuning.load_source import read_program
from loopwright.tuning.request import Request


def code_of(program: Program, function: str | None) -> Code:
    """The code of the named function or, without a name, of the file's one function with a loop."""
    defined = program.functions(function)
    looping = [d for d in defined if not {"for", "while"}.isdisjoint(program.unit.tokens[d.start : d.end])]
    if program.fragment:
        raise InputError("a rule needs a whole function, not a bare loop", program.source.name)
    if len(chosen := looping or defined) != 1:
        names = ", ".join(for_display(each.names[-1]) for each in chosen) or "the file has none"
        raise ambiguous_function(names, program.source.name)
    return Code(Loops(program, chosen[0]))


def old_body_for_other_builds(before: Code, program: Program) -> list[Edit]:
    """Edits to the program that rules have made: builds that they were not proved for keep the old body."""
    tests = before.build_tests
    unit = "\t" if "\n\t" in before.source.text else "    "
    opening, otherwise, closing = choice_of_build(tests.switches, tests.types, tests.spellings, unit, unit)
    if not opening:
        return []
    after = code_of(program, before.function.name)
    start, end = after.body_span
    old = before.between(before.body_span)[1:-1].lstrip("\n").rstrip()
    first = "\n".join(["", *opening]) + ("" if program.source.text[start + 1] == "\n" else "\n")
    last = "\n".join([*otherwise, old, *closing, ""])
    if program.source.text[end - 2] != "\n":
        last = "\n" + last
    return [Edit(start + 1, start + 1, first), Edit(end - 1, end - 1, last)]


def after_rules(request: Request, runner: Runner, rules: Sequence[Step]) -> bytes:
    """Returns the whole file after the rules. Raises Refusal."""
    for rule in rules:
        assert isinstance(rule, Rule)
        code = code_of(read_program(request, runner), request.options.function)
        request = replace(request, source=rule.rewrite(code))
    return request.source


def ambiguous_function(names: str, file: str) -> InputError:
    return InputError(f"a schedule belongs to one function; choose with --function: {names}", file)
