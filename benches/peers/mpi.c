/* MPI: passive-target RMA and collectives.
 * MPI's default handlers end the job on any error, so no return code needs checking. */
#include "peer.h"

#include <mpi.h>

static int rank, ranks;
static bool right = true;

static double rma(struct peer_args args) {
    int bytes = (int)args.bytes, target = 1 % ranks;
    size_t steps = args.iterations;
    char *mine, *local = peer_alloc(args.bytes);
    MPI_Info hints;
    MPI_Info_create(&hints);
    MPI_Info_set(hints, "accumulate_ordering", "none");
    MPI_Info_set(hints, "same_size", "true");
    MPI_Info_set(hints, "same_disp_unit", "true");
    MPI_Info_set(hints, "alloc_shared_noncontig", "true");
    MPI_Win win;
    /* Whole cache lines, because an MPI may pack the windows of a node side by side. */
    MPI_Aint size = (MPI_Aint)(args.bytes + 63) / 64 * 64;
    MPI_Win_allocate(size, 1, hints, MPI_COMM_WORLD, &mine, &win);
    MPI_Info_free(&hints);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
    bool put = peer_puts(args), get = peer_gets(args);
    memset(mine, 0, (size_t)size);
    if (put && rank == 0) peer_fill(local, args.bytes);
    if (get && rank == target) peer_fill(mine, args.bytes);
    MPI_Win_sync(win);
    MPI_Barrier(MPI_COMM_WORLD);

#define PUT MPI_Put(local, bytes, MPI_BYTE, target, 0, bytes, MPI_BYTE, win)
#define GET MPI_Get(local, bytes, MPI_BYTE, target, 0, bytes, MPI_BYTE, win)
    double value = 0;
    if (rank != 0) {
        /* The target serves from the barrier below. */
    } else if (peer_is(args, "put-latency")) {
        value = PEER_TIME(steps, PUT; MPI_Win_flush(target, win));
    } else if (peer_is(args, "get-latency")) {
        /* Which way of completing is faster depends on the MPI and the network. */
        MPI_Request request;
        double flushed = PEER_TIME(steps, GET; MPI_Win_flush_local(target, win));
        double waited = PEER_TIME(steps, MPI_Rget(local, bytes, MPI_BYTE, target, 0, bytes, MPI_BYTE, win, &request);
                                  MPI_Wait(&request, MPI_STATUS_IGNORE));
        value = flushed < waited ? flushed : waited;
    } else if (peer_is(args, "put-bandwidth")) {
        value = PEER_BANDWIDTH(args, PUT, MPI_Win_flush(target, win));
    } else if (peer_is(args, "get-bandwidth")) {
        value = PEER_BANDWIDTH(args, GET, MPI_Win_flush_local(target, win));
    } else if (peer_is(args, "fetch-add")) {
        uint64_t one = 1, old = 0;
        value = PEER_TIME(steps, MPI_Fetch_and_op(&one, &old, MPI_UINT64_T, target, 0, MPI_SUM, win);
                          MPI_Win_flush_local(target, win));
        right = old == peer_runs(steps) - 1;
    } else {
        peer_usage();
    }

    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_sync(win);
    if (put && rank == target) right = peer_filled(mine, args.bytes);
    if (get && rank == 0) right = peer_filled(local, args.bytes);
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    return value;
}

static double allreduce(struct peer_args args) {
    int count = (int)((args.bytes + 7) / 8);
    double *input = peer_alloc((size_t)count * 8), *sum = peer_alloc((size_t)count * 8);
    for (int i = 0; i < count; i++) input[i] = rank + (double)i;
    double value = PEER_TIME(args.iterations,
                             MPI_Allreduce(input, sum, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD));
    for (int i = 0; i < count; i++) right &= sum[i] == ranks * (ranks - 1) / 2 + (double)ranks * i;
    return value;
}

int main(int argc, char **argv) {
    struct peer_args args = peer_parse(argc, argv);
    MPI_Init(&argc, &argv);
    /* The caller times this one from outside. */
    if (peer_is(args, "empty")) return MPI_Finalize();
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    peer_pin(rank, ranks);

    double value = peer_is(args, "barrier") ? PEER_TIME(args.iterations, MPI_Barrier(MPI_COMM_WORLD))
                   : peer_is(args, "allreduce") ? allreduce(args) : rma(args);

    MPI_Allreduce(MPI_IN_PLACE, &right, 1, MPI_C_BOOL, MPI_LAND, MPI_COMM_WORLD);
    MPI_Finalize();
    return rank == 0 ? peer_report(args, value, right) : 0;
}
