"""A port's folder. Each candidate is built in one too, so what is timed is what its Makefile makes."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from loopwright.backends.c.patch import apply_rewrites
from loopwright.backends.c.rewrite import Rewrite
from loopwright.backends.c.typed_code import parameters
from loopwright.backends.design import DECLINED, Design
from loopwright.backends.host.host_access import HostAccess, host_accesses
from loopwright.errors import InputError
from loopwright.frontend.source.command_line import for_this_machine
from loopwright.frontend.source.compiler import Compiler
from loopwright.frontend.source.edits import Edit
from loopwright.frontend.source.tokens import Source
from loopwright.ir.binding import Binding
from loopwright.ir.outline import Outline
from loopwright.measure.build import units
from loopwright.measure.build.cmake import cmake_lists, target_name
from loopwright.measure.build.toolchain import FLAGS, HARNESS_FLAGS, HARNESS_SOURCES, runtime_source
from loopwright.measure.check.callers import CHECK_FLAGS, LINK_FLAGS, Comparison
from loopwright.measure.harness import Input
from loopwright.measure.platforms.base import Platform

_BUILT = re.compile(
    r"check(/.*)?|(GNUm|m|M)akefile(/.*)?|(CMakeLists\.txt|README\.md)(/.*)?|[^/]*(\.o|_ported)|lw_.*",
    re.DOTALL,
)
_MAKEFILE = """\
# `make` builds the port. `make check` compares it with the original on random data, and times both.
CC = {cc}
HOST_CFLAGS = {flags}
CPPFLAGS = {includes}
# For the ported code.{exactly}
CFLAGS = $(HOST_CFLAGS) {exact}-fPIC
LDLIBS = -lm
LINK = $(CC)
OBJECTS = {objects}

.SUFFIXES:
.PHONY: all check clean
all: $(OBJECTS){built}

{rules}

{host}
# A check takes its loop from {file}, between the comments that name it.
SHARED = -w -fPIC -fno-semantic-interposition -shared -Wl,-z,norelro
.SECONDARY:
check/%_site.h: {file}
\tsed 's/\\r$$//; s/\\r/\\n/g' $< | sed -n '/\\/\\* $*: begin/,/\\/\\* $*: end/p' > $@
check/%_ported.o: check/%_ported.c check/%_site.h
\t$(CC) $(CFLAGS) -w -c $< -o $@
check/%_ported.so: DEFINES = -DLOOPWRIGHT_CHECK
check/%_ported.so: check/%_ported.o $(OBJECTS:%.o=check/%.o)
\t$(LINK) -shared $^ -Xlinker -znorelro $(LDLIBS) -o $@
check/%_original.so: check/%_original.c
\t$(CC) $(HOST_CFLAGS) $(SHARED) $< -lm -o $@
check/%_exact.so: check/%_original.c
\t$(CC) $(HOST_CFLAGS) {strict} $(SHARED) $< -lm -o $@
check/%_inputs.so: check/%_inputs.c
\t$(CC) {helper} $(SHARED) $< -o $@
check/check: check/check.c check/harness.c check/addresses.h
\t$(CC) -w {harness} $< -ldl -lm -o $@

{callers}check: all check/check {libraries}
{checks}

clean:
\trm -f *.o check/*.o check/*.so check/*_site.h check/*.run check/check{program}
"""
_CALLERS = """\
# Each of these calls a whole function: as it was written, or as rules prepared it.
check/%.run: check/%.c check/caller.c
\t$(CC) $(HOST_CFLAGS) {flags} -iquote $(dir {file}) $(CPPFLAGS) $^ {linking} -o $@

"""


@dataclass(frozen=True, slots=True)
class Region:
    """A nest as it is ported."""

    name: str
    outline: Outline
    rewrite: Rewrite
    design: Design | None  # None where all of the port stands in the function itself
    tolerance: float
    kinds: str  # the harness's letters for what it writes
    setup: str  # the C that makes its inputs
    inputs: tuple[Input, ...] = ()  # generated ones; the first is timed
    binding: Binding | None = None  # of its design


@dataclass(frozen=True, slots=True)
class Host:
    """The user's file, with the compiler, flags and headers that compile it."""

    source: Source
    name: str  # in the folder
    compiler: Compiler
    headers: Mapping[str, bytes]
    flags: tuple[str, ...]  # for the preprocessor
    whole: bool  # not a bare loop
    program: bool  # it has a `main`
    reassociate: bool
    compared: Mapping[str, Comparison] = field(default_factory=dict)  # the functions that rules have changed
    restored: Sequence[tuple[bytes, bytes]] = ()  # of those with no ported nest: their text, and the user's
    old_bodies: Sequence[Edit] = ()  # of the others, for builds that the rules were not proved for


def pausing_functions(host: Host, regions: Sequence[Region], platform: Platform) -> list[HostAccess]:
    """The functions that must fetch their arrays from a device on which other functions leave theirs."""
    bindings = [
        region.binding for region in regions if region.binding and platform.data_prefix and host.whole
    ]
    return host_accesses(bindings, [edit.start for edit in host.old_bodies])


def ported_file(host: Host, regions: Sequence[Region], platform: Platform) -> bytes:
    prefix, quiet = platform.data_prefix or "", any("-Wnested-externs" in r.rewrite.text for r in regions)
    pauses = [
        edit for access in pausing_functions(host, regions, platform) for edit in access.pause(prefix, quiet)
    ]
    text = apply_rewrites(host.source, map(_marked, regions), [*host.old_bodies, *pauses])
    for prepared, own in host.restored:
        text = text.replace(prepared, own, 1)
    return text


def ported_library(region: Region) -> str:
    """The Makefile's target for what the harness loads."""
    return f"check/{region.name}_ported.so"


def folder(host: Host, regions: Sequence[Region], platform: Platform) -> dict[str, bytes]:
    texts = {f"check/{name}": runtime_source(name) for name in ("check.c", *HARNESS_SOURCES)}
    for region in regions:
        texts |= region.design.files if region.design else {}
        texts[f"check/{region.name}_inputs.c"] = region.setup
        texts[f"check/{region.name}_original.c"] = units.nest_unit(region.outline, region.rewrite.site.text)
        texts[f"check/{region.name}_ported.c"] = _watched(region)
    files = {name: text.encode("latin-1") for name, text in texts.items()}
    for at, found in enumerate(host.compared.values(), 1):
        files |= {f"check/rules{at}_before.c": found.before, f"check/rules{at}_after.c": found.after}
        files["check/caller.c"] = runtime_source("caller.c").encode()
    files["Makefile"] = _makefile(host, regions, platform).encode(errors="surrogateescape")
    if part := platform.cmake([region.design for region in regions if region.design]):
        files["CMakeLists.txt"] = _cmake(host, platform, part).encode(errors="surrogateescape")
    for name in (*host.headers, host.name):
        if name in files or _BUILT.fullmatch(name):
            raise InputError(f"a port's folder has a file of its own called {name}; rename yours")
    return {**host.headers, **files, host.name: ported_file(host, regions, platform)}


def _marked(region: Region) -> Rewrite:
    site, text = region.rewrite.site, region.rewrite.text
    inside = site.indent + site.indent_unit
    if text.startswith("{\n") and text.endswith("}"):
        body = text[2:-1].rstrip()
    else:
        body = "\n".join(line and site.indent_unit + line for line in (site.indent + text).split("\n"))
    lines = ["{", f"{inside}/* {region.name}: begin */", body, f"{inside}/* {region.name}: end */"]
    return replace(region.rewrite, text="\n".join([*lines, f"{site.indent}}}"]))


def _watched(region: Region) -> str:
    """The check's C.

    It tells the harness whether the kernel ran, since the original would pass every check.
    """
    lines = ["void loopwright_note(const char *, double);"]
    site = f'\n#include "{region.name}_site.h"'
    if region.design is None:
        return lines[0] + "\n" + units.nest_unit(region.outline, f'loopwright_note("ran", 1);{site}')
    kernel = region.design.kernel
    listed = ", ".join(parameters(kernel)) or "void"
    names = ", ".join([*(symbol.name for symbol in kernel.scalars), *(array.name for array in kernel.arrays)])
    lines += [
        f"int {kernel.name}({listed});",
        f"int lw_watched({listed}) {{",
        f"    int lw_status = {kernel.name}({names});",
        f"    if (lw_status > {DECLINED}) __builtin_exit(3);",
        '    loopwright_note("ran", !lw_status);',
        "    return lw_status;",
        "}",
        f"#define {kernel.name} lw_watched\n",
    ]
    return "\n".join(lines) + units.nest_unit(region.outline, site)


def _words(words: Sequence[str]) -> str:
    """Quotes words so that the shell sees them unchanged once make has read them."""
    text = shlex.join(word.replace("\n", " ") for word in words).replace("$", "$$")
    return re.sub(r"(\\*)#", r"\1\1\\#", text)


def _stem(host: Host) -> str:
    return re.sub(r"\.[^./]*$", "", host.name.rpartition("/")[2])


def _cmake(host: Host, platform: Platform, part: str) -> str:
    flags = for_this_machine(host.compiler.command, host.compiler.code_flags)
    flags += [*(() if host.reassociate else FLAGS["exact"]), *host.flags]
    target = target_name(_stem(host), platform.name)
    return cmake_lists(target, host.name, flags if host.whole else None, host.headers, part)


def _makefile(host: Host, regions: Sequence[Region], platform: Platform) -> str:
    designs = [region.design for region in regions if region.design]
    stem = _stem(host)
    program = f"{stem}_ported" if host.program else None
    rules = f"{stem}.o: {host.name}\n\t$(CC) $(CFLAGS) $(CPPFLAGS) -c -x c $< -o $@\n" if host.whole else ""
    rules += f"{program}: {stem}.o $(OBJECTS)\n\t$(LINK) $^ $(LDLIBS) -o $@\n" if program else ""
    builds = ("inputs", "exact", "original", "ported")
    programs = [
        f"check/rules{at + 1}_{s}.run" for at in range(len(host.compared)) for s in ("before", "after")
    ]
    callers = _CALLERS.format(flags=_words(CHECK_FLAGS), file=host.name, linking=_words(LINK_FLAGS))
    return _MAKEFILE.format(
        cc=_words(host.compiler.command),
        flags=_words(for_this_machine(host.compiler.command, host.compiler.code_flags)),
        includes=_words(host.flags),
        exactly="" if host.reassociate else " Without fused multiplies and adds, it rounds as C says.",
        exact="" if host.reassociate else f"{_words(FLAGS['exact'])} ",
        objects=" ".join(dict.fromkeys(name for design in designs for name in design.objects)),
        built=f" {stem}.o" if host.whole else "",
        rules=platform.rules(designs).strip("\n"),
        host=rules,
        file=host.name,
        strict=_words(FLAGS["exact"]),
        helper=_words(FLAGS["helper"]),
        harness=_words(HARNESS_FLAGS),
        callers=callers if programs else "",
        libraries=" ".join([*(f"check/{r.name}_{build}.so" for r in regions for build in builds), *programs]),
        checks="\n".join([*_comparisons(host), *(line for r in regions for line in _checks(r, platform))]),
        program=f" {program}" if program else "",
    )


def _comparisons(host: Host) -> list[str]:
    lines = []
    for at, (name, found) in enumerate(host.compared.items(), 1):
        before, after = (
            f'"$$(check/rules{at}_{s}.run check {" ".join(found.seeds)})"' for s in ("before", "after")
        )
        said = _words([f"{name}: as prepared by rules, it"])
        lines.append(f"\t@test {before} = {after} || {{ echo {said} differs from the original; exit 1; }}")
        lines.append(f"\t@echo {said} agrees with the original on {len(found.seeds)} calls")
    return lines


def _checks(region: Region, platform: Platform) -> list[str]:
    lines = []
    others = platform.other_settings(region.design) if region.design else {}
    for label, setting in {"": "", **others}.items():
        for at, given in enumerate(region.inputs):
            role = "awkward" if at or label else "timed" if platform.timed else "simulated"
            numbers, sizes = given.command.split(" ", 2)[2], given.sizes
            said = f"{label}, {sizes}" if label else sizes
            words = (region.name, role, f"{region.tolerance:g}", region.kinds, str(given.seed), said, numbers)
            command = f"{setting} $(LAUNCH) check/check".lstrip()
            lines.append(f"\t@{command} {shlex.join(words).replace('$', '$$')}")
    return lines or [f"\t@echo 'no inputs could be made for {region.name}'; exit 1"]
