/* Legal programs at the edges of the standard, and some that other libraries tolerate. */
#include "check.h"
#include <pthread.h>
#include <stddef.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAIRS = 700, GUARD = 0x5a };

/* Rank r has the value (r + i) % size at element i, so the lowest is 0 and the highest size - 1. */
#define CHECK_PAIRS(Value, type)                                                                  \
    for (int count = 1; count <= PAIRS; count += PAIRS - 1) {                                     \
        typedef struct { Value value; int index; } Pair;                                          \
        static Pair in[PAIRS * 8], out[PAIRS];                                                    \
        MPI_Request request;                                                                      \
        for (int call = 0; call < 7; call++) {                                                    \
            memset(in, 1, sizeof in), memset(out, GUARD, sizeof out);                             \
            for (int i = 0; i < count * size; i++)                                                \
                in[i].value = (rank + i % count) % size, in[i].index = rank;                      \
            for (int i = 0; i < count; i++) out[i].value = in[i].value, out[i].index = rank;      \
            if (call == 0) MPI_Allreduce(in, out, count, type, MPI_MINLOC, WORLD);                \
            if (call == 1) MPI_Allreduce(MPI_IN_PLACE, out, count, type, MPI_MINLOC, WORLD);      \
            if (call == 2) MPI_Reduce_scatter_block(in, out, count, type, MPI_MINLOC, WORLD);     \
            if (call == 3) {                                                                      \
                MPI_Iallreduce(in, out, count, type, MPI_MINLOC, WORLD, &request);                \
                MPI_Wait(&request, MPI_STATUS_IGNORE);                                            \
            }                                                                                     \
            if (call == 4) MPI_Reduce(in, out, count, type, MPI_MINLOC, 0, WORLD);                \
            if (call == 4) MPI_Bcast(out, count, type, 0, WORLD);                                 \
            if (call == 5) MPI_Scan(in, out, count, type, MPI_MINLOC, WORLD);                     \
            if (call == 5) MPI_Bcast(out, count, type, size - 1, WORLD);                          \
            for (int other = 0; call == 6 && other < size; other++) {                             \
                for (int i = 0; i < count; i++)                                                   \
                    in[i].value = (other + i) % size, in[i].index = other;                        \
                MPI_Reduce_local(in, out, count, type, MPI_MINLOC);                               \
            }                                                                                     \
            for (int i = 0; i < count; i++) {                                                     \
                unsigned char *bytes = (unsigned char *)&out[i];                                  \
                EXPECT(out[i].value == 0 && out[i].index == (size - i % size) % size);            \
                for (size_t at = sizeof(Value); at < sizeof(Pair); at++)                          \
                    EXPECT(at - offsetof(Pair, index) < sizeof(int) || bytes[at] == GUARD);       \
            }                                                                                     \
        }                                                                                         \
    }

static void pairs_leave_their_padding_alone(void) {
    CHECK_PAIRS(short, MPI_SHORT_INT)
    CHECK_PAIRS(long, MPI_LONG_INT)
    CHECK_PAIRS(double, MPI_DOUBLE_INT)
    CHECK_PAIRS(long double, MPI_LONG_DOUBLE_INT)
    /* The last pair's padding need not exist. */
    long page = sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *last = pages + page - 12;
    double value = rank;
    int found;
    mprotect(pages + page, page, PROT_NONE);
    memcpy(last, &value, 8), memcpy(last + 8, &rank, 4);
    MPI_Allreduce(MPI_IN_PLACE, last, 1, MPI_DOUBLE_INT, MPI_MAXLOC, WORLD);
    memcpy(&found, last + 8, 4);
    EXPECT(found == size - 1);
}

static void grids_are_as_even_as_can_be(void) {
    for (int n = 1; n < 5000; n += n < 400 ? 1 : 211) {
        int sides[3] = {0}, least = n;
        MPI_Dims_create(n, 3, sides);
        for (int a = 1; a <= n; a++)
            for (int b = a; n % a == 0 && b * b <= n / a; b++)
                if (n / a % b == 0 && n / a / b - a < least) least = n / a / b - a;
        EXPECT(sides[0] * sides[1] * sides[2] == n && sides[0] - sides[2] == least);
        EXPECT(sides[0] >= sides[1] && sides[1] >= sides[2]);
    }
}

static void overlapping_buffers_are_refused_on_every_rank(void) {
    int data[64] = {0}, ones[8], places[8], first_only[8] = {1}, one = 1, length;
    char text[MPI_MAX_ERROR_STRING];
    MPI_Comm comm;
    MPI_Datatype spaced;
    MPI_Request request;
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced), MPI_Type_commit(&spaced);
    MPI_Cart_create(WORLD, 1, &size, &one, 0, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    for (int at = 0; at < size; at++) ones[at] = 1, places[at] = at;
    EXPECT(MPI_Reduce_scatter(data, data, ones, MPI_INT, MPI_SUM, comm) == MPI_ERR_BUFFER);
    EXPECT(MPI_Reduce_scatter(data, data, first_only, MPI_INT, MPI_SUM, comm) == MPI_ERR_BUFFER);
    EXPECT(MPI_Ireduce_scatter_block(data, data, 1, MPI_INT, MPI_SUM, comm, &request) == MPI_ERR_BUFFER);
    EXPECT(MPI_Scan_init(data, data, 2, MPI_INT, MPI_SUM, comm, MPI_INFO_NULL, &request) == MPI_ERR_BUFFER);
    EXPECT(MPI_Allreduce(data, data, 2, MPI_DOUBLE_INT, MPI_MINLOC, comm) == MPI_ERR_BUFFER);
    EXPECT(MPI_Allgatherv(data, 1, MPI_INT, data, ones, places, MPI_INT, comm) == MPI_ERR_BUFFER);
    EXPECT(MPI_Alltoall(data, 2, spaced, data, 2, spaced, comm) == MPI_ERR_BUFFER);
    EXPECT(MPI_Neighbor_alltoall(data, 2, MPI_INT, data + 1, 2, MPI_INT, comm) == MPI_ERR_BUFFER);
    MPI_Error_string(MPI_ERR_BUFFER, text, &length);
    EXPECT(strstr(text, "sendbuf and recvbuf overlap") != NULL);
    /* The communicator still works, and data may interleave. */
    for (int at = 0; at < 4 * size; at += 2) data[at] = rank;
    EXPECT(MPI_Alltoall(data, 2, spaced, data + 1, 2, spaced, comm) == MPI_SUCCESS);
    for (int at = 0; at < 4 * size; at += 2) EXPECT(data[at] == rank && data[at + 1] == at / 4);
    /* Other libraries let a send and a receive share a buffer. */
    static int both[50000];
    both[49999] = rank;
    MPI_Sendrecv(both, 50000, MPI_INT, (rank + 1) % size, 0, both, 50000, MPI_INT, MPI_ANY_SOURCE, 0, comm,
                 MPI_STATUS_IGNORE);
    EXPECT(both[49999] == (rank + size - 1) % size);
}

static void a_scatter_goes_into_a_roomier_buffer(void) {
    int data[16], counts[8], places[8];
    MPI_Request request;
    for (int at = 0; at < 16; at++) data[at] = at;
    for (int at = 0; at < size; at++) counts[at] = 2, places[at] = 2 * at;
    for (int call = 0; call < (size <= 3 ? 3 : 1); call++) {
        int got[3] = {-1, -1, -1};
        if (call == 0) MPI_Scatterv(data, counts, places, MPI_INT, got, 3, MPI_INT, size - 1, WORLD);
        if (call == 1) MPI_Scatter(data, 2, MPI_INT, got, 3, MPI_INT, 0, WORLD);
        if (call == 2) MPI_Iscatter(data, 2, MPI_INT, got, 3, MPI_INT, 0, WORLD, &request);
        if (call == 2) MPI_Wait(&request, MPI_STATUS_IGNORE);
        EXPECT(got[0] == 2 * rank && got[1] == 2 * rank + 1 && got[2] == -1);
    }
}

static MPI_Comm parents[2], halves[2];

static void *make_intercommunicator(void *which) {
    int own = which != NULL, low = rank < size / 2, seen = -1;
    MPI_Comm made;
    if (own == low) usleep(3000);
    MPI_Intercomm_create(halves[own], 0, parents[own], low ? size / 2 : 0, 5, &made);
    MPI_Allreduce(&own, &seen, 1, MPI_INT, MPI_MAX, made);
    EXPECT(seen == own);
    MPI_Comm_free(&made);
    return NULL;
}

static void threads_get_their_own_intercommunicators(void) {
    for (int at = 0; at < 2; at++) {
        MPI_Comm_dup(WORLD, &parents[at]);
        MPI_Comm_split(parents[at], rank < size / 2, rank, &halves[at]);
    }
    for (int round = 0; round < 12; round++) {
        pthread_t other;
        pthread_create(&other, NULL, make_intercommunicator, parents);
        make_intercommunicator(NULL);
        pthread_join(other, NULL);
    }
}

static int errors_of_world;

static void count_error(MPI_Comm *comm, int *code, ...) {
    errors_of_world += *comm == WORLD && *code == MPI_ERR_COUNT;
}

static void the_world_handles_errors_until_self_does(void) {
    MPI_Errhandler counting;
    MPI_Datatype made;
    MPI_Comm_create_errhandler(count_error, &counting);
    MPI_Comm_set_errhandler(WORLD, counting);
    EXPECT(MPI_Type_contiguous(-1, MPI_INT, &made) == MPI_ERR_COUNT && errors_of_world == 1);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    EXPECT(MPI_Type_contiguous(-1, MPI_INT, &made) == MPI_ERR_COUNT && errors_of_world == 1);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

static void finalize_if_needed(void) {
    int done;
    MPI_Finalized(&done);
    if (!done) MPI_Finalize();
}

static void abort_with_9(void) { MPI_Abort(WORLD, 9); }

static void abort_in_handler(MPI_Comm *comm, int *code, ...) { MPI_Abort(*comm, 10 + *code); }

static void finalize_in_handler(MPI_Comm *comm, int *code, ...) {
    exit(*comm == WORLD && *code == MPI_ERR_COUNT && MPI_Finalize() == MPI_SUCCESS ? 0 : 99);
}

/* Each of these ends the job in its own way, which the caller judges. */
static int ending(const char *name) {
    MPI_Errhandler handler;
    MPI_File file;
    int unused;
    atexit(finalize_if_needed);
    if (!strcmp(name, "unsupported")) {
        for (int i = 0; rank == 0 && i < 3; i++) MPI_File_open(MPI_COMM_SELF, "x", 0, MPI_INFO_NULL, &file);
        return 0;
    }
    if (strstr(name, "_in_handler")) {
        MPI_Comm_create_errhandler(name[0] == 'a' ? abort_in_handler : finalize_in_handler, &handler);
        MPI_Comm_set_errhandler(WORLD, handler);
    }
    if (rank == 0 && !strcmp(name, "abort")) MPI_Abort(WORLD, 42);
    if (rank == 0 && !strcmp(name, "abort_at_exit")) atexit(abort_with_9), exit(0);
    if (rank == 0 || !strcmp(name, "finalize_in_handler")) MPI_Send(&unused, -1, MPI_INT, 0, 0, WORLD);
    sleep(60);
    return 99;
}

int main(int argc, char **argv) {
    static char long_one[100000], received[sizeof long_one];
    static int short_one, never, late;
    MPI_Request freed[3], forgotten[3];
    begin(MPI_THREAD_MULTIPLE);
    if (argc > 1) return ending(argv[1]);
    pairs_leave_their_padding_alone();
    grids_are_as_even_as_can_be();
    overlapping_buffers_are_refused_on_every_rank();
    a_scatter_goes_into_a_roomier_buffer();
    if (size > 1) threads_get_their_own_intercommunicators();
    the_world_handles_errors_until_self_does();

    /* Freed receives get messages that are sent late, and one that gets none holds nobody up. */
    MPI_Irecv(received, sizeof received, MPI_CHAR, (rank + size - 1) % size, 0, WORLD, &freed[0]);
    MPI_Irecv(&short_one, 1, MPI_INT, MPI_ANY_SOURCE, 1, WORLD, &freed[1]);
    MPI_Irecv(&never, 1, MPI_INT, MPI_ANY_SOURCE, 2, WORLD, &freed[2]);
    for (int at = 0; at < 3; at++) MPI_Request_free(&freed[at]);
    if (rank == size - 1) usleep(100000);
    memset(long_one, 7, sizeof long_one);
    MPI_Send(long_one, sizeof long_one, MPI_CHAR, (rank + 1) % size, 0, WORLD);
    MPI_Send(&size, 1, MPI_INT, (rank + 1) % size, 1, WORLD);
    /* Nor do requests that are never waited for, whether or not anything matches them. */
    MPI_Ibarrier(WORLD, &forgotten[0]);
    MPI_Isend(long_one, sizeof long_one, MPI_CHAR, (rank + 1) % size, 3, WORLD, &forgotten[1]);
    MPI_Issend(&size, 1, MPI_INT, (rank + 1) % size, 4, WORLD, &forgotten[2]);
    if (rank == 0) usleep(50000), MPI_Recv(&late, 1, MPI_INT, size - 1, 4, WORLD, MPI_STATUS_IGNORE);
    int code = end();
    EXPECT(received[sizeof received - 1] == 7 && short_one == size && never == 0 && (rank || late == size));
    return code;
}
