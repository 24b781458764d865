/* Ends the job in the way that its argument names, on the last PE, while the others wait. */
#include <shmem.h>
#include <stdio.h>
#include <string.h>

#define ON(name) if (!strcmp(argv[argc - 1], name))

int main(int argc, char **argv) {
    static long cells[2];
    long local = 0;
    ON("early") shmem_long_p(cells, 1, 0);
    shmem_init();
    int pes = shmem_n_pes();
    ON("sizes") shmem_malloc(8 + (size_t)shmem_my_pe());
    if (shmem_my_pe() == pes - 1) {
        ON("stack") shmem_long_p(&local, 1, 0);
        ON("overrun") shmem_long_get(cells, cells, (size_t)1 << 40, 0);
        ON("pe") shmem_long_atomic_inc(cells, pes);
        ON("negative") shmem_long_g(cells, -1);
        ON("unaligned") shmem_long_atomic_inc((long *)((char *)cells + 1), 0);
        ON("free") shmem_free(cells);
        ON("comparison") shmem_long_wait_until(cells, 99, 0);
        ON("set") shmem_barrier(0, 0, pes + 1, cells);
        ON("stall") shmem_long_wait_until(cells, SHMEM_CMP_EQ, 1);
        ON("exit") printf("said before the exit\n"), shmem_global_exit(7);
        ON("success") printf("said before the exit\n"), shmem_global_exit(0);
    }
    shmem_barrier_all();
    puts("nothing has ended the job");
    return 3;
}
