"""Breaks the legality code on purpose, one condition at a time, and lists what no test notices.

    scripts/mutation_test.py loopwright/transform/loops/fuse.py --tests tests/transform

Each test first runs once with a probe around every condition. A mutant then runs, in a forked child, only
the tests in which its condition took another value than the mutant forces, until one fails.
"""

import argparse
import ast
import contextlib
import copy
import gc
import importlib
import os
import re
import signal
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import partial
from multiprocessing import Pipe
from pathlib import Path
from types import CodeType, FunctionType

import pytest
from _pytest.runner import runtestprotocol

ROOT = Path(__file__).resolve().parent.parent
QUICK_TESTS = ["analysis", "ir", "transform", "search", "frontend/lower", "backends/c", "test_traps.py"]
# A golden fails at any change, right or wrong, so it is no evidence that a check is tested.
LEFT_OUT = ["goldens", "backends/c/test_printed_text.py"]
NOT_MUTATED = {"__str__", "action", "remedy", "text", "proposals"}  # functions that decide no legality
BOUNDARIES = {ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt}
NO_BOUNDARY = re.compile(r"\b_?[A-Z_]{4,}\b|step [<>] 0")  # a limit of effort is arbitrary; a step is never 0
HANG_SECONDS = 3  # of processor time: a slower test is left out, and a mutant that adds so much is killed


@dataclass
class Mutant:
    file: Path
    function: ast.FunctionDef  # the outermost one around the node
    node: ast.expr
    replacement: ast.expr
    forced: bool | None = None  # the truth value that the replacement always has

    @property
    def place(self):
        return str(self.file), *span(self.node)

    def __str__(self):
        new = ast.unparse(self.replacement) if self.forced is None else self.forced
        return f"{self.file}:{self.node.lineno}:{self.node.col_offset}: {ast.unparse(self.node)}  ->  {new}"


def span(node):
    return node.lineno, node.col_offset, node.end_lineno, node.end_col_offset


def forcings(condition, values):
    """The condition and its operands, each with a value that moves the whole towards one of `values`."""
    match condition:
        case ast.UnaryOp(ast.Not(), operand):
            yield from forcings(operand, {not value for value in values})
        case ast.BoolOp(operator, operands):
            neutral = isinstance(operator, ast.And)
            for operand in operands:
                yield from forcings(operand, values & {neutral})
            if (not neutral) in values:
                yield condition, not neutral
        case ast.Call(ast.Name("isinstance")) | ast.Compare(comparators=[ast.Constant(None)]):
            pass  # mypy checks these
        case _:
            yield from ((condition, value) for value in sorted(values))


def changes(node, is_predicate):
    """Yields (expression, replacement), where a replacement is an expression or a truth value."""
    match node:
        case ast.Raise() | ast.Assert() | ast.JoinedStr():
            return
        case ast.If(test, [*_, ast.Raise()]):
            yield from forcings(test, {False})  # refusing more is never wrong
        case ast.If(test) | ast.IfExp(test):
            yield from forcings(test, {False, True})
        case ast.comprehension(ifs=tests):
            for test in tests:
                yield from forcings(test, {False, True})
        case ast.Return(ast.expr() as value) if is_predicate and not isinstance(value, ast.Constant):
            yield from forcings(value, {False, True})
        case ast.Assign(value=ast.BoolOp(ast.Or(), [_, ast.Constant() | ast.Tuple()])):
            pass  # a default, not a condition
        case ast.Assign(value=ast.BoolOp() | ast.Compare() as test) | ast.Lambda(body=ast.BoolOp() as test):
            yield from forcings(test, {False, True})
        case ast.Lambda(body=ast.Compare() | ast.Attribute() as test):
            yield test, False
        case ast.Call(ast.Name("any" | "all" as name), [argument]):
            yield node, ast.Call(ast.Name("all" if name == "any" else "any", ast.Load()), [argument], [])
            if isinstance(argument, ast.GeneratorExp) and isinstance(argument.elt, ast.BoolOp):
                yield from forcings(argument.elt, {False, True})
        case ast.Compare(left, [operator], right) if type(operator) in BOUNDARIES:
            if not NO_BOUNDARY.search(ast.unparse(node)):
                yield node, ast.Compare(left, [BOUNDARIES[type(operator)]()], right)
        case ast.BinOp(left, ast.Add() | ast.Sub(), ast.Constant(1)):
            yield node, left
        case ast.keyword(name, ast.Constant(True) as flag) if name != "strict":
            yield flag, False
        case ast.keyword(value=ast.BoolOp() as test):
            yield from forcings(test, {False})
        case ast.Expr(ast.Call(callee) as call) if getattr(callee, "attr", "") not in dir(list) + dir(dict):
            yield call, ast.Constant(None)
        case ast.Assign([ast.Name("nest")], ast.Call(args=[ast.Name("nest") as nest, *_]) as call):
            yield call, nest
    for child in ast.iter_child_nodes(node):
        inner = is_bool(child.returns) if isinstance(child, ast.FunctionDef) else is_predicate
        yield from changes(child, inner)


def is_bool(annotation):
    return isinstance(annotation, ast.Name) and annotation.id == "bool"


def mutants_of(file):
    for top in ast.parse(file.read_text()).body:
        for function in top.body if isinstance(top, ast.ClassDef) else [top]:
            if not isinstance(function, ast.FunctionDef) or function.name in NOT_MUTATED:
                continue
            body = ast.Module(function.body, [])
            for node, new in dict.fromkeys(changes(body, is_bool(function.returns))):
                if isinstance(new, bool):  # the condition is still evaluated, for its side effects
                    both = ast.Tuple([node, ast.Constant(new)], ast.Load())
                    yield Mutant(file, function, node, ast.Subscript(both, ast.Constant(1), ast.Load()), new)
                else:
                    yield Mutant(file, function, node, new)


class Replacer(ast.NodeTransformer):
    def __init__(self, replacements):
        self.replacements = replacements

    def visit(self, node):
        change = self.replacements.get(span(node)) if isinstance(node, ast.expr) else None
        node = self.generic_visit(node)
        return change(node) if change else node


def in_child(work, seconds):
    """What `work` returns in a forked child; None if the child dies or computes for too long."""
    reader, writer = Pipe(duplex=False)
    if (child := os.fork()) == 0:
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
            writer.send(work())
        finally:
            os._exit(0)
    writer.close()
    try:
        with contextlib.suppress(EOFError):
            return reader.recv()
    finally:
        os.waitpid(child, 0)


def passes(test):
    return not any(report.failed for report in runtestprotocol(test, log=False))


class MutationRun:
    """A pytest plugin, which takes over once the tests are collected."""

    def __init__(self, mutants, options):
        self.mutants, self.options, self.seen = mutants, options, set()
        self.modules = {
            file: importlib.import_module(".".join(file.with_suffix("").parts)) for file in options.files
        }
        self.functions = {
            (each.__code__.co_filename, each.__code__.co_firstlineno, each.__code__.co_name): each
            for each in gc.get_objects()
            if type(each) is FunctionType
        }

    def compiled(self, file, function, replacements):
        """The live function, and its code with some expressions replaced."""
        changed = Replacer(replacements).visit(copy.deepcopy(function))
        name = self.modules[file].__file__
        # Inside a class, so that a method that calls `super()` has its cell.
        module = ast.parse("class _: pass")
        module.body[0].body = [changed]
        code = compile(ast.fix_missing_locations(module), name, "exec")
        for wanted in ("_", function.name):
            code = next(c for c in code.co_consts if isinstance(c, CodeType) and c.co_name == wanted)
        return self.functions[name, code.co_firstlineno, code.co_name], code

    def observe(self, place, value=None):
        """Called once before an expression, since that may raise, and once with its value."""
        self.seen.add((place, None if value is None else bool(value[0])))
        return value

    def probed(self, place, node):
        probe = ast.parse(f"(_observe({place}), _observe({place}, [None]))[1][0]", mode="eval").body
        probe.value.value.elts[1].args[1].elts = [node]
        for added in set(ast.walk(probe)) - set(ast.walk(node)):
            ast.copy_location(added, node)
        return probe

    def install_probes(self):
        probes = defaultdict(dict)
        for mutant in self.mutants:
            vars(self.modules[mutant.file])["_observe"] = self.observe
            probes[mutant.file, mutant.function][span(mutant.node)] = partial(self.probed, mutant.place)
        for (file, function), replacements in probes.items():
            live, live.__code__ = self.compiled(file, function, replacements)

    def survey(self, tests):
        """For each test that passes: its processor time, and the values that each condition took."""

        def run(test):
            return (sum(os.times()[:4]), self.seen) if passes(test) else None

        self.install_probes()
        return [in_child(lambda test=test: run(test), HANG_SECONDS) for test in tests]

    def first_failure(self, mutant, tests):
        live, live.__code__ = self.compiled(
            mutant.file, mutant.function, {span(mutant.node): lambda _: mutant.replacement}
        )
        return next((test.nodeid for test in tests if not passes(test)), "")

    def pytest_runtestloop(self, session):
        if session.testsfailed:
            raise session.Interrupted("the tests cannot be collected")
        session.config._tmp_path_factory.getbasetemp()  # or each child would make its own
        gc.freeze()
        surveyed = in_child(lambda: self.survey(session.items), 0)
        cost, witnesses = {}, defaultdict(set)
        for test, found in zip(session.items, surveyed, strict=True):
            if found:
                cost[test] = found[0]
                for observation in found[1]:
                    witnesses[observation].add(test)
        print(f"\n{len(cost)} of {len(surveyed)} tests pass within the time limit", flush=True)

        kills, survivors = defaultdict(Counter), []
        for mutant in self.mutants:
            killers = kills[mutant.file]  # a test that killed a neighbour is likely to kill this one
            able = witnesses[mutant.place, None if mutant.forced is None else not mutant.forced]
            chosen, left = [], self.options.seconds
            for test in sorted(able, key=lambda test: (-killers[test.nodeid], cost[test])):
                if not chosen or cost[test] <= left:
                    chosen.append(test)
                    left -= cost[test]
            limit = self.options.seconds + HANG_SECONDS
            killer = in_child(lambda m=mutant, t=chosen: self.first_failure(m, t), limit) if chosen else ""
            if killer == "":
                survivors.append(str(mutant))
                print(f"{mutant}  [{len(chosen)} of {len(able)} tests]", flush=True)
            else:
                killers[killer] += 1
        print(f"{len(self.mutants) - len(survivors)} of {len(self.mutants)} mutants killed")
        return True


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+", type=Path, help="modules to mutate, relative to the checkout")
    parser.add_argument("--tests", nargs="+", default=[f"tests/{each}" for each in QUICK_TESTS])
    parser.add_argument("--seconds", type=float, default=1, help="processor time for each mutant's tests")
    parser.add_argument("--only", type=Path, help="an earlier run's output: try its survivors again")
    options = parser.parse_args()
    os.chdir(ROOT)
    sys.path.insert(0, str(ROOT))
    mutants = [mutant for file in options.files for mutant in mutants_of(file)]
    if options.only:
        listed = {line.rpartition("  [")[0] for line in options.only.read_text().splitlines()}
        mutants = [mutant for mutant in mutants if str(mutant) in listed]
    ignored = [f"--ignore=tests/{each}" for each in LEFT_OUT]
    arguments = ["-q", "--tb=no", "--capture=no", "-p", "no:cacheprovider", *ignored, *options.tests]
    return pytest.main(arguments, plugins=[MutationRun(mutants, options)])


if __name__ == "__main__":
    sys.exit(main())
