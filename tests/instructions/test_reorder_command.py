"""`loopwright reorder`, on good input and bad."""

import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from assembly_rig import A53, ATOM, BOTH, RUNNER, printed, read, shuffled
from forked import run_command
from mutating import chances, mutated

from loopwright.errors import InputError
from loopwright.instructions import processors
from loopwright.instructions.assembling import check
from loopwright.instructions.compiling import compile_to_assembly
from loopwright.instructions.processors import find_processor, llvm_tool
from loopwright.instructions.reordering import reorder

MIXED = Path(__file__).with_name("mixed.c")
# Each load is used at once, so an in-order core waits twice.
STALLING = b"f:\n\tldr x1, [x0]\n\tmul x1, x1, x1\n\tldr x2, [x0, 8]\n\tmul x2, x2, x2\n\tret\n"


@pytest.fixture
def loopwright(tmp_path):
    def run(*arguments, status=0):
        done = run_command("reorder", *arguments, cwd=tmp_path)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    (tmp_path / "in.s").write_bytes(STALLING)
    return run


@pytest.mark.parametrize(
    ("cpu", "model"), [("cortex-a53",) * 2, ("cortex-a55",) * 2, ("atom",) * 2, ("core2", "general")]
)
def test_a_reordered_c_program_prints_the_same(cpu, model, loopwright, tmp_path):
    processor = find_processor(cpu, RUNNER)

    answer = json.loads(loopwright(MIXED, "--cpu", cpu, "-o", "out.s", "--json").stdout)

    original, result = (
        compile_to_assembly(MIXED, processor, RUNNER, None, "-O3"),
        (tmp_path / "out.s").read_bytes(),
    )
    assert (answer["cpu"], answer["model"], answer["in_order"]) == (cpu, model, cpu != "core2")
    assert answer["cycles_after"] < answer["cycles_before"]
    assert all(each["cycles_after"] < each["cycles_before"] for each in answer["changes"])
    assert result != original
    assert sorted(result.split(b"\n")) == sorted(original.split(b"\n"))
    assert printed(result, processor, tmp_path) == printed(original, processor, tmp_path)


def test_the_cycles_are_those_that_llvm_mca_gives_for_the_files(loopwright, tmp_path):
    def cycles(name):
        command = [llvm_tool("llvm-mca"), "-mtriple=aarch64", "-mcpu=cortex-a53", "-iterations=1"]
        text = (tmp_path / name).read_bytes().replace(b"\tret\n", b"")
        return int(re.search(rb"Total Cycles: +(\d+)", subprocess.check_output(command, input=text))[1])

    said = loopwright("in.s", "--cpu", "cortex-a53", "-o", "out.s").stdout

    assert cycles("out.s") < cycles("in.s")
    assert f"1 of 1 blocks reordered for cortex-a53: {cycles('in.s')} -> {cycles('out.s')} cycles" in said


def test_a_block_that_cannot_be_bettered_keeps_its_order():
    once = reorder(STALLING, "cortex-a53", RUNNER)
    twice = reorder(once.text, "cortex-a53", RUNNER)

    assert (twice.text, twice.changes, twice.cycles_after) == (once.text, (), once.cycles_after)


def test_what_is_not_understood_stays_byte_for_byte():
    head = b'\t.data\r\n\t.ascii "\xff; ldr x1, [x0] // \\""\r\n\t.text\n\t.inst 0xd503201f  \n\tnop\n\x0c\n'
    body = STALLING.replace(b"x1, x1\n", b"x1, x1 // caf\xe9\n\n\t// alone\n").replace(b"\n", b"\r\n")
    text = head + body + b"// no line feed"

    result = reorder(text, "cortex-a53", RUNNER).text

    moved = [pair for pair in zip(text.split(b"\n"), result.split(b"\n"), strict=True) if len({*pair}) > 1]
    assert {old.split()[0] for old, _ in moved} == {b"ldr", b"mul"}
    assert sorted(old for old, _ in moved) == sorted(new for _, new in moved)


def test_an_instruction_that_the_cpus_model_lacks_stays_and_is_mentioned():
    result = reorder(b"movl (%rdi), %eax\nvaddps %ymm0, %ymm1, %ymm2\nmovl $1, %ecx\n", "atom", RUNNER)

    assert (result.blocks, result.instructions) == (2, 2)
    assert "lacks 1 of the instructions" in result.notes[0]


@pytest.mark.parametrize(
    ("text", "note"),
    [
        (b"", "no instruction"),
        (STALLING.replace(b"\n", b"\r"), "carriage returns"),
        (STALLING + b"b f+4\n", "line 7: nothing was moved"),
    ],
)
def test_a_file_without_blocks_comes_back_with_the_reason(text, note):
    result = reorder(text, "cortex-a53", RUNNER)

    assert result.text == text
    assert note in result.notes[0]


def test_no_instruction_leaves_its_line_of_the_source_and_the_cost_is_mentioned():
    text = b'.file 1 "f.c"\n' + STALLING.replace(b"\tldr x2", b"\t.loc 1 7\n\tldr x2")

    result = reorder(text, "cortex-a53", RUNNER)

    assert (result.text, result.blocks) == (text, 2)
    assert "without -g" in result.notes[0]


def test_keeping_the_memory_order_is_an_option(loopwright, tmp_path):
    (tmp_path / "in.s").write_text("ldr x1, [x0]\nldr x2, [x0, 8]\nmul x2, x2, x2\nmul x2, x2, x2\n")
    command = ("in.s", "--cpu", "cortex-a53", "--json")

    assert json.loads(loopwright(*command).stdout)["blocks_changed"] == 1
    assert json.loads(loopwright(*command, "--keep-memory-order").stdout)["blocks_changed"] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("in.s", "--cpu", "cortex-a5"), r"CPU 'cortex-a5'.*\n +AArch64: .*cortex-a53.*\n +x86-64: .*atom"),
        (("in.s", "--cpu", "atom"), r"in\.s:2: this is AArch64 assembly, and atom is x86-64"),
        (("bad.s", "--cpu", "cortex-a53"), r"bad\.s:3: it does not assemble for cortex-a53: .*'mull x1"),
        (("bad.c", "--cpu", "cortex-a53"), r"bad\.c:2: .*missing"),
        (("good.c", "--cpu", "atom", "-o", "good.c"), r"would replace its own source"),
        (("none.s",), r"none\.s: cannot be read"),
        (("in.s", "--cpu", "cortex-a53", "--model", "in.s"), r"in\.s: it is not a scheduling model"),
        (("in.s", "-o", "none/out.s"), r"its folder does not exist"),
    ],
)  # fmt: skip
def test_bad_input_is_refused_and_nothing_is_written(arguments, message, loopwright, tmp_path):
    (tmp_path / "bad.s").write_bytes(STALLING.replace(b"mul x1", b"mull x1"))
    (tmp_path / "bad.c").write_text("int f(void) {\n return missing; }\n")
    (tmp_path / "good.c").write_text("int f(void) { return 1; }\n")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    refusal = loopwright("-o", "out.s", *arguments, status=2).stderr

    assert re.search(message, refusal), refusal
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_reordering_imports_no_library_of_training():
    program = (
        "import sys; from loopwright.instructions.reordering import reorder;"
        "from loopwright.sandbox import Runner;"
        f"result = reorder({STALLING!r}, 'cortex-a53', Runner());"
        "print(result.blocks_changed, {'torch', 'sklearn'} & {*sys.modules})"
    )

    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1 set()\n"


SPARE = [
    *(b"\n", b"\n", b"\r\n", b"\r", b";", b":", b",", b'"', b"\\", b"#", b"//", b"/*", b"*/", b"\0", b"\xff"),
    *(b"\n#APP\n", b"\n.rept 2\n", b"\n.endr\n", b"\n.macro m\n", b"\n.data\n", b"\n.end\n", b"\n1:\n", b"."),
    *(b"\n.byte 1\n", b"\n.subsection 1\n", b"\nlock\n", b"\nloopwright.line.3.start:\n", b"9" * 30, b"("),
]


@BOTH
def test_damaged_assembly_is_refused_or_still_assembles_in_any_order(processor):
    x86 = b"f:\n\tmovl (%rdi), %eax # a\n\timull %eax, %eax\n\tleaq f(%rip), %rcx\n\taddl $2, %edx\n\tjne f\n"
    sample = {A53: STALLING, ATOM: x86}[processor]
    words = re.findall(rb"\w+|\W", sample + sample.replace(b"f", b"g"))
    outcomes = set()
    for chance in chances(30):
        text = b"".join(mutated(words, chance, SPARE))
        try:
            assembly = read(text, processor)
        except InputError:
            outcomes.add("refused")
            continue
        other = shuffled(assembly, processor, chance)
        outcomes.add("same" if other == text else "moved")
        assert sorted(other.replace(b"\r", b"").split(b"\n")) == sorted(text.replace(b"\r", b"").split(b"\n"))
        check(other.decode("latin-1"), processor, RUNNER, "fuzzed.s")

    assert {"refused", "moved"} <= outcomes


@pytest.mark.parametrize("likened", [True, False])
def test_a_cpu_that_is_newer_than_llvm_is_taken_for_one_that_it_knows(monkeypatch, likened):
    own = next(each.name for each in (A53, ATOM) if each.architecture.native)
    run = processors.run_tool

    def on_a_new_cpu(runner, argv, folder):
        named = own if likened else "future"
        outcome = run(runner, [word.replace("=native", f"={named}") for word in argv], folder)
        return replace(outcome, stdout=re.sub(rb"Host CPU: .*", b"Host CPU: (unknown)", outcome.stdout))

    monkeypatch.setattr(processors, "run_tool", on_a_new_cpu)
    found = find_processor("native", RUNNER)
    assert (found.name, found.architecture.native) == (own if likened else "generic", True)
    assembly = compile_to_assembly(MIXED, found, RUNNER, None, "-O2")
    assert reorder(assembly, "native", RUNNER).blocks
