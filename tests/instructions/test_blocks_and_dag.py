"""Where blocks are cut, and which pairs of instructions must keep their order."""

import pytest
from assembly_rig import A53, ATOM, BOTH, RUNNER, read

from loopwright.instructions.compiling import compile_to_assembly
from loopwright.instructions.dependences import dependences, is_legal
from loopwright.instructions.lines import KEEP_MEMORY_ORDER
from loopwright.instructions.processors import X86_64, Processor

SKYLAKE = Processor("skylake-avx512", X86_64)
DATA = ".section .rodata\nfixed: .quad 1\n.data\nchanging: .quad 1\n"


def may_swap(pairs, processor, **options):
    """Those whose last two instructions may trade places."""
    text = "".join(f"l{at}:\n" + pair.replace("; ", "\n") + "\n" for at, pair in enumerate(pairs)) + DATA
    blocks = read(text, processor, **options).blocks
    assert [len(block.lines) for block in blocks] == [pair.count(";") + 1 for pair in pairs]
    found = []
    for pair, block in zip(pairs, blocks, strict=True):
        *earlier, first, second = range(len(block.lines))
        if is_legal([*earlier, second, first], dependences(block.instructions, processor.architecture)):
            found.append(pair)
    return found


def test_aarch64_dependences():
    ordered = [
        *("mov w1, 5; add x2, x1, x1", "add x2, x1, x1; mov w1, 5", "fmov s1, w0; fadd v2.4s, v1.4s, v1.4s"),
        *("cmp x0, x1; cset w2, lt", "cset w2, lt; fcmp d0, d1", "adds x0, x1, x2; tst x3, x4"),
        *("ldr x0, [x1], 8; mov x2, x1", "ld2 {v0.4s, v1.4s}, [x0]; fmov x2, d1"),
        *("str x0, [x1]; ldr x2, [x3]", "str x0, [sp, 8]; ldr x2, [x29, 24]"),
        *("add x0, x0, 1; cbz x5, l0", "stp x0, x1, [x2]; ldrb w3, [x2, 15]"),
        *("ldr x0, [x1]; ldr x2, [x1]", "str x0, [x1, x4]; ldr x2, [x1, 64]"),
        "str x0, [x1, :lo12:changing]; ldr x2, [x1, 64]",
    ]  # fmt: skip
    free = [
        *("cmp x0, x1; add x2, x0, x1", "ldr x0, [x1]; ldr x2, [x3]", "stp x0, x1, [x2]; ldrb w3, [x2, 16]"),
        *("str x0, [sp, 8]; str x1, [sp, 16]", "str x0, [x1]; ldr d0, [x2, :lo12:fixed]"),
        *("fadd d0, d1, d2; fmul d3, d1, d2", "mov x1, xzr; fmov d1, x2"),
    ]

    assert may_swap(ordered + free, A53) == free


def test_x86_dependences():
    ordered = [
        *("movb $1, %ah; movl %eax, %ebx", "mulq %rcx; movq %rdx, %rsi", "movl %edx, %esi; cqto"),
        *("vaddps %ymm0, %ymm0, %ymm1; movd %xmm1, %eax", "kmovw %eax, %k1; vaddps %zmm0, %zmm0, %zmm1{%k1}"),
        *("cmpl %eax, %ebx; setl %cl", "adcl %eax, %ebx; xorl %ecx, %ecx", "addl $1, %eax; shll %cl, %ebx"),
        *("movl %eax, -8(%rsp); movb -5(%rsp), %cl", "movl %eax, (%rdi); movl (%rsi), %ecx"),
        "movl %eax, changing(%rip); movl changing(%rip), %ecx",
        # Acquiring and releasing are plain moves here.
        *("movl (%rdi), %eax; movl 8(%rdi), %ecx", "movl %eax, (%rdi); movl %ecx, 8(%rdi)"),
    ]
    free = [
        *("cmpl %eax, %ebx; leal 1(%rax), %ecx", "movl %eax, -8(%rsp); movb -4(%rsp), %cl"),
        *("movl %eax, (%rdi); movsd fixed(%rip), %xmm0", "addsd %xmm0, %xmm1; mulsd %xmm0, %xmm2"),
    ]

    assert may_swap(ordered + free, SKYLAKE) == free


def test_writers_of_flags_that_nothing_reads_may_pass_each_other():
    (block,) = read("addl $1, %eax\naddl $1, %ebx\ncmpl %ecx, %edx\nsete %sil\n", ATOM).blocks
    before = dependences(block.instructions, X86_64)

    assert is_legal([1, 0, 2, 3], before)
    assert not is_legal([0, 2, 1, 3], before)


def test_memory_order_is_kept_on_request():
    pairs = ["ldr x0, [x1]; ldr x2, [x1, 8]", "str x0, [x1]; str x2, [x1, 8]", "ldr x0, [x1]; add x2, x2, 1"]

    assert may_swap(pairs, A53) == pairs
    assert may_swap(pairs, A53, keep_memory_order=True) == pairs[2:]


@pytest.mark.parametrize(
    ("source", "kept"),
    [
        ("int f(int *p) { return p[0] * p[1]; } /* nothing volatile */", False),
        ('#include "device.h"\nint f(struct device *p) { return p->a * p->b; }', True),
        ("#include <uart.h>\nint f(uart_t *p) { return p->data * p->status; }", True),
        ("#include <uart.h>\nint f(int *p) { return READ(p) * READ(p + 1); }", True),
        ("#include <uart.h>\nint f(int *p) { return peek(p) * peek(p + 1); }", True),
        ("#include <uart.h>\nextern port_t ports[2];\nint f(void) { return ports[0] * ports[1]; }", True),
        ("#include <uart.h>\n#include <pthread.h>\nint f(int *p) { return p[0] * p[1]; }", False),
        ("#include <stdatomic.h>\nint f(atomic_int *p, int *q) { return *q * *p; }", True),
        ('int f(int *p) { int a = p[0]; __asm__("" ::: "memory"); return a * p[1]; }', True),
    ],
)
def test_c_with_volatile_or_atomic_accesses_keeps_its_memory_order(source, kept, tmp_path):
    (tmp_path / "device.h").write_text("struct device { volatile int a, b; };\n")
    (tmp_path / "vendor").mkdir()
    (tmp_path / "vendor/uart.h").write_text("""
        typedef struct uart uart_t;
        struct uart { __volatile__ int data, status; };
        typedef volatile int port_t;
        #define READ(p) (*(volatile int *)(p))
        static inline int peek(int *p) { return *(port_t *)p; }
    """)
    (tmp_path / "f.c").write_text(f"#include <stdio.h>\n#include <stdlib.h>\n{source}\n")

    text = compile_to_assembly(tmp_path / "f.c", A53, RUNNER, None, f"-O2 -isystem {tmp_path}/vendor")

    accesses = [each.access for block in read(text, A53).blocks for each in block.instructions if each.access]
    assert {each.stores for each in accesses} == {kept}  # though the function only loads
    assert (KEEP_MEMORY_ORDER.encode() in text) == kept


BARRIERS = {
    A53: [
        *(
            "bl f",
            "blr x3",
            "ret",
            "svc 0",
            "nop",
            "dmb ish",
            "ldar x0, [x1]",
            "stlr x0, [x1]",
            "ldxr x0, [x1]",
        ),
        *("msr fpcr, x0", "mrs x0, fpsr", "mrs x0, tpidr_el0", "sub sp, sp, 16", "ldp x29, x30, [sp], 16"),
        *("hint 25", "ldr x0, =123456789", ".inst 0x8b010000", "mov x1, 1; mov x2, 2", "here: mov x1, 1"),
        "adrp x0, :tlsdesc:v\nldr x1, [x0, :tlsdesc_lo12:v]\nadd x0, x0, :tlsdesc_lo12:v",
        ".tlsdesccall v\nblr x1",
        *("//APP\nmov x1, 1\nmov x2, 2\n//NO_APP", "#APP\nmov x1, 1\nmov x2, 2\n#NO_APP"),
        *("str x19, [sp, 16]\n.cfi_offset 19, -16", ".rept 2\nmov x1, 1\nmov x2, 2\n.endr"),
        *("/*\nmov x1, 1\nmov x2, 2\n*/", ".if 0\nmov x1, 1\nmov x2, 2\n.endif"),
    ],
    ATOM: [
        *("call f", "ret", "jmp *%rax", "syscall", "cpuid", "rdtsc", "mfence", "pause", "endbr64", "fwait"),
        *("pushq %rax", "popq %rax", "subq $8, %rsp", "leave", "std", "rep movsb", "xchgl %eax, (%rdi)"),
        *(
            "lock addl $1, (%rdi)",
            "lock\naddl $1, (%rdi)",
            "lock; addl $1, (%rdi)",
            ".byte 0xf0\nincl (%rdi)",
        ),
        *("fldl (%rdi)", "fldcw (%rdi)", "fisttpl (%rdi)", "ldmxcsr (%rdi)", "stmxcsr (%rdi)", "vzeroupper"),
        *("paddw %mm0, %mm1", "movq %fs:40, %rax", "btsl %eax, (%rdi)", "movntps %xmm0, (%rdi)"),
        "data16 leaq v@tlsgd(%rip), %rdi\n.value 0x6666\nrex64\ncall __tls_get_addr@PLT",
        *("#APP\nmovl $1, %eax\nmovl $2, %ebx\n#NO_APP", "movq %rsp, %rbp\n.cfi_def_cfa_register 6"),
        ".macro twice\nincl %eax\nincl %ebx\n.endm\ntwice",
    ],
}


@BOTH
def test_barriers_are_in_no_block_and_no_block_spans_one(processor):
    plain = "mov x9, 1" if processor == A53 else "movl $1, %r9d"
    parts = ["", *BARRIERS[processor], ""]
    assembly = read(f".cfi_startproc{(chr(10) + (plain + chr(10)) * 3).join(parts)}.cfi_endproc\n", processor)

    assert {assembly.lines[at] for block in assembly.blocks for at in block.lines} == {plain}
    assert len(assembly.blocks) == len(parts) - 1
    assert all(block.lines[-1] - block.lines[0] < 3 for block in assembly.blocks)


@pytest.mark.parametrize(
    ("processor", "line"),
    [
        *((A53, line) for line in ("b .+8", "b 8", "adr x0, start+4", "#define x1 x2")),
        (ATOM, ".intel_syntax noprefix; lea rax, [rip+5]"),
        (A53, ".reloc 0, R_AARCH64_NONE"),
        *((ATOM, line) for line in ("jmp start+2", "leaq 5(%rip), %rax", ".data; .quad start+2", ".code32")),
    ],
)  # fmt: skip
def test_nothing_moves_in_a_file_that_counts_on_where_instructions_are(processor, line):
    plain = "mov x1, 1\nmov x2, 2" if processor == A53 else "movl $1, %eax\nmovl $2, %ebx"

    assembly = read(f"start:\n{plain}\n{line}\n", processor)

    assert (assembly.blocks, assembly.hazard[0]) == ((), 4)


@pytest.mark.parametrize("flags", ["-fcf-protection", "-masm=intel", "-g"])
def test_what_gcc_writes_is_not_taken_for_a_distance_into_code(flags, tmp_path):
    (tmp_path / "f.c").write_text("double a[2], b; double f(void) { return a[1] * 2.5 + b; }\n")

    assembly = read(compile_to_assembly(tmp_path / "f.c", ATOM, RUNNER, None, f"-O2 {flags}"), ATOM)

    assert assembly.blocks


def test_the_dag_of_a_long_block_has_a_few_edges_for_each_instruction():
    lines = (
        f"ldr x{at % 8}, [x9, {at % 500 * 8}]\nstr x{at % 8}, [x10, {at % 500 * 8}]\n" for at in range(1000)
    )
    (block,) = read("".join(lines), A53).blocks

    assert sum(map(len, dependences(block.instructions, A53.architecture))) < 3 * 2000
