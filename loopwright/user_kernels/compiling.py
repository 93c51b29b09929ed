"""Writes one setting's source, and compiles CUDA to a binary for the GPU."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath

from loopwright.frontend.source.compiler import first_error
from loopwright.sandbox import Limits, Runner
from loopwright.user_kernels.failures import SettingFailed
from loopwright.user_kernels.runner import COMPILE_SECONDS, Program
from loopwright.user_kernels.space import Setting, Value
from loopwright.user_kernels.spec import Spec

_ENTRY = re.compile(r"Compiling entry function '([^']+)'")


def write_sources(spec: Spec, folder: Path) -> None:
    for name, content in spec.sources.items():
        (path := folder / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def write_program(spec: Spec, setting: Setting, stem: Path) -> Program:
    """The source starts with the very header that the user is given in the end."""
    name = _substituted(spec.name, spec.space.values(setting))
    shown = spec.file.replace("\\", "\\\\").replace('"', '\\"')
    text = f'{spec.header(setting)}#line 1 "{shown}"\n'.encode() + spec.sources[spec.file]
    if "<" in name:  # a template has no code until it is used
        text += f"\nvoid *loopwright_instance = (void *){name};\n".encode()
    file = stem.with_suffix(".cu" if spec.language == "CUDA" else ".cl")
    file.write_bytes(text)
    return Program(file, name, " ".join(_options(spec)), spec.launch(setting))


def compile_cuda(spec: Spec, program: Program, architecture: str | None, sandbox: Runner) -> Program:
    binary = program.file.with_suffix(".cubin")
    chosen = any(
        re.match(r"-arch|-gencode|--gpu-architecture|--generate-code", each) for each in spec.options
    )
    target = [f"-arch={architecture}"] if architecture and not chosen else []
    command = ["nvcc", "-cubin", "-Xptxas=-v", *target, *_options(spec), str(program.file), "-o", str(binary)]
    outcome = sandbox.run(command, cwd=program.file.parent / "source", limits=Limits(COMPILE_SECONDS))
    if outcome.status != "ok":
        detail = first_error(outcome) if outcome.status == "failed" else f"nvcc {outcome.describe()}"
        raise SettingFailed("compile_error", detail)
    entries = _ENTRY.findall((outcome.stdout + outcome.stderr).decode(errors="replace"))
    return replace(program, file=binary, entry=_symbol(program.entry, entries))


def _options(spec: Spec) -> list[str]:
    """Compilers run in the copy of the spec's folder."""
    return [f"-I{PurePosixPath(spec.file).parent}", *spec.options]


def _substituted(name: str, values: Mapping[str, Value]) -> str:
    return re.sub(r"\w+", lambda word: str(values.get(word[0], word[0])), name)


def _symbol(name: str, entries: list[str]) -> str:
    """C++ mangles a name by putting its length before each of its parts."""
    parts = name.partition("<")[0].split("::")
    mangled = re.compile("_ZN?" + "".join(f"L?{len(part)}{re.escape(part)}" for part in parts))
    found = {each for each in entries if each == name or mangled.match(each)}
    if len(found) != 1:
        raise SettingFailed("compile_error", f"the file has {len(found) or 'no'} kernels named {name}")
    return found.pop()
