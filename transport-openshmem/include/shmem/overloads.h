/* The type-generic routines as C++ overloads. */

#define SHMEM_SPREAD_(...) __VA_ARGS__
#define SHMEM_OVERLOAD_(result, N, op, parameters, arguments)                                      \
    inline result shmem##op parameters { return shmem##N##op arguments; }
#define SHMEM_CTX_OVERLOAD_(result, N, op, parameters, arguments)                                  \
    SHMEM_OVERLOAD_(result, N, op, parameters, arguments)                                          \
    inline result shmem##op(shmem_ctx_t ctx, SHMEM_SPREAD_ parameters) {                           \
        return shmem_ctx##N##op(ctx, SHMEM_SPREAD_ arguments);                                     \
    }

#define SHMEM_COPY_OVERLOAD_(T, N, op)                                                             \
    SHMEM_CTX_OVERLOAD_(void, N, op, (T *dest, const T *source, size_t nelems, int pe),            \
                        (dest, source, nelems, pe))
#define SHMEM_SIGNAL_OVERLOAD_(T, N, op)                                                           \
    SHMEM_CTX_OVERLOAD_(void, N, op,                                                               \
        (T *dest, const T *source, size_t nelems, uint64_t *sig_addr, uint64_t signal, int sig_op, int pe), \
        (dest, source, nelems, sig_addr, signal, sig_op, pe))
#define SHMEM_STRIDED_OVERLOADS_(T, N, elements, blocks)                                           \
    SHMEM_CTX_OVERLOAD_(void, N, elements,                                                         \
        (T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems, int pe),           \
        (dest, source, dst, sst, nelems, pe))                                                      \
    SHMEM_CTX_OVERLOAD_(void, N, blocks,                                                           \
        (T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst, size_t bsize, size_t nblocks, int pe), \
        (dest, source, dst, sst, bsize, nblocks, pe))
#define SHMEM_STORE_OVERLOAD_(T, N, op)                                                            \
    SHMEM_CTX_OVERLOAD_(void, N, op, (T *dest, T value, int pe), (dest, value, pe))
#define SHMEM_FETCH_OVERLOADS_(T, N, op, parameters, arguments)                                    \
    SHMEM_CTX_OVERLOAD_(T, N, op, parameters, arguments)                                           \
    SHMEM_CTX_OVERLOAD_(void, N, op##_nbi, (T *fetch, SHMEM_SPREAD_ parameters),                   \
                        (fetch, SHMEM_SPREAD_ arguments))
#define SHMEM_BINARY_OVERLOADS_(T, N, op)                                                          \
    SHMEM_STORE_OVERLOAD_(T, N, _atomic##op)                                                       \
    SHMEM_FETCH_OVERLOADS_(T, N, _atomic_fetch##op, (T *dest, T value, int pe), (dest, value, pe))
#define SHMEM_TEAM_OVERLOAD_(T, N, op)                                                             \
    SHMEM_OVERLOAD_(int, N, op, (shmem_team_t team, T *dest, const T *source, size_t nelems),      \
                    (team, dest, source, nelems))
#define SHMEM_VALUES_OVERLOADS_(T, result, N, op, parameters, arguments)                           \
    SHMEM_OVERLOAD_(result, N, op, (SHMEM_SPREAD_ parameters, const int *status, int cmp, T value), \
                    (SHMEM_SPREAD_ arguments, status, cmp, value))                                 \
    SHMEM_OVERLOAD_(result, N, op##_vector,                                                        \
                    (SHMEM_SPREAD_ parameters, const int *status, int cmp, const T *values),       \
                    (SHMEM_SPREAD_ arguments, status, cmp, values))
#define SHMEM_WAIT_OVERLOADS_(T, N, result, op)                                                    \
    SHMEM_OVERLOAD_(result, N, op, (T *ivar, int cmp, T value), (ivar, cmp, value))                \
    SHMEM_VALUES_OVERLOADS_(T, result, N, op##_all, (T *ivars, size_t nelems), (ivars, nelems))    \
    SHMEM_VALUES_OVERLOADS_(T, size_t, N, op##_any, (T *ivars, size_t nelems), (ivars, nelems))    \
    SHMEM_VALUES_OVERLOADS_(T, size_t, N, op##_some, (T *ivars, size_t nelems, size_t *indices),   \
                            (ivars, nelems, indices))

#define SHMEM_RMA_OVERLOADS_(T, N, ...)                                                            \
    SHMEM_COPY_OVERLOAD_(T, N, _put) SHMEM_COPY_OVERLOAD_(T, N, _put_nbi)                          \
    SHMEM_COPY_OVERLOAD_(T, N, _get) SHMEM_COPY_OVERLOAD_(T, N, _get_nbi)                          \
    SHMEM_SIGNAL_OVERLOAD_(T, N, _put_signal) SHMEM_SIGNAL_OVERLOAD_(T, N, _put_signal_nbi)        \
    SHMEM_STRIDED_OVERLOADS_(T, N, _iput, _ibput) SHMEM_STRIDED_OVERLOADS_(T, N, _iget, _ibget)    \
    SHMEM_STORE_OVERLOAD_(T, N, _p)                                                                \
    SHMEM_CTX_OVERLOAD_(T, N, _g, (const T *source, int pe), (source, pe))                         \
    SHMEM_TEAM_OVERLOAD_(T, N, _collect) SHMEM_TEAM_OVERLOAD_(T, N, _fcollect)                     \
    SHMEM_TEAM_OVERLOAD_(T, N, _alltoall)                                                          \
    SHMEM_TEAM_OVERLOAD_(T, N, _max_reduce) SHMEM_TEAM_OVERLOAD_(T, N, _min_reduce)                \
    SHMEM_OVERLOAD_(int, N, _broadcast,                                                            \
        (shmem_team_t team, T *dest, const T *source, size_t nelems, int root),                    \
        (team, dest, source, nelems, root))                                                        \
    SHMEM_OVERLOAD_(int, N, _alltoalls,                                                            \
        (shmem_team_t team, T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems), \
        (team, dest, source, dst, sst, nelems))
#define SHMEM_EXTENDED_OVERLOADS_(T, N, ...)                                                       \
    SHMEM_FETCH_OVERLOADS_(T, N, _atomic_fetch, (const T *source, int pe), (source, pe))           \
    SHMEM_STORE_OVERLOAD_(T, N, _atomic_set)                                                       \
    SHMEM_FETCH_OVERLOADS_(T, N, _atomic_swap, (T *dest, T value, int pe), (dest, value, pe))
#define SHMEM_AMO_OVERLOADS_(T, N, ...)                                                            \
    SHMEM_FETCH_OVERLOADS_(T, N, _atomic_compare_swap, (T *dest, T cond, T value, int pe),         \
                           (dest, cond, value, pe))                                                \
    SHMEM_CTX_OVERLOAD_(void, N, _atomic_inc, (T *dest, int pe), (dest, pe))                       \
    SHMEM_FETCH_OVERLOADS_(T, N, _atomic_fetch_inc, (T *dest, int pe), (dest, pe))                 \
    SHMEM_BINARY_OVERLOADS_(T, N, _add)
#define SHMEM_OLD_EXTENDED_OVERLOADS_(T, N, ...)                                                   \
    SHMEM_OVERLOAD_(T, N, _fetch, (const T *source, int pe), (source, pe))                         \
    SHMEM_OVERLOAD_(void, N, _set, (T *dest, T value, int pe), (dest, value, pe))                  \
    SHMEM_OVERLOAD_(T, N, _swap, (T *dest, T value, int pe), (dest, value, pe))
#define SHMEM_OLD_OVERLOADS_(T, N, ...)                                                            \
    SHMEM_OVERLOAD_(T, N, _cswap, (T *dest, T cond, T value, int pe), (dest, cond, value, pe))     \
    SHMEM_OVERLOAD_(T, N, _finc, (T *dest, int pe), (dest, pe))                                    \
    SHMEM_OVERLOAD_(void, N, _inc, (T *dest, int pe), (dest, pe))                                  \
    SHMEM_OVERLOAD_(T, N, _fadd, (T *dest, T value, int pe), (dest, value, pe))                    \
    SHMEM_OVERLOAD_(void, N, _add, (T *dest, T value, int pe), (dest, value, pe))

/* In case the program includes shmem.h within extern "C". */
extern "C++" {
SHMEM_RMA_DISTINCT_(SHMEM_RMA_OVERLOADS_, )
SHMEM_EXTENDED_DISTINCT_(SHMEM_EXTENDED_OVERLOADS_, )
SHMEM_AMO_DISTINCT_(SHMEM_AMO_OVERLOADS_, )
SHMEM_BITWISE_DISTINCT_(SHMEM_BINARY_OVERLOADS_, _and)
SHMEM_BITWISE_DISTINCT_(SHMEM_BINARY_OVERLOADS_, _or)
SHMEM_BITWISE_DISTINCT_(SHMEM_BINARY_OVERLOADS_, _xor)
SHMEM_WAIT_DISTINCT_(SHMEM_WAIT_OVERLOADS_, void, _wait_until)
SHMEM_WAIT_DISTINCT_(SHMEM_WAIT_OVERLOADS_, int, _test)
SHMEM_LOGICAL_DISTINCT_(SHMEM_TEAM_OVERLOAD_, _and_reduce)
SHMEM_LOGICAL_DISTINCT_(SHMEM_TEAM_OVERLOAD_, _or_reduce)
SHMEM_LOGICAL_DISTINCT_(SHMEM_TEAM_OVERLOAD_, _xor_reduce)
SHMEM_ARITHMETIC_DISTINCT_(SHMEM_TEAM_OVERLOAD_, _sum_reduce)
SHMEM_ARITHMETIC_DISTINCT_(SHMEM_TEAM_OVERLOAD_, _prod_reduce)
SHMEM_ARITHMETIC_DISTINCT_(SHMEM_TEAM_OVERLOAD_, _sum_inscan)
SHMEM_ARITHMETIC_DISTINCT_(SHMEM_TEAM_OVERLOAD_, _sum_exscan)
SHMEM_EXTENDED_DISTINCT_(SHMEM_OLD_EXTENDED_OVERLOADS_, )
SHMEM_AMO_DISTINCT_(SHMEM_OLD_OVERLOADS_, )

inline int shmem_sync(shmem_team_t team) { return shmem_team_sync(team); }
inline void shmem_signal_add(shmem_ctx_t ctx, uint64_t *sig_addr, uint64_t signal, int pe) {
    shmem_ctx_signal_add(ctx, sig_addr, signal, pe);
}
inline void shmem_signal_set(shmem_ctx_t ctx, uint64_t *sig_addr, uint64_t signal, int pe) {
    shmem_ctx_signal_set(ctx, sig_addr, signal, pe);
}
}
