/* Text: the words and the longest word in each fixed-width record. */
#include "driver.h"

KERNEL kernel(int records, int width, const char *text, int *summary) {
    for (int r = 0; r < records; r++) {
        int words = 0, run = 0, longest = 0;
        for (int i = 0; i < width; i++) {
            char c = text[r * width + i];
            if ((c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z')) {
                if (run++ == 0) words++;
                if (run > longest) longest = run;
            } else
                run = 0;
        }
        summary[r] = words * 256 + longest;
    }
}

int main(void) {
    volatile int records = 60000, width = 120;
    char *text = malloc((size_t)records * width);
    int *summary = malloc(records * sizeof *summary);
    for (int i = 0; i < records * width; i++) text[i] = next_random() % 5 ? (char)('a' + next_random() % 26) : ' ';
    for (int r = 0; r < records; r++) summary[r] = r;
    double start = now();
    kernel(records, width, text, summary);
    return report(start, summary, sizeof *summary * records);
}
