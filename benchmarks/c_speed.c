/* The timer of c_speed.py. For each batch size it prints the nanoseconds that a row takes: going
 * through all the rows, and then repeating one batch, whose branches the processor can learn. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#ifdef PEER
#include "header.h"
static union Entry *entries;
#else
void model_predict(const double *x, size_t n_rows, double *out);
#endif

static double *x, *out;

static void run(size_t first, size_t n_rows)
{
#ifdef PEER
    for (size_t row = 0; row < n_rows; row++) {
        union Entry own[WIDTH]; /* The quantised library overwrites its input. */
        memcpy(own, entries + (first + row) * WIDTH, sizeof own);
        out[row] = 0;
        predict(own, 0, out + row);
    }
#else
    model_predict(x + first * WIDTH, n_rows, out);
#endif
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return 1e9 * time.tv_sec + time.tv_nsec;
}

static double best_time(size_t n_rows, size_t batch, size_t stride)
{
    const size_t n_batches = n_rows / batch;
    double best = INFINITY;
    for (int repeat = 0; repeat < 7; repeat++) {
        const double start = now();
        for (size_t index = 0; index < n_batches; index++)
            run(index * stride, batch);
        best = fmin(best, (now() - start) / (n_batches * batch));
    }
    return best;
}

int main(int argc, char **argv)
{
    const size_t n_rows = argc > 1 ? strtoul(argv[1], NULL, 10) : 0;
    const size_t batches[] = {1, 16, 96, 129, 256, n_rows};
    FILE *file = fopen("rows", "rb");
    x = malloc(n_rows * WIDTH * sizeof *x);
    out = malloc(n_rows * 2 * sizeof *out);
    if (!file || fread(x, sizeof *x, n_rows * WIDTH, file) != n_rows * WIDTH)
        return 1;
#ifdef PEER
    entries = calloc(n_rows * WIDTH, sizeof *entries);
    for (size_t at = 0; at < n_rows * WIDTH; at++)
        if (isnan(x[at]))
            entries[at].missing = -1;
        else
            entries[at].fvalue = x[at];
#endif
    for (size_t at = 0; at < sizeof batches / sizeof *batches; at++) {
        const size_t batch = batches[at];
        printf("%zu %g %g\n", batch, best_time(n_rows, batch, batch), best_time(n_rows, batch, 0));
    }
    return 0;
}
