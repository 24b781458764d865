/* The type-generic routines of C11. An operation's name comes with a leading underscore, which keeps
 * a macro of the program, such as `p` or `set`, from replacing it. */

/* Chosen for a type that has no such routine, so that the call does not compile. */
void shmem_no_routine_for_this_type(void);

#define SHMEM_FIRST_(first, ...) (first)
#define SHMEM_SECOND_(first, second, ...) (second)
#define SHMEM_CASE_(T, N, prefix, op)                                                              \
    T *: prefix##N##op, const T *: prefix##N##op, volatile T *: prefix##N##op,
#define SHMEM_PICK_(pointer, TYPES, prefix, op)                                                    \
    _Generic(pointer, TYPES(SHMEM_CASE_, prefix, op) default: shmem_no_routine_for_this_type)

#define SHMEM_PLAIN_(TYPES, op, ...)                                                               \
    SHMEM_PICK_(SHMEM_FIRST_(__VA_ARGS__, ), TYPES, shmem, op)(__VA_ARGS__)
#define SHMEM_TEAM_FIRST_(TYPES, op, ...)                                                          \
    SHMEM_PICK_(SHMEM_SECOND_(__VA_ARGS__, ), TYPES, shmem, op)(__VA_ARGS__)
#define SHMEM_ANY_CTX_(TYPES, op, ...)                                                             \
    _Generic(SHMEM_FIRST_(__VA_ARGS__, ),                                                          \
        shmem_ctx_t: SHMEM_PICK_(SHMEM_SECOND_(__VA_ARGS__, ), TYPES, shmem_ctx, op),              \
        default: SHMEM_PICK_(SHMEM_FIRST_(__VA_ARGS__, ), TYPES, shmem, op))(__VA_ARGS__)
#define SHMEM_EITHER_(type, with, without, ...)                                                    \
    _Generic(SHMEM_FIRST_(__VA_ARGS__, ), type: with, default: without)(__VA_ARGS__)

#define shmem_sync(...) SHMEM_EITHER_(shmem_team_t, shmem_team_sync, shmem_sync, __VA_ARGS__)
#define shmem_signal_add(...) SHMEM_EITHER_(shmem_ctx_t, shmem_ctx_signal_add, shmem_signal_add, __VA_ARGS__)
#define shmem_signal_set(...) SHMEM_EITHER_(shmem_ctx_t, shmem_ctx_signal_set, shmem_signal_set, __VA_ARGS__)

#define shmem_put(...) SHMEM_ANY_CTX_(SHMEM_RMA_DISTINCT_, _put, __VA_ARGS__)
#define shmem_get(...) SHMEM_ANY_CTX_(SHMEM_RMA_DISTINCT_, _get, __VA_ARGS__)
#define shmem_p(...) SHMEM_ANY_CTX_(SHMEM_RMA_DISTINCT_, _p, __VA_ARGS__)
#define shmem_g(...) SHMEM_ANY_CTX_(SHMEM_RMA_DISTINCT_, _g, __VA_ARGS__)
#define shmem_iput(...) SHMEM_ANY_CTX_(SHMEM_RMA_DISTINCT_, _iput, __VA_ARGS__)
#define shmem_iget(...) SHMEM_ANY_CTX_(SHMEM_RMA_DISTINCT_, _iget, __VA_ARGS__)
#define shmem_ibput(...) SHMEM_ANY_CTX_(SHMEM_RMA_DISTINCT_, _ibput, __VA_ARGS__)
#define shmem_ibget(...) SHMEM_ANY_CTX_(SHMEM_RMA_DISTINCT_, _ibget, __VA_ARGS__)
#define shmem_put_nbi(...) SHMEM_ANY_CTX_(SHMEM_RMA_DISTINCT_, _put_nbi, __VA_ARGS__)
#define shmem_get_nbi(...) SHMEM_ANY_CTX_(SHMEM_RMA_DISTINCT_, _get_nbi, __VA_ARGS__)
#define shmem_put_signal(...) SHMEM_ANY_CTX_(SHMEM_RMA_DISTINCT_, _put_signal, __VA_ARGS__)
#define shmem_put_signal_nbi(...) SHMEM_ANY_CTX_(SHMEM_RMA_DISTINCT_, _put_signal_nbi, __VA_ARGS__)
#define shmem_atomic_fetch(...) SHMEM_ANY_CTX_(SHMEM_EXTENDED_DISTINCT_, _atomic_fetch, __VA_ARGS__)
#define shmem_atomic_fetch_nbi(...) SHMEM_ANY_CTX_(SHMEM_EXTENDED_DISTINCT_, _atomic_fetch_nbi, __VA_ARGS__)
#define shmem_atomic_set(...) SHMEM_ANY_CTX_(SHMEM_EXTENDED_DISTINCT_, _atomic_set, __VA_ARGS__)
#define shmem_atomic_swap(...) SHMEM_ANY_CTX_(SHMEM_EXTENDED_DISTINCT_, _atomic_swap, __VA_ARGS__)
#define shmem_atomic_swap_nbi(...) SHMEM_ANY_CTX_(SHMEM_EXTENDED_DISTINCT_, _atomic_swap_nbi, __VA_ARGS__)
#define shmem_atomic_compare_swap(...) SHMEM_ANY_CTX_(SHMEM_AMO_DISTINCT_, _atomic_compare_swap, __VA_ARGS__)
#define shmem_atomic_compare_swap_nbi(...) SHMEM_ANY_CTX_(SHMEM_AMO_DISTINCT_, _atomic_compare_swap_nbi, __VA_ARGS__)
#define shmem_atomic_inc(...) SHMEM_ANY_CTX_(SHMEM_AMO_DISTINCT_, _atomic_inc, __VA_ARGS__)
#define shmem_atomic_fetch_inc(...) SHMEM_ANY_CTX_(SHMEM_AMO_DISTINCT_, _atomic_fetch_inc, __VA_ARGS__)
#define shmem_atomic_fetch_inc_nbi(...) SHMEM_ANY_CTX_(SHMEM_AMO_DISTINCT_, _atomic_fetch_inc_nbi, __VA_ARGS__)
#define shmem_atomic_add(...) SHMEM_ANY_CTX_(SHMEM_AMO_DISTINCT_, _atomic_add, __VA_ARGS__)
#define shmem_atomic_fetch_add(...) SHMEM_ANY_CTX_(SHMEM_AMO_DISTINCT_, _atomic_fetch_add, __VA_ARGS__)
#define shmem_atomic_fetch_add_nbi(...) SHMEM_ANY_CTX_(SHMEM_AMO_DISTINCT_, _atomic_fetch_add_nbi, __VA_ARGS__)
#define shmem_atomic_and(...) SHMEM_ANY_CTX_(SHMEM_BITWISE_DISTINCT_, _atomic_and, __VA_ARGS__)
#define shmem_atomic_fetch_and(...) SHMEM_ANY_CTX_(SHMEM_BITWISE_DISTINCT_, _atomic_fetch_and, __VA_ARGS__)
#define shmem_atomic_fetch_and_nbi(...) SHMEM_ANY_CTX_(SHMEM_BITWISE_DISTINCT_, _atomic_fetch_and_nbi, __VA_ARGS__)
#define shmem_atomic_or(...) SHMEM_ANY_CTX_(SHMEM_BITWISE_DISTINCT_, _atomic_or, __VA_ARGS__)
#define shmem_atomic_fetch_or(...) SHMEM_ANY_CTX_(SHMEM_BITWISE_DISTINCT_, _atomic_fetch_or, __VA_ARGS__)
#define shmem_atomic_fetch_or_nbi(...) SHMEM_ANY_CTX_(SHMEM_BITWISE_DISTINCT_, _atomic_fetch_or_nbi, __VA_ARGS__)
#define shmem_atomic_xor(...) SHMEM_ANY_CTX_(SHMEM_BITWISE_DISTINCT_, _atomic_xor, __VA_ARGS__)
#define shmem_atomic_fetch_xor(...) SHMEM_ANY_CTX_(SHMEM_BITWISE_DISTINCT_, _atomic_fetch_xor, __VA_ARGS__)
#define shmem_atomic_fetch_xor_nbi(...) SHMEM_ANY_CTX_(SHMEM_BITWISE_DISTINCT_, _atomic_fetch_xor_nbi, __VA_ARGS__)

#define shmem_wait_until(...) SHMEM_PLAIN_(SHMEM_WAIT_DISTINCT_, _wait_until, __VA_ARGS__)
#define shmem_wait_until_all(...) SHMEM_PLAIN_(SHMEM_WAIT_DISTINCT_, _wait_until_all, __VA_ARGS__)
#define shmem_wait_until_any(...) SHMEM_PLAIN_(SHMEM_WAIT_DISTINCT_, _wait_until_any, __VA_ARGS__)
#define shmem_wait_until_some(...) SHMEM_PLAIN_(SHMEM_WAIT_DISTINCT_, _wait_until_some, __VA_ARGS__)
#define shmem_wait_until_all_vector(...) SHMEM_PLAIN_(SHMEM_WAIT_DISTINCT_, _wait_until_all_vector, __VA_ARGS__)
#define shmem_wait_until_any_vector(...) SHMEM_PLAIN_(SHMEM_WAIT_DISTINCT_, _wait_until_any_vector, __VA_ARGS__)
#define shmem_wait_until_some_vector(...) SHMEM_PLAIN_(SHMEM_WAIT_DISTINCT_, _wait_until_some_vector, __VA_ARGS__)
#define shmem_test(...) SHMEM_PLAIN_(SHMEM_WAIT_DISTINCT_, _test, __VA_ARGS__)
#define shmem_test_all(...) SHMEM_PLAIN_(SHMEM_WAIT_DISTINCT_, _test_all, __VA_ARGS__)
#define shmem_test_any(...) SHMEM_PLAIN_(SHMEM_WAIT_DISTINCT_, _test_any, __VA_ARGS__)
#define shmem_test_some(...) SHMEM_PLAIN_(SHMEM_WAIT_DISTINCT_, _test_some, __VA_ARGS__)
#define shmem_test_all_vector(...) SHMEM_PLAIN_(SHMEM_WAIT_DISTINCT_, _test_all_vector, __VA_ARGS__)
#define shmem_test_any_vector(...) SHMEM_PLAIN_(SHMEM_WAIT_DISTINCT_, _test_any_vector, __VA_ARGS__)
#define shmem_test_some_vector(...) SHMEM_PLAIN_(SHMEM_WAIT_DISTINCT_, _test_some_vector, __VA_ARGS__)
#define shmem_fetch(...) SHMEM_PLAIN_(SHMEM_EXTENDED_DISTINCT_, _fetch, __VA_ARGS__)
#define shmem_set(...) SHMEM_PLAIN_(SHMEM_EXTENDED_DISTINCT_, _set, __VA_ARGS__)
#define shmem_swap(...) SHMEM_PLAIN_(SHMEM_EXTENDED_DISTINCT_, _swap, __VA_ARGS__)
#define shmem_cswap(...) SHMEM_PLAIN_(SHMEM_AMO_DISTINCT_, _cswap, __VA_ARGS__)
#define shmem_finc(...) SHMEM_PLAIN_(SHMEM_AMO_DISTINCT_, _finc, __VA_ARGS__)
#define shmem_inc(...) SHMEM_PLAIN_(SHMEM_AMO_DISTINCT_, _inc, __VA_ARGS__)
#define shmem_fadd(...) SHMEM_PLAIN_(SHMEM_AMO_DISTINCT_, _fadd, __VA_ARGS__)
#define shmem_add(...) SHMEM_PLAIN_(SHMEM_AMO_DISTINCT_, _add, __VA_ARGS__)

#define shmem_broadcast(...) SHMEM_TEAM_FIRST_(SHMEM_RMA_DISTINCT_, _broadcast, __VA_ARGS__)
#define shmem_collect(...) SHMEM_TEAM_FIRST_(SHMEM_RMA_DISTINCT_, _collect, __VA_ARGS__)
#define shmem_fcollect(...) SHMEM_TEAM_FIRST_(SHMEM_RMA_DISTINCT_, _fcollect, __VA_ARGS__)
#define shmem_alltoall(...) SHMEM_TEAM_FIRST_(SHMEM_RMA_DISTINCT_, _alltoall, __VA_ARGS__)
#define shmem_alltoalls(...) SHMEM_TEAM_FIRST_(SHMEM_RMA_DISTINCT_, _alltoalls, __VA_ARGS__)
#define shmem_max_reduce(...) SHMEM_TEAM_FIRST_(SHMEM_RMA_DISTINCT_, _max_reduce, __VA_ARGS__)
#define shmem_min_reduce(...) SHMEM_TEAM_FIRST_(SHMEM_RMA_DISTINCT_, _min_reduce, __VA_ARGS__)
#define shmem_and_reduce(...) SHMEM_TEAM_FIRST_(SHMEM_LOGICAL_DISTINCT_, _and_reduce, __VA_ARGS__)
#define shmem_or_reduce(...) SHMEM_TEAM_FIRST_(SHMEM_LOGICAL_DISTINCT_, _or_reduce, __VA_ARGS__)
#define shmem_xor_reduce(...) SHMEM_TEAM_FIRST_(SHMEM_LOGICAL_DISTINCT_, _xor_reduce, __VA_ARGS__)
#define shmem_sum_reduce(...) SHMEM_TEAM_FIRST_(SHMEM_ARITHMETIC_DISTINCT_, _sum_reduce, __VA_ARGS__)
#define shmem_prod_reduce(...) SHMEM_TEAM_FIRST_(SHMEM_ARITHMETIC_DISTINCT_, _prod_reduce, __VA_ARGS__)
#define shmem_sum_inscan(...) SHMEM_TEAM_FIRST_(SHMEM_ARITHMETIC_DISTINCT_, _sum_inscan, __VA_ARGS__)
#define shmem_sum_exscan(...) SHMEM_TEAM_FIRST_(SHMEM_ARITHMETIC_DISTINCT_, _sum_exscan, __VA_ARGS__)
