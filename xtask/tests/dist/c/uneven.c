/* The v forms on a predefined type: blocks in any order, before the buffer's address, empty, and so
 * long that they may be pulled. */
#include "check.h"

enum { FORWARDS, BACKWARDS, BEFORE, LAYOUTS };
static int unit, room, *in, *out;

/* Every third block is empty. */
static int count(int from, int to) { return (from + 2 * to + 1) % 3 * unit; }
static int value(int from, int to, int i) { return (from * size + to) * 1000003 + i; }

/* Where a block lies in the memory, and where the library is told that its buffer begins. */
static int start(int layout, int block) { return (layout == FORWARDS ? block : size - 1 - block) * room; }
static int origin(int layout) { return layout == BEFORE ? (size - 1) * room : 0; }

/* The displacement of an empty block means nothing. */
static int displacement(int layout, int block, int n) {
    return n ? start(layout, block) - origin(layout) : block % 2 ? INT32_MIN : INT32_MAX;
}

static void fill(int layout) {
    for (int i = 0; i < size * room; i++) out[i] = -1;
    for (int to = 0; to < size; to++)
        for (int i = 0; i < room; i++) in[start(layout, to) + i] = value(rank, to, i);
}

static int holds(const int *block, int from, int to) {
    for (int i = 0; i < room; i++)
        if (block[i] != (i < count(from, to) ? value(from, to, i) : -1)) return 0;
    return 1;
}

static void movements(int layout, int root) {
    int sent[size], sent_at[size], got[size], got_at[size], all[size], all_at[size];
    for (int r = 0; r < size; r++) {
        sent_at[r] = displacement(layout, r, sent[r] = count(rank, r));
        got_at[r] = displacement(layout, r, got[r] = count(r, rank));
        all_at[r] = displacement(layout, r, all[r] = count(r, root));
    }
    int *from = in + origin(layout), *to = out + origin(layout), *for_root = in + start(layout, root);
    MPI_Datatype t = MPI_INT;

    fill(layout), MPI_Alltoallv(from, sent, sent_at, t, to, got, got_at, t, WORLD);
    for (int r = 0; r < size; r++) EXPECT(holds(out + start(layout, r), r, rank));
    fill(layout), MPI_Allgatherv(for_root, all[rank], t, to, all, all_at, t, WORLD);
    for (int r = 0; r < size; r++) EXPECT(holds(out + start(layout, r), r, root));
    fill(layout), MPI_Gatherv(for_root, all[rank], t, to, all, all_at, t, root, WORLD);
    for (int r = 0; r < size && rank == root; r++) EXPECT(holds(out + start(layout, r), r, root));
    fill(layout), MPI_Scatterv(from, sent, sent_at, t, out, count(root, rank), t, root, WORLD);
    EXPECT(holds(out, root, rank));
}

int main(void) {
    begin(MPI_THREAD_SINGLE);
    int units[] = {1, 700, size < 8 ? 100001 : 3};
    for (int u = 0; u < 3; u++) {
        unit = units[u], room = 2 * unit + 1;
        in = malloc(size * room * sizeof(int)), out = malloc(size * room * sizeof(int));
        /* A team first tries to pull in its third call of a length. */
        for (int call = 0; call < 2 * LAYOUTS; call++) movements(call % LAYOUTS, call % size);
        free(in), free(out);
    }
    return end();
}
