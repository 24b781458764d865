/* MPI: passive-target RMA, collectives, and two kernels bucketed by hand over MPI_Alltoallv.
 * MPI's default handlers end the job on any error, so no return code needs checking. */
#include "peer.h"

#include <mpi.h>

/* Items exchanged in one round: few enough that the buckets stay in cache. */
enum { CHUNK = 1 << 15 };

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

static uint64_t random_index(int of, size_t i, uint64_t limit) { return peer_random(of, i) % limit; }

/* The layout is cyclic. A division would cost more than the rest of an item's work. */
static inline uint64_t cell_of(uint64_t index, uint64_t owners) {
    return owners & (owners - 1) ? index / owners : index >> __builtin_ctzll(owners);
}

/* Adds one to the cell of each index; or, given `results`, reads those cells in order. */
static void exchange(const uint64_t *indices, size_t count, uint64_t *table, uint64_t *results) {
    uint64_t owners = (uint64_t)ranks;
    uint64_t *out = malloc(owners * CHUNK * sizeof *out), *in = malloc(owners * CHUNK * sizeof *in);
    int *slots = malloc(CHUNK * sizeof *slots), sent[ranks], received[ranks], starts[ranks];
    peer_require(out && in && slots, "malloc");
    for (int peer = 0; peer < ranks; peer++) starts[peer] = peer * CHUNK;

    for (size_t done = 0; done < count; done += CHUNK) {
        size_t items = count - done < CHUNK ? count - done : CHUNK;
        memcpy(sent, starts, sizeof sent);
        for (size_t i = 0; i < items; i++) {
            uint64_t index = indices[done + i], cell = cell_of(index, owners);
            int slot = sent[index - cell * owners]++;
            out[slot] = cell;
            if (results) slots[i] = slot;
        }
        for (int peer = 0; peer < ranks; peer++) sent[peer] -= starts[peer];
        MPI_Alltoall(sent, 1, MPI_INT, received, 1, MPI_INT, MPI_COMM_WORLD);
        MPI_Alltoallv(out, sent, starts, MPI_UINT64_T, in, received, starts, MPI_UINT64_T,
                      MPI_COMM_WORLD);
        for (int peer = 0; peer < ranks; peer++) {
            uint64_t *cell = in + starts[peer], *end = cell + received[peer];
            if (results) for (; cell < end; cell++) *cell = table[*cell];
            else for (; cell < end; cell++) table[*cell]++;
        }
        if (!results) continue;
        MPI_Alltoallv(in, received, starts, MPI_UINT64_T, out, sent, starts, MPI_UINT64_T,
                      MPI_COMM_WORLD);
        for (size_t i = 0; i < items; i++) results[done + i] = out[slots[i]];
    }
    free(out);
    free(in);
    free(slots);
}

static double kernel(struct peer_args args, bool gather) {
    uint64_t owners = (uint64_t)ranks, limit = args.table * owners;
    uint64_t *indices = peer_alloc(args.updates * 8), *table = peer_alloc(args.table * 8);
    uint64_t *results = gather ? peer_alloc(args.updates * 8) : NULL;
    for (size_t i = 0; i < args.updates; i++) indices[i] = random_index(rank, i, limit);
    if (gather) for (size_t i = 0; i < args.table; i++) table[i] = ~(i * owners + (size_t)rank);
    exchange(indices, args.updates / 10, table, results);
    if (!gather) memset(table, 0, args.table * 8);

    MPI_Barrier(MPI_COMM_WORLD);
    double start = peer_now_ns();
    exchange(indices, args.updates, table, results);
    MPI_Barrier(MPI_COMM_WORLD);
    double elapsed = peer_now_ns() - start;

    if (gather) {
        for (size_t i = 0; i < args.updates; i++) right &= results[i] == ~indices[i];
    } else {
        /* Taking every rank's updates back must leave nothing. */
        for (int of = 0; of < ranks; of++)
            for (size_t i = 0; i < args.updates; i++) {
                uint64_t index = random_index(of, i, limit), cell = cell_of(index, owners);
                table[cell] -= index - cell * owners == (uint64_t)rank;
            }
        for (size_t i = 0; i < args.table; i++) right &= table[i] == 0;
    }
    return (double)args.updates / elapsed * 1e3;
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
                   : peer_is(args, "allreduce")    ? allreduce(args)
                   : peer_is(args, "histogram")    ? kernel(args, false)
                   : peer_is(args, "index-gather") ? kernel(args, true)
                                                   : rma(args);

    MPI_Allreduce(MPI_IN_PLACE, &right, 1, MPI_C_BOOL, MPI_LAND, MPI_COMM_WORLD);
    MPI_Finalize();
    return rank == 0 ? peer_report(args, value, right) : 0;
}
