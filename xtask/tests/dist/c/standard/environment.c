/* Start-up, queries, error codes and error handlers. With an argument it aborts. */
#include <pthread.h>
#include <time.h>

#include "standard.h"

static int state(void) {
    int is_initialized, is_finalized;
    MPI_Initialized(&is_initialized), MPI_Finalized(&is_finalized);
    return !!is_initialized + !!is_finalized;
}

/* Whether it is an info object, which is then freed. */
static int is_info(MPI_Info info) {
    int keys = -1;
    return info != NO_INFO && !MPI_Info_get_nkeys(info, &keys) && keys >= 0 && !MPI_Info_free(&info);
}

static int number_in(MPI_Info info, const char *key) {
    char text[20];
    int length = sizeof text, is_set;
    MPI_Info_get_string(info, key, &length, text, &is_set);
    return is_set ? atoi(text) : -1;
}

/* These may be called at any time. */
static void versions(void) {
    static char text[MPI_MAX_LIBRARY_VERSION_STRING];
    int major, minor, length;
    MPI_Info info;
    EXPECT(!MPI_Get_version(&major, &minor) && major == MPI_VERSION && minor == MPI_SUBVERSION);
    EXPECT(!MPI_Abi_get_version(&major, &minor) && major == MPI_ABI_VERSION && minor == MPI_ABI_SUBVERSION);
    EXPECT(!MPI_Get_library_version(text, &length) && length > 0 && length == (int)strlen(text));
    MPI_Abi_get_info(&info);
    EXPECT(number_in(info, "mpi_aint_size") == sizeof(MPI_Aint) && number_in(info, "mpi_count_size") == sizeof(MPI_Count));
    EXPECT(number_in(info, "mpi_offset_size") == sizeof(MPI_Offset) && is_info(info));
}

/* A library either knows Fortran's types and refuses to be told, or takes what it is told. */
static void fortran(void) {
    int yes = 0, no = 1, is_set;
    MPI_Info info;
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Abi_get_fortran_booleans(4, &yes, &no, &is_set);
    int class, code = MPI_Abi_set_fortran_booleans(4, INTS(1), INTS(0));
    EXPECT(!MPI_Error_class(code, &class) && class == (is_set ? MPI_ERR_ABI : MPI_SUCCESS));
    EXPECT(!MPI_Abi_get_fortran_booleans(4, &yes, &no, &is_set) && is_set && yes != no);
    EXPECT(!MPI_Abi_get_fortran_info(&info));
    if (info != NO_INFO) {
        int bytes;
        EXPECT(!MPI_Type_size(MPI_INTEGER, &bytes) && number_in(info, "mpi_integer_size") == bytes);
        EXPECT(!MPI_Error_class(MPI_Abi_set_fortran_info(info), &class) && class == MPI_ERR_ABI && is_info(info));
    }
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_ARE_FATAL);
}

static void *ask_if_main(void *is_main) { return MPI_Is_thread_main(is_main), NULL; }

static void queries(int argc, char **argv) {
    char name[MPI_MAX_PROCESSOR_NAME];
    int length, level, is_main, *memory;
    MPI_Info info;
    pthread_t other;
    EXPECT(!MPI_Get_processor_name(name, &length) && length > 0 && length == (int)strlen(name));
    EXPECT(!MPI_Query_thread(&level) && level >= MPI_THREAD_SINGLE && level <= MPI_THREAD_MULTIPLE);
    EXPECT(!MPI_Is_thread_main(&is_main) && is_main);
    pthread_create(&other, NULL, ask_if_main, &is_main), pthread_join(other, NULL);
    EXPECT(!is_main && !MPI_Pcontrol(1));
    EXPECT(!MPI_Get_hw_resource_info(&info) && is_info(info));
    EXPECT(!MPI_Info_create_env(argc, argv, &info) && is_info(info));

    double start = MPI_Wtime();
    nanosleep(&(struct timespec){0, 20000000}, NULL);
    EXPECT(MPI_Wtime() - start > 0.019 && MPI_Wtime() - start < 19 && MPI_Wtick() > 0 && MPI_Wtick() < 0.1);

    MPI_Alloc_mem(RANKS * sizeof(int), NO_INFO, &memory), MPI_Allgather(&rank, 1, MPI_INT, memory, 1, MPI_INT, WORLD);
    EXPECT(HOLDS(memory, 0, 1, 2, 3) && !MPI_Free_mem(memory));
}

static void own_codes(void) {
    char text[MPI_MAX_ERROR_STRING];
    int class, code, found, length, is_set, *last;
    MPI_Add_error_class(&class), MPI_Add_error_code(class, &code), MPI_Add_error_string(code, "out of cheese");
    EXPECT(class > MPI_ERR_LASTCODE && code != class);
    EXPECT(!MPI_Comm_get_attr(WORLD, MPI_LASTUSEDCODE, &last, &is_set) && is_set && *last >= class);
    EXPECT(!MPI_Error_class(code, &found) && found == class);
    EXPECT(!MPI_Error_string(code, text, &length) && !strcmp(text, "out of cheese") && length == 13);
    EXPECT(!MPI_Remove_error_string(code) && !MPI_Error_string(code, text, &length) && length == 0);
    EXPECT(!MPI_Remove_error_code(code) && !MPI_Remove_error_class(class));
    EXPECT(!MPI_Error_string(MPI_ERR_TAG, text, &length) && length > 0 && length == (int)strlen(text));
}

static MPI_Comm handled_comm;
static int handled_class;

static void handle(MPI_Comm *comm, int *code, ...) { handled_comm = *comm, MPI_Error_class(*code, &handled_class); }

static void handlers(void) {
    MPI_Errhandler made, found;
    MPI_Comm parent, child;
    MPI_Comm_get_errhandler(WORLD, &found);
    EXPECT(found == MPI_ERRORS_ARE_FATAL && !MPI_Errhandler_free(&found) && found == MPI_ERRHANDLER_NULL);
    MPI_Comm_create_errhandler(handle, &made), MPI_Comm_dup(WORLD, &parent), MPI_Comm_set_errhandler(parent, made);
    EXPECT(MPI_Errhandler_fromint(MPI_Errhandler_toint(made)) == made);
    EXPECT(!MPI_Comm_get_errhandler(parent, &found) && found == made);
    MPI_Errhandler_free(&found), MPI_Errhandler_free(&made);

    /* The handler outlives its handles, and is inherited. */
    MPI_Comm_dup(parent, &child);
    EXPECT(!MPI_Comm_call_errhandler(parent, MPI_ERR_IO) && handled_comm == parent && handled_class == MPI_ERR_IO);
    MPI_Send(NULL, 0, MPI_INT, RANKS, 0, child);
    EXPECT(handled_comm == child && handled_class == MPI_ERR_RANK);
    MPI_Comm_free(&parent), MPI_Comm_free(&child);
}

/* A predefined handle is its own integer. */
#define IS_ITS_INTEGER(Kind, handle) \
    (MPI_##Kind##_toint(handle) == (int)(intptr_t)handle && MPI_##Kind##_fromint((int)(intptr_t)handle) == handle)

int main(int argc, char **argv) {
    EXPECT(state() == 0);
    versions();
#ifdef LARGE
    MPI_Init(&argc, &argv), MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &size);
#else
    begin_four();
#endif
    EXPECT(state() == 1);
    if (argc > 1 && rank == 1) MPI_Abort(WORLD, 17);
    queries(argc, argv), own_codes(), handlers(), fortran();
    EXPECT(IS_ITS_INTEGER(Comm, MPI_COMM_SELF) && IS_ITS_INTEGER(Type, MPI_INT) && IS_ITS_INTEGER(File, MPI_FILE_NULL));
    EXPECT(IS_ITS_INTEGER(Session, MPI_SESSION_NULL) && IS_ITS_INTEGER(Win, MPI_WIN_NULL));
    EXPECT(!end() && state() == 2);
}
