/* Times OpenSHMEM's active-set collectives, with nothing newer than version 1.3.
 *
 * Before each call every PE writes a new source, and all meet in a barrier. Only the call is timed.
 * After it every PE checks its whole result. A line of output has the collective, the bytes in one
 * block, and the slowest PE's median time in nanoseconds. */
#define _POSIX_C_SOURCE 200809L
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum collective { BARRIER, BROADCAST, FCOLLECT, ALLTOALL, SUM, COLLECTIVES };
enum { LONGEST = (1 << 20) / sizeof(double), MOST_CALLS = 2000 };

static const char *const names[] = {"barrier", "broadcast", "fcollect", "alltoall", "sum"};
static const int counts[] = {1, 4, 16, 64, 256, 1024, 4096, 16384, 65536, LONGEST};
static int me, pes;
static double *source, *target, *work;
static long *sync_array;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static int compare(const void *a, const void *b) {
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

static void call(enum collective which, int count) {
    switch (which) {
    case BARRIER: shmem_barrier(0, 0, pes, sync_array); break;
    case BROADCAST: shmem_broadcast64(target, source, count, 0, 0, 0, pes, sync_array); break;
    case FCOLLECT: shmem_fcollect64(target, source, count, 0, 0, pes, sync_array); break;
    case ALLTOALL: shmem_alltoall64(target, source, count, 0, 0, pes, sync_array); break;
    default: shmem_double_sum_to_all(target, source, count, 0, 0, pes, work, sync_array);
    }
}

/* Element i of the source of PE p is turn + p + i. */
static void check(enum collective which, int count, int turn) {
    int blocks = which == FCOLLECT || which == ALLTOALL ? pes : which == SUM || (which == BROADCAST && me != 0);
    for (int block = 0; block < blocks; block++) {
        int first = turn + block + (which == ALLTOALL ? me * count : 0), wrong = 0;
        double factor = which == SUM ? pes : 1, term = which == SUM ? pes * (pes - 1) / 2 : 0;
        for (int i = 0; i < count; i++) wrong |= target[block * count + i] != factor * (first + i) + term;
        if (wrong) {
            fprintf(stderr, "%s of %d is wrong on PE %d\n", names[which], count, me);
            shmem_global_exit(1);
        }
    }
}

static void measure(enum collective which, int count) {
    static double times[MOST_CALLS], median;
    int calls = count <= 1024 ? MOST_CALLS : 40 + MOST_CALLS * 512 / count;
    for (int turn = -calls / 10; turn < calls; turn++) {
        for (int i = 0; i < count * (which == ALLTOALL ? pes : 1); i++) source[i] = turn + me + i;
        shmem_barrier_all();
        double start = now();
        call(which, count);
        times[turn < 0 ? 0 : turn] = now() - start;
        check(which, count, turn);
        shmem_barrier_all();
    }
    qsort(times, calls, sizeof *times, compare);
    median = times[calls / 2];
    shmem_barrier_all();
    if (me == 0) {
        double slowest = 0;
        for (int pe = 0; pe < pes; pe++) {
            double theirs = shmem_double_g(&median, pe);
            if (theirs > slowest) slowest = theirs;
        }
        printf("%s %zu %.0f\n", names[which], count * sizeof(double), slowest);
        fflush(stdout);
    }
    shmem_barrier_all();
}

int main(void) {
    shmem_init();
    me = shmem_my_pe();
    pes = shmem_n_pes();
    source = shmem_malloc(sizeof(double) * LONGEST * pes);
    target = shmem_malloc(sizeof(double) * LONGEST * pes);
    work = shmem_malloc(sizeof(double) * (LONGEST / 2 + 1 + SHMEM_REDUCE_MIN_WRKDATA_SIZE));
    sync_array = shmem_malloc(sizeof(long) * SHMEM_SYNC_SIZE);
    if (!source || !target || !work || !sync_array) shmem_global_exit(1);
    for (int i = 0; i < SHMEM_SYNC_SIZE; i++) sync_array[i] = SHMEM_SYNC_VALUE;
    measure(BARRIER, 0);
    for (enum collective which = BROADCAST; which < COLLECTIVES; which++)
        for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) measure(which, counts[i]);
    shmem_finalize();
    return 0;
}
