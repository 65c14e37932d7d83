/* Groups, and the communicators that are made of them. */
#include "standard.h"

static MPI_Group all;

/* A group's world ranks, each plus 1, as the digits of a number. The group is freed. */
static int digits(MPI_Group group) {
    int count, ranks[RANKS], number = 0;
    MPI_Group_size(group, &count), MPI_Group_translate_ranks(group, count, INTS(0, 1, 2, 3), all, ranks);
    for (int i = 0; i < count; i++) number = 10 * number + ranks[i] + 1;
    EXPECT(!MPI_Group_free(&group) && group == MPI_GROUP_NULL);
    return number;
}

/* The digits of the ranks that a communicator hears from, or 0 if it is null. It is freed. */
static int heard(MPI_Comm comm) {
    int count, is_inter, ranks[RANKS], number = 0;
    MPI_Group group;
    if (comm == MPI_COMM_NULL) return 0;
    MPI_Comm_test_inter(comm, &is_inter);
    is_inter ? MPI_Comm_remote_size(comm, &count) : MPI_Comm_size(comm, &count);
    is_inter ? MPI_Comm_remote_group(comm, &group) : MPI_Comm_group(comm, &group);
    MPI_Allgather(&rank, 1, MPI_INT, ranks, 1, MPI_INT, comm);
    for (int i = 0; i < count; i++) number = 10 * number + ranks[i] + 1;
    EXPECT(digits(group) == number && !MPI_Comm_free(&comm) && comm == MPI_COMM_NULL);
    return number;
}

static MPI_Group of(int count, const int *ranks) {
    MPI_Group group;
    MPI_Group_incl(all, count, ranks, &group);
    return group;
}

static int compare(MPI_Group first, MPI_Group second) {
    int result;
    MPI_Group_compare(first, second, &result), MPI_Group_free(&second);
    return result;
}

static void algebra(void) {
    MPI_Group a = of(3, INTS(3, 0, 1)), b = of(3, INTS(1, 2, 3)), made;
    int own, ranks[3];
    EXPECT(!MPI_Group_union(a, b, &made) && digits(made) == 4123);
    EXPECT(!MPI_Group_intersection(a, b, &made) && digits(made) == 42);
    EXPECT(!MPI_Group_difference(a, b, &made) && digits(made) == 1);
    EXPECT(!MPI_Group_difference(a, all, &made) && compare(MPI_GROUP_EMPTY, made) == MPI_IDENT);
    EXPECT(!MPI_Group_excl(a, 1, INTS(1), &made) && digits(made) == 42);
    EXPECT(!MPI_Group_range_incl(all, 2, (int[][3]){{3, 0, -2}, {0, 0, 1}}, &made) && digits(made) == 421);
    EXPECT(!MPI_Group_range_excl(all, 1, (int[][3]){{0, 3, 3}}, &made) && digits(made) == 23);
    EXPECT(!MPI_Group_rank(a, &own) && own == INTS(1, 2, MPI_UNDEFINED, 0)[rank]);
    MPI_Group_translate_ranks(a, 3, INTS(0, 1, MPI_PROC_NULL), b, ranks);
    EXPECT(HOLDS(ranks, 2, MPI_UNDEFINED, MPI_PROC_NULL));
    EXPECT(compare(a, of(3, INTS(3, 0, 1))) == MPI_IDENT && compare(a, of(3, INTS(0, 1, 3))) == MPI_SIMILAR);
    EXPECT(MPI_Group_fromint(MPI_Group_toint(a)) == a);
    EXPECT(compare(a, b) == MPI_UNEQUAL && digits(a) == 412);
}

static int likeness(MPI_Comm comm) {
    int result;
    MPI_Comm_compare(WORLD, comm, &result);
    return result;
}

static void duplicates(void) {
    MPI_Comm made[4];
    MPI_Request requests[2];
    MPI_Info hints;
    MPI_Info_create(&hints), MPI_Info_set(hints, "colour", "red");
    MPI_Comm_dup(WORLD, made), MPI_Comm_dup_with_info(WORLD, hints, made + 1);
    MPI_Comm_idup(WORLD, made + 2, requests), MPI_Comm_idup_with_info(WORLD, hints, made + 3, requests + 1);
    MPI_Wait(requests + 1, IGNORE), MPI_Wait(requests, IGNORE);

    /* A library may drop hints that it does not know, but must give an object of its own back. */
    int keys = -1;
    MPI_Info used;
    EXPECT(!MPI_Comm_set_info(made[0], hints) && !MPI_Comm_get_info(made[0], &used) && used != hints);
    EXPECT(!MPI_Info_get_nkeys(used, &keys) && keys >= 0 && !MPI_Info_free(&used) && !MPI_Info_free(&hints));

    /* Each has messages of its own. */
    MPI_Request sends[4];
    int numbers[] = {0, 1, 2, 3}, number;
    for (int i = 0; i < 4; i++) MPI_Isend(numbers + i, 1, MPI_INT, next, 0, made[i], sends + i);
    for (int i = 3; i >= 0; i--) EXPECT(!MPI_Recv(&number, 1, MPI_INT, previous, 0, made[i], IGNORE) && number == i);
    for (int i = 0; i < 4; i++) MPI_Wait(sends + i, IGNORE);
    EXPECT(MPI_Comm_fromint(MPI_Comm_toint(made[3])) == made[3]);
    for (int i = 1; i < 4; i++) EXPECT(likeness(made[i]) == MPI_CONGRUENT && heard(made[i]) == 1234);
    EXPECT(!MPI_Comm_disconnect(made) && made[0] == MPI_COMM_NULL);
    EXPECT(likeness(WORLD) == MPI_IDENT && likeness(MPI_COMM_SELF) == MPI_UNEQUAL);
}

static void parts(void) {
    MPI_Comm made;
    MPI_Group some = of(3, INTS(3, 0, 1));
    MPI_Comm_split(WORLD, 0, -rank, &made);
    EXPECT(likeness(made) == MPI_SIMILAR && heard(made) == 4321);
    MPI_Comm_split(WORLD, INTS(5, MPI_UNDEFINED, 0, 5)[rank], 0, &made);
    EXPECT(heard(made) == INTS(14, 0, 3, 14)[rank]);
    MPI_Comm_split_type(WORLD, rank == 2 ? MPI_UNDEFINED : MPI_COMM_TYPE_SHARED, -rank, NO_INFO, &made);
    int sharers = heard(made);
    EXPECT(rank == 2 ? sharers == 0 : sharers == 421 || sharers == rank + 1);
    EXPECT(!MPI_Comm_create(WORLD, some, &made) && heard(made) == (rank == 2 ? 0 : 412));
    if (rank != 2) {
        EXPECT(!MPI_Comm_create_group(WORLD, some, 8, &made) && heard(made) == 412);
        EXPECT(!MPI_Comm_create_from_group(some, "some", NO_INFO, MPI_ERRORS_ARE_FATAL, &made) && heard(made) == 412);
    }
    MPI_Group_free(&some);
}

/* Rank 0 alone faces the ranks 3, 2 and 1. */
static void intercommunicators(void) {
    MPI_Comm side, between, merged;
    MPI_Group one = of(1, INTS(0)), three = of(3, INTS(3, 2, 1));
    MPI_Comm_split(WORLD, rank > 0, -rank, &side);
    MPI_Intercomm_create(side, 0, WORLD, rank ? 0 : 3, 8, &between);
    EXPECT(!MPI_Intercomm_merge(between, rank == 0, &merged) && heard(merged) == 4321);
    EXPECT(!MPI_Intercomm_merge(between, rank != 0, &merged) && heard(merged) == 1432);
    EXPECT(heard(between) == (rank ? 1 : 432) && heard(side) == (rank ? 432 : 1));
    MPI_Intercomm_create_from_groups(rank ? three : one, 0, rank ? one : three, 0, "sides", NO_INFO, MPI_ERRORS_ARE_FATAL, &between);
    EXPECT(heard(between) == (rank ? 1 : 432));
    MPI_Group_free(&one), MPI_Group_free(&three);
    EXPECT(!MPI_Comm_get_parent(&between) && between == MPI_COMM_NULL);
}

static void names(void) {
    char name[MPI_MAX_OBJECT_NAME];
    int length;
    MPI_Comm made, copy;
    EXPECT(!MPI_Comm_get_name(WORLD, name, &length) && !strcmp(name, "MPI_COMM_WORLD") && length == 14);
    MPI_Comm_dup(WORLD, &made), MPI_Comm_set_name(made, "solver"), MPI_Comm_dup(made, &copy);
    EXPECT(!MPI_Comm_get_name(made, name, &length) && !strcmp(name, "solver") && length == 6);
    EXPECT(!MPI_Comm_get_name(copy, name, &length) && !*name && length == 0);
    MPI_Comm_free(&made), MPI_Comm_free(&copy);
}

int main(void) {
    begin_four();
    MPI_Comm_group(WORLD, &all);
    algebra(), duplicates(), parts(), intercommunicators(), names();
    MPI_Group_free(&all);
    return end();
}
