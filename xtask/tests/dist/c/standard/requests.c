/* Waiting, testing and cancelling; generalized requests; and statuses. */
#include "standard.h"

static MPI_Request requests[3];
static MPI_Status statuses[3];
static int values[3], flag, which, count, indices[3];

/* Requests 0 and 2 receive the messages with those tags from the rank itself. Request 1 is null. */
static void post(void) {
    requests[1] = MPI_REQUEST_NULL, values[0] = values[2] = -1;
    for (int tag = 0; tag < 3; tag += 2) MPI_Irecv(values + tag, 1, MPI_INT, 0, tag, MPI_COMM_SELF, requests + tag);
}

static void release(int tag) { MPI_Send(INTS(50 + tag), 1, MPI_INT, 0, tag, MPI_COMM_SELF); }

static int is_complete(int tag, const MPI_Status *status) {
    return values[tag] == 50 + tag && status->MPI_TAG == tag && requests[tag] == MPI_REQUEST_NULL;
}

static int is_empty(const MPI_Status *status) {
    int received;
    MPI_Get_count(status, MPI_INT, &received);
    return status->MPI_SOURCE == MPI_ANY_SOURCE && status->MPI_TAG == MPI_ANY_TAG && received == 0;
}

static void waits(void) {
    post(), release(2);
    EXPECT(!MPI_Waitany(3, requests, &which, statuses) && which == 2 && is_complete(2, statuses));
    release(0);
    EXPECT(!MPI_Waitsome(3, requests, &count, indices, statuses) && count == 1 && indices[0] == 0 && is_complete(0, statuses));
    EXPECT(!MPI_Waitany(3, requests, &which, statuses) && which == MPI_UNDEFINED && is_empty(statuses));
    EXPECT(!MPI_Waitsome(3, requests, &count, indices, statuses) && count == MPI_UNDEFINED);
    EXPECT(!MPI_Wait(requests + 1, statuses) && is_empty(statuses));
    post(), release(0), release(2);
    EXPECT(!MPI_Waitall(3, requests, statuses) && is_complete(0, statuses) && is_empty(statuses + 1) && is_complete(2, statuses + 2));
}

static void tests(void) {
    post();
    EXPECT(!MPI_Test(requests, &flag, statuses) && !flag);
    EXPECT(!MPI_Testany(3, requests, &which, &flag, statuses) && !flag && which == MPI_UNDEFINED);
    EXPECT(!MPI_Testsome(3, requests, &count, indices, statuses) && count == 0);
    release(2);
    EXPECT(!MPI_Testall(3, requests, &flag, statuses) && !flag && requests[2] != MPI_REQUEST_NULL);
    do MPI_Testany(3, requests, &which, &flag, statuses); while (!flag);
    EXPECT(which == 2 && is_complete(2, statuses));
    release(0);
    do MPI_Testsome(3, requests, &count, indices, statuses); while (count == 0);
    EXPECT(count == 1 && indices[0] == 0 && is_complete(0, statuses));
    EXPECT(!MPI_Testany(3, requests, &which, &flag, statuses) && flag && which == MPI_UNDEFINED);
    EXPECT(!MPI_Testsome(3, requests, &count, indices, statuses) && count == MPI_UNDEFINED);

    post(), release(0), release(2);
    do MPI_Test(requests + 2, &flag, statuses); while (!flag);
    EXPECT(is_complete(2, statuses));
    do MPI_Testall(3, requests, &flag, statuses); while (!flag);
    EXPECT(is_complete(0, statuses) && is_empty(statuses + 2));
}

/* These report like tests, but free nothing. */
static void looks(void) {
    post();
    EXPECT(!MPI_Request_get_status(requests[2], &flag, statuses) && !flag);
    EXPECT(!MPI_Request_get_status_any(3, requests, &which, &flag, statuses) && !flag);
    release(2);
    do MPI_Request_get_status(requests[2], &flag, statuses); while (!flag);
    EXPECT(statuses[0].MPI_TAG == 2 && values[2] == 52);
    EXPECT(!MPI_Request_get_status_any(3, requests, &which, &flag, statuses) && flag && which == 2);
    EXPECT(!MPI_Request_get_status_some(3, requests, &count, indices, statuses) && count == 1 && indices[0] == 2);
    EXPECT(!MPI_Request_get_status_all(3, requests, &flag, statuses) && !flag);
    release(0);
    do MPI_Request_get_status_all(3, requests, &flag, statuses); while (!flag);
    EXPECT(statuses[0].MPI_TAG == 0 && statuses[2].MPI_TAG == 2);
    EXPECT(MPI_Request_fromint(MPI_Request_toint(requests[2])) == requests[2]);
    EXPECT(!MPI_Waitall(3, requests, statuses) && is_complete(0, statuses) && is_complete(2, statuses + 2));
}

static void cancelled_freed_and_persistent(void) {
    post(), release(2), MPI_Cancel(requests), MPI_Waitall(3, requests, statuses);
    EXPECT(!MPI_Test_cancelled(statuses, &flag) && flag && values[0] == -1);
    EXPECT(!MPI_Test_cancelled(statuses + 2, &flag) && !flag);

    /* A send whose request is freed still arrives. */
    MPI_Isend(&rank, 1, MPI_INT, next, 0, WORLD, requests), MPI_Request_free(requests);
    EXPECT(!MPI_Recv(values, 1, MPI_INT, previous, 0, WORLD, IGNORE) && values[0] == previous && requests[0] == MPI_REQUEST_NULL);

    MPI_Recv_init(values, 1, MPI_INT, previous, 0, WORLD, requests);
    MPI_Send_init(values + 1, 1, MPI_INT, next, 0, WORLD, requests + 1);
    for (int round = 0; round < 3; round++) {
        values[1] = 10 * round + rank;
        MPI_Startall(2, requests), MPI_Waitall(2, requests, statuses);
        EXPECT(values[0] == 10 * round + previous && requests[0] != MPI_REQUEST_NULL);
    }
    EXPECT(!MPI_Wait(requests, statuses) && is_empty(statuses));
    MPI_Request_free(requests), MPI_Request_free(requests + 1);
}

struct task { int is_cancelled, is_freed; };

static int query(void *task, MPI_Status *status) {
    status->MPI_SOURCE = 3, status->MPI_TAG = 4;
    MPI_Status_set_cancelled(status, ((struct task *)task)->is_cancelled);
    return SIZED(Status_set_elements)(status, MPI_INT, 5);
}

static int release_task(void *task) { return ((struct task *)task)->is_freed++, MPI_SUCCESS; }

static int cancel(void *task, int is_done) { return ((struct task *)task)->is_cancelled = !is_done, MPI_SUCCESS; }

static void generalized(void) {
    for (int cancels = 0; cancels < 2; cancels++) {
        struct task task = {0, 0};
        MPI_Grequest_start(query, release_task, cancel, &task, requests);
        if (cancels) MPI_Cancel(requests);
        EXPECT(!MPI_Test(requests, &flag, statuses) && !flag && !task.is_freed);
        MPI_Grequest_complete(requests[0]), MPI_Wait(requests, statuses);
        MPI_Test_cancelled(statuses, &flag), MPI_Get_count(statuses, MPI_INT, &count);
        EXPECT(task.is_freed == 1 && flag == cancels && count == 5 && statuses[0].MPI_SOURCE == 3);
    }
}

static void fields(void) {
    MPI_Status status;
    MPI_Count large;
    Count elements;
    int field[3];
    /* Three integers are a pair and a half. */
    MPI_Datatype pair;
    MPI_Type_contiguous(2, MPI_INT, &pair), MPI_Type_commit(&pair);
    MPI_Sendrecv(INTS(1, 2, 3), 3, MPI_INT, 0, 0, (int[4]){0}, 2, pair, 0, 0, MPI_COMM_SELF, &status);
    EXPECT(!SIZED(Get_count)(&status, pair, &elements) && elements == MPI_UNDEFINED);
    EXPECT(!SIZED(Get_elements)(&status, pair, &elements) && elements == 3);
    MPI_Type_free(&pair);

    MPI_Status_set_elements_x(&status, MPI_BYTE, 5000000000);
    EXPECT(!MPI_Get_elements_x(&status, MPI_BYTE, &large) && large == 5000000000);
    EXPECT(!MPI_Get_count(&status, MPI_BYTE, &count) && count == MPI_UNDEFINED);
    MPI_Status_set_source(&status, 6), MPI_Status_set_tag(&status, 7), MPI_Status_set_error(&status, MPI_ERR_TAG);
    EXPECT(status.MPI_SOURCE == 6 && status.MPI_TAG == 7 && status.MPI_ERROR == MPI_ERR_TAG);
    MPI_Status_get_source(&status, field), MPI_Status_get_tag(&status, field + 1), MPI_Status_get_error(&status, field + 2);
    EXPECT(HOLDS(field, 6, 7, MPI_ERR_TAG));
}

int main(void) {
    begin_four();
    waits(), tests(), looks(), cancelled_freed_and_persistent(), generalized(), fields();
    return end();
}
