"""Reading the objects that an assembler makes of a user's text."""

import subprocess
from contextlib import suppress

import pytest

from loopwright.instructions.objects import read_object
from loopwright.instructions.processors import llvm_tool

CODE = """\
.section .rodata
constant: .quad 1
.data
variable: .quad 2
.text
first: movq constant(%rip), %rax
second: movq variable(%rip), %rax
"""


def assemble(text):
    command = [llvm_tool("llvm-mc"), "-triple=x86_64-linux-gnu", "-filetype=obj"]
    return subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout


def test_an_object_gives_its_labels_code_and_which_relocations_are_constant():
    found = read_object(assemble(CODE))
    text, _ = found.labels["first"]
    assert found.labels == {"first": (text, 0), "second": (text, 7)}
    assert found.code == {text: b"\x48\x8b\x05\0\0\0\0" * 2}
    assert found.relocations == {text: {3: True, 10: False}}


def test_a_huge_section_of_zeros_takes_no_memory():
    data = assemble(CODE + '.section .huge,"ax",@nobits\n.skip 1 << 40\n')
    assert max(map(len, read_object(data).code.values())) <= len(data)


@pytest.mark.parametrize("kind", [2, 3, 5, 6, 7, 11, 18, 19, 0x6FFFFFF6, 0x6FFFFFFD, 0x6FFFFFFF, 0x70000003])
def test_a_section_of_any_type_is_read_or_refused(kind):
    data = assemble(CODE + f'.section .odd,"a",@{kind}\n.fill 6, 8, 7\n')
    with suppress(ValueError):  # any other error fails the test
        assert "first" in read_object(data).labels


@pytest.mark.parametrize("length", [0, 20, 200])
def test_a_truncated_object_is_refused(length):
    with pytest.raises(ValueError, match="damaged"):
        read_object(assemble(CODE)[:length])
