"""Volatile accesses keep their order, however a vendor's header spells the qualifier."""

import pytest
from support import find

from loopwright.ir import tree

HEADER = """
typedef struct { volatile unsigned r[8][8]; } member_t;
typedef volatile struct { unsigned r[8][8]; } whole_t;
typedef struct { volatile struct { unsigned r[8][8]; }; } anonymous_t;
typedef unsigned row_t[8];
typedef volatile row_t array_t;
typedef volatile unsigned mode_t_ __attribute__((mode(SI)));
typedef volatile unsigned vector_t __attribute__((vector_size(16)));
typedef __typeof__(*(volatile unsigned *)0) typeof_t;
typedef struct { volatile unsigned x : 4; } bits_t;
typedef struct altered altered_t;
struct altered { volatile unsigned x; unsigned y __attribute__((mode(QI))); };
#define ONCE(x) (*(volatile __typeof__(x) *)&(x))
static inline void put(unsigned *p, unsigned v) { *(volatile unsigned *)p = v; }
typedef unsigned plain_vector_t __attribute__((vector_size(16)));
typedef struct { volatile unsigned flag; unsigned r[8][8]; } mixed_t;
"""
VOLATILE = [
    *((f"{name} *p", "p->r[i][j] = 1") for name in ("member_t", "whole_t", "anonymous_t")),
    *((f"{name} p[8][8]", "p[i][j] += 1") for name in ("mode_t_", "vector_t", "typeof_t")),
    *((f"{name} p[8][8], {name} v", "p[i][j] = v") for name in ("member_t", "bits_t", "struct altered")),
    ("array_t *p", "p[i][j] = 1"),
    ("altered_t p[8][8], unsigned q[8][8]", "q[i][j] = p[i][j].x"),
    ("unsigned p[8][8]", "ONCE(p[i][j]) = 1"),
    ("unsigned p[8][8]", "put(&p[i][j], 1)"),
    ("volatile unsigned *q, unsigned p[8][8]", "{ __typeof__(q) r = q; p[i][j] = *r; }"),
]
PLAIN = [
    ("volatile int *q, unsigned p[8][8]", "{ __typeof__(p[0][0]) v = p[i][j]; p[i][j] = v * v; }"),
    ("plain_vector_t p[8][8]", "p[i][j] += 1"),
    ("mixed_t *p", "p->r[i][j] = 1"),
]


@pytest.mark.parametrize(("parameters", "statement"), VOLATILE + PLAIN)
def test_only_volatile_accesses_are_barriers(parameters, statement, tmp_path):
    (tmp_path / "device.h").write_text(HEADER)
    loops = "for (int j = 0; j < 8; j++) for (int i = 0; i < 8; i++)"
    source = f"#include <device.h>\nvoid f({parameters}) {{ {loops} {statement}; }}\n"

    (nest,) = [found.nest for found in find(source, cflags=f"-isystem {tmp_path}") if found.nest]

    assert any(access.barrier for access in tree.accesses(nest.body)) == ((parameters, statement) in VOLATILE)
