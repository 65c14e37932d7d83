/* Point-to-point messages and requests, also from several threads. It needs two ranks or more. */
#include <pthread.h>

#include "check.h"

enum { LONG = 1 << 18, THREADS = 3 };
static int left, right, big[2][LONG];

static void order_and_wildcards(void) {
    MPI_Request requests[40];
    MPI_Status status;
    for (int i = 0; i < LONG; i++) big[0][i] = i;
    /* Long and short messages take different ways, and must not overtake each other. */
    for (int i = 0; i < 40; i++) MPI_Isend(big[0] + i, i % 4 ? i : LONG - i, MPI_INT, right, i, WORLD, requests + i);
    for (int i = 0, count; i < 40; i++) {
        MPI_Message message;
        if (i % 3 == 1) MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        if (i % 3 == 2) MPI_Mprobe(left, MPI_ANY_TAG, WORLD, &message, &status);
        EXPECT(i % 3 == 0 || status.MPI_TAG == i);
        if (i % 3 == 2) MPI_Mrecv(big[1], LONG, MPI_INT, &message, &status);
        else MPI_Recv(big[1], LONG, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        MPI_Get_count(&status, MPI_INT, &count);
        EXPECT(status.MPI_SOURCE == left && status.MPI_TAG == i && count == (i % 4 ? i : LONG - i));
        EXPECT(big[1][count - 1] == i + count - 1);
    }
    MPI_Waitall(40, requests, MPI_STATUSES_IGNORE);
    EXPECT(requests[39] == MPI_REQUEST_NULL);
    MPI_Barrier(WORLD);
}

static void modes(void) {
    int flag, got, room = sizeof big[0] + MPI_BSEND_OVERHEAD;
    MPI_Request request;
    MPI_Issend(&rank, 1, MPI_INT, right, 1, WORLD, &request);
    MPI_Probe(left, 1, WORLD, MPI_STATUS_IGNORE), MPI_Barrier(WORLD);
    MPI_Test(&request, &flag, MPI_STATUS_IGNORE), MPI_Barrier(WORLD);
    EXPECT(!flag);
    MPI_Recv(&got, 1, MPI_INT, left, 1, WORLD, MPI_STATUS_IGNORE), MPI_Wait(&request, MPI_STATUS_IGNORE);

    /* All send a long message before any receives, and change it at once. */
    void *buffer = malloc(room), *detached;
    MPI_Buffer_attach(buffer, room);
    big[0][LONG - 1] = rank, MPI_Bsend(big[0], LONG, MPI_INT, right, 2, WORLD), big[0][LONG - 1] = -1;
    MPI_Recv(big[1], LONG, MPI_INT, left, 2, WORLD, MPI_STATUS_IGNORE);
    MPI_Buffer_detach(&detached, &got), free(buffer);
    EXPECT(big[1][LONG - 1] == left && detached == buffer && got == room);

    big[1][5] = rank, MPI_Sendrecv_replace(big[1], LONG, MPI_INT, right, 3, left, 3, WORLD, MPI_STATUS_IGNORE);
    EXPECT(big[1][5] == left);
    MPI_Isend(big[0], LONG, MPI_INT, right, 4, WORLD, &request), MPI_Request_free(&request);
    MPI_Recv(big[1], LONG, MPI_INT, left, 4, WORLD, MPI_STATUS_IGNORE), MPI_Barrier(WORLD);
    EXPECT(big[1][5] == 5);
}

/* They may have one handle, and each way of ending one must leave the others valid. */
static void sends_that_are_over_at_once(void) {
    int flag, index, got;
    MPI_Request requests[6];
    MPI_Status status;
    for (int i = 0; i < 6; i++) MPI_Isend(&rank, 1, MPI_INT, i < 5 ? right : MPI_PROC_NULL, 8, WORLD, requests + i);
    for (int i = 0; i < 5; i++) MPI_Recv(&got, 1, MPI_INT, left, 8, WORLD, MPI_STATUS_IGNORE);
    MPI_Request_free(requests);
    MPI_Cancel(requests + 1), MPI_Wait(requests + 1, &status), MPI_Test_cancelled(&status, &flag);
    EXPECT(!flag && got == left && requests[0] == MPI_REQUEST_NULL && requests[1] == MPI_REQUEST_NULL);
    MPI_Request_get_status(requests[5], &flag, &status);
    EXPECT(flag);
    int seen = 0;
    while (MPI_Waitany(6, requests, &index, &status), index != MPI_UNDEFINED) seen += 1 << index;
    EXPECT(seen == 4 + 8 + 16 + 32);
}

/* The last rank finds that all others have started theirs, so in shared memory its own need no wait. */
static void collectives_that_are_over_at_once(void) {
    int last = size - 1, sum, flag, blocks[size];
    MPI_Request requests[2];
    MPI_Status statuses[2];
    for (int i = 0; i < size; i++) blocks[i] = 100 * i + rank;
    for (int i = 0; rank == last && i < last; i++) MPI_Recv(NULL, 0, MPI_INT, i, 9, WORLD, MPI_STATUS_IGNORE);
    MPI_Ireduce_scatter_block(MPI_IN_PLACE, blocks, 1, MPI_INT, MPI_SUM, WORLD, requests);
    MPI_Iallreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, WORLD, requests + 1);
    if (rank != last) MPI_Send(NULL, 0, MPI_INT, last, 9, WORLD);
    MPI_Waitall(2, requests, statuses), MPI_Test_cancelled(statuses + 1, &flag);
    EXPECT(sum == size * last / 2 && blocks[0] == 100 * rank * size + sum && !flag);
    EXPECT(requests[0] == MPI_REQUEST_NULL && requests[1] == MPI_REQUEST_NULL);
}

static void persistence_and_cancelling(void) {
    int sent, got, index, flag, sums[2];
    MPI_Request requests[2];
    MPI_Status status;
    MPI_Recv_init(&got, 1, MPI_INT, left, 5, WORLD, requests);
    MPI_Send_init(&sent, 1, MPI_INT, right, 5, WORLD, requests + 1);
    MPI_Start(requests), MPI_Cancel(requests), MPI_Wait(requests, &status), MPI_Test_cancelled(&status, &flag);
    EXPECT(flag);
    MPI_Barrier(WORLD);
    for (sent = 0; sent < 3; sent++) {
        int seen = 0;
        MPI_Startall(2, requests);
        while (MPI_Waitany(2, requests, &index, &status), index != MPI_UNDEFINED) seen += 1 << index;
        EXPECT(seen == 3 && got == sent);
    }
    MPI_Request_free(requests), MPI_Request_free(requests + 1);

    /* Ranks may start persistent collectives in different orders. */
    MPI_Allreduce_init(&rank, sums, 1, MPI_INT, MPI_MAX, WORLD, MPI_INFO_NULL, requests);
    MPI_Allreduce_init(&size, sums + 1, 1, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, requests + 1);
    MPI_Start(requests + rank % 2), MPI_Start(requests + 1 - rank % 2);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    EXPECT(sums[0] == size - 1 && sums[1] == size * size);
    MPI_Request_free(requests), MPI_Request_free(requests + 1);
}

static MPI_Comm own[THREADS];

static void *talk(void *argument) {
    int thread = (int)(intptr_t)argument;
    for (int i = 0; i < 50; i++) {
        int sent = 1000 * i + 10 * rank + thread, got, sum;
        MPI_Sendrecv(&sent, 1, MPI_INT, right, thread, &got, 1, MPI_INT, left, thread, WORLD, MPI_STATUS_IGNORE);
        MPI_Allreduce(&thread, &sum, 1, MPI_INT, MPI_SUM, own[thread]);
        EXPECT(got == 1000 * i + 10 * left + thread && sum == thread * size);
    }
    return NULL;
}

static void *cancel(void *request) { return MPI_Cancel(request), NULL; }

static void threads(void) {
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) MPI_Comm_dup(WORLD, own + i);
    for (intptr_t i = 0; i < THREADS; i++) pthread_create(threads + i, NULL, talk, (void *)i);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL), MPI_Comm_free(own + i);

    int flag;
    MPI_Request request, same;
    MPI_Status status;
    MPI_Irecv(&flag, 1, MPI_INT, MPI_ANY_SOURCE, 99, WORLD, &request), same = request;
    pthread_create(threads, NULL, cancel, &same);
    MPI_Wait(&request, &status), pthread_join(threads[0], NULL), MPI_Test_cancelled(&status, &flag);
    EXPECT(flag);
}

int main(void) {
    begin(MPI_THREAD_MULTIPLE);
    left = (rank + size - 1) % size, right = (rank + 1) % size;
    order_and_wildcards(), modes(), sends_that_are_over_at_once(), collectives_that_are_over_at_once();
    persistence_and_cancelling(), threads();
    return end();
}
