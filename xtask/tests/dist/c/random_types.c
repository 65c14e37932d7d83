/* Prints the sizes, bounds, envelopes and packed bytes of seeded random datatypes, so that two
 * libraries can be compared. It stays clear of where they may differ: empty blocks, bounds that
 * depend on alignment, and resized types within a struct. */
#include "check.h"

static uint64_t state = 1;

static int below(int bound) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (int)((state >> 33) % bound);
}

static MPI_Datatype random_type(int depth, int may_resize) {
    MPI_Datatype basic[] = {MPI_DOUBLE, MPI_LONG, MPI_DOUBLE_INT, MPI_C_DOUBLE_COMPLEX}, made;
    if (depth == 0) return basic[below(4)];
    int kind = below(may_resize ? 12 : 9), count = 1 + below(3), len = 1 + below(3), stride = below(9) - 3;
    int lens[3], offsets[3], sizes[3], starts[3], ways[3], blocks[3], grid[3], processes = 1;
    int order = below(2) ? MPI_ORDER_C : MPI_ORDER_FORTRAN;
    MPI_Aint bytes[3];
    MPI_Datatype olds[3];
    for (int i = 0; i < 3; i++) {
        olds[i] = i == 0 || kind == 8 ? random_type(depth - 1, may_resize && kind != 8) : olds[0];
        lens[i] = 1 + below(2), offsets[i] = below(12) - 4, bytes[i] = 16 * offsets[i];
        starts[i] = below(3), sizes[i] = starts[i] + lens[i] + below(3);
        ways[i] = (int[]){MPI_DISTRIBUTE_NONE, MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_CYCLIC}[below(3)];
        blocks[i] = ways[i] == MPI_DISTRIBUTE_CYCLIC ? lens[i] : MPI_DISTRIBUTE_DFLT_DARG;
        grid[i] = ways[i] == MPI_DISTRIBUTE_NONE || sizes[i] < 4 ? 1 : 2;
        processes *= i < count ? grid[i] : 1;
    }
    switch (kind) {
    case 0: MPI_Type_contiguous(count, *olds, &made); break;
    case 1: MPI_Type_vector(count, len, stride, *olds, &made); break;
    case 2: MPI_Type_create_hvector_c(count, len, 16 * stride, *olds, &made); break;
    case 3: MPI_Type_indexed(count, lens, offsets, *olds, &made); break;
    case 4: MPI_Type_create_hindexed(count, lens, bytes, *olds, &made); break;
    case 5: MPI_Type_create_indexed_block(count, len, offsets, *olds, &made); break;
    case 6: MPI_Type_create_hindexed_block(count, len, bytes, *olds, &made); break;
    case 7: MPI_Type_dup(*olds, &made); break;
    case 8: MPI_Type_create_struct(count, lens, bytes, olds, &made); break;
    case 9: MPI_Type_create_resized(*olds, *bytes, 16 * len, &made); break;
    case 10: MPI_Type_create_subarray(count, sizes, lens, starts, order, *olds, &made); break;
    default: MPI_Type_create_darray(processes, below(processes), count, sizes, ways, blocks, grid, order, *olds, &made);
    }
    return made;
}

int main(void) {
    static unsigned char memory[1 << 23], packed[1 << 22];
    begin(MPI_THREAD_SINGLE);
    for (size_t i = 0; i < sizeof memory; i++) memory[i] = below(256);
    for (int round = 0; round < 3000; round++) {
        MPI_Datatype type = committed(random_type(1 + round % 3, 1));
        MPI_Count bytes, bounds[4], lens[4], at = 0;
        int combiner;
        uint64_t digest = 0;
        MPI_Type_size_c(type, &bytes), MPI_Type_get_extent_c(type, bounds, bounds + 1);
        MPI_Type_get_true_extent_c(type, bounds + 2, bounds + 3);
        MPI_Type_get_envelope_c(type, lens, lens + 1, lens + 2, lens + 3, &combiner);
        MPI_Pack_c(memory + sizeof memory / 2, 2, type, packed, sizeof packed, &at, WORLD);
        for (MPI_Count i = 0; i < at; i++) digest = 31 * digest + packed[i];
        printf("%d: combiner %d, %ld bytes, digest %lx,", round, combiner, (long)bytes, (unsigned long)digest);
        for (int i = 0; i < 4; i++) printf(" %ld/%ld", (long)bounds[i], (long)lens[i]);
        printf("\n");
    }
    return end();
}
