/* Making datatypes, asking about them, and packing. */
#include "standard.h"

#define BYTES(...) ((Bytes[]){__VA_ARGS__})

/* Whether one element of a type picks exactly these entries of an array of `int`, and has this
 * extent in entries. The type is freed. */
#define PICKS(type, extent, ...) picks(type, extent, INTS(__VA_ARGS__), sizeof INTS(__VA_ARGS__) / sizeof(int))

static int picks(MPI_Datatype type, int entries, const int *expected, int count) {
    int array[64], picked[64];
    Count bytes;
    Bytes lower, extent;
    for (int i = 0; i < 64; i++) array[i] = i;
    MPI_Type_commit(&type), SIZED(Type_size)(type, &bytes), SIZED(Type_get_extent)(type, &lower, &extent);
    MPI_Sendrecv(array, 1, type, 0, 0, picked, 64, MPI_INT, 0, 0, MPI_COMM_SELF, IGNORE);
    EXPECT(!MPI_Type_free(&type) && type == MPI_DATATYPE_NULL);
    return bytes == 4 * count && extent == 4 * entries && !memcmp(picked, expected, bytes);
}

static void constructors(void) {
    MPI_Datatype type, wide, copy;
    EXPECT(!SIZED(Type_contiguous)(3, MPI_INT, &type) && PICKS(type, 3, 0, 1, 2));
    EXPECT(!SIZED(Type_vector)(2, 2, 5, MPI_INT, &type) && PICKS(type, 7, 0, 1, 5, 6));
    EXPECT(!SIZED(Type_create_hvector)(3, 1, 8, MPI_INT, &type) && PICKS(type, 5, 0, 2, 4));
    EXPECT(!SIZED(Type_indexed)(2, COUNTS(1, 2), COUNTS(6, 1), MPI_INT, &type) && PICKS(type, 6, 6, 1, 2));
    EXPECT(!SIZED(Type_create_hindexed)(2, COUNTS(2, 1), BYTES(12, 0), MPI_INT, &type) && PICKS(type, 5, 3, 4, 0));
    EXPECT(!SIZED(Type_create_indexed_block)(2, 2, COUNTS(4, 0), MPI_INT, &type) && PICKS(type, 6, 4, 5, 0, 1));
    EXPECT(!SIZED(Type_create_hindexed_block)(2, 1, BYTES(8, 28), MPI_INT, &type) && PICKS(type, 6, 2, 7));
    SIZED(Type_create_struct)(2, COUNTS(1, 1), BYTES(16, 0), (MPI_Datatype[]){MPI_2INT, MPI_INT}, &type);
    EXPECT(!MPI_Type_dup(type, &copy) && PICKS(type, 6, 4, 5, 0) && PICKS(copy, 6, 4, 5, 0));
    SIZED(Type_create_resized)(MPI_INT, 0, 12, &wide), MPI_Type_contiguous(3, wide, &type), MPI_Type_free(&wide);
    EXPECT(PICKS(type, 9, 0, 3, 6));
}

static void arrays(void) {
    MPI_Datatype type;
    SIZED(Type_create_subarray)(2, COUNTS(3, 4), COUNTS(2, 2), COUNTS(1, 2), MPI_ORDER_C, MPI_INT, &type);
    EXPECT(PICKS(type, 12, 6, 7, 10, 11));
    SIZED(Type_create_subarray)(2, COUNTS(3, 4), COUNTS(2, 2), COUNTS(1, 2), MPI_ORDER_FORTRAN, MPI_INT, &type);
    EXPECT(PICKS(type, 12, 7, 8, 10, 11));
    /* Process 3 of a 2 x 2 grid has the later block of 4 rows, and every second of 5 columns. */
    SIZED(Type_create_darray)(4, 3, 2, COUNTS(4, 5), INTS(MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_CYCLIC),
                              INTS(MPI_DISTRIBUTE_DFLT_DARG, 1), INTS(2, 2), MPI_ORDER_C, MPI_INT, &type);
    EXPECT(PICKS(type, 20, 11, 13, 16, 18));
}

static void bounds_and_contents(void) {
    MPI_Datatype inner, type, old;
    Bytes lower, extent;
    MPI_Count large[4];
    SIZED(Type_create_hindexed_block)(2, 1, BYTES(8, 28), MPI_INT, &inner);
    SIZED(Type_create_resized)(inner, -4, 100, &type);
    EXPECT(!SIZED(Type_get_extent)(type, &lower, &extent) && lower == -4 && extent == 100);
    EXPECT(!SIZED(Type_get_true_extent)(type, &lower, &extent) && lower == 8 && extent == 24);
    EXPECT(!MPI_Type_get_extent_x(type, large, large + 1) && large[0] == -4 && large[1] == 100);
    EXPECT(!MPI_Type_get_true_extent_x(type, large, large + 1) && large[0] == 8 && large[1] == 24);
    EXPECT(!MPI_Type_size_x(type, large) && large[0] == 8);
    MPI_Type_free(&inner), MPI_Type_free(&type);

    int ints[3], combiner;
    MPI_Aint address;
    MPI_Type_create_hvector(2, 3, 40, MPI_FLOAT, &type);
    EXPECT(!MPI_Type_get_envelope(type, ints, ints + 1, ints + 2, &combiner));
    EXPECT(combiner == MPI_COMBINER_HVECTOR && HOLDS(ints, 2, 1, 1));
    EXPECT(!MPI_Type_get_contents(type, 2, 1, 1, ints, &address, &old) && HOLDS(ints, 2, 3) && address == 40 && old == MPI_FLOAT);
    MPI_Type_free(&type), MPI_Type_vector_c(2, 3, 5000000000, MPI_BYTE, &type);
    EXPECT(!MPI_Type_get_envelope_c(type, large, large + 1, large + 2, large + 3, &combiner));
    EXPECT(combiner == MPI_COMBINER_VECTOR && !large[0] && !large[1] && large[2] == 3 && large[3] == 1);
    EXPECT(!MPI_Type_get_contents_c(type, 0, 0, 3, 1, ints, &address, large, &old));
    EXPECT(large[0] == 2 && large[1] == 3 && large[2] == 5000000000 && old == MPI_BYTE);
    EXPECT(!MPI_Type_get_envelope(MPI_INT, ints, ints + 1, ints + 2, &combiner) && combiner == MPI_COMBINER_NAMED);

    char name[MPI_MAX_OBJECT_NAME];
    EXPECT(!MPI_Type_get_name(MPI_DOUBLE, name, ints) && !strcmp(name, "MPI_DOUBLE") && ints[0] == 10);
    EXPECT(!MPI_Type_set_name(type, "rows") && !MPI_Type_get_name(type, name, ints) && !strcmp(name, "rows"));
    EXPECT(MPI_Type_fromint(MPI_Type_toint(type)) == type && !MPI_Type_free(&type));
}

static void addresses(void) {
    int array[] = {4, 5, 6}, picked[2];
    MPI_Aint places[2];
    MPI_Datatype type;
    MPI_Get_address(array + 2, places), MPI_Get_address(array, places + 1);
    EXPECT(MPI_Aint_diff(places[0], places[1]) == 8 && MPI_Aint_add(places[0], -8) == places[1]);
    MPI_Type_create_hindexed_block(2, 1, places, MPI_INT, &type), MPI_Type_commit(&type);
    MPI_Sendrecv(MPI_BOTTOM, 1, type, 0, 0, picked, 2, MPI_INT, 0, 0, MPI_COMM_SELF, IGNORE);
    EXPECT(HOLDS(picked, 6, 4) && !MPI_Type_free(&type));
}

static int size_of(MPI_Datatype type) {
    int bytes;
    MPI_Type_size(type, &bytes);
    return bytes;
}

static void by_properties(void) {
    MPI_Datatype type;
    EXPECT(!MPI_Type_get_value_index(MPI_DOUBLE, MPI_INT, &type) && type == MPI_DOUBLE_INT);
    EXPECT(!MPI_Type_match_size(MPI_TYPECLASS_REAL, 8, &type) && size_of(type) == 8);
    EXPECT(!MPI_Type_create_f90_integer(9, &type) && size_of(type) == 4);
    EXPECT(!MPI_Type_create_f90_real(15, 307, &type) && size_of(type) == 8);
    EXPECT(!MPI_Type_create_f90_complex(6, MPI_UNDEFINED, &type) && size_of(type) == 8);
}

static void packing(void) {
    char sent[200], received[200];
    int room[] = {-1, -1, -1};
    double real = 0;
    Count most, at = 0, length;
    MPI_Datatype ends;
    MPI_Type_vector(2, 1, 2, MPI_INT, &ends), MPI_Type_commit(&ends);
    SIZED(Pack_size)(1, ends, WORLD, &most), SIZED(Pack)(INTS(rank, 0, 9), 1, ends, sent, sizeof sent, &at, WORLD);
    EXPECT(at >= 8 && at <= most);
    SIZED(Pack)(&(double){0.5}, 1, MPI_DOUBLE, sent, sizeof sent, &at, WORLD);
    MPI_Sendrecv(sent, at, MPI_PACKED, next, 0, received, sizeof received, MPI_PACKED, previous, 0, WORLD, IGNORE);
    length = at, at = 0;
    SIZED(Unpack)(received, length, &at, room, 2, MPI_INT, WORLD);
    SIZED(Unpack)(received, length, &at, &real, 1, MPI_DOUBLE, WORLD);
    EXPECT(HOLDS(room, previous, 9, -1) && real == 0.5 && at == length);

    /* external32 is big-endian, with no header and no gaps. */
    Bytes bytes, place = 0;
    EXPECT(!SIZED(Pack_external_size)("external32", 1, ends, &bytes) && bytes == 8);
    SIZED(Pack_external)("external32", INTS(0x01020304, 0, -2), 1, ends, sent, sizeof sent, &place);
    SIZED(Pack_external)("external32", &(double){-2}, 1, MPI_DOUBLE, sent, sizeof sent, &place);
    EXPECT(place == 16 && !memcmp(sent, "\1\2\3\4\377\377\377\376\300\0\0\0\0\0\0\0", 16));
    place = 0;
    SIZED(Unpack_external)("external32", "\0\0\1\0\0\0\0\7", 8, &place, room, 1, ends);
    EXPECT(place == 8 && HOLDS(room, 256, 9, 7) && !MPI_Type_free(&ends));
}

int main(void) {
    begin_four();
    constructors(), arrays(), bounds_and_contents(), addresses(), by_properties(), packing();
    return end();
}
