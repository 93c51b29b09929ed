#define N 32
struct __attribute__((packed)) record { char tag; double v[N]; };
struct record a[N], o[N];
double b[N][N];
void kernel(int n) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++)
            for (int k = 0; k < n; k++)
                o[i].v[j] += a[i].v[k] * b[k][j];
}
int main(void) { kernel(N); return 0; }
