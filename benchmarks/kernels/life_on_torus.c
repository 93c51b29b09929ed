/* Stencils: the game of life on a board whose edges wrap around. */
#include "driver.h"

typedef struct {
    int rows, cols;
    unsigned char *cells, *next;
} Board;

static int wrap(int at, int size) { return at < 0 ? at + size : at >= size ? at - size : at; }

KERNEL kernel(Board *board, int generations) {
    const int rows = board->rows, cols = board->cols;
    unsigned char *cells = board->cells, *next = board->next;
    for (int g = 0; g < generations; g++) {
        for (int r = 0; r < rows; r++) {
            for (int c = 0; c < cols; c++) {
                int alive = 0;
                for (int dr = -1; dr <= 1; dr++)
                    for (int dc = -1; dc <= 1; dc++)
                        alive += cells[wrap(r + dr, rows) * cols + wrap(c + dc, cols)];
                next[r * cols + c] = alive == 3 || (alive == 4 && cells[r * cols + c]);
            }
        }
        for (int i = 0; i < rows * cols; i++)
            cells[i] = next[i];
    }
}

int main(void) {
    volatile int rows = 611, cols = 823;
    Board board = {rows, cols, malloc(rows * cols), calloc(rows, cols)};
    for (int i = 0; i < rows * cols; i++) board.cells[i] = next_random() % 3 == 0;
    double start = now();
    kernel(&board, 16);
    return report(start, board.cells, rows * cols);
}
