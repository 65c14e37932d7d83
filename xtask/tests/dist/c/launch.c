/* How a job starts and ends. The first argument names the case. */
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int rank, size;

static void start(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
}

static void *greet(void *unused) {
    start();
    int one = 1, sum = 0;
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("%d of %d\n", rank, sum);
    MPI_Finalize();
    return unused;
}

static void never_return(void) {
    for (;;) pause();
}

static void *hold_a_stream(void *file) {
    flockfile(file);
    kill(getpid(), SIGUSR1);
    never_return();
    return NULL;
}

static void abort_with_nine(int signal) {
    (void)signal;
    MPI_Abort(MPI_COMM_WORLD, 9);
}

int main(int argc, char **argv) {
    const char *name = argc > 1 ? argv[1] : "";
    pthread_t thread;
    if (!*name) return greet(NULL) != NULL;
    if (!strcmp(name, "small_stack")) {
        pthread_attr_t attributes;
        pthread_attr_init(&attributes);
        pthread_attr_setstacksize(&attributes, (size_t)atoi(argv[2]) << 10);
        return pthread_create(&thread, &attributes, greet, NULL) || pthread_join(thread, NULL);
    }

    start();
    if (!strcmp(name, "application")) {
        int *number, is_set;
        MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, &number, &is_set);
        if (is_set && *number == atoi(argv[2])) printf("%d of %d\n", rank, size);
        return MPI_Finalize();
    }
    printf("last words of %d\n", rank);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1 && !strcmp(name, "crash")) raise(SIGKILL);
    if (rank == 1 && !strcmp(name, "fork")) {
        if (fork() == 0) never_return();
        _exit(0);
    }
    if (rank == 1 && !strcmp(name, "abort")) {
        atexit(never_return);
        printf("with no newline");
        MPI_Abort(MPI_COMM_WORLD, atoi(argv[2]));
    }
    if (rank == 1 && !strcmp(name, "locked")) {
        signal(SIGUSR1, abort_with_nine);
        pthread_create(&thread, NULL, hold_a_stream, stdout);
        never_return();
    }
    /* Only the launcher can end a rank that makes no call. */
    if (strcmp(name, "fork")) never_return();
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
