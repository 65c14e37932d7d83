/* What the test programs share. Each prints "RANK of SIZE" on every rank if all was well. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define EXPECT(holds)                                                            \
    do {                                                                         \
        if (!(holds)) {                                                          \
            fprintf(stderr, "rank %d, line %d: %s\n", rank, __LINE__, #holds);   \
            exit(99);                                                            \
        }                                                                        \
    } while (0)

static int rank, size;

static inline void begin(int level) {
    int provided;
    EXPECT(MPI_Init_thread(NULL, NULL, level, &provided) == MPI_SUCCESS && provided >= level);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
}

static inline int end(void) {
    printf("%d of %d\n", rank, size);
    return MPI_Finalize();
}

static inline MPI_Datatype committed(MPI_Datatype type) {
    MPI_Type_commit(&type);
    return type;
}
