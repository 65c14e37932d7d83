/* What the programs of this folder share. Together they call every function that the library
 * provides, on four ranks, and expect only what the MPI standard promises.
 *
 * Each is built twice. With LARGE defined, SIZED(Send) is MPI_Send_c and not MPI_Send. */
#include "../check.h"

#ifdef LARGE
#define SIZED(name) MPI_##name##_c
typedef MPI_Count Count; /* an `int` that becomes an MPI_Count */
typedef MPI_Aint Displacement; /* an `int` that becomes an MPI_Aint */
typedef MPI_Count Bytes; /* an MPI_Aint that becomes an MPI_Count */
#else
#define SIZED(name) MPI_##name
typedef int Count;
typedef int Displacement;
typedef MPI_Aint Bytes;
#endif

#define RANKS 4
#define IGNORE MPI_STATUS_IGNORE
#define NO_INFO MPI_INFO_NULL
#define INTS(...) ((int[]){__VA_ARGS__})
#define COUNTS(...) ((Count[]){__VA_ARGS__})
/* Whether an array of `int` begins with these values. */
#define HOLDS(array, ...) (!memcmp(array, INTS(__VA_ARGS__), sizeof INTS(__VA_ARGS__)))

static int next, previous;

static inline void begin_four(void) {
    begin(MPI_THREAD_SINGLE);
    EXPECT(size == RANKS);
    next = (rank + 1) % size, previous = (rank + size - 1) % size;
}

/* Makes a collective call in each of its three forms, with `before` and `after` around each run. */
#define EVERY_FORM(Name, name, before, after, ...)                                  \
    for (int run = 0; run < 4; run++) {                                             \
        static MPI_Request request;                                                 \
        before;                                                                     \
        if (run == 0) SIZED(Name)(__VA_ARGS__);                                     \
        if (run == 1) SIZED(I##name)(__VA_ARGS__, &request);                        \
        if (run == 2) SIZED(Name##_init)(__VA_ARGS__, NO_INFO, &request);           \
        if (run >= 2) MPI_Start(&request);                                          \
        if (run >= 1) MPI_Wait(&request, IGNORE);                                   \
        if (run == 3) MPI_Request_free(&request);                                   \
        EXPECT(after);                                                              \
    }
