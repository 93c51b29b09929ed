"""Calls a library's functions in a process of their own."""

from collections.abc import Mapping, Sequence
from importlib.resources import files
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loopwright.errors import InputError
from loopwright.frontend.source.compiler import Compiler, first_error
from loopwright.libraries.spec.linking import Linkage
from loopwright.libraries.spec.signatures import Parameter, Signature
from loopwright.measure.build.toolchain import read_regular, write_new
from loopwright.sandbox import Conversation, Ended, Limits, Runner

Array = NDArray[Any]
Calls = Mapping[str, Array]  # for each place, a row of its numbers for each call
# Seconds for some hundred small calls. Behind an adapter, a device may first compile its kernels.
_PATIENCE, _ADAPTED = 10.0, 300.0
_ENVIRONMENT = {"OMP_NUM_THREADS": "1"}


class Misbehaved(Exception):
    """A function broke its spec. The message is the rest of a sentence whose subject is that function."""


def dtype(parameter: Parameter) -> np.dtype[np.generic]:
    ctype = parameter.ctype
    return np.dtype(f"{'f' if ctype.kind == 'float' else 'i' if ctype.signed else 'u'}{ctype.size}")


class Oracle:
    def __init__(
        self, linkage: Linkage, signatures: Sequence[Signature], runner: Runner, folder: Path
    ) -> None:
        """Raises NotInstalled."""
        self._runner, self._folder, self._signatures = runner, folder, list(signatures)
        self._processes: dict[bool, Conversation] = {}  # the library's, and one for our own programs
        self._patience, self._numbers = _ADAPTED if linkage.adapter else _PATIENCE, count()
        linkage.build(runner, folder / "library.so")
        calls = "".join(f"    if (number == {at}) {_call(each)};\n" for at, each in enumerate(signatures))
        text = (files("loopwright.libraries") / "runtime" / "oracle.c").read_text()
        self._compile(
            f"{text}void lw_invoke(int number, void *f, void **p) {{\n{calls}}}\n", "oracle", "-ldl"
        )

    def _compile(self, text: str, name: str, *flags: str) -> None:
        write_new(self._folder / f"{name}.c", text.encode())
        arguments = ["-O1", "-ffp-contract=off", "-fwrapv", f"{name}.c", "-o", name, *flags]
        outcome = Compiler.of("cc", "", self._folder).run(self._runner, arguments)
        if outcome.status != "ok":
            raise InputError(f"the compiler cannot build a program for this machine: {first_error(outcome)}")

    def load(self, program: str) -> str:
        """Builds C of our own, and gives the name to call it by."""
        name = f"program{next(self._numbers)}.so"
        self._compile(program, name, "-fPIC", "-shared", "-fno-builtin", "-lm")
        return name

    def call(
        self,
        signature: Signature,
        calls: Calls,
        program: str | None = None,
        shared: tuple[str, str] | None = None,
    ) -> dict[str, Array]:
        """The arrays after the calls. The `shared` pair gets the second's memory. Raises Misbehaved."""
        places, own = signature.places, program is not None
        blocks = [np.ascontiguousarray(calls[each.name], dtype(each)) for each in places]
        write_new(self._folder / "calls", data := b"".join(block.tobytes() for block in blocks))
        pair = [places.index(signature[name]) for name in shared] if shared else [0, 0]
        words = [f"./{program or 'library.so'}", signature.name, self._signatures.index(signature)]
        words += [len(blocks[0]), *pair, len(blocks), *(block.shape[1] * block.itemsize for block in blocks)]
        if own not in self._processes:
            command, limits = [str(self._folder / "oracle")], Limits(0, 64 << 20)
            self._processes[own] = self._runner.start(
                command, cwd=self._folder, limits=limits, env=_ENVIRONMENT
            )
        try:
            answer, _, detail = (
                self._processes[own].ask(" ".join(map(str, words)), self._patience).partition(" ")
            )
        except Ended as ended:
            del self._processes[own]
            raise Misbehaved(_ending(ended)) from None
        if answer != "ok":
            self.close()
            if answer == "overrun" and detail.isdigit() and int(detail) < len(places):
                raise Misbehaved(f"writes beyond the stated size of `{places[int(detail)].name}`")
            raise Misbehaved(f"cannot be loaded: {detail[:200]}" if detail else "is not in the library")
        left, at, found = read_regular(self._folder / "calls", len(data)).ljust(len(data)), 0, {}
        for each, block in zip(places, blocks, strict=True):
            found[each.name] = np.frombuffer(left, block.dtype, block.size, at).reshape(block.shape)
            at += block.nbytes
            if not each.output and found[each.name].tobytes() != block.tobytes():
                raise Misbehaved(f"writes to `{each.name}`, which has no `output` annotation")
        return found

    def close(self) -> None:
        while self._processes:
            self._processes.popitem()[1].close()


def _ending(ended: Ended) -> str:
    outcome = ended.outcome
    said = outcome.stderr.decode(errors="replace").strip().splitlines()[-1:]
    kind = {"timeout": "hangs", "crashed": "crashes"}.get(outcome.status, "ends its process")
    return f"{kind}: it {outcome.describe()}" + "".join(f" ({line[:200]})" for line in said)


def _call(signature: Signature) -> str:
    listed = signature.parameters
    types = ", ".join(each.type if each.passing == "value" else "void *" for each in listed)
    forms = {"value": "*({type} *)p[{at}]", "null": "0"}
    values = ", ".join(
        forms.get(e.passing, "p[{at}]").format(type=e.type, at=at) for at, e in enumerate(listed)
    )
    call = f"(({signature.returns or 'void'} (*)({types or 'void'}))f)({values})"
    return f"*({signature.returns} *)p[{len(listed)}] = {call}" if signature.returns else call
