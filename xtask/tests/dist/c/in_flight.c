/* Requests in great numbers, on freed communicators, and completed by other threads. */
#include "check.h"
#include <pthread.h>
#include <unistd.h>

static const int many = 3000;
static int next, previous;

static void many_collectives_wait_for_a_late_rank(void) {
    int *values = calloc(many, sizeof *values), done = 0;
    MPI_Request *requests = calloc(many, sizeof *requests);
    if (rank == 1) MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    for (int at = 0; at < many; at++) {
        values[at] = at;
        MPI_Iallreduce(MPI_IN_PLACE, &values[at], 1, MPI_INT, MPI_SUM, WORLD, &requests[at]);
    }
    if (rank == 0 && size > 1) {
        MPI_Testall(many, requests, &done, MPI_STATUSES_IGNORE);
        EXPECT(!done);
        MPI_Testsome(many, requests, &done, (int[1]){0}, MPI_STATUSES_IGNORE);
        EXPECT(done == 0);
        MPI_Send(NULL, 0, MPI_INT, 1, 0, WORLD);
    }
    MPI_Waitall(many, requests, MPI_STATUSES_IGNORE);
    for (int at = 0; at < many; at++) EXPECT(values[at] == at * size && requests[at] == MPI_REQUEST_NULL);
    free(values), free(requests);
}

/* Each communicator is freed while a receive and a persistent send still need it. */
static void requests_outlive_their_communicators(void) {
    int count = many / 10, *got = calloc(count, sizeof *got);
    MPI_Request *requests = calloc(2 * count, sizeof *requests);
    for (int at = 0; at < count; at++) {
        MPI_Comm comm;
        MPI_Comm_dup(WORLD, &comm);
        MPI_Irecv(&got[at], 1, MPI_INT, previous, 0, comm, &requests[at]);
        MPI_Send_init(&size, 1, MPI_INT, next, 0, comm, &requests[count + at]);
        MPI_Comm_free(&comm);
    }
    MPI_Startall(count, requests + count);
    MPI_Waitall(2 * count, requests, MPI_STATUSES_IGNORE);
    for (int at = 0; at < count; at++) EXPECT(got[at] == size && !MPI_Request_free(&requests[count + at]));
    free(got), free(requests);
}

static void a_freed_handle_is_recognised_and_a_live_one_survives_an_int(void) {
    MPI_Request first = MPI_REQUEST_NULL, request;
    for (int round = 0; round < 5000; round++) {
        MPI_Irecv(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, WORLD, &request);
        EXPECT(MPI_Request_fromint(MPI_Request_toint(request)) == request);
        if (round == 0) first = request;
        else EXPECT(MPI_Wait(&first, MPI_STATUS_IGNORE) == MPI_ERR_REQUEST);
        EXPECT(MPI_Wait(&request, MPI_STATUS_IGNORE) == MPI_SUCCESS);
    }
}

static void all_that_have_arrived_are_reported_at_once(void) {
    for (int waits = 0; waits < 2; waits++) {
        MPI_Request requests[4];
        int got[4], indices[4], count;
        for (int tag = 0; tag < 4; tag++) MPI_Irecv(&got[tag], 1, MPI_INT, rank, tag, WORLD, &requests[tag]);
        for (int tag = 3; tag > 0; tag--) MPI_Ssend(&tag, 1, MPI_INT, rank, tag, WORLD);
        (waits ? MPI_Waitsome : MPI_Testsome)(4, requests, &count, indices, MPI_STATUSES_IGNORE);
        EXPECT(count == 3 && indices[0] == 1 && indices[2] == 3 && got[2] == 2);
        MPI_Cancel(&requests[0]), MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    }
}

static void *complete(void *request) {
    usleep(20000);
    MPI_Grequest_complete(*(MPI_Request *)request);
    return NULL;
}

static void *cancel(void *request) {
    usleep(20000);
    MPI_Cancel(request);
    return NULL;
}

static void other_threads_end_a_wait(void) {
    for (int round = 0; round < 4; round++) {
        MPI_Request requests[2], copy;
        MPI_Status status;
        pthread_t other;
        int index = 1, cancelled, is_receive = round % 2;
        MPI_Irecv(NULL, 0, MPI_INT, previous, 9, WORLD, &requests[0]);
        if (is_receive) MPI_Irecv(NULL, 0, MPI_INT, previous, 9, WORLD, &requests[1]);
        else MPI_Grequest_start(NULL, NULL, NULL, NULL, &requests[1]);
        copy = requests[1];
        pthread_create(&other, NULL, is_receive ? cancel : complete, &copy);
        if (round < 2) MPI_Wait(&requests[1], &status);
        else MPI_Waitany(2, requests, &index, &status);
        MPI_Test_cancelled(&status, &cancelled);
        EXPECT(index == 1 && cancelled == is_receive && requests[1] == MPI_REQUEST_NULL);
        pthread_join(other, NULL);
        MPI_Cancel(&requests[0]), MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    }
}

static void *post(void *requests) {
    for (int at = 0; at < 100; at++) MPI_Irecv(NULL, 0, MPI_INT, previous, 5, WORLD, (MPI_Request *)requests + at);
    return NULL;
}

static void requests_outlive_their_threads(void) {
    for (int round = 0; round < 30; round++) {
        MPI_Request requests[100];
        MPI_Status statuses[100];
        pthread_t other;
        pthread_create(&other, NULL, post, requests);
        for (int at = 0; at < 100; at++) MPI_Send(NULL, 0, MPI_INT, next, 5, WORLD);
        pthread_join(other, NULL);
        EXPECT(MPI_Waitall(100, requests, statuses) == MPI_SUCCESS && statuses[99].MPI_SOURCE == previous);
    }
}

/* Rank 0 makes only calls that succeed at once, until a file says that rank 1 has the broadcast. */
static void every_call_advances_what_is_in_flight(void) {
    static char data[4 << 20];
    for (int call = 0; call < 6; call++) {
        MPI_Request broadcast, request = MPI_REQUEST_NULL;
        int word = 0, flag;
        MPI_Send(&word, 1, MPI_INT, 0, 1, MPI_COMM_SELF);
        MPI_Ibcast(data, sizeof data, MPI_CHAR, 0, WORLD, &broadcast);
        while (rank == 0 && size > 1 && unlink("arrived") != 0) {
            if (call == 0) MPI_Send(&word, 1, MPI_INT, 0, 0, MPI_COMM_SELF);
            if (call == 1) MPI_Isend(&word, 1, MPI_INT, 0, 0, MPI_COMM_SELF, &request);
            if (call <= 1) MPI_Recv(&flag, 1, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
            if (call == 1) MPI_Wait(&request, MPI_STATUS_IGNORE);
            if (call == 2) MPI_Iprobe(0, 1, MPI_COMM_SELF, &flag, MPI_STATUS_IGNORE);
            if (call == 3) MPI_Allreduce(MPI_IN_PLACE, &word, 1, MPI_INT, MPI_SUM, MPI_COMM_SELF);
            if (call == 4) MPI_Test(&request, &flag, MPI_STATUS_IGNORE);
            if (call == 5) MPI_Testany(1, &request, &word, &flag, MPI_STATUS_IGNORE);
        }
        MPI_Wait(&broadcast, MPI_STATUS_IGNORE);
        if (rank == 1) fclose(fopen("arrived", "w"));
        MPI_Recv(&word, 1, MPI_INT, 0, 1, MPI_COMM_SELF, MPI_STATUS_IGNORE);
        MPI_Barrier(WORLD);
    }
}

/* Rank 0 waits for two seconds in the way that `name` says, which its caller should hear of. */
static int wait_long(const char *name) {
    MPI_Request requests[2];
    int done = 0;
    if (rank == 1) sleep(2);
    for (int tag = 0; tag < 2; tag++)
        if (rank == 1) MPI_Send(NULL, 0, MPI_INT, 0, tag, WORLD);
        else MPI_Irecv(NULL, 0, MPI_INT, 1, tag, WORLD, &requests[tag]);
    if (rank == 1) return MPI_Send(NULL, 0, MPI_INT, 0, 2, WORLD), end();
    if (!strcmp(name, "waitany")) MPI_Waitany(2, requests, &done, MPI_STATUS_IGNORE);
    while (!strcmp(name, "testall") && !done) MPI_Testall(2, requests, &done, MPI_STATUSES_IGNORE);
    while (!strcmp(name, "iprobe") && !done) MPI_Iprobe(1, 2, WORLD, &done, MPI_STATUS_IGNORE);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    MPI_Recv(NULL, 0, MPI_INT, 1, 2, WORLD, MPI_STATUS_IGNORE);
    return end();
}

static void many_attributes_and_info_keys(void) {
    int *keys = calloc(many, sizeof *keys), found, count;
    char key[MPI_MAX_INFO_KEY];
    MPI_Comm first, second;
    MPI_Info info;
    MPI_Comm_dup(WORLD, &first), MPI_Info_create(&info);
    for (int at = 0; at < many; at++) {
        MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, &keys[at], NULL);
        MPI_Comm_set_attr(first, keys[at], &keys[at]);
        sprintf(key, "%d", at), MPI_Info_set(info, key, key);
    }
    MPI_Comm_dup(first, &second);
    MPI_Info_get_nkeys(info, &count);
    for (int at = 0; at < many; at++) {
        int *value;
        MPI_Comm_get_attr(second, keys[at], &value, &found);
        EXPECT(found && value == &keys[at] && !MPI_Comm_delete_attr(second, keys[at]));
        EXPECT(!MPI_Info_get_nthkey(info, 0, key) && !MPI_Info_delete(info, key));
    }
    EXPECT(count == many && !MPI_Info_get_nkeys(info, &count) && count == 0);
    MPI_Comm_free(&first), MPI_Comm_free(&second), free(keys);
}

int main(int argc, char **argv) {
    begin(MPI_THREAD_MULTIPLE);
    if (argc > 1) return wait_long(argv[1]);
    next = (rank + 1) % size, previous = (rank + size - 1) % size;
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    many_collectives_wait_for_a_late_rank();
    requests_outlive_their_communicators();
    a_freed_handle_is_recognised_and_a_live_one_survives_an_int();
    all_that_have_arrived_are_reported_at_once();
    other_threads_end_a_wait();
    requests_outlive_their_threads();
    every_call_advances_what_is_in_flight();
    many_attributes_and_info_keys();
    return end();
}
