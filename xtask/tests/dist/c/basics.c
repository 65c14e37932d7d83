/* The blocking collectives and the operators on predefined types. With an argument, it makes that
 * mistake instead. */
#include <complex.h>

#include "check.h"

enum { MOST = 8, N = 3 };
static int in[MOST * N], out[MOST * N];

static void fill(void) {
    for (int i = 0; i < MOST * N; i++) in[i] = 100 * rank + i, out[i] = -1;
}

static int sum_below(int ranks, int i) { return 100 * ranks * (ranks - 1) / 2 + ranks * i; }

static void collectives(int in_place, int root) {
    MPI_Datatype t = MPI_INT;
    const void *x = in_place ? MPI_IN_PLACE : (void *)in;
    int *y = in_place ? in : out;
    int is_root = rank == root;

    fill(), MPI_Bcast(in, N, t, root, WORLD);
    EXPECT(in[N - 1] == 100 * root + N - 1 && in[N] == 100 * rank + N);
    fill(), MPI_Reduce(is_root ? x : in, is_root ? y : NULL, N, t, MPI_SUM, root, WORLD);
    EXPECT(!is_root || y[2] == sum_below(size, 2));
    fill(), MPI_Allreduce(x, y, N, t, MPI_SUM, WORLD);
    EXPECT(y[1] == sum_below(size, 1));
    fill(), MPI_Scan(x, y, N, t, MPI_SUM, WORLD);
    EXPECT(y[1] == sum_below(rank + 1, 1));
    fill(), MPI_Reduce_scatter_block(x, y, N, t, MPI_SUM, WORLD);
    EXPECT(y[0] == sum_below(size, rank * N) && y[2] == sum_below(size, rank * N + 2));
    fill(), MPI_Alltoall(x, N, t, y, N * sizeof(int), MPI_BYTE, WORLD);
    for (int r = 0; r < size; r++) EXPECT(y[r * N + 1] == 100 * r + rank * N + 1);

    fill(), memcpy(out + rank * N, in, sizeof(int) * N * in_place);
    MPI_Allgather(x, N, t, out, N, t, WORLD);
    for (int r = 0; r < size; r++) EXPECT(out[r * N + 2] == 100 * r + 2);
    fill(), memcpy(out + rank * N, in, sizeof(int) * N * in_place);
    MPI_Gather(is_root ? x : in, N, t, is_root ? out : NULL, is_root ? N : -1, t, root, WORLD);
    for (int r = 0; is_root && r < size; r++) EXPECT(out[r * N] == 100 * r);
    fill();
    MPI_Scatter(is_root ? in : NULL, N, t, is_root && in_place ? MPI_IN_PLACE : out, N, t, root, WORLD);
    EXPECT(out[1] == (is_root && in_place ? -1 : 100 * root + rank * N + 1));
}

/* The C compiler's own arithmetic and layouts are the reference. */
#define LOCAL(T, type, op, a, b, expected)      \
    {                                           \
        T x[2] = {a, a}, y[3] = {b, b, b};      \
        MPI_Reduce_local(x, y, 2, type, op);    \
        EXPECT(y[1] == (T)(expected) && y[2] == (T)(b)); \
    }
#define LOCATED(T, type)                                                     \
    {                                                                        \
        struct { T value; int index; } x[2] = {{1, 5}, {-2, 6}}, y[2] = {{1, 7}, {3, 8}}; \
        MPI_Reduce_local(x, y, 2, type, MPI_MINLOC);                         \
        EXPECT(y[0].index == 5 && y[1].value == -2 && y[1].index == 6);      \
        y[1].value = 4;                                                      \
        MPI_Reduce_local(y, x, 2, type, MPI_MAXLOC);                         \
        EXPECT(x[1].value == 4);                                             \
    }
#define ORDERED(T, type) LOCAL(T, type, MPI_MAX, (T)-1, 1, (T)-1 > 1 ? (T)-1 : 1)

static void kernels(void) {
    ORDERED(char, MPI_CHAR) ORDERED(signed char, MPI_SIGNED_CHAR) ORDERED(unsigned char, MPI_UNSIGNED_CHAR)
    ORDERED(short, MPI_SHORT) ORDERED(unsigned short, MPI_UNSIGNED_SHORT)
    ORDERED(int, MPI_INT) ORDERED(unsigned, MPI_UNSIGNED)
    ORDERED(long, MPI_LONG) ORDERED(unsigned long, MPI_UNSIGNED_LONG)
    ORDERED(long long, MPI_LONG_LONG) ORDERED(unsigned long long, MPI_UNSIGNED_LONG_LONG)
    ORDERED(int8_t, MPI_INT8_T) ORDERED(uint8_t, MPI_UINT8_T)
    ORDERED(int16_t, MPI_INT16_T) ORDERED(uint16_t, MPI_UINT16_T)
    ORDERED(int32_t, MPI_INT32_T) ORDERED(uint32_t, MPI_UINT32_T)
    ORDERED(int64_t, MPI_INT64_T) ORDERED(uint64_t, MPI_UINT64_T)
    ORDERED(intptr_t, MPI_AINT) ORDERED(int64_t, MPI_COUNT) ORDERED(int64_t, MPI_OFFSET)
    LOCAL(float, MPI_FLOAT, MPI_MIN, 0.5f, -1.5f, -1.5f)
    LOCAL(double, MPI_DOUBLE, MPI_SUM, 0.1, 0.2, 0.1 + 0.2)
    LOCAL(long double, MPI_LONG_DOUBLE, MPI_SUM, 0.1L, 1 / 3.0L, 0.1L + 1 / 3.0L)
    LOCAL(long double, MPI_LONG_DOUBLE, MPI_PROD, 1e4000L, 1e-3001L, 1e4000L * 1e-3001L)
    LOCAL(float complex, MPI_C_FLOAT_COMPLEX, MPI_PROD, 1 + 2 * I, 3 - I, 5 + 5 * I)
    LOCAL(double complex, MPI_C_DOUBLE_COMPLEX, MPI_SUM, 1 + 2 * I, 3 - I, 4 + I)
    LOCAL(long double complex, MPI_C_LONG_DOUBLE_COMPLEX, MPI_PROD, 1 + 2 * I, 3 - I, 5 + 5 * I)
    LOCAL(__int128, MPI_INTEGER16, MPI_SUM, (__int128)1 << 100, -1, ((__int128)1 << 100) - 1)
    LOCAL(unsigned char, MPI_BYTE, MPI_BXOR, 12, 10, 6)
    LOCAL(int, MPI_INT, MPI_BAND, 12, 10, 8)
    LOCAL(int, MPI_INT, MPI_BOR, 12, 10, 14)
    LOCAL(int, MPI_INT, MPI_LAND, 12, 3, 1)
    LOCAL(int, MPI_INT, MPI_LXOR, 12, 3, 0)
    LOCAL(_Bool, MPI_C_BOOL, MPI_LOR, 1, 0, 1)
    double pairs[2][4] = {{1, 5, -2, 6}, {1, 4, 3, 8}};
    MPI_Reduce_local(pairs[0], pairs[1], 2, MPI_2DOUBLE_PRECISION, MPI_MINLOC);
    EXPECT(pairs[1][1] == 4 && pairs[1][2] == -2 && pairs[1][3] == 6);
    LOCATED(short, MPI_SHORT_INT) LOCATED(int, MPI_2INT) LOCATED(long, MPI_LONG_INT)
    LOCATED(float, MPI_FLOAT_INT) LOCATED(double, MPI_DOUBLE_INT) LOCATED(long double, MPI_LONG_DOUBLE_INT)
}

static void mistake(const char *name) {
    int last = rank == size - 1;
    if (!strcmp(name, "root")) MPI_Bcast(in, 1, MPI_INT, size, WORLD);
    if (!strcmp(name, "count")) MPI_Allreduce(in, out, -1, MPI_INT, MPI_SUM, WORLD);
    if (!strcmp(name, "op")) MPI_Allreduce(in, out, 1, MPI_FLOAT, MPI_BXOR, WORLD);
    if (!strcmp(name, "type")) MPI_Bcast(in, 1, (MPI_Datatype)out, 0, WORLD);
    if (!strcmp(name, "comm")) MPI_Barrier(NULL);
    if (!strcmp(name, "null")) MPI_Allreduce(in, NULL, 1, MPI_INT, MPI_SUM, WORLD);
    if (!strcmp(name, "alias")) MPI_Allreduce(in, in, 1, MPI_INT, MPI_SUM, WORLD);
    if (!strcmp(name, "length")) MPI_Allgather(in, 1, MPI_INT, out, 2, MPI_INT, WORLD);
    if (!strcmp(name, "differ")) MPI_Allreduce(in, out, 1, MPI_INT, last ? MPI_MAX : MPI_SUM, WORLD);
    if (!strcmp(name, "abort") && last) MPI_Abort(WORLD, 7);
    if (!strcmp(name, "exit") && last) exit(0);
    if (!strcmp(name, "finalize") && last) MPI_Finalize(), exit(0);
    MPI_Barrier(WORLD);
}

int main(int argc, char **argv) {
    EXPECT(MPI_Init(&argc, &argv) == MPI_SUCCESS);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    if (argc > 1) mistake(argv[1]);
    for (int root = 0; root < size; root++) collectives(0, root), collectives(1, root);
    kernels();
    MPI_Allreduce(NULL, NULL, 0, MPI_INT, MPI_SUM, WORLD);
    MPI_Allreduce(&rank, out, 1, MPI_INT, MPI_SUM, MPI_COMM_SELF);
    EXPECT(out[0] == rank);
    return end();
}
