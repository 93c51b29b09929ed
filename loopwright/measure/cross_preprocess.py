"""Makes a compiler of this machine read a file as another machine's would."""

import platform
import shlex
from dataclasses import replace

from loopwright.errors import InputError
from loopwright.frontend.source.compiler import Compiler
from loopwright.measure.machine import (
    InstalledCompiler,
    Machine,
    accepted_flags,
    compilers_on_path,
    identity,
    predefined_macros,
)
from loopwright.sandbox import Runner

_MAX_REMEMBERED = 256
# Asking takes several runs of the compiler, and a worker is asked the same again and again.
_remembered: dict[str, tuple[str, list[str], list[str]]] = {}


def cross_compiler(compiler: Compiler, machine: Machine, runner: Runner) -> Compiler:
    """A local compiler, given the other machine's predefined macros and its meaning of `native`."""
    recorded = recorded_compiler(compiler, machine)
    if machine.arch != platform.machine():
        raise InputError(
            f"a static answer for {machine.arch} needs its system headers, and this machine is"
            f" {platform.machine()}; use another mode, or run a static worker on such a machine"
        )
    key = repr((recorded, compiler.code_flags))
    if key not in _remembered:
        if len(_remembered) >= _MAX_REMEMBERED:
            _remembered.clear()
        _remembered[key] = _imitation(compiler, recorded, runner)
    command, flags, macros = _remembered[key]
    preprocessing = (*macros, *compiler.preprocessor_flags)
    return replace(compiler, command=(command,), code_flags=tuple(flags), preprocessor_flags=preprocessing)


def recorded_compiler(compiler: Compiler, machine: Machine) -> InstalledCompiler:
    name = shlex.join(compiler.command)
    if name not in machine.compilers:
        raise InputError(f"the target has no compiler '{name}'; it has {', '.join(machine.compilers)}")
    return machine.compilers[name]


def is_native(compiler: Compiler) -> bool:
    chosen = [flag for flag in compiler.code_flags if flag.startswith(("-march=", "-mcpu="))]
    return bool(chosen) and chosen[-1].endswith("=native")


def _imitation(
    compiler: Compiler, recorded: InstalledCompiler, runner: Runner
) -> tuple[str, list[str], list[str]]:
    command, folder, native = _nearest(compiler, recorded, runner), compiler.cwd, is_native(compiler)
    # The resolved flags go first, so that the user's own -m flags win, as they do over -march=native.
    resolved = accepted_flags(command, recorded.native, runner, folder) if native else []
    replaced = ("-march=", "-mcpu=", "-mtune=native") if native else ()
    own = [flag for flag in compiler.code_flags if not flag.startswith(replaced) and "=native" not in flag]
    bare = predefined_macros([command, *resolved], runner, folder) or {}
    flagged = predefined_macros([command, *resolved, *own], runner, folder) or bare
    wanted, macros = recorded.predefined(native), []
    for name in sorted(bare.keys() | wanted.keys()):
        # A macro that the user's flags decide is decided in the same way there.
        if bare.get(name) != wanted.get(name) and bare.get(name) == flagged.get(name):
            if name in bare:
                macros.append(f"-U{name.partition('(')[0]}")
            macros += [f"-D{name}={wanted[name]}"] if name in wanted else []
    return command, [*resolved, *own], macros


def _nearest(compiler: Compiler, recorded: InstalledCompiler, runner: Runner) -> str:
    """The local compiler of the recorded version, or else the newest of the same family."""
    versions = {}
    for name in dict.fromkeys([compiler.command[0], *compilers_on_path()]):
        macros = predefined_macros([name], runner, compiler.cwd)
        if macros and identity(macros) == (recorded.family, recorded.version):
            return name
        if macros and identity(macros)[0] == recorded.family:
            versions[name] = [int(part) for part in identity(macros)[1].split(".")]
    if not versions:
        raise InputError(
            f"the target's compiler is {recorded.family}, which the machine that answers static jobs lacks;"
            " install it there, or use another mode"
        )
    return max(versions, key=versions.__getitem__)
