#include "check.h"

#define TYPED(T, N, ...)                                                                           \
    static void waits##N(void) {                                                                   \
        static T cells[4];                                                                         \
        const T values[] = {1, 0, 3, (T)-1};                                                       \
        int skip[] = {1, 1, 0, 1}, all[] = {1, 1, 1, 1};                                           \
        size_t found[4];                                                                           \
        CHECK(!shmem_test(cells, SHMEM_CMP_NE, 0) && shmem_test_all(cells, 4, NULL, SHMEM_CMP_LE, 0)); \
        CHECK(shmem_test_any(cells, 4, NULL, SHMEM_CMP_GT, 0) == SIZE_MAX);                        \
        CHECK(shmem_test_some_vector(cells, 4, found, NULL, SHMEM_CMP_EQ, values) == 1 && *found == 1); \
        shmem_barrier_all();                                                                       \
        for (int i = 0; i < 4; i++) shmem_p(cells + i, values[i], right);                          \
        CHECK(shmem_wait_until_any(cells, 4, skip, SHMEM_CMP_GE, 1) == 2);                         \
        CHECK(shmem_wait_until_some(cells, 2, found, NULL, SHMEM_CMP_EQ, 1) == 1 && *found == 0);  \
        shmem##N##_wait(cells + 3, 0);                                                             \
        shmem_wait_until(cells + 3, (T)-1 < 1 ? SHMEM_CMP_LT : SHMEM_CMP_GT, 0);                   \
        shmem_wait_until_all_vector(cells, 4, NULL, SHMEM_CMP_EQ, values);                         \
        shmem_wait_until_all(cells, 4, skip, SHMEM_CMP_EQ, 3);                                     \
        CHECK(shmem_wait_until_any_vector(cells, 4, all, SHMEM_CMP_EQ, values) == SIZE_MAX);       \
        CHECK(shmem_wait_until_some_vector(cells, 4, found, NULL, SHMEM_CMP_EQ, values) == 4);     \
        CHECK(shmem_test_some(cells, 4, found, NULL, SHMEM_CMP_NE, 0) == 3 && found[1] == 2);      \
        CHECK(!shmem_test_all_vector(cells, 4, NULL, SHMEM_CMP_LT, values));                       \
        unsigned seen = 0;                                                                         \
        for (int i = 0; i < 200; i++) seen |= 1u << shmem_test_any_vector(cells, 4, NULL, SHMEM_CMP_EQ, values); \
        CHECK(seen == 15);                                                                         \
    }
WAIT_TYPES(TYPED, )

void test_waits(void) { WAIT_TYPES(RUN, waits) }

/* Between its writes, no PE calls the library: it spins on its own memory. */
void test_progress(void) {
    static volatile long flag, counter, block[1000];
    static volatile long served;
    flag = counter = block[999] = served = 0;
    shmem_barrier_all();
    for (long turn = 1; turn <= 3; turn++) {
        long data[1000] = {[999] = turn};
        shmem_long_p((long *)&flag, turn, right);
        while (flag < turn) {}
        shmem_long_atomic_inc((long *)&counter, right);
        while (counter < turn) {}
        shmem_long_put((long *)block, data, 1000, right);
        while (block[999] < turn) {}
        shmem_barrier_all();
    }
    if (me > 0) CHECK(shmem_long_g((long *)&flag, 0) == 3 && shmem_long_atomic_fetch_inc((long *)&served, 0) < pes);
    else while (served < pes - 1) {}
    shmem_barrier_all();
}
