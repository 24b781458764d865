/* OpenSHMEM: put with quiet, get and fetch-add on the symmetric heap, and the barrier. */
#include "peer.h"

#include <shmem.h>

int main(int argc, char **argv) {
    struct peer_args args = peer_parse(argc, argv);
    size_t bytes = args.bytes, steps = args.iterations;
    shmem_init();
    int rank = shmem_my_pe(), target = 1 % shmem_n_pes();
    peer_pin(rank, shmem_n_pes());
    char *remote = shmem_align(4096, bytes + 8), *local = peer_alloc(bytes);
    int *faults = shmem_calloc(1, sizeof *faults);
    peer_require(remote && faults, "allocating symmetric memory");
    memset(remote, 0, bytes + 8);
    if (peer_puts(args) && rank == 0) peer_fill(local, bytes);
    if (peer_gets(args) && rank == target) peer_fill(remote, bytes);
    shmem_barrier_all();

    double value = 0;
    bool right = true;
    if (peer_is(args, "barrier")) {
        value = PEER_TIME(steps, shmem_barrier_all());
    } else if (rank != 0) {
        /* The target serves from the barrier below. */
    } else if (peer_is(args, "put-latency")) {
        value = PEER_TIME(steps, shmem_putmem(remote, local, bytes, target); shmem_quiet());
    } else if (peer_is(args, "get-latency")) {
        value = PEER_TIME(steps, shmem_getmem(local, remote, bytes, target));
    } else if (peer_is(args, "put-bandwidth")) {
        value = PEER_BANDWIDTH(args, shmem_putmem_nbi(remote, local, bytes, target), shmem_quiet());
    } else if (peer_is(args, "get-bandwidth")) {
        value = PEER_BANDWIDTH(args, shmem_getmem_nbi(local, remote, bytes, target), shmem_quiet());
    } else if (peer_is(args, "fetch-add")) {
        unsigned long old = 0, *cell = (unsigned long *)remote;
        value = PEER_TIME(steps, old = shmem_ulong_atomic_fetch_add(cell, 1, target));
        right = old == peer_runs(steps) - 1;
    } else {
        peer_usage();
    }

    shmem_barrier_all();
    if (peer_puts(args) && rank == target) right = peer_filled(remote, bytes);
    if (peer_gets(args) && rank == 0) right = peer_filled(local, bytes);
    if (!right) shmem_int_atomic_inc(faults, 0);
    shmem_barrier_all();
    int status = rank == 0 ? peer_report(args, value, *faults == 0) : 0;
    fflush(stdout);
    shmem_finalize();
    return status;
}
