/* Times OpenSHMEM's active-set collectives on doubles, with nothing newer than version 1.3. bench.h
 * has the arguments and the output.
 *
 * Before each call every PE writes a new source, and all meet in a barrier. Only the call is timed.
 * After it every PE checks its whole result. A batch's time is the slowest PE's median. */
#include "bench.h"

#include <shmem.h>

enum { MOST_CALLS = 250 };

static const char *const names[] = {"barrier", "broadcast", "fcollect", "alltoall", "sum"};
static enum { BARRIER, BROADCAST, FCOLLECT, ALLTOALL, SUM } which;
static int count;
static double *source, *target, *work;
static long *sync_array;

static int compare(const void *a, const void *b) {
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

static void call(void) {
    switch (which) {
    case BARRIER: shmem_barrier(0, 0, ranks, sync_array); break;
    case BROADCAST: shmem_broadcast64(target, source, count, 0, 0, 0, ranks, sync_array); break;
    case FCOLLECT: shmem_fcollect64(target, source, count, 0, 0, ranks, sync_array); break;
    case ALLTOALL: shmem_alltoall64(target, source, count, 0, 0, ranks, sync_array); break;
    case SUM: shmem_double_sum_to_all(target, source, count, 0, 0, ranks, work, sync_array);
    }
}

/* Element i of the source of PE p is turn + p + i. */
static void check(int turn) {
    int blocks = which == FCOLLECT || which == ALLTOALL ? ranks : which == SUM || (which == BROADCAST && me != 0);
    for (int block = 0; block < blocks; block++) {
        int first = turn + block + (which == ALLTOALL ? me * count : 0), wrong = 0;
        double factor = which == SUM ? ranks : 1, term = which == SUM ? ranks * (ranks - 1) / 2 : 0;
        for (int i = 0; i < count; i++) wrong |= target[block * count + i] != factor * (first + i) + term;
        if (wrong) fail("wrong result in", names[which]);
    }
}

static double batch(long calls) {
    static double times[MOST_CALLS], median;
    for (int turn = 0; turn < calls; turn++) {
        for (int i = 0; i < count * (which == ALLTOALL ? ranks : 1); i++) source[i] = turn + me + i;
        shmem_barrier_all();
        double start = microseconds();
        call();
        times[turn] = microseconds() - start;
        check(turn);
        shmem_barrier_all();
    }
    qsort(times, calls, sizeof *times, compare);
    median = times[calls / 2];
    shmem_barrier_all();
    double slowest = 0;
    for (int pe = 0; pe < ranks; pe++) {
        double theirs = shmem_double_g(&median, pe);
        if (theirs > slowest) slowest = theirs;
    }
    shmem_barrier_all();
    return slowest;
}

int main(int argc, char **argv) {
    shmem_init();
    me = shmem_my_pe();
    ranks = shmem_n_pes();
    if (argc < FIRST_CELL) fail("see bench.h for the arguments of", argv[0]);
    open_probe(argv[1]);
    sync_array = shmem_malloc(sizeof(long) * SHMEM_SYNC_SIZE);
    for (int i = 0; i < SHMEM_SYNC_SIZE; i++) sync_array[i] = SHMEM_SYNC_VALUE;
    for (int i = FIRST_CELL; i < argc; i++) {
        struct cell cell = parse_cell(argv[i]);
        size_t len = (cell.bytes + sizeof(double) - 1) / sizeof(double);
        which = find(cell.call, names, COUNT(names));
        source = shmem_malloc(sizeof(double) * (len * ranks + 1));
        target = shmem_malloc(sizeof(double) * (len * ranks + 1));
        work = shmem_malloc(sizeof(double) * (len / 2 + 1 + SHMEM_REDUCE_MIN_WRKDATA_SIZE));
        if (!source || !target || !work) fail("the symmetric heap is too small for", argv[i]);
        count = len;
        double calls = 5 + atof(argv[2]) * 1e3 / BATCHES / batch(5);
        measure(i - FIRST_CELL, batch, calls < MOST_CALLS ? (long)calls : MOST_CALLS);
        shmem_free(work);
        shmem_free(target);
        shmem_free(source);
    }
    shmem_finalize();
    return 0;
}
