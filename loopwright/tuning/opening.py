"""Reads a request's source: the step that every command starts with."""

from dataclasses import dataclass

from loopwright.analysis.nests import Found, find_nests
from loopwright.frontend.compiler import Compiler
from loopwright.frontend.program import Program
from loopwright.ir.refusal import Refusal
from loopwright.measure.standin import stand_in
from loopwright.measure.target import Target, describe, elsewhere
from loopwright.sandbox import Runner
from loopwright.tuning.request import Request
from loopwright.tuning.result import RefusalReport


@dataclass(frozen=True, slots=True)
class Opened:
    program: Program
    found: list[Found]


def asked_compiler(request: Request) -> Compiler:
    options = request.options
    extra = [
        *(f"-I{folder}" for folder in options.include_dirs),
        *(f"-D{define}" for define in options.defines),
    ]
    return Compiler.of(options.cc, options.cflags, request.cwd, extra + ["-fopenmp"] * (options.threads > 1))


def read_program(request: Request, runner: Runner) -> Program:
    compilers = list(map(asked_compiler, request.each_build()))
    if request.machine and request.options.mode == "static":
        compilers = [stand_in(compiler, request.machine, runner) for compiler in compilers]
    return Program(request.source, request.name, request.folder, compilers[0], runner, compilers[1:])


def open_request(request: Request, runner: Runner) -> Opened:
    program, options, found = read_program(request, runner), request.options, []
    for each in find_nests(program, program.functions(options.function), options.line, options.reassociate):
        runner.check()
        found.append(each)
    return Opened(program, found)


def target_of(request: Request, program: Program, runner: Runner) -> Target:
    target = describe(program.compiler, program.unit, runner)
    if request.machine and request.options.mode == "static":
        return elsewhere(target, asked_compiler(request), request.machine)
    return target


def reported(refusal: Refusal) -> RefusalReport:
    return RefusalReport(refusal.line, refusal.reason, refusal.remedy)
