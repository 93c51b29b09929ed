void kernel(int n, unsigned *a) { for (int i = 1; i < n; i++) a[i] += a[i - 1] >> 1; }
static unsigned data[1024] __attribute__((aligned(4096)));
int main(void) {
    for (int i = 0; i < 1000; i++) data[i] = i % 7;
    __builtin_memcpy(data + 1010, "a neighbour", 11);
    kernel(1000, data);
    return !data[9];
}
