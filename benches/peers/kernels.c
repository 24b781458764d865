/* MPI: the histogram and index-gather, bucketed by hand over MPI_Alltoallv, with each trick of ours:
 * 4-byte indices, positions that stay at the origin, a rank's own bucket left in place, prefetching,
 * huge pages, counting in bytes, and partitioning a large table. The bench is histogram or index-gather,
 * after which the items of one round may be given. With "local-" before it, all go to the rank's own
 * table: that is the limit.
 * MPI's default handlers end the job on any error, so no return code needs checking. */
#include "peer.h"

#include <mpi.h>
#include <sys/mman.h>

/* How many items before its turn a cell is prefetched, and the longest table to count in bytes. */
enum { AHEAD = 192, MOST_COUNTED = 8 << 20 };

/* A longer table has at most so many partitions, whose lists hold so many cells together. */
enum { PARTITIONS = 256, LISTED = 2 << 20 };

static int rank, ranks;
static size_t chunk = 1 << 15;
static bool is_local;

struct table {
    uint64_t *cells;
    size_t len, seen;
    /* Additions that have not reached their cells, once there have been enough for that to pay. */
    uint8_t *counts;
    /* The same for a longer table: a list for each partition of 2^shift cells. */
    uint32_t *lists, lens[PARTITIONS];
    size_t shift, room;
};

static void *huge_alloc(size_t bytes) {
    size_t page = 2 << 20;
    char *start = mmap(NULL, bytes + 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    peer_require(start != MAP_FAILED, "mmap");
    /* It only saves TLB misses, so a refusal is harmless. */
    (void)madvise(start, bytes + 2 * page, MADV_HUGEPAGE);
    return memset(start + -(uintptr_t)start % page, 0, bytes);
}

/* The layout is cyclic. A division would cost more than the rest of an item's work. */
static inline uint64_t cell_of(uint64_t index, uint64_t owners) {
    return owners & (owners - 1) ? index / owners : index >> __builtin_ctzll(owners);
}

/* Runs the statement for each `i`, with the element of `array` at `cells[i]` already on its way. */
#define PREFETCHED(array, cells, count, ...)                                                   \
    for (size_t i = 0; i < (count) && i < AHEAD; i++) __builtin_prefetch(&(array)[(cells)[i]]); \
    for (size_t i = 0; i < (count); i++) {                                                     \
        if (i + AHEAD < (count)) __builtin_prefetch(&(array)[(cells)[i + AHEAD]]);             \
        __VA_ARGS__;                                                                           \
    }

static __attribute__((noinline)) void add_listed(struct table *table, size_t partition) {
    const uint32_t *restrict cells = table->lists + partition * table->room;
    uint64_t *restrict sums = table->cells;
    size_t count = table->lens[partition];
    PREFETCHED(sums, cells, count, sums[cells[i]]++)
    table->lens[partition] = 0;
}

static void list_all(struct table *table, const uint32_t *restrict cells, size_t count) {
    if (!table->lists) {
        while ((table->len - 1) >> table->shift >= PARTITIONS) table->shift++;
        /* An odd number of cache lines keeps the lists' ends in different sets. */
        table->room = ((LISTED / (((table->len - 1) >> table->shift) + 1) / 16 - 1) | 1) * 16;
        peer_require((table->lists = malloc(LISTED * 4)), "malloc");
    }
    uint32_t *lists = table->lists;
    for (size_t i = 0, shift = table->shift, room = table->room; i < count; i++) {
        size_t partition = cells[i] >> shift, filled = table->lens[partition]++;
        __builtin_prefetch(&lists[partition * room + filled + 16]);
        lists[partition * room + filled] = cells[i];
        if (filled + 1 == room) add_listed(table, partition);
    }
}

static void add_all(struct table *table, const uint32_t *restrict cells, size_t count) {
    uint64_t *restrict sums = table->cells;
    table->seen += count;
    if (table->len > MOST_COUNTED && table->seen >= table->len / 512) {
        list_all(table, cells, count);
        return;
    }
    if (!table->counts && table->len <= MOST_COUNTED && table->seen >= table->len / 4)
        peer_require((table->counts = calloc(table->len, 1)), "calloc");
    uint8_t *restrict counts = table->counts;
    if (counts) {
        PREFETCHED(counts, cells, count, if (++counts[cells[i]] == 0) sums[cells[i]] += 256)
    } else {
        PREFETCHED(sums, cells, count, sums[cells[i]]++)
    }
}

static void settle(struct table *table) {
    const uint8_t *restrict counts = table->counts;
    for (size_t i = 0, len = counts ? table->len : 0; i < len; i++) table->cells[i] += counts[i];
    for (size_t partition = 0; table->lists && partition < PARTITIONS; partition++)
        if (table->lens[partition]) add_listed(table, partition);
    free(table->counts), free(table->lists);
    *table = (struct table){.cells = table->cells, .len = table->len};
}

static void read_all(const uint64_t *restrict table, const uint32_t *cells, size_t count,
                     uint64_t *restrict values) {
    PREFETCHED(table, cells, count, values[i] = table[cells[i]])
}

/* Adds one to the cell of each index; or, given `results`, reads those cells in order. */
static void exchange(const uint64_t *indices, size_t count, struct table *table, uint64_t *results) {
    uint64_t owners = (uint64_t)ranks, room = owners * chunk;
    uint32_t *out = malloc(room * 4), *in = malloc(room * 4), *slots = malloc(chunk * 4);
    uint64_t *answers = malloc(room * 8), *answered = malloc(room * 8);
    int sent[ranks], received[ranks], starts[ranks];
    size_t ends[ranks];
    peer_require(out && in && slots && answers && answered, "malloc");
    for (int peer = 0; peer < ranks; peer++) starts[peer] = peer * (int)chunk;

    for (size_t done = 0; done < count; done += chunk) {
        size_t items = count - done < chunk ? count - done : chunk;
        if (is_local) {
            for (size_t i = 0; i < items; i++) out[i] = (uint32_t)cell_of(indices[done + i], owners);
            if (results) read_all(table->cells, out, items, results + done);
            else add_all(table, out, items);
            continue;
        }
        for (int peer = 0; peer < ranks; peer++) ends[peer] = (size_t)starts[peer];
        for (size_t i = 0; i < items; i++) {
            uint64_t index = indices[done + i], cell = cell_of(index, owners);
            size_t slot = ends[index - cell * owners]++;
            out[slot] = (uint32_t)cell;
            if (results) slots[i] = (uint32_t)slot;
        }
        for (int peer = 0; peer < ranks; peer++) sent[peer] = (int)ends[peer] - starts[peer];
        size_t own = (size_t)sent[rank];
        sent[rank] = 0;
        MPI_Alltoall(sent, 1, MPI_INT, received, 1, MPI_INT, MPI_COMM_WORLD);
        MPI_Alltoallv(out, sent, starts, MPI_UINT32_T, in, received, starts, MPI_UINT32_T, MPI_COMM_WORLD);
        for (int peer = 0; peer < ranks; peer++) {
            const uint32_t *cells = (peer == rank ? out : in) + starts[peer];
            size_t len = peer == rank ? own : (size_t)received[peer];
            if (results) read_all(table->cells, cells, len, (peer == rank ? answered : answers) + starts[peer]);
            else add_all(table, cells, len);
        }
        if (!results) continue;
        MPI_Alltoallv(answers, received, starts, MPI_UINT64_T, answered, sent, starts, MPI_UINT64_T,
                      MPI_COMM_WORLD);
        for (size_t i = 0; i < items; i++) {
            __builtin_prefetch(&results[done + i + 256]);
            results[done + i] = answered[slots[i]];
        }
    }
    settle(table);
    free(out), free(in), free(slots), free(answers), free(answered);
}

static uint64_t random_index(int of, size_t i, uint64_t limit) { return peer_random(of, i) % limit; }

/* Taking every update back must leave nothing. */
static bool are_counts_right(struct table table, size_t updates) {
    uint64_t owners = (uint64_t)ranks, left = 0;
    for (int of = is_local ? rank : 0; of < (is_local ? rank + 1 : ranks); of++)
        for (size_t i = 0; i < updates; i++) {
            uint64_t index = random_index(of, i, table.len * owners), cell = cell_of(index, owners);
            if (is_local || index - cell * owners == (uint64_t)rank) table.cells[cell]--;
        }
    for (size_t i = 0; i < table.len; i++) left |= table.cells[i];
    return left == 0;
}

int main(int argc, char **argv) {
    if (argc == 5) chunk = peer_number(argv[--argc]);
    struct peer_args args = peer_parse(argc, argv);
    is_local = strncmp(args.bench, "local-", 6) == 0;
    bool gather = strcmp(args.bench + 6 * is_local, "index-gather") == 0, right = true;
    if (!gather && strcmp(args.bench + 6 * is_local, "histogram") != 0) peer_usage();
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    peer_pin(rank, ranks);

    uint64_t owners = (uint64_t)ranks, *indices = peer_alloc(args.updates * 8);
    uint64_t *results = gather ? peer_alloc(args.updates * 8) : NULL;
    struct table table = {.cells = huge_alloc(args.table * 8), .len = args.table};
    for (size_t i = 0; i < args.updates; i++) indices[i] = random_index(rank, i, args.table * owners);
    if (gather) for (size_t i = 0; i < args.table; i++) table.cells[i] = ~(i * owners + (size_t)rank);
    exchange(indices, args.updates / 10, &table, results);
    if (!gather) memset(table.cells, 0, args.table * 8);

    MPI_Barrier(MPI_COMM_WORLD);
    double start = peer_now_ns();
    exchange(indices, args.updates, &table, results);
    MPI_Barrier(MPI_COMM_WORLD);
    double elapsed = peer_now_ns() - start;

    for (size_t i = 0; gather && i < args.updates; i++)
        right &= results[i] == ~(is_local ? cell_of(indices[i], owners) * owners + (size_t)rank : indices[i]);
    if (!gather) right = are_counts_right(table, args.updates);
    MPI_Allreduce(MPI_IN_PLACE, &right, 1, MPI_C_BOOL, MPI_LAND, MPI_COMM_WORLD);
    MPI_Finalize();
    return rank == 0 ? peer_print(args, (double)args.updates / elapsed * 1e3, "M/s", right) : 0;
}
