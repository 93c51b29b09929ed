"""Reads a request's source: the step that every command starts with."""

import math
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from loopwright.analysis.nests import FoundNest, find_nests
from loopwright.backends.c.fallbacks import without_fallbacks
from loopwright.frontend.c.program import Program
from loopwright.frontend.source.compiler import Compiler
from loopwright.frontend.source.unit import Declaration
from loopwright.measure.cross_preprocess import cross_compiler
from loopwright.measure.target import Target, describe, retarget
from loopwright.sandbox import Runner
from loopwright.tuning.request import GPUS, Request


@dataclass(frozen=True, slots=True)
class LoadedSource:
    program: Program
    found: list[FoundNest]
    unread_from: int | None = None  # the line of the first function that there was no time for


def asked_compiler(request: Request) -> Compiler:
    options = request.options
    extra = [f"-I{folder}" for folder in options.include_dirs] + [f"-D{each}" for each in options.defines]
    if options.threads > 1:
        extra.append("-fopenmp")
    return Compiler.of(options.cc, options.cflags, request.cwd, extra)


def read_program(request: Request, runner: Runner) -> Program:
    compilers = list(map(asked_compiler, request.each_build()))
    if request.machine and request.options.mode == "static":
        compilers = [cross_compiler(compiler, request.machine, runner) for compiler in compilers]
    return Program(request.source, request.name, request.folder, compilers[0], runner, compilers[1:])


def open_request(request: Request, runner: Runner, seconds: float = math.inf) -> LoadedSource:
    """Reads the source and finds its nests, starting no further function after `seconds` of CPU time."""
    program, options = read_program(request, runner), request.options
    found: list[FoundNest] = []
    end, functions = time.thread_time() + seconds, deque(program.functions(options.function))

    def in_time() -> Iterator[Declaration]:
        while functions and not (found and time.thread_time() > end):
            yield functions.popleft()

    for each in find_nests(program, in_time(), options.line, options.reassociate, options.to in GPUS):
        runner.check()
        found.append(each)
    unread_from = program.lines(functions[0])[0] if functions and not options.line else None
    return LoadedSource(program, without_fallbacks(found), unread_from)


def target_of(request: Request, program: Program, runner: Runner) -> Target:
    target = describe(program.compiler, program.unit, runner)
    if request.machine and request.options.mode == "static":
        return retarget(target, asked_compiler(request), request.machine)
    return target
