/* Waits and tests, for each type. */
#include "runtime.h"

#define CHECK(T, blocks, ...)                                                                      \
    transport_shmem_wait(ROUTINE, &(struct condition){.size = sizeof(T), .is_signed = (T)-1 < 1,   \
                                                      .is_blocking = blocks, __VA_ARGS__})
#define ONE(T, blocks, cmp, ...)                                                                   \
    CHECK(T, blocks, .variables = ivar, .count = 1, .comparison = cmp, .values = &value, __VA_ARGS__)

/* What a routine of each result type does with the answer. */
#define GIVE_void (void)
#define GIVE_int return (int)
#define GIVE_size_t return

#define MANY(T, result, name, blocks, how_many, list, ...)                                         \
    DEFINE(result, shmem##name, __VA_ARGS__, const int *status, int cmp, T value) {                \
        GIVE_##result CHECK(T, blocks, .variables = ivars, .count = nelems, .status = status,      \
            .comparison = cmp, .until = how_many, .indices = list, .values = &value);              \
    }                                                                                              \
    DEFINE(result, shmem##name##_vector, __VA_ARGS__, const int *status, int cmp, const T *values) { \
        GIVE_##result CHECK(T, blocks, .variables = ivars, .count = nelems, .status = status,      \
            .comparison = cmp, .until = how_many, .indices = list, .values = values, .is_vector = true); \
    }

#define FORMS(T, result, name, blocks)                                                             \
    DEFINE(result, shmem##name, T *ivar, int cmp, T value) { GIVE_##result ONE(T, blocks, cmp, ); } \
    MANY(T, result, name##_all, blocks, ALL, NULL, T *ivars, size_t nelems)                        \
    MANY(T, size_t, name##_any, blocks, ANY, NULL, T *ivars, size_t nelems)                        \
    MANY(T, size_t, name##_some, blocks, SOME, indices, T *ivars, size_t nelems, size_t *indices)

#define WAITS(T, N, ...)                                                                           \
    FORMS(T, void, N##_wait_until, true)                                                           \
    FORMS(T, int, N##_test, false)                                                                 \
    DEFINE(void, shmem##N##_wait, T *ivar, T value) { ONE(T, true, SHMEM_CMP_NE, ); }

SHMEM_WAIT_(WAITS, )

DEFINE(void, shmem_wait, long *ivar, long value) { ONE(long, true, SHMEM_CMP_NE, ); }
DEFINE(void, shmem_wait_until, long *ivar, int cmp, long value) { ONE(long, true, cmp, ); }

DEFINE(uint64_t, shmem_signal_wait_until, uint64_t *ivar, int cmp, uint64_t value) {
    uint64_t seen = 0;
    ONE(uint64_t, true, cmp, .seen = &seen);
    return seen;
}
