// What OpenSHMEM's start and end must not take from a C++ program.
#include <shmem.h>
#include <signal.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iostream>
#include <string>
#include <thread>
#include <vector>

// Moving the filler takes long enough for each thread to count many times.
static struct {
    std::atomic<long> ticks;
    char filler[32 << 20];
} variables;
static std::ofstream diary;

// Threads count in a global variable while it becomes symmetric. Some have blocked all signals.
static int start_among_threads() {
    std::memset(variables.filler, 1, sizeof variables.filler);
    std::atomic<bool> is_over{false};
    std::vector<long> counts(4);
    std::vector<std::thread> threads;
    for (size_t index = 0; index < counts.size(); index++) {
        threads.emplace_back([&, index] {
            sigset_t all;
            sigfillset(&all);
            if (index % 2) pthread_sigmask(SIG_BLOCK, &all, nullptr);
            for (; !is_over; usleep(50)) variables.ticks++, counts[index]++;
        });
    }
    int level;
    shmem_init_thread(SHMEM_THREAD_MULTIPLE, &level);
    // glibc's own use of its signal still works.
    if (setuid(getuid()) != 0) return 1;
    is_over = true;
    for (std::thread &thread : threads) thread.join();
    long lost = -variables.ticks;
    for (long count : counts) lost += count;
    if (lost == 0) std::cout << shmem_my_pe() << " of " << shmem_n_pes() << std::endl;
    return 0;
}

static void *block;

// PE 0 ends the job while all PEs have output in the buffers of C++.
static int exit_with_buffered_output() {
    std::ios::sync_with_stdio(false);
    shmem_init();
    block = shmem_malloc(8);
    std::cout << "stream " << shmem_my_pe() << "\n";
    shmem_barrier_all();
    while (shmem_my_pe() != 0) pause();
    diary.open("diary");
    diary << "file\n";
    std::atexit([] { shmem_finalize(), std::cout << "handler\n"; });
    std::atexit([] { shmem_free(block); });
    shmem_global_exit(5);
    return 1;
}

int main(int argc, char **) { return argc > 1 ? exit_with_buffered_output() : start_among_threads(); }
