/* Times MPI's collectives and MPI_Reduce_local. bench.h has the arguments and the output.
 *
 * A batch's time is the slowest rank's mean. Roots take turns, so that none can run ahead. Each
 * cell's result is checked before and after it is timed. */
#include "bench.h"

#include <complex.h>
#include <limits.h>
#include <mpi.h>
#include <stdint.h>

/* Each call, with whether its input and its output have a block per rank, and whether those differ. */
#define CALLS(X) \
    X(barrier, 0, 0, 0) X(bcast, 0, 0, 0) X(reduce, 0, 0, 0) X(allreduce, 0, 0, 0) X(scan, 0, 0, 0) \
    X(gather, 0, 1, 0) X(allgather, 0, 1, 0) X(scatter, 1, 0, 0) X(alltoall, 1, 1, 0) \
    X(gatherv, 0, 1, 1) X(allgatherv, 0, 1, 1) X(scatterv, 1, 0, 1) X(alltoallv, 1, 1, 1) \
    X(reduce_scatter_block, 1, 0, 0) X(reduce_scatter, 1, 0, 1) X(reduce_local, 0, 0, 0)
#define TYPES(X) \
    X(f32, float, MPI_FLOAT) X(f64, double, MPI_DOUBLE) X(i16, int16_t, MPI_INT16_T) \
    X(i32, int32_t, MPI_INT32_T) X(i64, int64_t, MPI_INT64_T) \
    X(c32, float complex, MPI_C_FLOAT_COMPLEX) X(c64, double complex, MPI_C_DOUBLE_COMPLEX)
#define OPS(X) \
    X(sum, a + b, MPI_SUM) X(prod, a * b, MPI_PROD) X(max, a > b ? a : b, MPI_MAX) \
    X(min, a < b ? a : b, MPI_MIN) X(xor, a ^ b, MPI_BXOR)

#define LABEL(name, ...) name,
#define NAME(name, ...) #name,
#define HANDLE(name, other, handle) handle,
#define SIZE(name, type, handle) sizeof(type),
#define SHAPE(name, ...) {__VA_ARGS__},

enum { CACHE_LINE = 64 };

static enum { CALLS(LABEL) } call;
static enum { TYPES(LABEL) } type;
static enum { OPS(LABEL) } op;
static struct shape { int split_input, split_output, uneven; } shape;
static MPI_Datatype mpi_type;
static MPI_Op mpi_op;
static int rewrites, reads, count, *counts, *starts;
static size_t unit, input_count, output_count;
static unsigned char *input, *output;

static void store(void *buffer, size_t at, long value) {
#define STORE(name, type, handle) case name: ((type *)buffer)[at] = (type)value; break;
    switch (type) { TYPES(STORE) }
}

static int holds(const void *buffer, size_t at, long value) {
#define HOLDS(name, type, handle) case name: return ((const type *)buffer)[at] == (type)value;
    switch (type) { TYPES(HOLDS) }
    return 0;
}

static long combine(long a, long b) {
#define COMBINE(name, result, handle) case name: return result;
    switch (op) { OPS(COMBINE) }
    return 0;
}

/* Element `at` of a rank's input. It is so small that a result is exact however it is bracketed. */
static long value(int rank, size_t at, int turn) {
    long mixed = (long)((uint32_t)(at + 7919u * (rank + turn * ranks)) * 2654435761u >> 24);
    return op == prod ? 1 + (rank < 12 && mixed % 2) : mixed;
}

static long reduced(int operands, size_t at, int turn) {
    long result = value(0, at, turn);
    for (int rank = 1; rank < operands; rank++) result = combine(result, value(rank, at, turn));
    return result;
}

/* The elements in block `peer` of `rank`. Uneven blocks are as 1 : 3 : 5 and so on, with `count` as
 * their mean, and in an all-to-all each rank begins elsewhere in that row. */
static int block_count(int rank, int peer) {
    long place = call == alltoallv ? (rank + peer) % ranks : peer;
    return shape.uneven ? count * (place + 1) * (place + 1) / ranks - count * place * place / ranks : count;
}

static int block_start(int rank, int peer) {
    int start = 0;
    while (peer-- > 0) start += block_count(rank, peer);
    return start;
}

static int sends(int root) { return me == root || (call != bcast && call != scatter && call != scatterv); }

static int receives(int root) {
    return call == bcast ? me != root : me == root || (call != reduce && call != gather && call != gatherv);
}

static void run(int root) {
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Datatype t = mpi_type;
    switch (call) {
    case barrier: MPI_Barrier(world); break;
    case bcast: MPI_Bcast(me == root ? input : output, count, t, root, world); break;
    case reduce: MPI_Reduce(input, output, count, t, mpi_op, root, world); break;
    case allreduce: MPI_Allreduce(input, output, count, t, mpi_op, world); break;
    case scan: MPI_Scan(input, output, count, t, mpi_op, world); break;
    case gather: MPI_Gather(input, count, t, output, count, t, root, world); break;
    case allgather: MPI_Allgather(input, count, t, output, count, t, world); break;
    case scatter: MPI_Scatter(input, count, t, output, count, t, root, world); break;
    case alltoall: MPI_Alltoall(input, count, t, output, count, t, world); break;
    case gatherv: MPI_Gatherv(input, counts[me], t, output, counts, starts, t, root, world); break;
    case allgatherv: MPI_Allgatherv(input, counts[me], t, output, counts, starts, t, world); break;
    case scatterv: MPI_Scatterv(input, counts, starts, t, output, counts[me], t, root, world); break;
    case alltoallv: MPI_Alltoallv(input, counts, starts, t, output, counts, starts, t, world); break;
    case reduce_scatter_block: MPI_Reduce_scatter_block(input, output, count, t, mpi_op, world); break;
    case reduce_scatter: MPI_Reduce_scatter(input, output, counts, t, mpi_op, world); break;
    case reduce_local: MPI_Reduce_local(input, output, count, t, mpi_op); break;
    }
}

static long expected(int from, size_t at, int turn) {
    switch (call) {
    case reduce: case allreduce: case reduce_scatter_block: case reduce_scatter: return reduced(ranks, at, turn);
    case scan: return reduced(me + 1, at, turn);
    case reduce_local: return combine(value(me, at, turn), 3);
    default: return value(from, at, turn);
    }
}

static void check(int turn, const char *cell) {
    int root = turn % ranks;
    for (size_t i = 0; i < input_count; i++) store(input, i, value(me, i, turn));
    for (size_t i = 0; i < output_count; i++) store(output, i, call == reduce_local ? 3 : -1);
    run(root);
    size_t at = 0;
    for (int block = 0; receives(root) && block < (shape.split_output ? ranks : 1); block++) {
        int from = shape.split_output ? block : root, first = shape.split_input ? block_start(from, me) : 0;
        for (int i = 0; i < counts[shape.split_output ? block : me]; i++)
            if (!holds(output, at++, expected(from, first + i, turn))) fail("wrong result in", cell);
    }
}

/* A store to each cache line, as from a program that has just computed its input. */
static void rewrite_input(void) {
    volatile unsigned char *bytes = input;
    for (size_t at = 0, end = input_count * unit; at < end; at += CACHE_LINE) bytes[at] = bytes[at];
}

static volatile unsigned char digest;

static void read_output(void) {
    unsigned char all = 0;
    for (size_t at = 0, end = output_count * unit; at < end; at++) all ^= output[at];
    digest = all;
}

static double batch(long laps) {
    MPI_Barrier(MPI_COMM_WORLD);
    double time = -microseconds();
    if (call == reduce_local)
        for (long i = 0; i < laps * ranks; i++) MPI_Reduce_local(input, output, count, mpi_type, mpi_op);
    else
        for (long lap = 0; lap < laps; lap++)
            for (int root = 0; root < ranks; root++) {
                if (rewrites && sends(root)) rewrite_input();
                run(root);
                if (reads && receives(root)) read_output();
            }
    time += microseconds();
    MPI_Allreduce(MPI_IN_PLACE, &time, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return time / (double)(laps * ranks);
}

static void prepare(const char *text) {
    static const char *const calls[] = {CALLS(NAME)}, *const types[] = {TYPES(NAME)}, *const ops[] = {OPS(NAME)};
    struct cell cell = parse_cell(text);
    call = find(cell.call, calls, COUNT(calls));
    type = find(cell.type, types, COUNT(types));
    op = find(cell.op, ops, COUNT(ops));
    shape = (struct shape[]){CALLS(SHAPE)}[call];
    mpi_type = (MPI_Datatype[]){TYPES(HANDLE)}[type];
    mpi_op = (MPI_Op[]){OPS(HANDLE)}[op];
    unit = (size_t[]){TYPES(SIZE)}[type];
    if (cell.bytes > INT_MAX / ranks) fail("the blocks add up to over 2 GiB in", text);
    count = (cell.bytes + unit - 1) / unit;
    for (int peer = 0; peer < ranks; peer++) {
        counts[peer] = block_count(me, peer);
        starts[peer] = block_start(me, peer);
    }
    input_count = shape.split_input ? count * ranks : counts[me];
    output_count = shape.split_output ? count * ranks : counts[me];
    input = malloc(input_count * unit + 1);
    output = malloc(output_count * unit + 1);
    if (!input || !output) fail("there is no memory for", text);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &me);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (argc < FIRST_CELL) fail("see bench.h for the arguments of", argv[0]);
    open_probe(argv[1]);
    double batch_time = atof(argv[2]) * 1e3 / BATCHES;
    rewrites = atoi(argv[3]);
    reads = atoi(argv[4]);
    counts = calloc(ranks, sizeof *counts);
    starts = calloc(ranks, sizeof *starts);
    for (int i = FIRST_CELL; i < argc; i++) {
        prepare(argv[i]);
        check(1, argv[i]);
        /* The output is an operand again and again, and must stay finite. */
        for (size_t at = 0; call == reduce_local && at < input_count; at++) store(input, at, 1);
        long laps = 1;
        while (batch(laps) * (double)(laps * ranks) < batch_time / 8) laps *= 2;
        measure(i - FIRST_CELL, batch, 1 + (long)(batch_time / batch(laps) / ranks));
        check(2, argv[i]);
        free(input);
        free(output);
    }
    return MPI_Finalize();
}
