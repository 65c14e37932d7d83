/* Cartesian and graph topologies, and the collectives among neighbours. */
#include "standard.h"

static int kind_of(MPI_Comm comm) {
    int kind;
    MPI_Topo_test(comm, &kind);
    return kind;
}

/* Two rows of two. Each row is a ring, and the columns have ends. */
static void grid(void) {
    int dims[] = {0, 0, 0}, periods[2], coords[2], found, source, target, row = rank / 2, column = rank % 2;
    EXPECT(!MPI_Dims_create(12, 2, dims) && HOLDS(dims, 4, 3, 0));
    dims[0] = 0, dims[1] = 5;
    EXPECT(!MPI_Dims_create(30, 3, dims) && HOLDS(dims, 3, 5, 2));

    MPI_Comm cart, line;
    MPI_Cart_create(WORLD, 2, INTS(2, 2), INTS(0, 1), 0, &cart);
    EXPECT(kind_of(cart) == MPI_CART && kind_of(WORLD) == MPI_UNDEFINED);
    EXPECT(!MPI_Cartdim_get(cart, &found) && found == 2);
    MPI_Cart_get(cart, 2, dims, periods, coords);
    EXPECT(HOLDS(dims, 2, 2) && !periods[0] && periods[1] && HOLDS(coords, row, column));
    EXPECT(!MPI_Cart_coords(cart, 2, 2, coords) && HOLDS(coords, 1, 0));
    EXPECT(!MPI_Cart_rank(cart, INTS(1, -1), &found) && found == 3);
    MPI_Cart_shift(cart, 0, 1, &source, &target);
    EXPECT(source == (row ? column : MPI_PROC_NULL) && target == (row ? MPI_PROC_NULL : 2 + column));
    MPI_Cart_shift(cart, 1, -3, &source, &target);
    EXPECT(source == (rank ^ 1) && target == (rank ^ 1));

    MPI_Cart_sub(cart, INTS(1, 0), &line);
    MPI_Cart_get(line, 1, dims, periods, coords), MPI_Allgather(&rank, 1, MPI_INT, dims + 1, 1, MPI_INT, line);
    EXPECT(HOLDS(dims, 2, column, 2 + column) && !periods[0] && coords[0] == row);
    MPI_Comm_free(&line), MPI_Comm_free(&cart);

    /* A smaller grid leaves a rank out. */
    MPI_Cart_create(WORLD, 1, INTS(3), INTS(0), 0, &line);
    EXPECT((line == MPI_COMM_NULL) == (rank == 3));
    if (rank < 3) MPI_Comm_free(&line);
}

/* The library may place ranks as it likes, but must give three of them the places 0, 1 and 2. */
static void maps(void) {
    for (int is_graph = 0; is_graph < 2; is_graph++) {
        int place, taken;
        if (is_graph) MPI_Graph_map(WORLD, 3, INTS(1, 3, 4), INTS(1, 0, 2, 1), &place);
        else MPI_Cart_map(WORLD, 1, INTS(3), INTS(0), &place);
        MPI_Allreduce(INTS(place == MPI_UNDEFINED ? 8 : 1 << place), &taken, 1, MPI_INT, MPI_SUM, WORLD);
        EXPECT(taken == 15);
    }
}

/* A star around rank 0, and an edge between ranks 2 and 3. */
static void graph(void) {
    int index[] = {3, 4, 6, 8}, edges[] = {1, 2, 3, 0, 0, 3, 0, 2}, nodes, count, found[12];
    MPI_Comm comm;
    MPI_Graph_create(WORLD, 4, index, edges, 0, &comm);
    EXPECT(kind_of(comm) == MPI_GRAPH);
    EXPECT(!MPI_Graphdims_get(comm, &nodes, &count) && nodes == 4 && count == 8);
    EXPECT(!MPI_Graph_get(comm, 4, 8, found, found + 4) && HOLDS(found, 3, 4, 6, 8, 1, 2, 3, 0, 0, 3, 0, 2));
    EXPECT(!MPI_Graph_neighbors_count(comm, 0, &count) && count == 3);
    EXPECT(!MPI_Graph_neighbors(comm, 3, 2, found) && HOLDS(found, 0, 2));
    MPI_Comm_free(&comm);
}

/* Rank 0 alone describes a weighted ring. */
static void distributed_graph(void) {
    int in, out, is_weighted, source, target, weights[2];
    MPI_Comm comm;
    MPI_Dist_graph_create(WORLD, rank ? 0 : 4, INTS(0, 1, 2, 3), INTS(1, 1, 1, 1), INTS(1, 2, 3, 0),
                          INTS(5, 6, 7, 8), NO_INFO, 0, &comm);
    EXPECT(kind_of(comm) == MPI_DIST_GRAPH);
    EXPECT(!MPI_Dist_graph_neighbors_count(comm, &in, &out, &is_weighted) && in == 1 && out == 1 && is_weighted);
    MPI_Dist_graph_neighbors(comm, 1, &source, weights, 1, &target, weights + 1);
    EXPECT(source == previous && target == next && HOLDS(weights, 5 + previous, 5 + rank));
    MPI_Comm_free(&comm);
}

static int in[8], out[8];

static void reset(void) {
    for (int i = 0; i < 8; i++) in[i] = 10 * rank + i, out[i] = -1;
}

#define CHECK(name, after, ...) EVERY_FORM(Neighbor_##name, neighbor_##name, reset(), after, __VA_ARGS__)

/* Each rank sends to the next and to the one opposite, and lists its sources the other way round. */
static void neighbours(void) {
    int opposite = rank ^ 2, o = 10 * opposite, p = 10 * previous;
    MPI_Comm comm;
    MPI_Dist_graph_create_adjacent(WORLD, 2, INTS(opposite, previous), INTS(1, 1), 2, INTS(next, opposite),
                                   INTS(1, 1), NO_INFO, 0, &comm);
    Count ones[] = {1, 1}, sent[] = {1, 2}, received[] = {2, 1};
    Displacement from[] = {5, 1}, to[] = {3, 0};
    MPI_Aint from_bytes[] = {20, 4}, to_bytes[] = {12, 0};
    MPI_Datatype ints[] = {MPI_INT, MPI_INT}, mixed[] = {MPI_INT, MPI_2INT};
    CHECK(allgather, HOLDS(out, o, o + 1, p, p + 1, -1), in, 2, MPI_INT, out, 2, MPI_INT, comm);
    CHECK(allgatherv, HOLDS(out, p, -1, -1, o, -1), in, 1, MPI_INT, out, ones, to, MPI_INT, comm);
    CHECK(alltoall, HOLDS(out, o + 1, p, -1), in, 1, MPI_INT, out, 1, MPI_INT, comm);
    CHECK(alltoallv, HOLDS(out, p + 5, -1, -1, o + 1, o + 2, -1), in, sent, from, MPI_INT, out, received, to, MPI_INT, comm);
    CHECK(alltoallw, HOLDS(out, p + 5, -1, -1, o + 1, o + 2, -1), in, ones, from_bytes, mixed, out, received, to_bytes, ints, comm);
    MPI_Comm_free(&comm);

    /* On a line, the block of a neighbour beyond the end is left alone. */
    MPI_Cart_create(WORLD, 1, INTS(4), INTS(0), 0, &comm);
    CHECK(alltoall, HOLDS(out, rank ? p + 1 : -1, rank < 3 ? 10 * next : -1), in, 1, MPI_INT, out, 1, MPI_INT, comm);
    MPI_Comm_free(&comm);
}

int main(void) {
    begin_four();
    grid(), maps(), graph(), distributed_graph(), neighbours();
    return end();
}
