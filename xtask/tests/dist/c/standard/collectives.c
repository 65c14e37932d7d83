/* Every collective in every form, and operators. */
#include "standard.h"

static int in[16], out[16];

/* Rank r has the input 10r, 10r + 1, and so on. */
static void reset(void) {
    for (int i = 0; i < 16; i++) in[i] = 10 * rank + i, out[i] = -1;
}

#define CHECK(Name, name, after, ...) EVERY_FORM(Name, name, reset(), after, __VA_ARGS__)

static void equal_blocks(void) {
    int r = rank;
    CHECK(Bcast, bcast, HOLDS(in, 20, 21, 10 * r + 2), in, 2, MPI_INT, 2, WORLD);
    CHECK(Gather, gather, r == 1 ? HOLDS(out, 0, 1, 10, 11, 20, 21, 30, 31, -1) : out[0] == -1,
          in, 2, MPI_INT, out, 2, MPI_INT, 1, WORLD);
    CHECK(Scatter, scatter, HOLDS(out, 30 + 2 * r, 31 + 2 * r, -1), in, 2, MPI_INT, out, 2, MPI_INT, 3, WORLD);
    CHECK(Allgather, allgather, HOLDS(out, 0, 10, 20, 30, -1), in, 1, MPI_INT, out, 1, MPI_INT, WORLD);
    CHECK(Alltoall, alltoall, HOLDS(out, r, 10 + r, 20 + r, 30 + r, -1), in, 1, MPI_INT, out, 1, MPI_INT, WORLD);
}

static void uneven_blocks(void) {
    int r = rank;
    Count counts[] = {2, 0, 1, 3}, ones[] = {1, 1, 1, 1};
    Displacement places[] = {6, 0, 4, 0}, reversed[] = {3, 2, 1, 0}, spaced[] = {0, 2, 4, 6};
    CHECK(Gatherv, gatherv, r == 2 ? HOLDS(out, 30, 31, 32, -1, 20, -1, 0, 1, -1) : out[0] == -1,
          in, counts[r], MPI_INT, out, counts, places, MPI_INT, 2, WORLD);
    CHECK(Allgatherv, allgatherv, HOLDS(out, 30, 31, 32, -1, 20, -1, 0, 1, -1),
          in, counts[r], MPI_INT, out, counts, places, MPI_INT, WORLD);
    int shares[RANKS][4] = {{16, 17, -1, -1}, {-1, -1, -1, -1}, {14, -1, -1, -1}, {10, 11, 12, -1}};
    CHECK(Scatterv, scatterv, !memcmp(out, shares[r], sizeof shares[r]),
          in, counts, places, MPI_INT, out, counts[r], MPI_INT, 1, WORLD);
    CHECK(Alltoallv, alltoallv, HOLDS(out, 3 - r, -1, 13 - r, -1, 23 - r, -1, 33 - r, -1),
          in, ones, reversed, MPI_INT, out, ones, spaced, MPI_INT, WORLD);

    /* Pairs go out as one MPI_2INT, and come in as two MPI_INT. The displacements are in bytes. */
    Count twos[] = {2, 2, 2, 2};
    Displacement from[] = {0, 4, 8, 12}, to[] = {24, 16, 8, 0};
    MPI_Datatype pairs[] = {MPI_2INT, MPI_2INT, MPI_2INT, MPI_2INT}, ints[] = {MPI_INT, MPI_INT, MPI_INT, MPI_INT};
    CHECK(Alltoallw, alltoallw, HOLDS(out, 30 + r, 31 + r, 20 + r, 21 + r, 10 + r, 11 + r, r, 1 + r, -1),
          in, ones, from, pairs, out, twos, to, ints, WORLD);
}

static void reductions(void) {
    int r = rank, up_to[] = {0, 10, 30, 60};
    CHECK(Reduce, reduce, r == 3 ? HOLDS(out, 60, 64, -1) : out[0] == -1, in, out, 2, MPI_INT, MPI_SUM, 3, WORLD);
    CHECK(Allreduce, allreduce, HOLDS(out, 30, 31, -1), in, out, 2, MPI_INT, MPI_MAX, WORLD);
    CHECK(Scan, scan, HOLDS(out, up_to[r], up_to[r] + r + 1, -1), in, out, 2, MPI_INT, MPI_SUM, WORLD);
    CHECK(Exscan, exscan, r == 0 || HOLDS(out, up_to[r - 1], up_to[r - 1] + r, -1), in, out, 2, MPI_INT, MPI_SUM, WORLD);
    CHECK(Reduce_scatter_block, reduce_scatter_block, HOLDS(out, 60 + 8 * r, 64 + 8 * r, -1),
          in, out, 2, MPI_INT, MPI_SUM, WORLD);
    Count counts[] = {2, 0, 1, 3};
    int shares[RANKS][4] = {{60, 64, -1, -1}, {-1, -1, -1, -1}, {68, -1, -1, -1}, {72, 76, 80, -1}};
    CHECK(Reduce_scatter, reduce_scatter, !memcmp(out, shares[r], sizeof shares[r]), in, out, counts, MPI_INT, MPI_SUM, WORLD);
}

/* No barrier can end before rank 0 enters it, which that does only once rank 1 has looked. */
static void barriers(void) {
    MPI_Request request;
    for (int is_persistent = 0; is_persistent < 2; is_persistent++) {
        int is_done = 0;
        if (is_persistent) MPI_Barrier_init(WORLD, NO_INFO, &request);
        if (rank == 0) MPI_Recv(NULL, 0, MPI_INT, 1, 0, WORLD, IGNORE);
        is_persistent ? MPI_Start(&request) : MPI_Ibarrier(WORLD, &request);
        if (rank == 1) MPI_Test(&request, &is_done, IGNORE), MPI_Send(NULL, 0, MPI_INT, 0, 0, WORLD);
        EXPECT(!is_done);
        MPI_Wait(&request, IGNORE);
    }
    MPI_Request_free(&request);

    /* Rank 0 enters the second barrier 50 ms after it has left the first. */
    double before = MPI_Wtime();
    MPI_Barrier(WORLD);
    for (double left = MPI_Wtime(); rank == 0 && MPI_Wtime() < left + 0.05;) {}
    MPI_Barrier(WORLD);
    EXPECT(MPI_Wtime() - before > 0.049);
}

/* Appends decimal digits, which is associative but does not commute. */
static void append(void *left, void *right, Count *count, MPI_Datatype *type) {
    EXPECT(*type == MPI_INT);
    for (Count i = 0; i < *count; i++) {
        int front = ((int *)left)[i], *back = (int *)right + i;
        for (int rest = *back; rest > 0; rest /= 10) front *= 10;
        *back += front;
    }
}

static void operators(void) {
    MPI_Op op;
    int commutes, digit = rank + 1, digits, pair[] = {3, 45};
    SIZED(Op_create)(append, 0, &op);
    EXPECT(!MPI_Op_commutative(op, &commutes) && !commutes);
    EXPECT(!MPI_Op_commutative(MPI_SUM, &commutes) && commutes);
    EXPECT(!MPI_Allreduce(&digit, &digits, 1, MPI_INT, op, WORLD) && digits == 1234);
    EXPECT(!SIZED(Reduce_local)(INTS(12, 6), pair, 2, MPI_INT, op) && HOLDS(pair, 123, 645));
    EXPECT(!SIZED(Reduce_local)(INTS(200, 200), pair, 2, MPI_INT, MPI_MIN) && HOLDS(pair, 123, 200));
    EXPECT(MPI_Op_fromint(MPI_Op_toint(op)) == op);
    EXPECT(!MPI_Op_free(&op) && op == MPI_OP_NULL);
}

int main(void) {
    begin_four();
    equal_blocks(), uneven_blocks(), reductions(), barriers(), operators();
    return end();
}
