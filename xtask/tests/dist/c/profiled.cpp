// A profiler replaces a function, and sees the program's calls but none of the library's own.
#include <vector>

#include "check.h"

static std::vector<int> counts;

extern "C" int MPI_Bcast(void *buffer, int count, MPI_Datatype type, int root, MPI_Comm comm) {
    counts.push_back(count);
    return PMPI_Bcast(buffer, count, type, root, comm);
}

int main() {
    begin(MPI_THREAD_SINGLE);
    int values[] = {rank, rank};
    MPI_Comm duplicate;
    MPI_Comm_dup(WORLD, &duplicate), MPI_Bcast(values, 2, MPI_INT, size - 1, duplicate);
    EXPECT(values[1] == size - 1 && counts == std::vector<int>{2});
    return end();
}
