/* Bad arguments give the standard's error classes, and the library goes on working. */
#include "check.h"

#define FAILS(class, call) EXPECT((call) == MPI_ERR_##class)

static int handled;

static void handle(MPI_Comm *comm, int *code, ...) { handled = *comm == WORLD ? -1 : *code; }

static void stale_handles(void) {
    int x = 0;
    MPI_Comm comm, old_comm;
    MPI_Datatype type, old_type;
    MPI_Request request, old_request;
    MPI_Group group, old_group;
    MPI_Info info, old_info;
    for (int i = 0; i < 300; i++) {
        MPI_Comm_dup(MPI_COMM_SELF, &comm), MPI_Type_contiguous(1, MPI_INT, &type), MPI_Info_create(&info);
        MPI_Irecv(&x, 1, MPI_INT, MPI_PROC_NULL, 0, comm, &request), MPI_Comm_group(comm, &group);
        if (i == 0) old_comm = comm, old_type = type, old_request = request, old_group = group, old_info = info;
        else {
            FAILS(COMM, MPI_Barrier(old_comm));
            FAILS(TYPE, MPI_Type_size(old_type, &x));
            FAILS(REQUEST, MPI_Wait(&old_request, MPI_STATUS_IGNORE));
            FAILS(GROUP, MPI_Group_size(old_group, &x));
            FAILS(INFO, MPI_Info_set(old_info, "a", "b"));
        }
        EXPECT(MPI_Comm_fromint(MPI_Comm_toint(comm)) == comm);
        FAILS(TYPE, MPI_Bcast(&x, 1, type, 0, WORLD));
        MPI_Comm_free(&comm), MPI_Type_free(&type), MPI_Group_free(&group), MPI_Info_free(&info);
        EXPECT(MPI_Wait(&request, MPI_STATUS_IGNORE) == MPI_SUCCESS);
    }
    FAILS(COMM, MPI_Comm_free(&comm));
    FAILS(COMM, MPI_Comm_free(&(MPI_Comm){WORLD}));
    FAILS(TYPE, MPI_Type_free(&(MPI_Datatype){MPI_INT}));
    FAILS(COMM, MPI_Comm_size(MPI_Comm_fromint(-1), &x));
    FAILS(OP, MPI_Reduce_local(&x, &rank, 1, MPI_INT, MPI_OP_NULL));
    FAILS(TYPE, MPI_Reduce_local(&x, &rank, 1, old_type, MPI_OP_NULL));
    FAILS(TYPE, MPI_Allreduce(&rank, &x, 1, old_type, MPI_OP_NULL, WORLD));
    FAILS(KEYVAL, MPI_Comm_set_attr(WORLD, MPI_TAG_UB, &x));
}

/* At the limit that the manual states, one handle must be freed for each that is made. */
static void too_many_handles(void) {
    enum { MOST = 1047552 };
    static MPI_Info infos[MOST + 1];
    for (int i = 0; i < MOST; i++) EXPECT(MPI_Info_create(infos + i) == MPI_SUCCESS);
    for (int i = 0; i < 3; i++) {
        FAILS(NO_MEM, MPI_Info_create(infos + MOST));
        EXPECT(MPI_Info_free(infos + i) == MPI_SUCCESS && MPI_Info_create(infos + i) == MPI_SUCCESS);
    }
    for (int i = 0; i < MOST; i++) EXPECT(MPI_Info_free(infos + i) == MPI_SUCCESS);
}

static void arguments(void) {
    int x[4] = {0};
    MPI_Datatype type, deeper;
    FAILS(COUNT, MPI_Send(x, -1, MPI_INT, 0, 0, WORLD));
    FAILS(COUNT, MPI_Bcast_c(x, INT64_MAX / 2, MPI_INT, 0, WORLD));
    FAILS(COUNT, MPI_Type_vector(-1, 1, 1, MPI_INT, &type));
    FAILS(RANK, MPI_Send(x, 1, MPI_INT, size, 0, WORLD));
    FAILS(RANK, MPI_Send(x, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD));
    FAILS(TAG, MPI_Send(x, 1, MPI_INT, 0, MPI_ANY_TAG, WORLD));
    FAILS(BUFFER, MPI_Recv(NULL, 1, MPI_DOUBLE_INT, 0, 0, WORLD, MPI_STATUS_IGNORE));
    FAILS(BUFFER, MPI_Bsend(x, 1, MPI_INT, 0, 0, WORLD));
    FAILS(ARG, MPI_Isend(x, 1, MPI_INT, 0, 0, WORLD, NULL));
    FAILS(ARG, MPI_Allgatherv(x, 1, MPI_INT, x + 1, NULL, NULL, MPI_INT, WORLD));
    FAILS(ARG, MPI_Comm_rank(WORLD, NULL));
    FAILS(TOPOLOGY, MPI_Neighbor_allgather(x, 1, MPI_INT, x + 1, 1, MPI_INT, WORLD));
    FAILS(DIMS, MPI_Dims_create(7, 2, (int[]){2, 0}));
    FAILS(TRUNCATE, MPI_Pack(x, 2, MPI_INT, x + 2, 7, &(int){0}, WORLD));
    FAILS(VALUE_TOO_LARGE, MPI_Type_vector_c(1 << 30, 1, INT64_MAX / 8, MPI_INT, &type));
    int code = MPI_Type_dup(MPI_INT, &type);
    while (code == MPI_SUCCESS && (code = MPI_Type_vector(1, 1, 1, type, &deeper)) == MPI_SUCCESS) type = deeper;
    FAILS(TYPE, code);
}

static void truncation(void) {
    static int sent[1 << 16] = {1, 2, 3}, lengths[] = {3, 1 << 16};
    for (int i = 0; i < 2; i++) {
        int got[3] = {0}, left = (rank + size - 1) % size;
        MPI_Request requests[2];
        MPI_Status statuses[2];
        MPI_Isend(sent, lengths[i], MPI_INT, (rank + 1) % size, 6, WORLD, requests);
        MPI_Irecv(got, 2, MPI_INT, left, MPI_ANY_TAG, WORLD, requests + 1);
        FAILS(IN_STATUS, MPI_Waitall(2, requests, statuses));
        FAILS(TRUNCATE, statuses[1].MPI_ERROR);
        EXPECT(statuses[0].MPI_ERROR == MPI_SUCCESS && statuses[1].MPI_TAG == 6 && got[1] == 2 && got[2] == 0);
        FAILS(TRUNCATE, MPI_Sendrecv(sent, lengths[i], MPI_INT, (rank + 1) % size, 7, got, 1, MPI_INT, left, 7, WORLD, statuses));
    }
}

static void handlers(void) {
    char text[MPI_MAX_ERROR_STRING];
    int len;
    MPI_Comm comm, child;
    MPI_Errhandler handler;
    MPI_Win window;
    MPI_Comm_dup(WORLD, &comm), MPI_Comm_create_errhandler(handle, &handler);
    MPI_Comm_set_errhandler(comm, handler), MPI_Errhandler_free(&handler), MPI_Comm_dup(comm, &child);
    FAILS(ROOT, MPI_Bcast(text, 1, MPI_CHAR, size, child));
    FAILS(ROOT, handled);
    FAILS(UNSUPPORTED_OPERATION, MPI_Win_create(text, 1, 1, MPI_INFO_NULL, comm, &window));
    MPI_Error_string(handled, text, &len);
    EXPECT(strstr(text, "MPI_Win_create") && len == (int)strlen(text));
}

int main(void) {
    MPI_File file;
    FAILS(UNSUPPORTED_OPERATION, MPI_T_finalize());
    begin(MPI_THREAD_SINGLE);
    FAILS(UNSUPPORTED_OPERATION, MPI_File_open(WORLD, "x", MPI_MODE_RDONLY, MPI_INFO_NULL, &file));
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN), MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    if (size == 1) too_many_handles();
    stale_handles(), arguments(), truncation(), handlers();
    EXPECT(MPI_Barrier(WORLD) == MPI_SUCCESS);
    return end();
}
