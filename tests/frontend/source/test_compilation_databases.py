"""Compilation databases as build tools write them, and as they get damaged."""

import json
import shlex
import subprocess

import pytest

from loopwright.cli.arguments import request_for
from loopwright.cli.packing import pack
from loopwright.errors import InputError
from loopwright.folders import write_folder
from loopwright.frontend.source.compile_commands import compilations
from loopwright.frontend.source.compiler import Compiler
from loopwright.sandbox import Runner
from loopwright.service.access.policy import admit_options
from loopwright.tuning import variants

HEADER = "#pragma once\ntypedef float sample_t;\n"
KERNEL = """\
void kernel(int n, sample_t a[n][n]) {
  for (int j = 0; j < n; j++)
    for (int i = 0; i < n; i++)
      a[i][j] *= SCALE;
}
"""
INCLUDING = f"#include <samples.h>\n{KERNEL}"


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Commands run from its top, and its compiler in `build`."""
    for folder in ("build", "my include", "root/usr/include"):
        (tmp_path / folder).mkdir(parents=True)
    for folder in ("my include", "root/usr/include"):
        (tmp_path / folder / "samples.h").write_text(HEADER)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def write_database(project, *entries):
    usual = {"directory": str(project / "build"), "file": "../k.c"}
    (project / "build/compile_commands.json").write_text(json.dumps([usual | entry for entry in entries]))


def assert_rewritten_and_nothing_written(project):
    before = set(project.rglob("*"))
    request = request_for(project / "k.c", None, None, None, None, project / "build")

    text, _ = variants.apply(request, Runner(), "interchange(j,i)")

    assert text.index(b"for (int i") < text.index(b"for (int j")
    assert set(project.rglob("*")) == before


@pytest.mark.parametrize(
    "command",
    [
        "gcc @outer.rsp -c ../k.c",
        "gcc -Wp,-MMD,.k.o.d,-DSCALE=2 -Wp,-MT,k.o '-Wp,-I,../my include' -c ../k.c",
        "gcc -Xpreprocessor -MD -Xpreprocessor k.d -Xpreprocessor -DSCALE=2 '-I../my include' -c ../k.c",
        "gcc --sysroot ../root -DSCALE=2 -fdump-tree-original -fopt-info=k.txt -aux-info k.aux -c ../k.c",
        "clang --sysroot=../root -DSCALE=2 -MJ k.json --serialize-diagnostics k.dia -c -o k.o -- ../k.c",
        "env CCACHE_DIR=x ccache gcc --include-directory '../my include' --define-macro SCALE=2 -c ../k.c",
    ],
)
def test_flags_mean_what_they_do_to_the_compiler(command, project):
    (project / "k.c").write_text(INCLUDING)
    (project / "build/outer.rsp").write_text("-O2\n@inner.rsp\n")
    (project / "build/inner.rsp").write_text("-I\"../my include\" -DSCALE=(1\\ +'\\ 1')")
    write_database(project, {"command": command})

    assert_rewritten_and_nothing_written(project)


@pytest.mark.parametrize("cc", ["gcc", "clang"])
def test_cmakes_response_files_and_precompiled_headers_are_read(cc, project):
    (project / "k.c").write_text(KERNEL)
    (project / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.16)
        set(CMAKE_C_COMPILER {cc})
        project(k C)
        set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
        set(CMAKE_C_USE_RESPONSE_FILE_FOR_INCLUDES ON)
        add_library(k OBJECT k.c)
        target_compile_options(k PRIVATE -O2 -DSCALE=2)
        target_include_directories(k PRIVATE "my include")
        target_precompile_headers(k PRIVATE "my include/samples.h")
    """)
    subprocess.run("cmake -S . -B build && cmake --build build", shell=True, check=True, capture_output=True)
    assert "@CMakeFiles" in (project / "build/compile_commands.json").read_text()

    assert_rewritten_and_nothing_written(project)
    # A timed build has other flags than the precompiled header was made with.
    (entry,) = [each for each in compilations(project / "build") if each.file.name == "k.c"]
    compiler = Compiler.of(*entry.split(), project)
    compiler = Compiler.of(cc, shlex.join(compiler.preprocessor_flags), project)
    built = compiler.run(Runner(), [*compiler.preprocessor_flags, "-O0", "-fPIC", "-fsyntax-only", "k.c"])
    assert built.status == "ok", built.stderr
    # A server gets the headers, though CMake's own names them by absolute paths.
    request = request_for(project / "k.c", None, None, None, None, project / "build")
    bundle = pack(request, request, Runner())
    write_folder(project / "server", {bundle.name: request.source, **bundle.files})
    (project / "my include/samples.h").unlink()
    flags = shlex.split(admit_options(bundle.options).cflags)
    subprocess.run([cc, *flags, "-fsyntax-only", bundle.name], cwd=project / "server", check=True)


def test_a_precompiled_header_that_is_not_built_yet_is_read_from_its_source(project):
    (project / "k.c").write_text(KERNEL)
    header = "../my include/samples.h"
    write_database(
        project,
        {"file": header, "arguments": ["clang", "-x", "c-header", header, "-o", "all.pch"]},
        {"arguments": ["clang", "-cc1", "-emit-obj", "../k.c"]},
        {"arguments": shlex.split("clang -include-pch all.pch -fpch-instantiate-templates -DSCALE=2 ../k.c")},
    )

    assert_rewritten_and_nothing_written(project)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"command": "gc\0c -c k.c"}, 'entry 1 .* has a NUL or an invalid character in its "command"'),
        ({"command": "cc", "file": "\ud800"}, 'invalid character in its "file"'),
        ({"command": ""}, 'names no compiler in its "command"'),
        ({"arguments": ["ccache"]}, 'names no compiler in its "arguments"'),
        ({}, 'has neither "command" nor "arguments"'),
        ({"command": "cc 'k.c"}, "cannot be split into words: No closing quotation"),
        ({"arguments": "cc k.c"}, "not an array of strings"),
        ({"command": "cc", "directory": None}, 'other than a string in its "directory"'),
        ({"command": "cc @gone.rsp ../k.c"}, "gone.rsp: this response file .* No such file"),
        ({"command": "cc @loop.rsp ../k.c"}, "loop.rsp: this response file includes itself"),
    ],
)
def test_a_malformed_entry_is_refused_with_its_cause(entry, cause, project):
    (project / "k.c").write_text(INCLUDING)
    (project / "build/loop.rsp").write_text("@loop.rsp")
    write_database(project, entry)

    with pytest.raises(InputError, match=cause):
        request_for(project / "k.c", None, None, None, None, project / "build")
