/* Communicators of every kind, and topologies. It needs two ranks or more. */
#include "check.h"

/* The world ranks that a communicator hears from, plus 1, as the digits of a number. It is freed. */
static int members(MPI_Comm comm) {
    int ranks[9], count, is_inter, digits = 0;
    if (comm == MPI_COMM_NULL) return 0;
    MPI_Comm_test_inter(comm, &is_inter);
    (is_inter ? MPI_Comm_remote_size : MPI_Comm_size)(comm, &count);
    MPI_Allgather(&rank, 1, MPI_INT, ranks, 1, MPI_INT, comm), MPI_Comm_free(&comm);
    for (int i = 0; i < count; i++) digits = 10 * digits + ranks[i] + 1;
    return digits;
}

/* The same for the ranks from `first` on in steps of `step`, after those in `digits`. */
static int run(int digits, int first, int step) {
    for (int r = first; r >= 0 && r < size; r += step) digits = 10 * digits + r + 1;
    return digits;
}

static void groups_of_ranks(void) {
    int odd = rank % 2, sum = -1, expected = 0;
    MPI_Comm half, between, made;
    MPI_Group all, evens;
    MPI_Request request;
    MPI_Comm_split(WORLD, 0, -rank, &made);
    EXPECT(members(made) == run(0, size - 1, -1));
    MPI_Comm_split_type(WORLD, rank ? MPI_COMM_TYPE_SHARED : MPI_UNDEFINED, 0, MPI_INFO_NULL, &made);
    EXPECT(rank ? members(made) > 0 : made == MPI_COMM_NULL);
    MPI_Comm_group(WORLD, &all), MPI_Group_range_incl(all, 1, (int[][3]){{0, size - 1, 2}}, &evens);
    for (int i = 0; i < 3 && !odd; i++) {
        MPI_Comm_create_group(WORLD, evens, 4, &made);
        EXPECT(members(made) == run(0, 0, 2));
    }
    MPI_Group_free(&all), MPI_Group_free(&evens);

    MPI_Comm_split(WORLD, odd, 0, &half), MPI_Intercomm_create(half, 0, WORLD, !odd, 8, &between);
    MPI_Iallreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, between, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int r = !odd; r < size; r += 2) expected += r;
    EXPECT(sum == expected);
    MPI_Comm_idup(between, &made, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT(members(made) == run(0, !odd, 2));
    MPI_Intercomm_merge(between, !odd, &made);
    EXPECT(members(made) == run(run(0, 1, 2), 0, 2));
    MPI_Comm_split(between, rank / 2, 0, &made);
    EXPECT(members(made) == ((rank ^ 1) < size ? (rank ^ 1) + 1 : 0));
    MPI_Comm_free(&between), MPI_Comm_free(&half);
}

static void topologies(void) {
    int left = (rank + size - 1) % size, right = (rank + 1) % size, wild, flag;
    int sent[] = {10 * rank, 10 * rank + 1, 10 * rank + 2, 10 * rank + 3}, got[] = {-1, -1, -1, -1};
    MPI_Comm ring;
    MPI_Request request;
    MPI_Cart_create(WORLD, 2, (int[]){size, 1}, (int[]){1, 0}, 0, &ring);
    MPI_Irecv(&wild, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, ring, &request);
    MPI_Neighbor_alltoall(sent, 1, MPI_INT, got, 1, MPI_INT, ring);
    EXPECT(got[0] == 10 * left + 1 && got[1] == 10 * right && got[2] == -1 && got[3] == -1);
    MPI_Test(&request, &flag, MPI_STATUS_IGNORE);
    EXPECT(!flag);
    MPI_Cancel(&request), MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_Comm_free(&ring);

    /* Each rank names an edge of its neighbour's. */
    int from, to, weights[2];
    MPI_Dist_graph_create(WORLD, 1, &left, (int[]){1}, &rank, &rank, MPI_INFO_NULL, 0, &ring);
    MPI_Dist_graph_neighbors(ring, 1, &from, weights, 1, &to, weights + 1);
    MPI_Neighbor_allgather(sent, 2, MPI_INT, got, 2, MPI_INT, ring), MPI_Comm_free(&ring);
    EXPECT(from == left && to == right && weights[0] == rank && weights[1] == right && got[1] == 10 * left + 1);

    int dims[3] = {0, 0, 0}, many[30] = {0};
    MPI_Dims_create(72, 3, dims);
    EXPECT(dims[0] == 6 && dims[1] == 4 && dims[2] == 3);
    MPI_Dims_create(1 << 20, 20, many);
    EXPECT(many[0] == 2 && many[19] == 2 && many[20] == 0);
}

int main(void) {
    begin(MPI_THREAD_SINGLE);
    groups_of_ranks(), topologies();
    return end();
}
