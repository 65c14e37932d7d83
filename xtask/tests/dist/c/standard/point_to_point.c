/* Sends in every mode, receives, probes and attached buffers. Messages go round a ring. */
#include "standard.h"

static int is_from_previous(const MPI_Status *status, int tag, Count count) {
    Count found;
    SIZED(Get_count)(status, MPI_INT, &found);
    return status->MPI_SOURCE == previous && status->MPI_TAG == tag && found == count;
}

/* The receive is posted before the send starts, as the ready mode needs. */
#define CHECK(Name, name)                                                                  \
    for (int run = 0; run < 4; run++) {                                                    \
        static MPI_Request send, receive;                                                  \
        static int data[2], room[3];                                                       \
        MPI_Status status;                                                                 \
        data[0] = rank, data[1] = run, room[2] = -1;                                       \
        if (run < 2) SIZED(Irecv)(room, 3, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &receive); \
        if (run == 2) SIZED(Recv_init)(room, 3, MPI_INT, previous, 7, WORLD, &receive);    \
        if (run >= 2) MPI_Start(&receive);                                                 \
        MPI_Barrier(WORLD);                                                                \
        if (run == 0) SIZED(Name)(data, 2, MPI_INT, next, 7, WORLD);                       \
        if (run == 1) SIZED(I##name)(data, 2, MPI_INT, next, 7, WORLD, &send);             \
        if (run == 2) SIZED(Name##_init)(data, 2, MPI_INT, next, 7, WORLD, &send);         \
        if (run >= 2) MPI_Start(&send);                                                    \
        if (run >= 1) MPI_Wait(&send, IGNORE);                                             \
        MPI_Wait(&receive, &status);                                                       \
        EXPECT(is_from_previous(&status, 7, 2) && HOLDS(room, previous, run, -1));         \
        if (run == 3) MPI_Request_free(&send), MPI_Request_free(&receive);                 \
    }

static void modes(void) {
    static char buffer[4 * (MPI_BSEND_OVERHEAD + 8)];
    void *detached;
    Count bytes;
    SIZED(Buffer_attach)(buffer, sizeof buffer);
    CHECK(Send, send) CHECK(Ssend, ssend) CHECK(Rsend, rsend) CHECK(Bsend, bsend)
    EXPECT(!SIZED(Buffer_detach)(&detached, &bytes) && detached == buffer && bytes == sizeof buffer);

    /* A synchronous send is not over before its receive has begun. */
    MPI_Request request;
    int is_done, value;
    MPI_Issend(&rank, 1, MPI_INT, next, 0, WORLD, &request);
    MPI_Barrier(WORLD), MPI_Test(&request, &is_done, IGNORE), MPI_Barrier(WORLD);
    SIZED(Recv)(&value, 1, MPI_INT, previous, 0, WORLD, IGNORE), MPI_Wait(&request, IGNORE);
    EXPECT(!is_done && value == previous);
}

static void both_ways(void) {
    MPI_Status status;
    MPI_Request request;
    int room[] = {-1, -1}, value = rank;
    SIZED(Sendrecv)(&rank, 1, MPI_INT, next, 1, room, 2, MPI_INT, previous, 1, WORLD, &status);
    EXPECT(is_from_previous(&status, 1, 1) && HOLDS(room, previous, -1));
    SIZED(Isendrecv)(&next, 1, MPI_INT, next, 2, room, 2, MPI_INT, previous, 2, WORLD, &request);
    EXPECT(!MPI_Wait(&request, IGNORE) && HOLDS(room, rank, -1));
    SIZED(Sendrecv_replace)(&value, 1, MPI_INT, next, 3, previous, 3, WORLD, &status);
    EXPECT(is_from_previous(&status, 3, 1) && value == previous);
    SIZED(Isendrecv_replace)(&value, 1, MPI_INT, next, 4, previous, 4, WORLD, &request);
    EXPECT(!MPI_Wait(&request, IGNORE) && value == (rank ^ 2));

    SIZED(Sendrecv)(&rank, 1, MPI_INT, MPI_PROC_NULL, 1, room, 2, MPI_INT, MPI_PROC_NULL, 1, WORLD, &status);
    EXPECT(status.MPI_SOURCE == MPI_PROC_NULL && status.MPI_TAG == MPI_ANY_TAG && room[0] == rank);
}

static void probes(void) {
    MPI_Status status;
    MPI_Message first, second;
    MPI_Request sends[3], request;
    int found = 1, data[] = {5, 6, 7}, room[3];
    EXPECT(!MPI_Iprobe(MPI_ANY_SOURCE, 9, WORLD, &found, &status) && !found);
    EXPECT(!MPI_Improbe(MPI_ANY_SOURCE, 9, WORLD, &found, &first, &status) && !found);
    MPI_Barrier(WORLD);
    for (int i = 0; i < 3; i++) MPI_Isend(data + i, 3 - i, MPI_INT, next, 9, WORLD, sends + i);

    /* A plain probe leaves the message where it is, and a matching one takes it out of the order. */
    EXPECT(!MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status) && is_from_previous(&status, 9, 3));
    EXPECT(!MPI_Mprobe(previous, 9, WORLD, &first, &status) && is_from_previous(&status, 9, 3));
    for (found = 0; !found;) MPI_Iprobe(previous, 9, WORLD, &found, &status);
    EXPECT(is_from_previous(&status, 9, 2));
    for (found = 0; !found;) MPI_Improbe(previous, MPI_ANY_TAG, WORLD, &found, &second, &status);
    EXPECT(is_from_previous(&status, 9, 2) && MPI_Message_fromint(MPI_Message_toint(second)) == second);
    EXPECT(!MPI_Recv(room, 3, MPI_INT, previous, 9, WORLD, IGNORE) && room[0] == 7);
    SIZED(Imrecv)(room, 3, MPI_INT, &second, &request), MPI_Wait(&request, &status);
    EXPECT(is_from_previous(&status, 9, 2) && HOLDS(room, 6, 7) && second == MPI_MESSAGE_NULL);
    SIZED(Mrecv)(room, 3, MPI_INT, &first, &status);
    EXPECT(is_from_previous(&status, 9, 3) && HOLDS(room, 5, 6, 7) && first == MPI_MESSAGE_NULL);
    for (int i = 0; i < 3; i++) MPI_Wait(sends + i, IGNORE);

    EXPECT(!MPI_Mprobe(MPI_PROC_NULL, 0, WORLD, &first, &status) && first == MPI_MESSAGE_NO_PROC);
    EXPECT(!SIZED(Mrecv)(room, 3, MPI_INT, &first, &status) && status.MPI_SOURCE == MPI_PROC_NULL);
}

/* The buffer has room for one long message. Its send needs no receive, and a flush makes room for
 * the next. */
static void flushes(void) {
    enum { LONG = 100000 };
    static char buffer[LONG * sizeof(int) + MPI_BSEND_OVERHEAD];
    static int data[LONG], room[LONG];
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    for (int is_of_comm = 0; is_of_comm < 2; is_of_comm++) {
        if (is_of_comm) SIZED(Comm_attach_buffer)(comm, buffer, sizeof buffer);
        else SIZED(Buffer_attach)(buffer, sizeof buffer);
        for (int round = 0; round < 3; round++) {
            MPI_Request receive, flush;
            data[LONG - 1] = round;
            MPI_Bsend(data, LONG, MPI_INT, next, 0, comm);
            data[LONG - 1] = -1;
            MPI_Barrier(comm), MPI_Irecv(room, LONG, MPI_INT, previous, 0, comm, &receive);
            if (round == 1) is_of_comm ? MPI_Comm_iflush_buffer(comm, &flush) : MPI_Buffer_iflush(&flush);
            if (round == 1) MPI_Wait(&flush, IGNORE);
            else is_of_comm ? MPI_Comm_flush_buffer(comm) : MPI_Buffer_flush();
            EXPECT(!MPI_Wait(&receive, IGNORE) && room[LONG - 1] == round);
        }
        void *detached;
        Count bytes;
        if (is_of_comm) SIZED(Comm_detach_buffer)(comm, &detached, &bytes);
        else SIZED(Buffer_detach)(&detached, &bytes);
        EXPECT(detached == buffer && bytes == sizeof buffer);
    }
    MPI_Comm_free(&comm);
}

int main(void) {
    begin_four();
    modes(), both_ways(), probes(), flushes();
    return end();
}
