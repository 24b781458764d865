/* The limit: loads, stores, CPU atomics and memcpy on memory that two processes share. */
#include "peer.h"

#include <stdatomic.h>
#include <sys/mman.h>

/* Two cache lines each, because CPUs prefetch them in pairs. */
struct flag { _Alignas(128) atomic_size_t round; };

static void *share(size_t bytes) {
    int protection = PROT_READ | PROT_WRITE, flags = MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE;
    void *memory = mmap(NULL, bytes, protection, flags, -1, 0);
    peer_require(memory != MAP_FAILED, "mmap");
    return memory;
}

static inline void flush(void) { atomic_thread_fence(memory_order_seq_cst); }

/* A constant size lets the compiler make a word's copy one load and one store. */
static inline void copy(void *to, const void *from, size_t bytes) {
    if (bytes == 8) memcpy(to, from, 8);
    else memcpy(to, from, bytes);
}

static inline void meet(struct flag *flags, int rank, size_t round) {
    atomic_store_explicit(&flags[rank].round, round, memory_order_release);
    while (atomic_load_explicit(&flags[!rank].round, memory_order_acquire) < round) {}
}

int main(int argc, char **argv) {
    struct peer_args args = peer_parse(argc, argv);
    size_t bytes = args.bytes, steps = args.iterations, round = 0;
    char *remote = share(bytes);
    struct flag *flags = share(2 * sizeof *flags);
    struct peer_pair pair = peer_fork();
    char *local = peer_alloc(bytes);
    bool put = peer_puts(args), get = peer_gets(args);
    if (put && pair.rank == 0) peer_fill(local, bytes);
    if (get && pair.rank == 1) peer_fill(remote, bytes);
    peer_agree(pair, true, NULL);

    double value = 0;
    bool right = true;
    if (peer_is(args, "barrier")) {
        value = PEER_TIME(steps, meet(flags, pair.rank, ++round));
        right = atomic_load(&flags[!pair.rank].round) == peer_runs(steps);
    } else if (pair.rank == 1) {
        /* The target has nothing to do. */
    } else if (peer_is(args, "put-latency")) {
        value = PEER_TIME(steps, copy(remote, local, bytes); flush());
    } else if (peer_is(args, "get-latency")) {
        value = PEER_TIME(steps, copy(local, remote, bytes));
    } else if (peer_is(args, "put-bandwidth")) {
        value = PEER_BANDWIDTH(args, copy(remote, local, bytes), flush());
    } else if (peer_is(args, "get-bandwidth")) {
        value = PEER_BANDWIDTH(args, copy(local, remote, bytes), (void)0);
    } else if (peer_is(args, "fetch-add")) {
        uint64_t old = 0;
        value = PEER_TIME(steps, old = atomic_fetch_add((_Atomic uint64_t *)remote, 1));
        right = old == peer_runs(steps) - 1;
    } else {
        peer_usage();
    }

    peer_agree(pair, true, NULL);
    if (put && pair.rank == 1) right = peer_filled(remote, bytes);
    if (get && pair.rank == 0) right = peer_filled(local, bytes);
    return peer_finish(pair, args, value, right);
}
