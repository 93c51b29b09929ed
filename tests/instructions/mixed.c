/* Many kinds of instruction in long blocks. Each result goes into what is printed. */
#include <fenv.h>
#include <math.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#define APART __attribute__((noinline))
#define N 67

__thread uint64_t own = 3, other_own = 5;
uint64_t state = 1, table[N];
float x[N], y[N];
double u[N][4];
uint8_t bytes[N];

static uint64_t next(void) { return (state = state * 6364136223846793005u + 1442695040888963407u) >> 7; }

APART uint64_t overlapping(uint64_t *a, uint64_t *b, unsigned char *c) {
    a[0] += b[1] * 3; c[9] ^= (unsigned char)a[2]; b[0] -= a[1] >> 3; a[2] = b[1] ^ c[17];
    c[3] += c[8]; b[2] *= a[0] | 1;
    return a[1] + b[0] + a[3];
}

APART uint64_t carries(uint64_t a, uint64_t b, uint64_t c, unsigned shift) {
    unsigned __int128 wide = (unsigned __int128)a * b + c, more = (wide << (shift & 63)) - a;
    uint64_t least = a < b ? a : b, sum;
    int overflowed = __builtin_add_overflow(a << 9, c << 8, &sum);
    return (uint64_t)(more >> 64) + (uint64_t)more / (least | 1) + c % (b | 1) + overflowed + (sum > c && a != b);
}

APART uint64_t on_the_stack(uint64_t seed, int at) {
    union { uint64_t words[6]; uint16_t halves[24]; uint8_t small[48]; } local;
    for (int i = 0; i < 6; i++) local.words[i] = seed * (2 * i + 3);
    local.small[at % 48] = 7; local.halves[at % 24] += local.small[5]; local.words[1] ^= local.halves[at % 7];
    return local.words[at % 6] + local.halves[5] + local.words[1];
}

APART double growing(int count, ...) {
    double copy[count], sum = 0;
    va_list list;
    va_start(list, count);
    for (int i = 0; i < count; i++) copy[i] = va_arg(list, double);
    va_end(list);
    for (int i = 0; i < count; i++) sum = sum * 0.5 + copy[count - 1 - i];
    return sum;
}

APART void loops(int n, float *a, float *b) {
    for (int i = 0; i < n; i++) a[i] = a[i] * 0.75f + b[i] * b[i] - (float)bytes[i];
    for (int i = 1; i < n; i++) {
        u[i][0] = u[i - 1][1] * 0.5 + a[i]; u[i][1] = u[i - 1][0] / 3 - b[i];
        u[i][2] = fabs(u[i][0]) > 9 ? u[i][1] : sqrt(fabs(u[i][0])); bytes[i] = (uint8_t)(bytes[i] * 3 + i) >> 1;
    }
}

APART uint64_t choose(int which, uint64_t a) {
    switch (which) {
    case 0: return a * 7 + own++;
    case 1: other_own ^= a; return own * other_own;
    case 2: return __atomic_fetch_add(&table[3], a, __ATOMIC_SEQ_CST) + table[3];
    case 3: return __builtin_bswap64(a) + __builtin_clzll(a | 1) + __builtin_ctzll(a | 256);
    case 4: return (uint64_t)((long double)a / 7 + 0.25L);
    case 5: return (int8_t)a * (int16_t)(a >> 8) + (uint8_t)(a >> 8);
    default: return a;
    }
}

int main(void) {
    uint64_t sum = 0;
    for (int i = 0; i < N; i++) {
        table[i] = next(); bytes[i] = (uint8_t)next(); x[i] = (float)(next() % 99) / 7; y[i] = (float)i / 9;
    }
    for (int i = 0; i < 40; i++) {
        sum = sum * 31 + overlapping(table + i, table + i + i % 3, (unsigned char *)(table + i));
        sum = sum * 31 + carries(table[i], table[i + 1], table[i + 2], (unsigned)i * 5);
        sum = sum * 31 + on_the_stack(sum, i) + choose(i % 7, sum >> 9);
    }
    loops(N, x, y);
    fesetround(FE_UPWARD);
    loops(N - 2, x + 1, x);
    fesetround(FE_TONEAREST);
    printf("%llx %a\n", (unsigned long long)sum, growing(3, u[5][0], u[6][1], u[7][2]));
    for (int i = 0; i < N; i++) printf("%a %a %d %llx\n", x[i], u[i][2], bytes[i], (unsigned long long)table[i]);
    return 0;
}
