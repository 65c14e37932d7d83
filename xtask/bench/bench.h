/* What the benchmarks of `cargo xtask compare` share.
 *
 * Arguments: PROBE_FILE MILLISECONDS REWRITES READS CELL..., where a cell is call:type:op:bytes.
 * For each batch of a cell, rank 0 prints "batch", the cell's index, the microseconds per call, and
 * the distance between the cores of ranks 0 and 1 before and after the batch. That is 0 if
 * PROBE_FILE is empty. */
#define _POSIX_C_SOURCE 200809L
#include <fcntl.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define COUNT(array) ((int)(sizeof array / sizeof *array))

enum { BATCHES = 9, FIRST_CELL = 5 };

struct cell {
    char call[32], type[8], op[8];
    long bytes;
};

static int me, ranks;
static atomic_uint *ball;

static void fail(const char *problem, const char *subject) {
    fprintf(stderr, "rank %d: %s %s\n", me, problem, subject);
    exit(1);
}

static double microseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e6 + (double)time.tv_nsec / 1e3;
}

static struct cell parse_cell(const char *text) {
    struct cell cell;
    if (sscanf(text, "%31[^:]:%7[^:]:%7[^:]:%ld", cell.call, cell.type, cell.op, &cell.bytes) != 4)
        fail("cannot read the cell", text);
    return cell;
}

static int find(const char *name, const char *const *names, int count) {
    for (int i = 0; i < count; i++)
        if (strcmp(name, names[i]) == 0) return i;
    fail("this benchmark has no", name);
    return -1;
}

static void open_probe(const char *path) {
    int file = open(path, O_RDWR);
    if (file < 0) fail("cannot open", path);
    if (lseek(file, 0, SEEK_END) > 0) ball = mmap(0, sizeof *ball, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (ball == MAP_FAILED) fail("cannot map", path);
    close(file);
}

/* The nanoseconds that a cache line takes from one of two ranks to the other, past the library.
 * The quickest of several rallies counts, as one may be interrupted. */
static double distance(void) {
    enum { RALLIES = 4, STROKES = 256 };
    static unsigned played;
    double quickest = 1e9;
    if (!ball) return 0;
    for (int rally = 0; rally < RALLIES; rally++, played += STROKES) {
        double start = microseconds();
        for (unsigned stroke = played + me; stroke < played + STROKES; stroke += 2) {
            for (unsigned short patience = 1; atomic_load_explicit(ball, memory_order_relaxed) != stroke;)
                if (++patience == 0) sched_yield();
            atomic_store_explicit(ball, stroke + 1, memory_order_relaxed);
        }
        double took = microseconds() - start;
        if (took < quickest) quickest = took;
    }
    return quickest * 1e3 / STROKES;
}

/* Runs the batches of a cell. `batch` returns the microseconds per call, at least on rank 0. */
static void measure(int index, double (*batch)(long), long calls) {
    double times[BATCHES], distances[BATCHES + 1] = {distance()};
    for (int i = 0; i < BATCHES; i++) {
        times[i] = batch(calls);
        distances[i + 1] = distance();
    }
    for (int i = 0; i < BATCHES && me == 0; i++)
        printf("batch %d %.5f %.1f %.1f\n", index, times[i], distances[i], distances[i + 1]);
}
