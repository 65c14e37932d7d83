/* Times a message between two ranks: half a round trip in microseconds, the median of nine batches.
 * Each rank writes its message afresh before it sends it, which is part of the time, and checks
 * what it receives. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BATCHES = 9 };

static int rising(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double batch(int rank, int bytes, int trips, unsigned char *sent, unsigned char *got) {
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (int trip = 0; trip < trips; trip++) {
        if (rank == 1) MPI_Recv(got, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        memset(sent, trip, bytes);
        MPI_Send(sent, bytes, MPI_BYTE, !rank, 0, MPI_COMM_WORLD);
        if (rank == 0) MPI_Recv(got, bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (got[0] != sent[0] || got[bytes - 1] != sent[0]) MPI_Abort(MPI_COMM_WORLD, 1);
    }
    return (MPI_Wtime() - start) / trips / 2 * 1e6;
}

int main(int argc, char **argv) {
    int rank, size, lengths[] = {8, 4 << 10, 1 << 20};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (size != 2) fprintf(stderr, "it needs two ranks\n"), MPI_Abort(MPI_COMM_WORLD, 2);
    for (int i = 0; i < 3; i++) {
        int bytes = lengths[i], trips = 40000000 / (bytes + 4000) + 10;
        unsigned char *sent = malloc(bytes), *got = malloc(bytes);
        double times[BATCHES];
        for (int at = 0; at < BATCHES; at++) times[at] = batch(rank, bytes, trips, sent, got);
        qsort(times, BATCHES, sizeof *times, rising);
        if (rank == 0) printf("%d bytes: %.3f us\n", bytes, times[BATCHES / 2]);
        free(sent), free(got);
    }
    return MPI_Finalize();
}
