"""Any order that the dependence DAG allows computes what the original does."""

import subprocess
from pathlib import Path
from random import Random

import pytest
from assembly_rig import A53, ATOM, BOTH, RUNNER, printed, read, shuffled
from mutating import chances

from loopwright.instructions import dependences
from loopwright.instructions.compiling import compile_to_assembly
from loopwright.instructions.lines import KEEP_MEMORY_ORDER

MIXED = Path(__file__).with_name("mixed.c")


@BOTH
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("flags", ["-O3 -funroll-loops -fPIC", "-O0 -fstack-protector-all"])
def test_a_compiled_program_prints_the_same_in_random_orders(processor, compiler, flags, tmp_path):
    cc = processor.architecture.gnu("gcc") if compiler == "gcc" else compiler
    text = compile_to_assembly(MIXED, processor, RUNNER, cc, flags).replace(KEEP_MEMORY_ORDER.encode(), b"")
    assembly, expected = read(text, processor), printed(text, processor, tmp_path, driver=compiler)

    for chance in chances(3):
        other = shuffled(assembly, processor, chance)
        assert sum(map(bytes.__ne__, text.split(b"\n"), other.split(b"\n"))) > 50
        assert printed(other, processor, tmp_path, driver=compiler) == expected


# A compiler uses few of the awkward instructions, and rarely side by side. These are drawn at random.
# Capitals stand for registers of each width, N for a small number, and O for an offset into the memory.
SHAPES = {
    A53: """add X, X, X; adds W, W, W; subs X, X, N; adc X, X, X; sbcs W, W, W; ands X, X, X; negs X, X
        cmp X, X; cmn W, N; tst W, W; ccmp X, X, N, ne; csel X, X, X, lt; cset W, cs; cinc X, X, vs
        movk X, N, lsl 16; bfi X, X, N, 9; madd X, X, X, X; umulh X, X, X; udiv W, W, W; mov W, wzr; sxtb X, W
        fmov D, X; fmov W, S; ins V.s[1], W; umov W, V.h[3]; mla V.4s, V.4s, V.4s; bsl V.16b, V.16b, V.16b
        xtn2 V.8h, V.4s; tbl V.16b, {v1.16b, v2.16b}, V.16b; fcmp D, D; fcsel S, S, S, gt; scvtf D, X
        ldr X, [x9, O]; ldrsh W, [x9, O]; ldr Q, [x10, O]; ldp x1, x2, [x9, 16]; ldpsw x3, x0, [x10, 8]
        str X, [x9, O]; strb W, [x9, O]; str Q, [x9, O]; str W, [x10, O]; stp Q, Q, [x9, 16]; str xzr, [x9, O]
        ldr W, [x10], 1; strh W, [x9, 1]!; ldr X, [x9, x11]; strb W, [x10, x11]; add x9, x9, 1; and x11, X, 31
        ld2 {v0.4s, v1.4s}, [x9]; st3 {v1.8b, v2.8b, v3.8b}, [x9]; ld1 {V.b}[5], [x10]; ld1r {V.8h}, [x9]
        str X, [sp, O]; ldr W, [sp, O]; mrs X, nzcv""",
    ATOM: """addq X, X; subl W, W; adcq X, X; sbbl W, W; incl W; decb B; negq X; notl W; xorl W, W; stc; cmc
        cmpq X, X; cmpb B, B; setb B; sete B; setl B; cmovaq X, X; cmovsl W, W; leaq N(X,X,2), X; bswap X
        movb B, B; addb B, B; movw H, H; movzbl B, W; movsbq %al, X; cltq; cqto; cwtl; xchgq X, X
        mulq X & cmpl W, W; imulb B & cmpq X, X; imull W, W & subq X, X; shlq %cl, X & cmpl W, W; shll $0, W
        rcrq $1, X; roll $1, W; sarq $1, X; shrdq $1, X, X; btq $N, X & setc B & cmpl W, W; sahf
        movq X, V; movd V, W; paddw V, V; pshufd $N, V, V; movss V, V; pinsrw $2, W, V; ucomisd V, V
        cvtsi2sdq X, V; pmovmskb V, W; movhlps V, V; movhps O(%r9), V; movups O(%r10), V; movups V, O(%r9)
        movq O(%r9), X; movzwl O(%r9), W; movl W, O(%r9); movb %al, O(%r9); addq X, O(%r9); movq X, O(%r10)
        xorl O(%r10), W; movq (%r9,%r11), X; movw H, O(%r9,%r11); movq O(%r9,%r11,2), X; leaq 1(%r9), %r9
        movzbl %cl, %r11d; movq X, -O(%rsp); movl -O(%rsp), W; pushq X & popq X""",
}
NAMES = {
    A53: {kind: [f"{kind.lower()}{at}" for at in range(4)] for kind in "XWVQDS"},
    ATOM: {
        "X": ["%rax", "%rcx", "%rdx", "%rsi"],
        "W": ["%eax", "%ecx", "%edx", "%esi"],
        "H": ["%ax", "%cx", "%dx", "%si"],
        "B": ["%al", "%ah", "%cl", "%ch", "%dl", "%dh"],
        "V": [f"%xmm{at}" for at in range(4)],
    },
}
# Each function takes its registers, flags and stack from memory, and puts them back. Two pointers overlap.
FRAMES = {
    A53: (
        """sub sp, sp, 64; mov x8, x0; add x9, x0, 256; add x10, x0, 260; mov x11, 8; ldp x0, x1, [x8]
        ldp x2, x3, [x8, 16]; ldp q0, q1, [x8, 32]; ldp q2, q3, [x8, 64]; stp q0, q1, [sp]
        stp q2, q3, [sp, 32]; cmp x0, x1""",
        """stp x0, x1, [x8]; stp x2, x3, [x8, 16]; stp q0, q1, [x8, 32]; stp q2, q3, [x8, 64]; mrs x0, nzcv
        str x0, [x8, 96]; ldp q0, q1, [sp]; stp q0, q1, [x8, 128]; add sp, sp, 64; ret""",
    ),
    ATOM: (
        """leaq 256(%rdi), %r9; leaq 260(%rdi), %r10; movl $8, %r11d; movq (%rdi), %rax; movq 8(%rdi), %rcx
        movq 16(%rdi), %rdx; movq 24(%rdi), %rsi; movups 32(%rdi), %xmm0; movups 48(%rdi), %xmm1
        movups 64(%rdi), %xmm2; movups 80(%rdi), %xmm3; subq $8, %rsp; movups %xmm0, -8(%rsp)
        movups %xmm1, -24(%rsp); movups %xmm2, -40(%rsp); cmpq %rax, %rcx""",
        """movq %rax, (%rdi); movq %rcx, 8(%rdi); movq %rdx, 16(%rdi); movq %rsi, 24(%rdi)
        movups %xmm0, 32(%rdi); movups %xmm1, 48(%rdi); movups %xmm2, 64(%rdi); movups %xmm3, 80(%rdi)
        setc 96(%rdi); setz 97(%rdi); sets 98(%rdi); seto 99(%rdi); movups -24(%rsp), %xmm0
        movups %xmm0, 128(%rdi); addq $8, %rsp; ret""",
    ),
}
CALLER = """
#include <stdio.h>
extern void (*const functions[])(unsigned long *);
int main(void) {
    for (unsigned long at = 0, state = 1; functions[at / 3]; at++) {
        unsigned long memory[256], sum = 0;
        for (int i = 0; i < 256; i++)
            state = state * 6364136223846793005u + 1, memory[i] = state ^ state >> 29;
        functions[at / 3](memory);
        for (int i = 0; i < 256; i++) sum = sum * 1000003 + (memory[i] ^ memory[i] >> 32);
        printf("f%lu %lx\\n", at / 3, sum);
    }
}
"""


def drawn(processor, chance, functions=250):
    shapes = [each.strip() for each in SHAPES[processor].replace("\n", ";").split(";")]
    names = NAMES[processor] | {"N": [*map(str, range(1, 15))], "O": [*map(str, range(1, 30))]}
    # As one line each, they are barriers.
    entry, leaving = ("; ".join(each.split("\n")) for each in FRAMES[processor])
    lines = [".text"]
    for number in range(functions):
        body = "&".join(chance.choices(shapes, k=chance.choice((4, 8, 16, 100))))
        body = "".join(chance.choice(names[letter]) if letter in names else letter for letter in body)
        lines += [f"f{number}:", entry, ".p2align 0", "nop", *body.split("&"), leaving]
    table = ", ".join(f"f{number}" for number in range(functions))
    return "\n".join([*lines, ".data", ".globl functions", f"functions: .quad {table}, 0", ""]).encode()


def caller(processor, folder):
    (folder / "caller.c").write_text(CALLER)
    subprocess.run([processor.architecture.gnu("gcc"), "-c", "caller.c"], cwd=folder, check=True)
    return "caller.o"


@BOTH
def test_random_instructions_leave_the_same_registers_flags_and_memory(processor, tmp_path):
    main = caller(processor, tmp_path)
    for chance in chances(2):
        text = drawn(processor, chance)
        assembly, expected = read(text, processor), printed(text, processor, tmp_path, main)
        for _ in range(3):
            other = shuffled(assembly, processor, chance)
            assert sum(map(bytes.__ne__, text.split(b"\n"), other.split(b"\n"))) > 2000
            assert printed(other, processor, tmp_path, main).split(b"\n") == expected.split(b"\n")


@BOTH
def test_the_comparison_notices_each_kind_of_dependence_going_missing(processor, tmp_path, monkeypatch):
    main, text = caller(processor, tmp_path), drawn(processor, Random(0), 80)
    assembly, expected = read(text, processor), printed(text, processor, tmp_path, main)

    for kind in ("_flags", "_memory"):
        with monkeypatch.context() as patch:
            patch.setattr(dependences, kind, lambda *_: ())
            assert printed(shuffled(assembly, processor, Random(0)), processor, tmp_path, main) != expected
