/* Collectives for each type, on teams and on active sets. */
#include "runtime.h"

#define ACTIVE_SET transport_shmem_active_set(ROUTINE, PE_start, logPE_stride, PE_size)

DEFINE(void, shmem_barrier_all, void) { transport_shmem_barrier(ROUTINE, SHMEM_TEAM_WORLD); }
DEFINE(void, shmem_sync_all, void) { transport_shmem_sync(ROUTINE, SHMEM_TEAM_WORLD); }
DEFINE(int, shmem_team_sync, shmem_team_t team) { return transport_shmem_sync(ROUTINE, team), 0; }
DEFINE(void, shmem_barrier, SHMEM_ACTIVE_SET_, long *) { transport_shmem_barrier(ROUTINE, ACTIVE_SET); }
DEFINE(void, shmem_sync, SHMEM_ACTIVE_SET_, long *) { transport_shmem_sync(ROUTINE, ACTIVE_SET); }

/* Each defines a routine that has `parameters` after its buffers, and passes the rest to `function`. */
#define ON_TEAM(T, name, parameters, function, ...)                                                \
    DEFINE(int, shmem##name, shmem_team_t team, T *dest, const T *source, SPREAD parameters) {     \
        return function(ROUTINE, team, dest, source, __VA_ARGS__), 0;                              \
    }
#define ON_SET(T, name, parameters, function, ...)                                                 \
    DEFINE(void, shmem##name, T *dest, const T *source, SPREAD parameters, SHMEM_ACTIVE_SET_, long *) { \
        function(ROUTINE, ACTIVE_SET, dest, source, __VA_ARGS__);                                  \
    }

#define MOVEMENTS(T, N, suffix, size, ON, is_team)                                                 \
    ON(T, N##_broadcast##suffix, (size_t nelems, int root), transport_shmem_broadcast,             \
       bytes_of(nelems, size), root, is_team)                                                      \
    ON(T, N##_collect##suffix, (size_t nelems), transport_shmem_collect, bytes_of(nelems, size), false) \
    ON(T, N##_fcollect##suffix, (size_t nelems), transport_shmem_collect, bytes_of(nelems, size), true) \
    ON(T, N##_alltoall##suffix, (size_t nelems), transport_shmem_alltoall, nelems, size,           \
       (ptrdiff_t[]){1, 1})                                                                        \
    ON(T, N##_alltoalls##suffix, (ptrdiff_t dst, ptrdiff_t sst, size_t nelems),                    \
       transport_shmem_alltoall, nelems, size, (ptrdiff_t[]){dst, sst})
#define TYPED_MOVEMENTS(T, N, ...) MOVEMENTS(T, N, , sizeof(T), ON_TEAM, true)

SHMEM_RMA_(TYPED_MOVEMENTS, )
MOVEMENTS(void, , mem, 1, ON_TEAM, true)
MOVEMENTS(void, , 32, 4, ON_SET, false)
MOVEMENTS(void, , 64, 8, ON_SET, false)

#define KIND(T)                                                                                    \
    _Generic((T)0, float: FLOAT, double: FLOAT, long double: FLOAT, float _Complex: COMPLEX,       \
             double _Complex: COMPLEX, default: __real__((T)-1) < 1 ? SIGNED : UNSIGNED)

#define OPERATOR(T, N, op, result)                                                                 \
    static void combine##N##op(unsigned char *into, const unsigned char *next, size_t count) {     \
        for (size_t at = 0; at < count * sizeof(T); at += sizeof(T)) {                             \
            T a, b;                                                                                \
            memcpy(&a, into + at, sizeof a);                                                       \
            memcpy(&b, next + at, sizeof b);                                                       \
            a = (T)(result);                                                                       \
            memcpy(into + at, &a, sizeof a);                                                       \
        }                                                                                          \
    }                                                                                              \
    static const struct operator operator##N##op = {combine##N##op, sizeof(T), KIND(T), REDUCE##op};

#define REDUCTION(T, N, op, result)                                                                \
    OPERATOR(T, N, op, result)                                                                     \
    ON_TEAM(T, N##op##_reduce, (size_t nelems), transport_shmem_reduce, nelems, &operator##N##op)
#define SCANS(T, N, ...)                                                                           \
    ON_TEAM(T, N##_sum_inscan, (size_t nelems), transport_shmem_scan, nelems, &operator##N##_sum, true) \
    ON_TEAM(T, N##_sum_exscan, (size_t nelems), transport_shmem_scan, nelems, &operator##N##_sum, false)
#define OLD_REDUCTION(T, N, op)                                                                    \
    DEFINE(void, shmem##N##op##_to_all, T *dest, const T *source, int nreduce, SHMEM_ACTIVE_SET_, T *, long *) { \
        transport_shmem_reduce(ROUTINE, ACTIVE_SET, dest, source, (size_t)nreduce, &operator##N##op); \
    }
#define OLD_LOGICAL(T, N, op, result) OPERATOR(T, N, op, result) OLD_REDUCTION(T, N, op)

SHMEM_LOGICAL_(REDUCTION, _and, a & b)
SHMEM_LOGICAL_(REDUCTION, _or, a | b)
SHMEM_LOGICAL_(REDUCTION, _xor, a ^ b)
/* NaN wins, as it does for float and double. */
SHMEM_RMA_(REDUCTION, _max, a > b || __builtin_isnan((long double)a) ? a : b)
SHMEM_RMA_(REDUCTION, _min, a < b || __builtin_isnan((long double)a) ? a : b)
SHMEM_ARITHMETIC_(REDUCTION, _sum, a + b)
SHMEM_ARITHMETIC_(REDUCTION, _prod, a * b)
SHMEM_ARITHMETIC_(SCANS, )

SHMEM_OLD_LOGICAL_(OLD_LOGICAL, _and, a & b)
SHMEM_OLD_LOGICAL_(OLD_LOGICAL, _or, a | b)
SHMEM_OLD_LOGICAL_(OLD_LOGICAL, _xor, a ^ b)
SHMEM_OLD_ORDERED_(OLD_REDUCTION, _max)
SHMEM_OLD_ORDERED_(OLD_REDUCTION, _min)
SHMEM_OLD_ARITHMETIC_(OLD_REDUCTION, _sum)
SHMEM_OLD_ARITHMETIC_(OLD_REDUCTION, _prod)
