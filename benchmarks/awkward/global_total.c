/* The sum of absolute differences of two frames, kept in a global. */
static int difference;

int last_difference(void) { return difference; }

void global_total(int n, const unsigned char *now, const unsigned char *before) {
    int i = 0;
    difference = 0;
    while (i < n) {
        difference += now[i] > before[i] ? now[i] - before[i] : before[i] - now[i];
        i++;
    }
}
