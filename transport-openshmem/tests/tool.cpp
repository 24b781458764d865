// The C++ overloads, under a tool that counts calls through the profiling interface.
#include <pshmem.h>

#include <cstdio>

static int puts_seen;

extern "C" void shmem_long_put(long *dest, const long *source, size_t nelems, int pe) {
    puts_seen++;
    pshmem_long_put(dest, source, nelems, pe);
}

int main() {
    static long cells[2], total;
    const long two = 2;
    shmem_init();
    int right = (shmem_my_pe() + 1) % shmem_n_pes();
    shmem_put(cells, &two, 1, right);
    shmem_atomic_add(SHMEM_CTX_DEFAULT, cells + 1, 2, right);
    shmem_wait_until_all(cells, 2, nullptr, SHMEM_CMP_EQ, 2);
    shmem_sum_reduce(SHMEM_TEAM_WORLD, &total, cells, 1);
    shmem_sync(SHMEM_TEAM_WORLD);
    bool is_right = puts_seen == 1 && total == 2 * shmem_n_pes() && shmem_g(cells, right) == 2;
    if (is_right && shmem_my_pe() == 0) std::puts("ok: C++ and the profiling interface");
    shmem_finalize();
    return !is_right;
}
