/* Great numbers of collectives in flight, of communicators and of persistent collectives. */
#include "check.h"
#include <sys/resource.h>

enum { IN_FLIGHT = 100000, TEAMS = 60000 };

static MPI_Request requests[IN_FLIGHT];
static MPI_Comm comms[TEAMS];
static int values[IN_FLIGHT];

static long peak_kib(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

static void check_values(int count) {
    for (int at = 0; at < count; at++) EXPECT(values[at] == at % 1000 * size);
    for (int at = 0; at < count; at++) values[at] = at % 1000;
}

int main(void) {
    begin(MPI_THREAD_SINGLE);
    for (int at = 0; at < IN_FLIGHT; at++) values[at] = at % 1000;

    long before = peak_kib();
    for (int at = 0; at < TEAMS; at++) MPI_Comm_dup(WORLD, &comms[at]);
    EXPECT((peak_kib() - before) / TEAMS < 16);
    for (int at = 0; at < TEAMS; at++) MPI_Allreduce(MPI_IN_PLACE, &values[at], 1, MPI_INT, MPI_SUM, comms[at]);
    EXPECT((peak_kib() - before) / TEAMS < 32);
    for (int at = 0; at < TEAMS; at++) MPI_Comm_free(&comms[at]);
    check_values(TEAMS);

    for (int at = 0; at < TEAMS; at++)
        MPI_Allreduce_init(MPI_IN_PLACE, &values[at], 1, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, &requests[at]);
    MPI_Startall(TEAMS, requests);
    MPI_Waitall(TEAMS, requests, MPI_STATUSES_IGNORE);
    for (int at = 0; at < TEAMS; at++) MPI_Request_free(&requests[at]);
    check_values(TEAMS);

    /* Rank 1 starts its own only when rank 0 has started all. */
    if (rank == 1) MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    for (int at = 0; at < IN_FLIGHT; at++)
        MPI_Iallreduce(MPI_IN_PLACE, &values[at], 1, MPI_INT, MPI_SUM, WORLD, &requests[at]);
    if (rank == 0) MPI_Send(NULL, 0, MPI_INT, 1, 0, WORLD);
    for (int done = 0; !done;) MPI_Testall(IN_FLIGHT, requests, &done, MPI_STATUSES_IGNORE);
    check_values(IN_FLIGHT);
    return end();
}
