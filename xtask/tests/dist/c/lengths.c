/* Calls of lengths that each take another way through shared memory, and the clock. */
#include "check.h"

enum { MOST = 100000 };
static int data[MOST];

int main(void) {
    EXPECT(MPI_Init(NULL, NULL) == MPI_SUCCESS);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    double start = MPI_Wtime();
    for (int count = 1; count <= MOST; count *= 10)
        for (int turn = 0; turn < 8; turn++) {
            for (int i = 0; i < count; i++) data[i] = i + rank;
            MPI_Bcast(data, count, MPI_INT, turn % size, WORLD);
            MPI_Allreduce(MPI_IN_PLACE, data, count, MPI_INT, MPI_SUM, WORLD);
            for (int i = 0; i < count; i++) EXPECT(data[i] == size * (i + turn % size));
        }
    EXPECT(MPI_Wtime() > start);
    return end();
}
