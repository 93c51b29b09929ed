"""Reads a spec: a library, and the annotated signatures of its functions."""

import os
import re
import tomllib
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections import defaultdict
from dataclasses import dataclass
from itertools import chain
from math import prod
from pathlib import Path
from typing import Any

from loopwright.errors import InputError
from loopwright.frontend.c.function import Function
from loopwright.frontend.c.program import Program
from loopwright.frontend.c.size_expressions import size_expression
from loopwright.frontend.source.compiler import Compiler
from loopwright.ir.refusal import Refusal
from loopwright.ir.typed_code import NUMBERS
from loopwright.ir.types import CType
from loopwright.libraries.spec.catalogue import SHIPPED
from loopwright.libraries.spec.linking import NAME, Linkage
from loopwright.libraries.spec.signatures import Parameter, Signature
from loopwright.sandbox import Runner

_KEYS = {"name", "library", "header", "adapter", "flags", "function"}
_ARGUMENTS = {
    "size": (2, 2),
    "output": (1, 1),
    "enum": (2, 17),
    "pack": (2, 2),
    "indices": (1, 1),
    "fixed": (2, 2),
}
_MOST_CASES, _MOST_PARAMETERS = 64, 32
_CALL = re.compile(r"\s*(\w+)\s*\((.*)\)\s*", re.DOTALL)
_COMMA = re.compile(r"'(?:\\.|[^'])*'|[(),]")


@dataclass(frozen=True, slots=True)
class Spec:
    name: str
    linkage: Linkage
    functions: tuple[Signature, ...]


def read_spec(path: Path, runner: Runner) -> Spec:
    """Raises InputError, which names the line at fault."""
    try:
        data = path.read_bytes()
        text = data.decode("utf-16" if data[:2] in (BOM_UTF16_LE, BOM_UTF16_BE) else "utf-8-sig")
        text = re.sub(r"\r\n?", "\n", text)
        table = tomllib.loads(text)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", str(path)) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError("it is not TOML, which is UTF-8", str(path), line) from None
    except tomllib.TOMLDecodeError as error:
        found = re.search(r"at line (\d+)", str(error))
        line = int(found[1]) if found else text.rstrip().count("\n") + 1
        raise InputError(f"it is not TOML: {error}", str(path), line) from None
    except (RecursionError, ValueError):
        raise InputError("it has a number that is too long, or is nested too deep", str(path), 1) from None
    return _Reader(path, text, runner).spec(table)


class _Reader:
    def __init__(self, path: Path, text: str, runner: Runner) -> None:
        self._path, self._lines, self._runner = path, text.split("\n"), runner
        self._declared: set[str] = set()  # by the header
        self._start = 0  # the first line of the table that is being read

    def _error(self, cause: str, near: str = "") -> InputError:
        """An error at the line that holds `near`. It is searched for, as `tomllib` keeps no positions."""
        wanted, later = near.strip().partition("\n")[0], list(enumerate(self._lines))[self._start :]
        lines = [(at, text) for at, text in later if text.strip()[:1] != "#"]
        keyed = (
            at for at, text in lines if wanted.isidentifier() and re.match(rf"\W*{re.escape(wanted)}\b", text)
        )
        line = next(chain(keyed, (at for at, text in lines if wanted in text)), self._start)
        return InputError(cause, str(self._path), line + 1)

    def _known(self, table: dict[str, Any], keys: set[str]) -> None:
        for key in (key for key in table if key not in keys):
            raise self._error(f"unknown key '{key}'; choose from {', '.join(sorted(keys))}", key)

    def _text(self, table: dict[str, Any], key: str, needed: bool = False) -> str | None:
        value = table.get(key)
        if (needed or key in table) and not (isinstance(value, str) and value.strip() and "\0" not in value):
            raise self._error(f"`{key}` must be given, as a string", key if key in table else "")
        if value and key != "signature" and (not value.isprintable() or not set(value).isdisjoint('<>"')):
            raise self._error(
                f"`{key}` is a plain name or path, with no quotes, brackets or line breaks", key
            )
        return value

    def _texts(self, table: dict[str, Any], key: str) -> list[str]:
        value = table.get(key, [])
        if not (isinstance(value, list) and all(isinstance(each, str) for each in value)):
            raise self._error(f"`{key}` must be a list of strings", key)
        return value

    def _flags(self, given: list[str], folder: Path) -> tuple[str, ...]:
        """Makes each flag one word, and resolves folders that are relative to the spec."""
        if not all(each.strip() and each.isprintable() for each in given):
            raise self._error("a flag is empty, or has a character that cannot be printed", "flags")
        flags, words = [], iter(given)
        for word in words:
            flag = word + next(words, "") if word in ("-I", "-L", "-D", "-l") else word
            own = flag.startswith(("-I", "-L"))
            flags.append(flag[:2] + os.path.normpath(folder / flag[2:].strip()) if own else flag)
        return tuple(flags)

    def spec(self, table: dict[str, Any]) -> Spec:
        self._known(table, _KEYS)
        name, folder = self._text(table, "name", needed=True) or "", self._path.parent.resolve()
        if not NAME.fullmatch(name):
            raise self._error("a name has up to 64 letters, digits, `-` and `_`", "name")
        header, adapter = self._text(table, "header"), self._text(table, "adapter")
        library = self._text(table, "library", needed=not adapter)
        if library and ("/" in library or _is_file(folder / library)):
            if not _is_file(folder / library):
                raise self._error(f"there is no file {folder / library}", "library")
            library = str((folder / library).resolve())
        if adapter and (header or not _is_file(folder / adapter)):
            raise self._error("an adapter is a header beside the spec, in the place of `header`", "adapter")
        local = bool(adapter or (header and _is_file(folder / header)))
        home = "" if folder == SHIPPED.resolve() else str(folder)
        flags = self._flags(self._texts(table, "flags"), folder)
        linkage = Linkage(library, adapter or header, home if local else None, flags, bool(adapter))
        try:
            unit = self._program(linkage, "").unit
            self._declared = {*unit.declaring, *unit.macros.history}
        except InputError as error:
            key = "adapter" if adapter else "header" if header else "flags"
            raise self._error(f"its header cannot be read: {error.cause}", key) from None
        listed = table.get("function")
        if not (listed and isinstance(listed, list) and all(isinstance(each, dict) for each in listed)):
            raise self._error("a spec needs at least one [[function]]", "function")
        starts = [at for at, line in enumerate(self._lines) if re.match(r"\s*\[\[\s*function", line)]
        functions: dict[str, Signature] = {}
        for at, entry in enumerate(listed):
            self._start = starts[at] if at < len(starts) else 0
            signature = self._function(entry, linkage)
            if functions.setdefault(signature.name, signature) is not signature:
                raise self._error(f"{signature.name} is given twice", signature.name)
        return Spec(name, linkage, tuple(functions.values()))

    def _program(self, linkage: Linkage, text: str) -> Program:
        source = f"#include <stddef.h>\n#include <stdint.h>\n{linkage.include}\n{text}\n"
        compiler = Compiler.of("cc", "", Path.cwd(), linkage.compile_flags)
        return Program(source.encode(), "spec.c", Path.cwd(), compiler, self._runner)

    def _function(self, entry: dict[str, Any], linkage: Linkage) -> Signature:
        self._known(entry, {"signature", "annotations"})
        text = (self._text(entry, "signature", needed=True) or "").strip().removesuffix(";")
        notes = [(note, *self._annotation(note)) for note in self._texts(entry, "annotations")]
        constants = list(
            dict.fromkeys(a for _, kind, args in notes if kind in ("enum", "fixed") for a in args[1:])
        )
        named = re.search(r"([A-Za-z_]\w*)\s*\(", text, re.ASCII)
        try:
            if not named or re.search(r"[{};#]", text):
                raise ValueError("write it as a prototype")
            words = [word for word in constants if word in self._declared and word != "NULL"]
            listed = "".join(f"enum {{ lw_{word} = {word} }};\n" for word in words)
            program = self._program(
                linkage, f"{listed}{text[: named.start()]}lw_own({text[named.end() :]} {{}}"
            )
            function = Function(program.scope, program.functions("lw_own")[0])
            variables = function.tree.parameters
        except (InputError, Refusal, ValueError, LookupError, AttributeError) as error:
            cause = getattr(error, "cause", error)
            raise self._error(
                f"the signature cannot be read ({cause}); does `header` declare its types?", text
            ) from None
        if variables is None or len(variables) > _MOST_PARAMETERS:
            raise self._error(f"each parameter needs a name, and there may be {_MOST_PARAMETERS}", text)
        types = {variable.name: variable.type for variable in variables}
        said: dict[str, dict[str, tuple[str, list[str]]]] = defaultdict(dict)
        for note, kind, (subject, *rest) in notes:
            if subject not in types:
                raise self._error(f"`{subject}` is no parameter; there are {', '.join(types)}", note)
            if kind in said[subject]:
                raise self._error(f"`{subject}` has two `{kind}` annotations", note)
            said[subject][kind] = note, rest
        parameters = tuple(
            self._parameter(name, ctype, said[name], program, text) for name, ctype in types.items()
        )
        returns = (
            None if function.returns.kind == "void" else self._plain(function.returns, "its result", text)
        )
        return self._checked(Signature(named[1], returns, parameters), said, text)

    def _annotation(self, note: str) -> tuple[str, list[str]]:
        found = _CALL.fullmatch(note)
        if not found or found[1] not in _ARGUMENTS:
            raise self._error(f"'{note}' is no annotation; choose from {', '.join(_ARGUMENTS)}", note)
        inside, depth, cuts = found[2], 0, [-1]
        for mark in _COMMA.finditer(inside):
            depth += (mark[0] == "(") - (mark[0] == ")")
            if mark[0] == "," and not depth:
                cuts.append(mark.start())
        arguments = [inside[a + 1 : b].strip() for a, b in zip(cuts, [*cuts[1:], len(inside)], strict=True)]
        least, most = _ARGUMENTS[found[1]]
        if not (least <= len(arguments) <= most and all(arguments)):
            wanted = least if least == most else f"{least} to {most}"
            raise self._error(f"`{found[1]}` takes {wanted} argument{'s' if most > 1 else ''}", note)
        return found[1], arguments

    def _plain(self, ctype: CType, what: str, near: str, listed: bool = False) -> str:
        if ctype.kind == "opaque" and listed:  # an enum
            return "int"
        if ctype not in NUMBERS:
            raise self._error(f"{what} is not an integer, `float` or `double`, or a pointer to such", near)
        return "char" if ctype.name == "char" else NUMBERS[ctype].name or ""

    def _parameter(
        self, name: str, ctype: CType, said: dict[str, tuple[str, list[str]]], program: Program, text: str
    ) -> Parameter:
        pointer = ctype.kind in ("pointer", "array")
        note, listed = said.get("enum") or said.get("fixed") or ("", [])
        if pointer and listed == ["NULL"]:
            return Parameter(name, "char", "null")
        held = ctype.element if pointer else ctype
        members = {each.innermost for each in held.fields.values()}
        own = members.pop() if len(members) == 1 and "pack" in said else held
        plain = self._plain(own, f"`{name}`", text, bool(listed))
        for kind in said.keys() & ({"size", "output", "pack", "indices"} if listed or not pointer else set()):
            raise self._error(f"`{kind}` is for a pointer to data, and `{name}` is none", said[kind][0])
        if "output" in said and (held.const or "indices" in said):
            raise self._error(f"`{name}` is const or holds indices, so it is no output", said["output"][0])
        if "indices" in said and own.kind != "int":
            raise self._error(f"`{name}` does not point at integers", said["indices"][0])
        pack = said["pack"][1][0] if "pack" in said else "1"
        if pack not in map(str, range(1, 17)):
            raise self._error("an entry packs 1 to 16 numbers", said["pack"][0])
        size = said["size"][1][0] if "size" in said else "1" if said.keys() & {"output", "pack"} else None
        if "indices" in said and size is None:
            raise self._error(f"`{name}` needs a `size`", said["indices"][0])
        choices = {each: self._constant(each, program, note) for each in listed}
        flags = pointer and held.const, size, int(pack), "output" in said, "indices" in said
        found = Parameter(
            name, plain, "array" if size else "reference" if pointer else "value", *flags, choices
        )
        for each in (each for each, value in choices.items() if not found.takes(value)):
            raise self._error(f"`{name}` is {plain}, which cannot hold {each}", note)
        return found

    def _constant(self, text: str, program: Program, note: str) -> float:
        try:
            if text.isidentifier():
                found = program.scope.find(f"lw_{text}")
                value = found.value if found else None
            elif re.fullmatch(r"'[ -~]'", text):
                return ord(text[1])
            elif re.fullmatch(r"-?(\d+\.\d*|\.\d+)(e-?\d+)?", text):
                return float(text)
            else:
                value = size_expression(text.removeprefix("-")).literal
        except (ValueError, Refusal):
            value = None
        if value is None:
            raise self._error(f"`{text}` is no number, character or constant of the header", note)
        return -value if text[0] == "-" else value

    def _checked(
        self, signature: Signature, said: dict[str, dict[str, tuple[str, list[str]]]], text: str
    ) -> Signature:
        for each in (each for each in signature.arrays if "size" in said[each.name]):
            try:
                signature.check_size(each)
            except ValueError as error:
                raise self._error(
                    f"the size of `{each.name}` is wrong: {error}", said[each.name]["size"][0]
                ) from None
        if not any(each.output for each in signature.places):
            raise self._error("it returns nothing, so it needs an `output` annotation", text)
        cases = prod(len(each.choices) or 1 for each in signature.parameters)
        if cases > _MOST_CASES:
            raise self._error(
                f"its enums make {cases} cases, of {_MOST_CASES} at most; hold some `fixed`", text
            )
        return signature


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # the name is too long
        return False
