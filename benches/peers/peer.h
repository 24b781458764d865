/* What the C peers share: arguments, pinning, timing, data checks and the report.
 *
 * A peer is run as `PEER BENCH BYTES ITERATIONS` or `PEER BENCH UPDATES TABLE`, and times its work
 * as `transport bench` does. Rank 0 is the origin and prints one JSON line. Include this first. */
#ifndef PEER_H
#define PEER_H

#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    PEER_BATCHES = 100,/* clock readings in one measurement */
    PEER_WINDOW = 16,  /* transfers between two flushes of a bandwidth benchmark */
};

struct peer_args {
    const char *bench;
    union { size_t bytes, updates; };
    union { size_t iterations, table; };
};

/* Ends this rank with a message unless `ok`. */
static inline void peer_require(bool ok, const char *what) {
    if (!ok) {
        fprintf(stderr, "%s: %s failed\n", program_invocation_short_name, what);
        exit(1);
    }
}

static inline _Noreturn void peer_usage(void) {
    fprintf(stderr, "usage: %s BENCH BYTES ITERATIONS, or BENCH UPDATES TABLE; BENCH is one that "
            "this peer has, and the numbers are from 1 to 2147483647\n",
            program_invocation_short_name);
    exit(2);
}

static inline size_t peer_number(const char *text) {
    char *end;
    long long number = strtoll(text, &end, 10);
    if (*end || number < 1 || number > INT32_MAX) peer_usage();
    return (size_t)number;
}

static inline struct peer_args peer_parse(int argc, char **argv) {
    if (argc != 4) peer_usage();
    return (struct peer_args){argv[1], {peer_number(argv[2])}, {peer_number(argv[3])}};
}

static inline bool peer_is(struct peer_args args, const char *bench) {
    return strcmp(args.bench, bench) == 0;
}

static inline bool peer_puts(struct peer_args args) { return strncmp(args.bench, "put-", 4) == 0; }
static inline bool peer_gets(struct peer_args args) { return strncmp(args.bench, "get-", 4) == 0; }

/* Gives each rank one of the allowed cores, if there are enough. */
static inline void peer_pin(int rank, int ranks) {
    cpu_set_t allowed, mine;
    peer_require(sched_getaffinity(0, sizeof allowed, &allowed) == 0, "sched_getaffinity");
    if (CPU_COUNT(&allowed) < ranks) return;
    CPU_ZERO(&mine);
    for (int cpu = 0, seen = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed) && seen++ == rank) CPU_SET(cpu, &mine);
    peer_require(sched_setaffinity(0, sizeof mine, &mine) == 0, "sched_setaffinity");
}

/* Page-aligned, zeroed and already touched, so that no page fault is timed. */
static inline void *peer_alloc(size_t bytes) {
    void *memory;
    peer_require(posix_memalign(&memory, 4096, bytes) == 0, "posix_memalign");
    return memset(memory, 0, bytes);
}

static inline unsigned char peer_pattern(size_t index) {
    return (unsigned char)(1 + index % 251);
}

static inline void peer_fill(void *data, size_t bytes) {
    for (size_t i = 0; i < bytes; i++) ((unsigned char *)data)[i] = peer_pattern(i);
}

/* Whether `data` holds what peer_fill writes. */
static inline bool peer_filled(const void *data, size_t bytes) {
    for (size_t i = 0; i < bytes; i++)
        if (((const unsigned char *)data)[i] != peer_pattern(i)) return false;
    return true;
}

/* Makes the compiler assume that all memory is read and written here. */
#define PEER_OPAQUE() __asm__ volatile("" ::: "memory")

static inline double peer_now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static inline int peer_order(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static inline size_t peer_warm_up(size_t steps) { return steps < 10 ? 1 : steps / 10; }

static inline size_t peer_batches(size_t steps) {
    return steps < PEER_BATCHES ? steps : PEER_BATCHES;
}

/* How often PEER_TIME runs its statement, warm-up included. */
static inline size_t peer_runs(size_t steps) {
    return peer_warm_up(steps) + steps - steps % peer_batches(steps);
}

/* The time of one run of the statement in ns: the median of batch means, after a warm-up. It is a
 * macro so that the statement is inlined into the loop. */
#define PEER_TIME(steps, ...) __extension__({                                                  \
    size_t batches_ = peer_batches(steps), each_ = (steps) / batches_;                         \
    double means_[PEER_BATCHES];                                                               \
    for (size_t i_ = peer_warm_up(steps); i_ > 0; i_--) { __VA_ARGS__; PEER_OPAQUE(); }        \
    for (size_t batch_ = 0; batch_ < batches_; batch_++) {                                     \
        double start_ = peer_now_ns();                                                         \
        for (size_t i_ = each_; i_ > 0; i_--) { __VA_ARGS__; PEER_OPAQUE(); }                  \
        means_[batch_] = (peer_now_ns() - start_) / (double)each_;                             \
    }                                                                                          \
    qsort(means_, batches_, sizeof *means_, peer_order);                                       \
    means_[batches_ / 2];                                                                      \
})

/* GB/s, from windows of the statement `transfer` that each end with `complete`. */
#define PEER_BANDWIDTH(args, transfer, complete) __extension__({                               \
    size_t windows_ = (args).iterations < PEER_WINDOW ? 1 : (args).iterations / PEER_WINDOW;   \
    (double)(PEER_WINDOW * (args).bytes) / PEER_TIME(windows_,                                 \
        for (int slot_ = 0; slot_ < PEER_WINDOW; slot_++) { transfer; PEER_OPAQUE(); }         \
        complete);                                                                             \
})

/* Prints the result and gives the exit status. Call it only once `args.bench` has been matched. */
static inline int peer_print(struct peer_args args, double value, const char *unit, bool verified) {
    printf("{\"bench\":\"%s\",\"value\":%.6g,\"unit\":\"%s\",\"verified\":%s}\n", args.bench, value,
           unit, verified ? "true" : "false");
    return !verified;
}

/* The same, in the unit that the benchmark's name implies. */
static inline int peer_report(struct peer_args args, double value, bool verified) {
    return peer_print(args, value, strstr(args.bench, "bandwidth") ? "GB/s" : "ns", verified);
}

/* Number `i` of the stream of rank `of` (SplitMix64). */
static inline uint64_t peer_random(int of, size_t i) {
    uint64_t x = (((uint64_t)of << 32) + i + 1) * 0x9e3779b97f4a7c15;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

/* Two ranks without a launcher, joined by a socket. */
struct peer_pair { int rank, socket; };

/* Forks and pins. Call it before starting any library. */
static inline struct peer_pair peer_fork(void) {
    int sockets[2];
    peer_require(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) == 0, "socketpair");
    pid_t child = fork();
    peer_require(child >= 0, "fork");
    int rank = child == 0;
    if (rank == 1) peer_require(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0, "prctl");
    close(sockets[!rank]);
    peer_pin(rank, 2);
    return (struct peer_pair){rank, sockets[rank]};
}

/* Sends `mine` and receives the other rank's bytes, returning their number. Meanwhile it calls
 * `progress`, if given, and looks at the socket rarely enough not to slow that down. */
static inline size_t peer_swap(struct peer_pair pair, const void *mine, size_t bytes, void *theirs,
                               size_t room, void (*progress)(void)) {
    peer_require(send(pair.socket, mine, bytes, MSG_NOSIGNAL) == (ssize_t)bytes, "send");
    struct pollfd ready = {pair.socket, POLLIN, 0};
    while (progress && poll(&ready, 1, 0) == 0)
        for (int i = 0; i < 4096; i++) progress();
    ssize_t got = recv(pair.socket, theirs, room, MSG_TRUNC);
    peer_require(got > 0 && (size_t)got <= room, "hearing from the other rank");
    return (size_t)got;
}

/* A barrier that says whether both ranks passed true. */
static inline bool peer_agree(struct peer_pair pair, bool mine, void (*progress)(void)) {
    bool theirs;
    peer_swap(pair, &mine, sizeof mine, &theirs, sizeof theirs, progress);
    return mine && theirs;
}

/* What `main` returns on either rank of a pair. Rank 0 waits for rank 1, then reports. */
static inline int peer_finish(struct peer_pair pair, struct peer_args args, double value,
                              bool verified) {
    if (pair.rank == 1) return !verified;
    int status;
    peer_require(wait(&status) > 0, "wait");
    return peer_report(args, value, verified && status == 0);
}

#endif
