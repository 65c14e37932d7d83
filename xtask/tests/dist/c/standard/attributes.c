/* Attributes of communicators and datatypes, and info objects. */
#include "standard.h"

static int cells[4], *last_deleted, deletions;

/* A copy of an attribute points to the next cell. */
#define CALLBACKS(Handle, kind)                                                                    \
    static int copy_##kind(Handle handle, int key, void *state, void *value, void *copy, int *is_kept) { \
        (void)handle, (void)key;                                                                   \
        EXPECT(state == &deletions);                                                               \
        return *(int **)copy = (int *)value + 1, *is_kept = 1, MPI_SUCCESS;                        \
    }                                                                                              \
    static int delete_##kind(Handle handle, int key, void *value, void *state) {                   \
        (void)handle, (void)key;                                                                   \
        return last_deleted = value, ++*(int *)state, MPI_SUCCESS;                                 \
    }

CALLBACKS(MPI_Comm, comm)
CALLBACKS(MPI_Datatype, type)

/* The life of an attribute, through one family of functions. */
#define CHECK(Handle, kind, base, dup, free, create_key, free_key, set, get, delete)               \
    do {                                                                                           \
        Handle first, second;                                                                      \
        int key, is_set, *value;                                                                   \
        deletions = 0;                                                                             \
        create_key(copy_##kind, delete_##kind, &key, &deletions), dup(base, &first);               \
        EXPECT(!get(first, key, &value, &is_set) && !is_set);                                      \
        set(first, key, cells), set(first, key, cells + 1);                                        \
        EXPECT(deletions == 1 && last_deleted == cells);                                           \
        dup(first, &second);                                                                       \
        EXPECT(!get(second, key, &value, &is_set) && is_set && value == cells + 2);                \
        EXPECT(!delete(first, key) && deletions == 2 && last_deleted == cells + 1);                \
        EXPECT(!get(first, key, &value, &is_set) && !is_set);                                      \
        EXPECT(!free_key(&key) && key == MPI_KEYVAL_INVALID);                                      \
        EXPECT(!free(&first) && deletions == 2);                                                   \
        EXPECT(!free(&second) && deletions == 3 && last_deleted == cells + 2);                     \
    } while (0)

static void attributes(void) {
    CHECK(MPI_Comm, comm, WORLD, MPI_Comm_dup, MPI_Comm_free, MPI_Comm_create_keyval, MPI_Comm_free_keyval,
          MPI_Comm_set_attr, MPI_Comm_get_attr, MPI_Comm_delete_attr);
    CHECK(MPI_Comm, comm, WORLD, MPI_Comm_dup, MPI_Comm_free, MPI_Keyval_create, MPI_Keyval_free,
          MPI_Attr_put, MPI_Attr_get, MPI_Attr_delete);
    CHECK(MPI_Datatype, type, MPI_INT, MPI_Type_dup, MPI_Type_free, MPI_Type_create_keyval, MPI_Type_free_keyval,
          MPI_Type_set_attr, MPI_Type_get_attr, MPI_Type_delete_attr);

    int copied, dropped, is_set, *value;
    MPI_Comm copy;
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, &copied, NULL);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, &dropped, NULL);
    MPI_Comm_set_attr(WORLD, copied, cells), MPI_Comm_set_attr(WORLD, dropped, cells), MPI_Comm_dup(WORLD, &copy);
    EXPECT(!MPI_Comm_get_attr(copy, copied, &value, &is_set) && is_set && value == cells);
    EXPECT(!MPI_Comm_get_attr(copy, dropped, &value, &is_set) && !is_set);
    MPI_Comm_free(&copy), MPI_Comm_free_keyval(&copied), MPI_Comm_free_keyval(&dropped);
    EXPECT(!MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &value, &is_set) && is_set && *value >= 32767);
}

static void info(void) {
    MPI_Info first, second;
    char text[MPI_MAX_INFO_KEY + 1], other[MPI_MAX_INFO_KEY + 1];
    int keys, is_set, length;
    MPI_Info_create(&first), MPI_Info_set(first, "fruit", "fig"), MPI_Info_set(first, "Fruit", "lime");
    MPI_Info_set(first, "fruit", "quince"), MPI_Info_dup(first, &second), MPI_Info_delete(first, "fruit");
    EXPECT(!MPI_Info_get_nkeys(first, &keys) && keys == 1 && !MPI_Info_get_nkeys(second, &keys) && keys == 2);
    MPI_Info_get_nthkey(second, 0, text), MPI_Info_get_nthkey(second, 1, other);
    EXPECT(!strcmp(text + 1, "ruit") && !strcmp(other + 1, "ruit") && *text + *other == 'f' + 'F');
    EXPECT(!MPI_Info_get_valuelen(second, "fruit", &length, &is_set) && is_set && length == 6);
    EXPECT(!MPI_Info_get(second, "fruit", 6, text, &is_set) && is_set && !strcmp(text, "quince"));
    EXPECT(!MPI_Info_get(first, "fruit", 6, text, &is_set) && !is_set);

    /* The length counts the terminator, and a short buffer gets as much as fits. */
    length = 4;
    EXPECT(!MPI_Info_get_string(second, "fruit", &length, text, &is_set) && is_set && length == 7 && !strcmp(text, "qui"));
    EXPECT(!MPI_Info_get_string(first, "fruit", &length, text, &is_set) && !is_set && length == 7);
    EXPECT(MPI_Info_fromint(MPI_Info_toint(second)) == second);
    EXPECT(!MPI_Info_free(&first) && !MPI_Info_free(&second) && first == NO_INFO);
}

static int is_self_freed;

static int note_end(MPI_Comm comm, int key, void *value, void *state) {
    int is_finalized;
    (void)key, (void)value, (void)state;
    MPI_Finalized(&is_finalized);
    return is_self_freed = comm == MPI_COMM_SELF && !is_finalized, MPI_SUCCESS;
}

int main(void) {
    int key;
    begin_four();
    attributes(), info();
    /* MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF. */
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, note_end, &key, NULL), MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    EXPECT(!end() && is_self_freed);
}
