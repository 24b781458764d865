#include "check.h"

#include <pthread.h>

#define CTX SHMEM_CTX_DEFAULT

#define EXTENDED(T, N, ...)                                                                        \
    static void extended##N(void) {                                                                \
        static T cell;                                                                             \
        T old[2];                                                                                  \
        shmem##N##_atomic_set(&cell, (T)-2, right);                                                \
        shmem_fence();                                                                             \
        CHECK(shmem_atomic_swap(CTX, &cell, 3, right) == (T)-2 && shmem_atomic_fetch(&cell, right) == 3); \
        shmem_atomic_swap_nbi(old, &cell, 4, right);                                               \
        shmem_quiet();                                                                             \
        shmem_atomic_fetch_nbi(CTX, old + 1, &cell, right);                                        \
        shmem_quiet();                                                                             \
        CHECK(old[0] == 3 && old[1] == 4);                                                         \
    }
EXTENDED_TYPES(EXTENDED, )

#define STANDARD(T, N, ...)                                                                        \
    static void standard##N(void) {                                                                \
        static T total, cells[3];                                                                  \
        T old[3];                                                                                  \
        shmem_atomic_inc(&total, 0);                                                               \
        shmem_ctx##N##_atomic_add(CTX, &total, 10, 0);                                             \
        CHECK(shmem_atomic_fetch_inc(cells, right) == 0 && shmem_atomic_fetch_add(cells, (T)-3, right) == 1); \
        CHECK(shmem_atomic_compare_swap(cells, 0, 9, right) == (T)-2);                             \
        shmem_atomic_compare_swap_nbi(old, cells, (T)-2, 5, right);                                \
        shmem_atomic_fetch_inc_nbi(old + 1, cells + 1, right);                                     \
        shmem_atomic_fetch_add_nbi(CTX, old + 2, cells + 2, 7, right);                             \
        shmem_barrier_all();                                                                       \
        CHECK(old[0] == (T)-2 && old[1] == 0 && old[2] == 0 && total == (T)(me ? 0 : 11 * pes));   \
        CHECK(cells[0] == 5 && cells[1] == 1 && cells[2] == 7);                                    \
    }
AMO_TYPES(STANDARD, )

#define BITWISE_OP(T, op, after)                                                                   \
    {                                                                                              \
        static T cells[3] = {12, 12, 12};                                                          \
        T old;                                                                                     \
        shmem_atomic##op(cells, 10, right);                                                        \
        CHECK(shmem_atomic_fetch##op(cells + 1, 10, right) == 12);                                 \
        shmem_atomic_fetch##op##_nbi(CTX, &old, cells + 2, 10, right);                             \
        shmem_barrier_all();                                                                       \
        CHECK(old == 12 && cells[0] == after && cells[1] == after && cells[2] == after);           \
    }
#define BITWISE(T, ...) BITWISE_OP(T, _and, 8) BITWISE_OP(T, _or, 14) BITWISE_OP(T, _xor, 6)

#define DEPRECATED(T, N, ...)                                                                      \
    {                                                                                              \
        static T cell;                                                                             \
        shmem_set(&cell, 1, right);                                                                \
        shmem_fence();                                                                             \
        shmem_inc(&cell, right);                                                                   \
        shmem##N##_add(&cell, 2, right);                                                           \
        shmem_fence();                                                                             \
        CHECK(shmem_finc(&cell, right) == 4 && shmem_fadd(&cell, 2, right) == 5);                  \
        CHECK(shmem_cswap(&cell, 7, 8, right) == 7 && shmem_swap(&cell, 9, right) == 8);           \
        CHECK(shmem_fetch(&cell, right) == 9);                                                     \
    }

static void locks_exclude(void) {
    static long locks[2], counts[2];
    for (int i = 0; i < 60; i++) {
        if (i % 3) shmem_set_lock(locks + i % 2);
        else while (shmem_test_lock(locks + i % 2)) {}
        shmem_long_p(counts + i % 2, shmem_long_g(counts + i % 2, 0) + 1, 0);
        shmem_clear_lock(locks + i % 2);
    }
    shmem_barrier_all();
    CHECK(me > 0 || (counts[0] == 30 * pes && counts[1] == 30 * pes));
}

/* The specification asks for a fence here, but programs get by without one elsewhere. */
static void a_fetch_overtakes_no_batched_update(void) {
    static long count;
    for (long i = 0; i < 50; i++) {
        CHECK(shmem_long_atomic_fetch(&count, right) == i);
        shmem_long_atomic_inc(&count, right);
    }
}

static void *count_in_own_context(void *total) {
    shmem_ctx_t ctx;
    CHECK(shmem_ctx_create(SHMEM_CTX_SERIALIZED, &ctx) == 0);
    for (int i = 0; i < 3000 * pes; i++) shmem_ctx_long_atomic_inc(i % 2 ? ctx : CTX, total, i % pes);
    shmem_ctx_destroy(ctx);
    return NULL;
}

static void threads_count_while_the_heap_changes(void) {
    long *total = shmem_calloc(1, sizeof *total);
    pthread_t threads[3];
    for (int i = 0; i < 3; i++) CHECK(pthread_create(threads + i, NULL, count_in_own_context, total) == 0);
    shmem_free(shmem_align(1 << 16, 8));
    shmem_free(shmem_align(1 << 17, 8));
    for (int i = 0; i < 3; i++) CHECK(pthread_join(threads[i], NULL) == 0);
    shmem_barrier_all();
    CHECK(*total == 9000 * pes);
    shmem_free(total);
}

void test_atomics(void) {
    EXTENDED_TYPES(RUN, extended)
    AMO_TYPES(RUN, standard)
    BITWISE_TYPES(BITWISE, )
    AMO_TYPES(DEPRECATED, )
    a_fetch_overtakes_no_batched_update();
    locks_exclude();
    threads_count_while_the_heap_changes();
}
