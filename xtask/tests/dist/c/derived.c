/* Collectives and messages in which ranks describe the same data with different types. */
#include <stddef.h>

#include "check.h"

enum { GAP = -1 };

/* A rank keeps its ints this far apart. */
static int step;
static MPI_Datatype spaced;
static int *in, *out;

static int value(int from, long i) { return (int)(i * 8 + from); }

static void fill(long n) {
    for (long i = 0; i < (n * size + 1) * step; i++) out[i] = GAP, in[i] = i % step ? GAP : value(rank, i / step);
}

/* Block `at` holds the values of the rank `from`, from `first` on, and its gaps are untouched. */
static int holds(const int *buffer, long n, int at, int from, long first) {
    for (long i = 0; i < n * step; i++)
        if (buffer[at * n * step + i] != (i % step ? GAP : value(from, first + i / step))) return 0;
    return 1;
}

/* Runs a collective in the form that `form` names. */
#define RUN(Name, name, ...)                                        \
    do {                                                            \
        MPI_Request request;                                        \
        if (form == 0) MPI_##Name(__VA_ARGS__);                     \
        if (form == 1) MPI_I##name(__VA_ARGS__, &request);          \
        if (form == 2) MPI_##Name##_init(__VA_ARGS__, MPI_INFO_NULL, &request), MPI_Start(&request); \
        if (form != 0) MPI_Wait(&request, MPI_STATUS_IGNORE);       \
        if (form == 2) MPI_Request_free(&request);                  \
    } while (0)

static void movements(int n, int form) {
    int root = n % size, counts[size], forwards[size], backwards[size], bytes[size], ones[size];
    MPI_Datatype block, blocks[size], singles[size];
    MPI_Type_contiguous(n, spaced, &block), MPI_Type_commit(&block);
    for (int r = 0; r < size; r++) {
        counts[r] = n, forwards[r] = r * n, backwards[r] = -r * n, ones[r] = 1;
        bytes[r] = r * n * step * sizeof(int), blocks[r] = block, singles[r] = spaced;
    }
    int *last = out + (size - 1) * n * step;

    fill(n);
    RUN(Bcast, bcast, rank == root ? in : out, n, spaced, root, WORLD);
    EXPECT(rank == root || holds(out, n, 0, root, 0));
    fill(n);
    RUN(Gather, gather, in, n, spaced, out, 1, block, root, WORLD);
    for (int r = 0; r < size && rank == root; r++) EXPECT(holds(out, n, r, r, 0));
    fill(n);
    RUN(Scatterv, scatterv, in, counts, forwards, spaced, out, 1, block, root, WORLD);
    EXPECT(holds(out, n, 0, root, rank * n));
    fill(n);
    RUN(Allgatherv, allgatherv, in, 1, block, last, counts, backwards, spaced, WORLD);
    for (int r = 0; r < size; r++) EXPECT(holds(out, n, size - 1 - r, r, 0));
    fill(n);
    RUN(Alltoall, alltoall, MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, in, n, spaced, WORLD);
    for (int r = 0; r < size; r++) EXPECT(holds(in, n, r, r, rank * n));
    fill(n);
    RUN(Alltoallw, alltoallw, in, ones, bytes, blocks, out, counts, bytes, singles, WORLD);
    for (int r = 0; r < size; r++) EXPECT(holds(out, n, r, r, rank * n));

    int left = (rank + size - 1) % size, got;
    MPI_Status status;
    fill(n), MPI_Sendrecv(in, 1, block, (rank + 1) % size, 0, out, n + 1, spaced, left, 0, WORLD, &status);
    MPI_Get_elements(&status, block, &got);
    EXPECT(got == n && holds(out, n, 0, left, 0) && out[n * step] == GAP);
    MPI_Type_free(&block);
}

/* The map x -> a * x + b, with a field that the datatype leaves out. */
typedef struct { char kept; uint64_t a; uint32_t b; } Map;

static Map then(Map f, Map g) { return (Map){g.kept, f.a * g.a, (uint32_t)f.a * g.b + f.b}; }
static Map map_of(int from, int i) { return (Map){'k', 3 + 2 * from + i, 7 * from + i + 1}; }

static void compose(void *left, void *right, int *len, MPI_Datatype *type) {
    int bytes;
    EXPECT(MPI_Type_size(*type, &bytes) == MPI_SUCCESS && bytes == 12);
    for (int i = 0; i < *len; i++) ((Map *)right)[i] = then(((Map *)left)[i], ((Map *)right)[i]);
}

static int is_composed(const Map *maps, int n, int first, int ranks) {
    for (int i = 0; i < n; i++) {
        Map all = map_of(0, first + i);
        for (int r = 1; r < ranks; r++) all = then(all, map_of(r, first + i));
        if (maps[i].a != all.a || maps[i].b != all.b || maps[i].kept != 'k') return 0;
    }
    return 1;
}

static void reductions(int n, int form) {
    MPI_Datatype fields, type;
    MPI_Aint places[] = {offsetof(Map, a), offsetof(Map, b)};
    MPI_Type_create_struct(2, (int[]){1, 1}, places, (MPI_Datatype[]){MPI_UINT64_T, MPI_UINT32_T}, &fields);
    MPI_Type_create_resized(fields, 0, sizeof(Map), &type), MPI_Type_commit(&type), MPI_Type_free(&fields);
    MPI_Op op;
    MPI_Op_create(compose, 0, &op);
    Map *x = calloc(n * size + 1, sizeof(Map)), *y = calloc(n * size + 1, sizeof(Map));
    for (int i = 0; i < n * size; i++) x[i] = map_of(rank, i), y[i].kept = 'k';

    RUN(Allreduce, allreduce, x, y, n, type, op, WORLD);
    EXPECT(is_composed(y, n, 0, size));
    RUN(Scan, scan, x, y, n, type, op, WORLD);
    EXPECT(is_composed(y, n, 0, rank + 1));
    RUN(Exscan, exscan, x, y, n, type, op, WORLD);
    EXPECT(rank == 0 || is_composed(y, n, 0, rank));
    RUN(Reduce, reduce, x, y, n, type, op, size - 1, WORLD);
    EXPECT(rank != size - 1 || is_composed(y, n, 0, size));
    RUN(Reduce_scatter_block, reduce_scatter_block, MPI_IN_PLACE, x, n, type, op, WORLD);
    EXPECT(is_composed(x, n, rank * n, size));
    free(x), free(y), MPI_Op_free(&op), MPI_Type_free(&type);
}

static void absolute_addresses(void) {
    static double far;
    int near = rank;
    MPI_Aint places[2];
    MPI_Datatype type;
    far = rank + 0.5, MPI_Get_address(&near, places), MPI_Get_address(&far, places + 1);
    MPI_Type_create_struct(2, (int[]){1, 1}, places, (MPI_Datatype[]){MPI_INT, MPI_DOUBLE}, &type);
    MPI_Bcast(MPI_BOTTOM, 1, committed(type), size - 1, WORLD);
    EXPECT(*(volatile int *)&near == size - 1 && *(volatile double *)&far == size - 0.5);
    MPI_Type_free(&type);
}

static void portable_bytes(void) {
    unsigned char packed[24], expected[] = {0xff, 0xff, 0xff, 0xfe, 0xc0, 0x00, 0x40};
    long whole = -2;
    long double real = -2.5L, third = 1 / 3.0L, back[2];
    MPI_Aint at = 0;
    MPI_Pack_external("external32", &whole, 1, MPI_LONG, packed, 24, &at);
    MPI_Pack_external("external32", &real, 1, MPI_LONG_DOUBLE, packed, 24, &at);
    EXPECT(at == 20 && !memcmp(packed, expected, sizeof expected));
    at = whole = 0, MPI_Unpack_external("external32", packed, 24, &at, &whole, 1, MPI_LONG);
    MPI_Unpack_external("external32", packed, 24, &at, back, 1, MPI_LONG_DOUBLE);
    at = 0, MPI_Pack_external("external32", &third, 1, MPI_LONG_DOUBLE, packed, 24, &at);
    at = 0, MPI_Unpack_external("external32", packed, 24, &at, back + 1, 1, MPI_LONG_DOUBLE);
    EXPECT(whole == -2 && back[0] == real && back[1] == third);
}

int main(void) {
    begin(MPI_THREAD_SINGLE);
    int lengths[] = {0, 1, 7, 300, 70001};
    step = 1 + (rank + 1) % 3;
    MPI_Type_create_resized(MPI_INT, 0, step * sizeof(int), &spaced), MPI_Type_commit(&spaced);
    in = malloc((70001 * size + 1) * step * sizeof(int)), out = malloc((70001 * size + 1) * step * sizeof(int));
    for (int i = 0; i < 5; i++)
        for (int form = 0; form < 3; form++) movements(lengths[i], form), reductions(lengths[i], form);
    absolute_addresses(), portable_bytes();
    MPI_Type_free(&spaced);
    return end();
}
