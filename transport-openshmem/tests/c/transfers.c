#include "check.h"

static shmem_ctx_t ctx;

/* `put` and `get` are called by their typed names, and the rest through the generic ones. */
#define TYPED(T, N, ...)                                                                           \
    static void transfers##N(void) {                                                               \
        static T cells[16];                                                                        \
        static uint64_t arrived;                                                                   \
        T mine[] = {(T)(me + 1), 2, 3, 4, 5}, got[11] = {0};                                       \
        shmem##N##_put(cells, mine, 1, right);                                                     \
        shmem_put_nbi(ctx, cells + 1, mine + 1, 1, right);                                         \
        shmem_p(cells + 2, 9, right);                                                              \
        shmem_iput(ctx, cells + 3, mine + 1, 2, 3, 2, right);                                      \
        shmem_ibput(cells + 6, mine, 3, 3, 2, 2, right);                                           \
        shmem_ctx_fence(ctx);                                                                      \
        shmem_fence();                                                                             \
        shmem_put_signal(ctx, cells + 11, mine, 2, &arrived, 1, SHMEM_SIGNAL_ADD, right);          \
        shmem_put_signal_nbi(cells + 13, mine + 2, 3, &arrived, 2, SHMEM_SIGNAL_ADD, right);       \
        CHECK(shmem_signal_wait_until(&arrived, SHMEM_CMP_GT, 2) == 3);                            \
        T first = (T)(left + 1), expected[] = {first, 2, 9, 2, 0, 5, first, 2, 0, 4, 5, first, 2, 3, 4, 5}; \
        for (int i = 0; i < 16; i++) CHECK(cells[i] == expected[i]);                               \
        shmem_barrier_all();                                                                       \
        shmem_ctx##N##_get(ctx, got, cells, 2, right);                                             \
        shmem_get_nbi(got + 2, cells + 2, 1, right);                                               \
        shmem_iget(got + 3, cells + 3, 1, 2, 2, right);                                            \
        shmem_ibget(ctx, got + 5, cells + 9, 3, 5, 2, 2, right);                                   \
        got[10] = shmem_g((const T *)cells + 13, right);                                           \
        shmem_pe_quiet(&right, 1);                                                                 \
        T seen[] = {mine[0], 2, 9, 2, 5, 4, 5, 0, 4, 5, 3};                                        \
        for (int i = 0; i < 11; i++) CHECK(got[i] == seen[i]);                                     \
    }
RMA_TYPES(TYPED, )

#define SIZED(bits)                                                                                \
    {                                                                                              \
        enum { SIZE = bits / 8 };                                                                  \
        static char cells[6][SIZE];                                                                \
        static uint64_t arrived;                                                                   \
        char mine[2][SIZE], got[4][SIZE];                                                          \
        memset(mine, me + 1, sizeof mine);                                                         \
        shmem_put##bits(cells[0], mine, 1, right);                                                 \
        shmem_iput##bits(cells[1], mine, 2, 1, 2, right);                                          \
        shmem_ctx_ibput##bits(ctx, cells[2], mine, 1, 1, 1, 1, right);                             \
        shmem_put##bits##_signal(cells[4], mine, 1, &arrived, 7, SHMEM_SIGNAL_SET, right);         \
        shmem_barrier_all();                                                                       \
        CHECK(arrived == 7 && cells[4][SIZE - 1] == left + 1 && cells[5][0] == 0);                 \
        shmem_get##bits(got[0], cells, 1, right);                                                  \
        shmem_iget##bits(got[1], cells[1], 1, 2, 2, right);                                        \
        shmem_ibget##bits(got[3], cells[2], 1, 1, 1, 1, right);                                    \
        CHECK(!memcmp(got, mine, sizeof mine) && !memcmp(got[2], mine, sizeof mine));              \
    }

static void long_and_empty_transfers(void) {
    enum { LEN = 3000001 };
    static uint64_t signal;
    char *block = shmem_malloc(LEN + 1), *mine = malloc(LEN), *got = malloc(LEN);
    for (int i = 0; i < LEN; i++) mine[i] = (char)(i % 251 + me);
    shmem_putmem_nbi(block + 1, mine, LEN, right);
    shmem_quiet();
    shmem_getmem(got, block + 1, LEN, right);
    CHECK(!memcmp(got, mine, LEN));
    shmem_putmem(NULL, NULL, 0, right);
    shmem_putmem_signal(NULL, NULL, 0, &signal, 1, SHMEM_SIGNAL_SET, right);
    shmem_signal_wait_until(&signal, SHMEM_CMP_EQ, 1);
    shmem_barrier_all();
    shmem_signal_set(ctx, &signal, 5, right);
    shmem_ctx_quiet(ctx);
    shmem_signal_add(&signal, 2, right);
    shmem_free(block);
    CHECK(shmem_signal_fetch(&signal) == 7);
    free(mine);
    free(got);
}

void test_transfers(void) {
    CHECK(shmem_ctx_create(SHMEM_CTX_PRIVATE, &ctx) == 0);
    shmem_ctx_session_start(ctx, SHMEM_CTX_SESSION_BATCH, &(shmem_ctx_session_config_t){100}, SHMEM_CTX_SESSION_TOTAL_OPS);
    RMA_TYPES(RUN, transfers)
    SIZED(8) SIZED(16) SIZED(32) SIZED(64) SIZED(128)
    shmem_ctx_session_stop(ctx);
    long_and_empty_transfers();
    shmem_ctx_destroy(ctx);
}
