/* Databases: a bitwise CRC of each fixed-size record. */
#include "driver.h"

static uint32_t checksum(const uint8_t *bytes, int size) {
    uint32_t crc = 0xffffffffu;
    for (int i = 0; i < size; i++) {
        crc ^= bytes[i];
        for (int bit = 0; bit < 8; bit++) crc = crc & 1 ? crc >> 1 ^ 0xedb88320u : crc >> 1;
    }
    return ~crc;
}

KERNEL kernel(int records, int size, const uint8_t *table, uint32_t *sum) {
    for (int r = 0; r < records; r++) sum[r] = checksum(table + r * size, size);
}

int main(void) {
    volatile int records = 20000, size = 100;
    uint8_t *table = malloc(records * size);
    for (int i = 0; i < records * size; i++) table[i] = (uint8_t)next_random();
    uint32_t *sum = (uint32_t *)random_ints(records, 2);
    double start = now();
    kernel(records, size, table, sum);
    return report(start, sum, sizeof *sum * records);
}
