/* Declares every routine. shmem.h and pshmem.h each include it, with their own SHMEM_NAME_. */

#define SHMEM_DECLARE_(result, name, ...) result SHMEM_NAME_(shmem##name)(__VA_ARGS__);
/* The same, and its shmem_ctx_ form, which takes a context first. */
#define SHMEM_WITH_CTX_(result, name, ...)                                                         \
    result SHMEM_NAME_(shmem##name)(__VA_ARGS__);                                                 \
    result SHMEM_NAME_(shmem_ctx##name)(shmem_ctx_t ctx, __VA_ARGS__);

/* Set-up and queries. */
void SHMEM_NAME_(shmem_init)(void);
int SHMEM_NAME_(shmem_init_thread)(int requested, int *provided);
void SHMEM_NAME_(shmem_finalize)(void);
__attribute__((__noreturn__)) void SHMEM_NAME_(shmem_global_exit)(int status);
void SHMEM_NAME_(shmem_query_initialized)(int *initialized);
void SHMEM_NAME_(shmem_query_thread)(int *provided);
int SHMEM_NAME_(shmem_my_pe)(void);
int SHMEM_NAME_(shmem_n_pes)(void);
int SHMEM_NAME_(shmem_pe_accessible)(int pe);
int SHMEM_NAME_(shmem_addr_accessible)(const void *addr, int pe);
void *SHMEM_NAME_(shmem_ptr)(const void *dest, int pe);
void *SHMEM_NAME_(shmem_team_ptr)(shmem_team_t team, const void *dest, int pe);
void SHMEM_NAME_(shmem_info_get_version)(int *major, int *minor);
void SHMEM_NAME_(shmem_info_get_name)(char *name);
void SHMEM_NAME_(shmem_pcontrol)(int level, ...);

/* The symmetric heap. */
void *SHMEM_NAME_(shmem_malloc)(size_t size);
void *SHMEM_NAME_(shmem_malloc_with_hints)(size_t size, long hints);
void *SHMEM_NAME_(shmem_calloc)(size_t count, size_t size);
void *SHMEM_NAME_(shmem_align)(size_t alignment, size_t size);
void *SHMEM_NAME_(shmem_realloc)(void *ptr, size_t size);
void SHMEM_NAME_(shmem_free)(void *ptr);

/* Teams. */
int SHMEM_NAME_(shmem_team_my_pe)(shmem_team_t team);
int SHMEM_NAME_(shmem_team_n_pes)(shmem_team_t team);
int SHMEM_NAME_(shmem_team_get_config)(shmem_team_t team, long config_mask, shmem_team_config_t *config);
int SHMEM_NAME_(shmem_team_translate_pe)(shmem_team_t src_team, int src_pe, shmem_team_t dest_team);
int SHMEM_NAME_(shmem_team_split_strided)(shmem_team_t parent_team, int start, int stride, int size,
                                          const shmem_team_config_t *config, long config_mask,
                                          shmem_team_t *new_team);
int SHMEM_NAME_(shmem_team_split_2d)(shmem_team_t parent_team, int xrange,
                                     const shmem_team_config_t *xaxis_config, long xaxis_mask,
                                     shmem_team_t *xaxis_team, const shmem_team_config_t *yaxis_config,
                                     long yaxis_mask, shmem_team_t *yaxis_team);
void SHMEM_NAME_(shmem_team_destroy)(shmem_team_t team);

/* Contexts and sessions. */
int SHMEM_NAME_(shmem_ctx_create)(long options, shmem_ctx_t *ctx);
int SHMEM_NAME_(shmem_team_create_ctx)(shmem_team_t team, long options, shmem_ctx_t *ctx);
int SHMEM_NAME_(shmem_ctx_get_team)(shmem_ctx_t ctx, shmem_team_t *team);
void SHMEM_NAME_(shmem_ctx_destroy)(shmem_ctx_t ctx);
void SHMEM_NAME_(shmem_ctx_session_start)(shmem_ctx_t ctx, long options,
                                          const shmem_ctx_session_config_t *config, long config_mask);
void SHMEM_NAME_(shmem_ctx_session_stop)(shmem_ctx_t ctx);

/* Ordering and locks. */
void SHMEM_NAME_(shmem_fence)(void);
void SHMEM_NAME_(shmem_quiet)(void);
void SHMEM_NAME_(shmem_ctx_fence)(shmem_ctx_t ctx);
void SHMEM_NAME_(shmem_ctx_quiet)(shmem_ctx_t ctx);
SHMEM_WITH_CTX_(void, _pe_quiet, const int *target_pes, size_t npes)
void SHMEM_NAME_(shmem_set_lock)(long *lock);
int SHMEM_NAME_(shmem_test_lock)(long *lock);
void SHMEM_NAME_(shmem_clear_lock)(long *lock);

/* Transfers, as in shmem_long_put, shmem_put64 and shmem_putmem. */
#define SHMEM_CONTIGUOUS_(T, put, get)                                                             \
    SHMEM_WITH_CTX_(void, put, T *dest, const T *source, size_t nelems, int pe)                    \
    SHMEM_WITH_CTX_(void, get, T *dest, const T *source, size_t nelems, int pe)                    \
    SHMEM_WITH_CTX_(void, put##_nbi, T *dest, const T *source, size_t nelems, int pe)              \
    SHMEM_WITH_CTX_(void, get##_nbi, T *dest, const T *source, size_t nelems, int pe)              \
    SHMEM_WITH_CTX_(void, put##_signal, T *dest, const T *source, size_t nelems,                   \
                    uint64_t *sig_addr, uint64_t signal, int sig_op, int pe)                       \
    SHMEM_WITH_CTX_(void, put##_signal_nbi, T *dest, const T *source, size_t nelems,               \
                    uint64_t *sig_addr, uint64_t signal, int sig_op, int pe)
#define SHMEM_STRIDED_(T, elements, blocks)                                                        \
    SHMEM_WITH_CTX_(void, elements, T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst,        \
                    size_t nelems, int pe)                                                         \
    SHMEM_WITH_CTX_(void, blocks, T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst,          \
                    size_t bsize, size_t nblocks, int pe)
#define SHMEM_TYPED_TRANSFERS_(T, N, ...)                                                          \
    SHMEM_CONTIGUOUS_(T, N##_put, N##_get)                                                           \
    SHMEM_STRIDED_(T, N##_iput, N##_ibput)                                                           \
    SHMEM_STRIDED_(T, N##_iget, N##_ibget)                                                           \
    SHMEM_WITH_CTX_(void, N##_p, T *dest, T value, int pe)                                          \
    SHMEM_WITH_CTX_(T, N##_g, const T *source, int pe)
#define SHMEM_SIZED_TRANSFERS_(bits, ...)                                                          \
    SHMEM_CONTIGUOUS_(void, _put##bits, _get##bits)                                                  \
    SHMEM_STRIDED_(void, _iput##bits, _ibput##bits)                                                  \
    SHMEM_STRIDED_(void, _iget##bits, _ibget##bits)
SHMEM_RMA_(SHMEM_TYPED_TRANSFERS_, )
SHMEM_SIZES_(SHMEM_SIZED_TRANSFERS_, )
SHMEM_CONTIGUOUS_(void, _putmem, _getmem)

/* Signals. */
SHMEM_WITH_CTX_(void, _signal_add, uint64_t *sig_addr, uint64_t signal, int pe)
SHMEM_WITH_CTX_(void, _signal_set, uint64_t *sig_addr, uint64_t signal, int pe)
uint64_t SHMEM_NAME_(shmem_signal_fetch)(const uint64_t *sig_addr);
uint64_t SHMEM_NAME_(shmem_signal_wait_until)(uint64_t *sig_addr, int cmp, uint64_t cmp_value);

/* Atomics, as in shmem_long_atomic_fetch_add. */
#define SHMEM_FETCHING_(T, name, ...)                                                              \
    SHMEM_WITH_CTX_(T, name, __VA_ARGS__, int pe)                                                  \
    SHMEM_WITH_CTX_(void, name##_nbi, T *fetch, __VA_ARGS__, int pe)
#define SHMEM_BINARY_ATOMIC_(T, N, op)                                                             \
    SHMEM_WITH_CTX_(void, N##_atomic##op, T *dest, T value, int pe)                                 \
    SHMEM_FETCHING_(T, N##_atomic_fetch##op, T *dest, T value)
#define SHMEM_EXTENDED_ATOMICS_(T, N, ...)                                                         \
    SHMEM_FETCHING_(T, N##_atomic_fetch, const T *source)                                           \
    SHMEM_WITH_CTX_(void, N##_atomic_set, T *dest, T value, int pe)                                 \
    SHMEM_FETCHING_(T, N##_atomic_swap, T *dest, T value)
#define SHMEM_STANDARD_ATOMICS_(T, N, ...)                                                         \
    SHMEM_FETCHING_(T, N##_atomic_compare_swap, T *dest, T cond, T value)                           \
    SHMEM_WITH_CTX_(void, N##_atomic_inc, T *dest, int pe)                                          \
    SHMEM_FETCHING_(T, N##_atomic_fetch_inc, T *dest)
SHMEM_EXTENDED_(SHMEM_EXTENDED_ATOMICS_, )
SHMEM_AMO_(SHMEM_STANDARD_ATOMICS_, )
SHMEM_AMO_(SHMEM_BINARY_ATOMIC_, _add)
SHMEM_BITWISE_(SHMEM_BINARY_ATOMIC_, _and)
SHMEM_BITWISE_(SHMEM_BINARY_ATOMIC_, _or)
SHMEM_BITWISE_(SHMEM_BINARY_ATOMIC_, _xor)

/* Waits and tests, as in shmem_long_wait_until_any_vector. */
#define SHMEM_ON_VALUES_(T, result, name, ...)                                                     \
    SHMEM_DECLARE_(result, name, __VA_ARGS__, const int *status, int cmp, T cmp_value)             \
    SHMEM_DECLARE_(result, name##_vector, __VA_ARGS__, const int *status, int cmp, const T *cmp_values)
#define SHMEM_ON_VARIABLES_(T, result, name)                                                       \
    SHMEM_DECLARE_(result, name, T *ivar, int cmp, T cmp_value)                                    \
    SHMEM_ON_VALUES_(T, result, name##_all, T *ivars, size_t nelems)                               \
    SHMEM_ON_VALUES_(T, size_t, name##_any, T *ivars, size_t nelems)                               \
    SHMEM_ON_VALUES_(T, size_t, name##_some, T *ivars, size_t nelems, size_t *indices)
#define SHMEM_WAITS_(T, N, ...)                                                                    \
    SHMEM_ON_VARIABLES_(T, void, N##_wait_until)                                                    \
    SHMEM_ON_VARIABLES_(T, int, N##_test)                                                           \
    SHMEM_DECLARE_(void, N##_wait, T *ivar, T cmp_value)
SHMEM_WAIT_(SHMEM_WAITS_, )

/* Collectives, as in shmem_long_broadcast, shmem_broadcastmem and shmem_long_sum_reduce. */
void SHMEM_NAME_(shmem_barrier_all)(void);
void SHMEM_NAME_(shmem_sync_all)(void);
int SHMEM_NAME_(shmem_team_sync)(shmem_team_t team);
#define SHMEM_ON_TEAM_(T, name, ...)                                                               \
    SHMEM_DECLARE_(int, name, shmem_team_t team, T *dest, const T *source, __VA_ARGS__)
#define SHMEM_MOVEMENTS_(T, N, mem_)                                                               \
    SHMEM_ON_TEAM_(T, N##_broadcast##mem_, size_t nelems, int PE_root)                              \
    SHMEM_ON_TEAM_(T, N##_collect##mem_, size_t nelems)                                             \
    SHMEM_ON_TEAM_(T, N##_fcollect##mem_, size_t nelems)                                            \
    SHMEM_ON_TEAM_(T, N##_alltoall##mem_, size_t nelems)                                            \
    SHMEM_ON_TEAM_(T, N##_alltoalls##mem_, ptrdiff_t dst, ptrdiff_t sst, size_t nelems)
#define SHMEM_REDUCTION_(T, N, name) SHMEM_ON_TEAM_(T, N##name, size_t nelems)
SHMEM_RMA_(SHMEM_MOVEMENTS_, )
SHMEM_MOVEMENTS_(void, , mem)
SHMEM_LOGICAL_(SHMEM_REDUCTION_, _and_reduce)
SHMEM_LOGICAL_(SHMEM_REDUCTION_, _or_reduce)
SHMEM_LOGICAL_(SHMEM_REDUCTION_, _xor_reduce)
SHMEM_RMA_(SHMEM_REDUCTION_, _max_reduce)
SHMEM_RMA_(SHMEM_REDUCTION_, _min_reduce)
SHMEM_ARITHMETIC_(SHMEM_REDUCTION_, _sum_reduce)
SHMEM_ARITHMETIC_(SHMEM_REDUCTION_, _prod_reduce)
SHMEM_ARITHMETIC_(SHMEM_REDUCTION_, _sum_inscan)
SHMEM_ARITHMETIC_(SHMEM_REDUCTION_, _sum_exscan)

/* The rest is deprecated, or has been removed from the specification. */
void SHMEM_NAME_(start_pes)(int npes);
int SHMEM_NAME_(_my_pe)(void);
int SHMEM_NAME_(_num_pes)(void);
void *SHMEM_NAME_(shmalloc)(size_t size);
void *SHMEM_NAME_(shmemalign)(size_t alignment, size_t size);
void *SHMEM_NAME_(shrealloc)(void *ptr, size_t size);
void SHMEM_NAME_(shfree)(void *ptr);
void SHMEM_NAME_(shmem_clear_cache_inv)(void);
void SHMEM_NAME_(shmem_set_cache_inv)(void);
void SHMEM_NAME_(shmem_udcflush)(void);
void SHMEM_NAME_(shmem_clear_cache_line_inv)(void *dest);
void SHMEM_NAME_(shmem_set_cache_line_inv)(void *dest);
void SHMEM_NAME_(shmem_udcflush_line)(void *dest);
void SHMEM_NAME_(shmem_wait)(long *ivar, long cmp_value);
#ifndef __cplusplus
void SHMEM_NAME_(shmem_wait_until)(long *ivar, int cmp, long cmp_value);
long SHMEM_NAME_(shmem_swap)(long *dest, long value, int pe);
#endif

#define SHMEM_OLD_EXTENDED_ATOMICS_(T, N, ...)                                                     \
    SHMEM_DECLARE_(T, N##_fetch, const T *source, int pe)                                           \
    SHMEM_DECLARE_(void, N##_set, T *dest, T value, int pe)                                         \
    SHMEM_DECLARE_(T, N##_swap, T *dest, T value, int pe)
#define SHMEM_OLD_ATOMICS_(T, N, ...)                                                              \
    SHMEM_DECLARE_(T, N##_cswap, T *dest, T cond, T value, int pe)                                  \
    SHMEM_DECLARE_(T, N##_finc, T *dest, int pe)                                                    \
    SHMEM_DECLARE_(void, N##_inc, T *dest, int pe)                                                  \
    SHMEM_DECLARE_(T, N##_fadd, T *dest, T value, int pe)                                           \
    SHMEM_DECLARE_(void, N##_add, T *dest, T value, int pe)
SHMEM_EXTENDED_(SHMEM_OLD_EXTENDED_ATOMICS_, )
SHMEM_AMO_(SHMEM_OLD_ATOMICS_, )

#define SHMEM_ACTIVE_SET_ int PE_start, int logPE_stride, int PE_size
#define SHMEM_ON_SET_(name, ...)                                                                   \
    SHMEM_DECLARE_(void, name, void *dest, const void *source, __VA_ARGS__, SHMEM_ACTIVE_SET_, long *pSync)
#define SHMEM_OLD_MOVEMENTS_(bits)                                                                 \
    SHMEM_ON_SET_(_broadcast##bits, size_t nelems, int PE_root)                                     \
    SHMEM_ON_SET_(_collect##bits, size_t nelems)                                                    \
    SHMEM_ON_SET_(_fcollect##bits, size_t nelems)                                                   \
    SHMEM_ON_SET_(_alltoall##bits, size_t nelems)                                                   \
    SHMEM_ON_SET_(_alltoalls##bits, ptrdiff_t dst, ptrdiff_t sst, size_t nelems)
#define SHMEM_OLD_REDUCTION_(T, N, name)                                                           \
    SHMEM_DECLARE_(void, N##name, T *dest, const T *source, int nreduce, SHMEM_ACTIVE_SET_,        \
                   T *pWrk, long *pSync)
void SHMEM_NAME_(shmem_barrier)(SHMEM_ACTIVE_SET_, long *pSync);
void SHMEM_NAME_(shmem_sync)(SHMEM_ACTIVE_SET_, long *pSync);
SHMEM_OLD_MOVEMENTS_(32)
SHMEM_OLD_MOVEMENTS_(64)
SHMEM_OLD_LOGICAL_(SHMEM_OLD_REDUCTION_, _and_to_all)
SHMEM_OLD_LOGICAL_(SHMEM_OLD_REDUCTION_, _or_to_all)
SHMEM_OLD_LOGICAL_(SHMEM_OLD_REDUCTION_, _xor_to_all)
SHMEM_OLD_ORDERED_(SHMEM_OLD_REDUCTION_, _max_to_all)
SHMEM_OLD_ORDERED_(SHMEM_OLD_REDUCTION_, _min_to_all)
SHMEM_OLD_ARITHMETIC_(SHMEM_OLD_REDUCTION_, _sum_to_all)
SHMEM_OLD_ARITHMETIC_(SHMEM_OLD_REDUCTION_, _prod_to_all)
