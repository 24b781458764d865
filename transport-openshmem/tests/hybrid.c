/* Uses MPI and OpenSHMEM together. The argument gives the order in which they start (M, S) and end (m, s). */
#include <mpi.h>
#include <shmem.h>
#include <stdio.h>

int main(int argc, char **argv) {
    static int cell = -1;
    int rank = -1, sum = 0, is_right = 0;
    for (const char *step = argv[argc - 1]; *step; step++) {
        if (*step == 'M') MPI_Init(&argc, &argv);
        if (*step == 'S') shmem_init();
        if (*step == 'm') MPI_Finalize();
        if (*step == 's') shmem_finalize();
        if (step != argv[argc - 1] + 1) continue;
        int pes = shmem_n_pes();
        MPI_Comm_rank(MPI_COMM_WORLD, &rank);
        shmem_int_p(&cell, rank, (rank + 1) % pes);
        shmem_barrier_all();
        MPI_Allreduce(&cell, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        is_right = rank == shmem_my_pe() && pes > 1 && sum == pes * (pes - 1) / 2;
    }
    if (is_right && rank == 0) puts("ok: MPI and OpenSHMEM");
    return !is_right;
}
