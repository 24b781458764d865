/* Atomics for each type, and signals. */
#include "runtime.h"

/* The bits of a value, and the value of bits. */
#define BITS(U, T, x) (((union { T value; U bits; }){.value = x}).bits)
#define VALUE(U, T, x) (((union { T value; U bits; }){.bits = x}).value)
#define ARGUMENTS(U, T, op, operand, expected)                                                     \
    ROUTINE, ctx, dest, pe, op, BITS(U, T, operand), BITS(U, T, expected)

/* Each applies to `dest` on `pe` in `ctx`. */
#define APPLY(T, ...)                                                                              \
    (sizeof(T) == 4 ? VALUE(uint32_t, T, transport_shmem_atomic32(ARGUMENTS(uint32_t, T, __VA_ARGS__))) \
                    : VALUE(uint64_t, T, transport_shmem_atomic64(ARGUMENTS(uint64_t, T, __VA_ARGS__))))
#define START(T, ...)                                                                              \
    (sizeof(T) == 4 ? transport_shmem_atomic32_nbi(ARGUMENTS(uint32_t, T, __VA_ARGS__), fetch)     \
                    : transport_shmem_atomic64_nbi(ARGUMENTS(uint64_t, T, __VA_ARGS__), fetch))

#define UPDATE(T, name, op, operand, ...)                                                          \
    DEFINE_WITH_CTX(void, name, (__VA_ARGS__, int pe), (void)APPLY(T, op, operand, 0))
#define FETCH(T, name, op, operand, expected, ...)                                                 \
    DEFINE_WITH_CTX(T, name, (__VA_ARGS__, int pe), return APPLY(T, op | FETCHES, operand, expected)) \
    DEFINE_WITH_CTX(void, name##_nbi, (T *fetch, __VA_ARGS__, int pe),                             \
                    START(T, op | FETCHES, operand, expected))

#define BINARY(T, N, name, op)                                                                     \
    UPDATE(T, N##_atomic##name, op, value, T *dest, T value)                                       \
    FETCH(T, N##_atomic_fetch##name, op, value, 0, T *dest, T value)
#define EXTENDED(T, N, ...)                                                                        \
    FETCH(T, N##_atomic_fetch, LOAD, 0, 0, const T *dest)                                          \
    UPDATE(T, N##_atomic_set, STORE, value, T *dest, T value)                                      \
    FETCH(T, N##_atomic_swap, SWAP, value, 0, T *dest, T value)
#define STANDARD(T, N, ...)                                                                        \
    FETCH(T, N##_atomic_compare_swap, COMPARE_SWAP, value, cond, T *dest, T cond, T value)         \
    UPDATE(T, N##_atomic_inc, ADD, 1, T *dest)                                                     \
    FETCH(T, N##_atomic_fetch_inc, ADD, 1, 0, T *dest)

SHMEM_EXTENDED_(EXTENDED, )
SHMEM_AMO_(STANDARD, )
SHMEM_AMO_(BINARY, _add, ADD)
SHMEM_BITWISE_(BINARY, _and, AND)
SHMEM_BITWISE_(BINARY, _or, OR)
SHMEM_BITWISE_(BINARY, _xor, XOR)

UPDATE(uint64_t, _signal_add, ADD, signal, uint64_t *dest, uint64_t signal)
UPDATE(uint64_t, _signal_set, STORE, signal, uint64_t *dest, uint64_t signal)

DEFINE(uint64_t, shmem_signal_fetch, const uint64_t *sig_addr) {
    int me = transport_shmem_team_describe(ROUTINE, SHMEM_TEAM_WORLD).my_pe;
    return transport_shmem_atomic64(ROUTINE, SHMEM_CTX_DEFAULT, sig_addr, me, LOAD | FETCHES, 0, 0);
}

/* The deprecated names. */
#define OLD(result, name, statement, ...)                                                          \
    DEFINE(result, shmem##name, __VA_ARGS__, int pe) {                                             \
        shmem_ctx_t ctx = SHMEM_CTX_DEFAULT;                                                       \
        statement;                                                                                 \
    }
#define OLD_UPDATE(T, name, op, operand, ...) OLD(void, name, (void)APPLY(T, op, operand, 0), __VA_ARGS__)
#define OLD_FETCH(T, name, op, operand, expected, ...)                                             \
    OLD(T, name, return APPLY(T, op | FETCHES, operand, expected), __VA_ARGS__)
#define OLD_EXTENDED(T, N, ...)                                                                    \
    OLD_FETCH(T, N##_fetch, LOAD, 0, 0, const T *dest)                                             \
    OLD_UPDATE(T, N##_set, STORE, value, T *dest, T value)                                         \
    OLD_FETCH(T, N##_swap, SWAP, value, 0, T *dest, T value)
#define OLD_STANDARD(T, N, ...)                                                                    \
    OLD_FETCH(T, N##_cswap, COMPARE_SWAP, value, cond, T *dest, T cond, T value)                   \
    OLD_FETCH(T, N##_finc, ADD, 1, 0, T *dest)                                                     \
    OLD_UPDATE(T, N##_inc, ADD, 1, T *dest)                                                        \
    OLD_FETCH(T, N##_fadd, ADD, value, 0, T *dest, T value)                                        \
    OLD_UPDATE(T, N##_add, ADD, value, T *dest, T value)

SHMEM_EXTENDED_(OLD_EXTENDED, )
SHMEM_AMO_(OLD_STANDARD, )
OLD_FETCH(long, _swap, SWAP, value, 0, long *dest, long value)
