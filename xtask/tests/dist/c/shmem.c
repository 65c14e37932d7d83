/* OpenSHMEM from C11. With an argument, it makes that mistake instead. */
#include <complex.h>
#include <pthread.h>
#include <shmem.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

#define ALL SHMEM_TEAM_WORLD
#define IS(word) (strcmp(argv[1], word) == 0)

static int next, previous;
static long initialised[3] = {7, 8, 9}, zeros[1 << 20], lock, sync_array[SHMEM_SYNC_SIZE] = {-1, -1, -1};
static const int constants[2] = {41, 42};

static void variables_are_symmetric(void) {
    EXPECT(shmem_g(&initialised[2], next) == 9 && shmem_g(&constants[1], next) == 42);
    shmem_p(&zeros[999999], rank + 1, next);
    shmem_barrier_all();
    EXPECT(zeros[999999] == previous + 1 && shmem_ptr(zeros, rank) == zeros);
    long *theirs = shmem_ptr(&zeros[999999], next), local;
    EXPECT(theirs ? *theirs == rank + 1 : shmem_team_n_pes(SHMEM_TEAM_SHARED) < size);
    EXPECT(shmem_addr_accessible(zeros, next) && !shmem_addr_accessible(&local, next));

    int status;
    if (fork() == 0) _exit((zeros[999999]++ != previous + 1) + (initialised[0]++ != 7));
    EXPECT(wait(&status) > 0 && status == 0 && zeros[999999] == previous + 1 && initialised[0] == 7);
}

static void the_heap_has_the_size_that_was_set(void) {
    char *block = shmem_malloc(1 << 20);
    EXPECT(block && !shmem_malloc(1) && !shmem_realloc(block, 2 << 20));
    memset(block, 5, 1 << 20);
    block = shmem_realloc(block, 100);
    int *cleared = shmem_calloc(100, sizeof(int)), *aligned = shmem_align(1 << 19, 1);
    block = shmem_realloc(block, 10000);
    EXPECT(block[99] == 5 && cleared[99] == 0 && aligned && (uintptr_t)aligned % (1 << 19) == 0);
    shmem_free(block), shmem_free(cleared), shmem_free(aligned);
}

static void puts_gets_and_waits(void) {
    static long double wide;
    static short spread[6], flags[3];
    static uint64_t signal;
    static float real;
    short packed[3] = {1, 2, (short)rank}, back[9] = {0};
    shmem_iput(spread, packed, 2, 1, 3, next);
    shmem_iget(back, spread, 3, 2, 3, next);
    EXPECT(back[3] == 2 && back[6] == rank && back[1] == 0);
    shmem_p(SHMEM_CTX_DEFAULT, &wide, 1.0L / 3, next);
    shmem_atomic_set(&real, 2.5f, next);
    shmem_fence();
    shmem_put_signal(flags, packed, 2, &signal, 5, SHMEM_SIGNAL_ADD, next);
    EXPECT(shmem_signal_wait_until(&signal, SHMEM_CMP_GT, 0) == 5 && shmem_g(&wide, rank) == 1.0L / 3);
    EXPECT(spread[4] == previous && spread[1] == 0 && shmem_atomic_swap(&real, 0.f, rank) == 2.5f);
    size_t found[3];
    int status[3] = {1, 0, 0};
    EXPECT(shmem_wait_until_any(flags, 3, status, SHMEM_CMP_GE, 1) == 1);
    EXPECT(shmem_test_some(flags, 3, found, NULL, SHMEM_CMP_LT, 2) == 2 && found[0] == 0 && found[1] == 2);
    EXPECT(shmem_test_all_vector(flags, 2, NULL, SHMEM_CMP_EQ, packed) && !shmem_test(flags, SHMEM_CMP_LE, -1));
}

static void teams_and_sets(void) {
    static int source, target, joined[16], work[1];
    static double complex product;
    shmem_team_t backwards, row, column, none;
    shmem_ctx_t context;
    EXPECT(shmem_team_split_strided(ALL, 1, 1, size, NULL, 0, &none) != 0 && none == SHMEM_TEAM_INVALID);
    EXPECT(shmem_team_split_strided(ALL, size - 1, -1, size, NULL, 0, &backwards) == 0);
    source = rank, target = -1;
    shmem_barrier_all();
    shmem_broadcast32(&target, &source, 1, 0, 0, 0, size, sync_array);
    EXPECT(target == (rank == 0 ? -1 : 0));
    EXPECT(shmem_broadcast(backwards, &target, &source, 1, 0) == 0 && target == size - 1);
    EXPECT(shmem_fcollect(backwards, joined, &source, 1) == 0 && joined[0] == size - 1 && joined[size - 1] == 0);
    shmem_int_max_to_all(&target, &constants[0], 1, 0, 0, size, work, sync_array);
    EXPECT(target == 41 && sync_array[0] == SHMEM_SYNC_VALUE);
    product = rank == 0 ? I : 2;
    EXPECT(shmem_prod_reduce(ALL, &product, &product, 1) == 0 && product == I * (1 << (size - 1)));

    EXPECT(shmem_team_split_2d(backwards, 2, NULL, 0, &row, NULL, 0, &column) == 0);
    EXPECT(shmem_team_my_pe(row) == (size - 1 - rank) % 2 && shmem_team_my_pe(column) == (size - 1 - rank) / 2);
    int first = size - 1 - (size - 1 - rank) % 2;
    EXPECT(shmem_team_translate_pe(column, 0, ALL) == first && shmem_team_create_ctx(column, 0, &context) == 0);
    EXPECT(shmem_g(context, &source, 0) == first);
    shmem_ctx_destroy(context);
    shmem_sync(row), shmem_team_destroy(row), shmem_team_destroy(column), shmem_team_destroy(backwards);
}

/* Each thread has a team, and all count under one lock. */
static void *count(void *team) {
    static int counter;
    int *sum = (int *)&zeros[8 * ((uintptr_t)team % 256)];
    for (int turn = 0; turn < 50; turn++) {
        shmem_set_lock(&lock);
        shmem_p(&counter, shmem_g(&counter, 0) + 1, 0);
        shmem_clear_lock(&lock);
        *sum = turn;
        EXPECT(shmem_sum_reduce((shmem_team_t)team, sum, sum, 1) == 0 && *sum == size * turn);
    }
    return &counter;
}

static void threads(void) {
    shmem_team_t teams[2];
    pthread_t other;
    for (int i = 0; i < 2; i++) shmem_team_split_strided(ALL, 0, 1, size, NULL, 0, &teams[i]);
    pthread_create(&other, NULL, count, teams[0]);
    int *counter = count(teams[1]);
    pthread_join(other, NULL);
    shmem_barrier_all();
    EXPECT(shmem_g(counter, 0) == 100 * size && shmem_test_lock(&zeros[4096 + rank]) == 0);
    EXPECT(shmem_test_lock(&zeros[4096 + rank]) == 1);
}

/* A long message moves only while its sender waits, which it does here in OpenSHMEM. */
static void beside_mpi(int does_mpi_start, int does_mpi_end) {
    if (does_mpi_start) MPI_Init(NULL, NULL);
    shmem_init();
    if (!does_mpi_start) MPI_Init(NULL, NULL);
    MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &size);
    EXPECT(rank == shmem_my_pe() && size == shmem_n_pes());
    MPI_Request request = MPI_REQUEST_NULL;
    zeros[999999] = rank + 10;
    if (rank == 0) MPI_Isend(zeros, 1000000, MPI_LONG, 1, 0, WORLD, &request);
    if (rank == 1) MPI_Recv(zeros, 1000000, MPI_LONG, 0, 0, WORLD, MPI_STATUS_IGNORE);
    shmem_barrier_all();
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (!does_mpi_end) MPI_Finalize();
    EXPECT(shmem_g(&zeros[999999], 1) == 10);
    shmem_finalize();
    if (does_mpi_end) MPI_Barrier(WORLD), MPI_Finalize();
}

static void make_mistake(char **argv) {
    long local = 0;
    if (IS("set")) shmem_barrier(1, 0, size, sync_array);
    if (IS("root")) shmem_broadcast64(zeros, zeros, 1, size, 0, 0, size, sync_array);
    if (IS("sync")) shmem_barrier(0, 0, size, NULL);
    if (IS("stack")) shmem_p(&local, 1, 0);
    if (IS("long")) shmem_getmem(zeros, shmem_malloc(8), 2 << 20, 0);
    if (IS("pe")) shmem_p(zeros, 1, size);
    if (IS("align")) shmem_atomic_inc((int *)((uintptr_t)zeros + 1), 0);
    if (IS("free")) shmem_free((char *)shmem_malloc(200) + 64);
    if (IS("differ")) shmem_sum_reduce(ALL, zeros, zeros, 1 + rank);
    if (IS("die") && rank == 1) _exit(0);
    if (IS("exit") && rank == 1) shmem_global_exit(atoi(argv[2]));
    while (IS("exit")) pause();
    shmem_barrier_all();
}

static void at_exit(void) { shmem_free(shmem_malloc(1)); }

int main(int argc, char **argv) {
    int level;
    if (argc == 4 && IS("mpi")) {
        beside_mpi(atoi(argv[2]), atoi(argv[3]));
        return printf("%d of %d\n", rank, size) < 0;
    }
    if (argc > 1 && IS("early")) shmem_barrier_all();
    shmem_init_thread(getenv("THREADS") ? SHMEM_THREAD_MULTIPLE : SHMEM_THREAD_SINGLE, &level);
    rank = shmem_my_pe(), size = shmem_n_pes(), next = (rank + 1) % size, previous = (rank + size - 1) % size;
    if (argc > 1) {
        printf("PE %d was here\n", rank);
        shmem_barrier_all();
        make_mistake(argv);
        return 0;
    }
    variables_are_symmetric();
    the_heap_has_the_size_that_was_set();
    puts_gets_and_waits();
    teams_and_sets();
    if (level == SHMEM_THREAD_MULTIPLE) threads();
    /* The library finalizes by itself, after this. */
    atexit(at_exit);
    return printf("%d of %d\n", rank, size) < 0;
}
