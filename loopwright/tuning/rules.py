"""Applies rules to a request's function, reading the file again after each."""

from collections.abc import Sequence
from dataclasses import replace

from loopwright.errors import InputError
from loopwright.frontend.locate import Loops
from loopwright.frontend.program import Program
from loopwright.frontend.source import for_display
from loopwright.sandbox import Runner
from loopwright.transform.rules.code import Code
from loopwright.transform.rules.rule import Rule
from loopwright.transform.step import Step
from loopwright.tuning.opening import read_program
from loopwright.tuning.request import Request


def code_of(program: Program, function: str | None) -> Code:
    """Without a name, the file's one function with a loop."""
    defined = program.functions(function)
    looping = [d for d in defined if not {"for", "while"}.isdisjoint(program.unit.tokens[d.start : d.end])]
    if program.fragment:
        raise InputError("a rule needs a whole function, not a bare loop", program.source.name)
    if len(chosen := looping or defined) != 1:
        names = ", ".join(for_display(each.names[-1]) for each in chosen) or "the file has none"
        raise InputError(
            f"a schedule belongs to one function; choose with --function: {names}", program.source.name
        )
    return Code(Loops(program, chosen[0]))


def after_rules(request: Request, runner: Runner, rules: Sequence[Step]) -> bytes:
    """The whole file. Raises Refusal."""
    for rule in rules:
        assert isinstance(rule, Rule)
        code = code_of(read_program(request, runner), request.options.function)
        request = replace(request, source=rule.rewrite(code))
    return request.source
