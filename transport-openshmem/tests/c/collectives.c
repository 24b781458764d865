#include "check.h"

#include <complex.h>

#define WORLD SHMEM_TEAM_WORLD
enum { ROOM = 128 };

#define MOVEMENTS(T, N, ...)                                                                       \
    static void movements##N(void) {                                                               \
        static T in[ROOM], out[ROOM];                                                              \
        for (int i = 0; i < 4 * pes; i++) in[i] = (T)(10 * me + i);                                \
        CHECK(!shmem_broadcast(WORLD, out, in, 2, pes - 1) && out[1] == (T)(10 * pes - 9));        \
        CHECK(!shmem_fcollect(WORLD, out, in, 2) && out[2 * right + 1] == (T)(10 * right + 1));    \
        CHECK(!shmem##N##_collect(WORLD, out, in, (size_t)me + 1) && out[left * (left + 1) / 2] == (T)(10 * left)); \
        CHECK(!shmem_alltoall(WORLD, out, in, 2) && out[2 * left + 1] == (T)(10 * left + 2 * me + 1)); \
        CHECK(!shmem_alltoalls(WORLD, out, in, 3, 2, 2) && out[6 * left + 3] == (T)(10 * left + 4 * me + 2)); \
        in[0] = (T)(me - 1);                                                                       \
        T least = (T)-1 < 1 || pes == 1 ? (T)-1 : 0, most = (T)-1 < 1 ? (T)(pes - 2) : (T)-1;      \
        CHECK(!shmem_min_reduce(WORLD, out, in, 1) && *out == least);                              \
        CHECK(!shmem_max_reduce(WORLD, in, in, 1) && *in == most);                                 \
    }
RMA_TYPES(MOVEMENTS, )

#define ARITHMETIC(T, N, ...)                                                                      \
    static void arithmetic##N(void) {                                                              \
        static T in[2], out[2];                                                                    \
        in[0] = (T)(me + 1), in[1] = 2;                                                            \
        CHECK(!shmem_sum_reduce(WORLD, out, in, 2) && out[0] == (T)(pes * (pes + 1) / 2));         \
        CHECK(!shmem##N##_prod_reduce(WORLD, out, in, 2) && out[1] == (T)(1 << pes));              \
        CHECK(!shmem_sum_inscan(WORLD, out, in, 2) && out[0] == (T)((me + 1) * (me + 2) / 2));     \
        CHECK(!shmem_sum_exscan(WORLD, in, in, 2) && in[1] == (T)(2 * me));                        \
    }
ARITHMETIC_TYPES(ARITHMETIC, )

#define LOGICAL(T, N, ...)                                                                         \
    {                                                                                              \
        static T in, out;                                                                          \
        in = (T)(1 | 2 << me);                                                                     \
        T all = (T)((2 << pes) - 2);                                                               \
        CHECK(!shmem_and_reduce(WORLD, &out, &in, 1) && out == (pes > 1 ? 1 : 3));                 \
        CHECK(!shmem_or_reduce(WORLD, &out, &in, 1) && out == (all | 1));                          \
        CHECK(!shmem##N##_xor_reduce(WORLD, &out, &in, 1) && out == (all | pes % 2));              \
    }

/* The even PEs and the odd ones, at the same time. */
static void active_sets(void) {
    static long sync[SHMEM_SYNC_SIZE], in[ROOM], out[ROOM], work[ROOM];
    static double complex product, turn = I;
    int first = me % 2, size = (pes + 1 - first) / 2, last = first + 2 * size - 2;
#define SET first, 1, size
    for (int i = 0; i < ROOM; i++) in[i] = 100 * me + i;
    out[0] = -1;
    shmem_broadcast64(out, in, 1, 0, SET, sync);
    CHECK(out[0] == (me == first ? -1 : 100 * first));
    shmem_fcollect32(out, in, 2, SET, sync);
    CHECK(out[size - 1] == 100 * last);
    shmem_collect64(out, in + 1, 1, SET, sync);
    CHECK(out[size - 1] == 100 * last + 1);
    shmem_alltoall64(out, in, 1, SET, sync);
    CHECK(out[size - 1] == 100 * last + me / 2);
    shmem_alltoalls64(out, in, 2, 3, 1, SET, sync);
    CHECK(out[2 * size - 2] == 100 * last + me / 2 * 3);
    shmem_long_max_to_all(out, in, 1, SET, work, sync);
    shmem_long_sum_to_all(out + 1, in, 1, SET, work, sync);
    shmem_long_and_to_all(out + 2, in + 1, 1, SET, work, sync);
    CHECK(out[0] == 100 * last && out[1] == 50 * (first + last) * size && out[2] % 2 == 1);
    shmem_complexd_prod_to_all(&product, &turn, 1, SET, (double complex *)work, sync);
    CHECK(product == ((double complex[]){1, I, -1, -I})[size % 4]);
    shmem_sync(SET, sync);
    shmem_long_p(out + 1 + me, -7, first);
    shmem_barrier(SET, sync);
    CHECK(me != first || out[1 + last] == -7);
    shmem_sync_all();
}

void test_collectives(void) {
    static char in[3] = "ab", out[ROOM];
    CHECK(!shmem_fcollectmem(WORLD, out, in, 2) && out[2 * pes - 1] == 'b');
    CHECK(!shmem_broadcastmem(WORLD, NULL, NULL, 0, 0) && !shmem_int_sum_reduce(WORLD, NULL, NULL, 0));
    RMA_TYPES(RUN, movements)
    ARITHMETIC_TYPES(RUN, arithmetic)
    LOGICAL_TYPES(LOGICAL, )
    active_sets();
}
