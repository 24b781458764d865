/* What src/ provides, and how a routine is defined on it. Each function takes the name of the
 * routine that was called, for its errors. */
#ifndef RUNTIME_H
#define RUNTIME_H

#define _GNU_SOURCE
#define SHMEM_NO_GENERICS
#include <pshmem.h>
#include <stdbool.h>
#include <string.h>

/* Begins the definition of pNAME. NAME is a weak alias, so that a tool can define it. */
#define DEFINE(result, name, ...)                                                                  \
    result name(__VA_ARGS__) __attribute__((weak, alias("p" #name)));                              \
    result p##name(__VA_ARGS__)

/* Within one, its name without the "p". It also notes the call's site, if a report needs that. */
#define ROUTINE                                                                                    \
    (__builtin_expect(transport_shmem_is_recording, 0)                                             \
         ? transport_shmem_note_site(__builtin_return_address(0)) : (void)0, __func__ + 1)

#define SPREAD(...) __VA_ARGS__

/* Defines a routine on the default context, and its shmem_ctx_ form. The body uses `ctx`. */
#define DEFINE_WITH_CTX(result, name, parameters, ...)                                             \
    DEFINE(result, shmem##name, SPREAD parameters) {                                               \
        shmem_ctx_t ctx = SHMEM_CTX_DEFAULT;                                                       \
        __VA_ARGS__;                                                                               \
    }                                                                                              \
    DEFINE(result, shmem_ctx##name, shmem_ctx_t ctx, SPREAD parameters) { __VA_ARGS__; }

/* A size that overflows is one that no memory has. */
static inline size_t bytes_of(size_t count, size_t size) {
    size_t bytes;
    return __builtin_mul_overflow(count, size, &bytes) ? SIZE_MAX : bytes;
}

#pragma GCC visibility push(hidden)

/* library.rs, routine.rs and statics.rs */
int transport_shmem_watch_forks(void);
int transport_shmem_init(const char *, const int32_t *mpi_world);
void transport_shmem_finalize(const char *, bool at_exit);
bool transport_shmem_is_initialized(void);
bool transport_shmem_is_ending(void);
_Noreturn void transport_shmem_global_exit(const char *, int status);

/* sites.rs */
extern bool transport_shmem_is_recording;
void transport_shmem_note_site(const void *return_address);

/* heap.rs */
void *transport_shmem_reallocate(const char *, void *old, size_t size, size_t align, bool is_zeroed);
void *transport_shmem_pointer(const char *, shmem_team_t, const void *address, int pe);
bool transport_shmem_is_accessible(const char *, const void *address, int pe);

/* teams.rs */
struct description { int my_pe, n_pes, contexts; };
struct description transport_shmem_team_describe(const char *, shmem_team_t);
int transport_shmem_team_translate(const char *, shmem_team_t from, int pe, shmem_team_t to);
int transport_shmem_team_split(const char *, shmem_team_t parent, const int triplet[3], int contexts,
                               shmem_team_t *made);
shmem_team_t transport_shmem_active_set(const char *, int start, int log_stride, int size);
void transport_shmem_team_destroy(const char *, shmem_team_t);

/* context.rs and locks.rs */
shmem_ctx_t transport_shmem_context_create(const char *, shmem_team_t);
shmem_team_t transport_shmem_context_team(const char *, shmem_ctx_t);
void transport_shmem_context_destroy(const char *, shmem_ctx_t);
void transport_shmem_quiet(const char *, shmem_ctx_t);
void transport_shmem_fence(const char *, shmem_ctx_t);
void transport_shmem_pe_quiet(const char *, shmem_ctx_t, const int *pes, size_t count);
void transport_shmem_set_lock(const char *, long *lock);
bool transport_shmem_try_lock(const char *, long *lock);
void transport_shmem_clear_lock(const char *, long *lock);

/* transfers.rs */
typedef void transfer(const char *, shmem_ctx_t, void *dest, const void *source, size_t len, int pe);
transfer transport_shmem_put, transport_shmem_get, transport_shmem_put_nbi, transport_shmem_get_nbi;
struct blocks { size_t count, len; ptrdiff_t local_stride, remote_stride; };
void transport_shmem_strided(const char *, shmem_ctx_t, bool is_put, const void *local,
                             const void *remote, const struct blocks *, int pe);
struct signal { uint64_t *address, value; int op; bool is_blocking; };
void transport_shmem_put_signal(const char *, shmem_ctx_t, void *dest, const void *source, size_t len,
                                const struct signal *, int pe);

/* atomics.rs */
enum atomic_op { LOAD, STORE, SWAP, COMPARE_SWAP, ADD, AND, OR, XOR, FETCHES = 8 };
#define ATOMIC_PARAMETERS(T) const char *, shmem_ctx_t, const void *address, int pe, int op, T operand, T expected
uint32_t transport_shmem_atomic32(ATOMIC_PARAMETERS(uint32_t));
uint64_t transport_shmem_atomic64(ATOMIC_PARAMETERS(uint64_t));
void transport_shmem_atomic32_nbi(ATOMIC_PARAMETERS(uint32_t), void *old);
void transport_shmem_atomic64_nbi(ATOMIC_PARAMETERS(uint64_t), void *old);

/* waits.rs */
struct condition {
    const void *variables;
    size_t count;
    const int *status;
    const void *values;
    size_t *indices;
    void *seen;
    int comparison;
    enum { ALL, ANY, SOME } until;
    uint8_t size;
    bool is_signed, is_vector, is_blocking;
};
size_t transport_shmem_wait(const char *, const struct condition *);

/* collectives.rs and reductions.rs */
#define BUFFERS const char *, shmem_team_t, void *dest, const void *source
void transport_shmem_barrier(const char *, shmem_team_t);
void transport_shmem_sync(const char *, shmem_team_t);
void transport_shmem_broadcast(BUFFERS, size_t len, int root, bool writes_at_root);
void transport_shmem_collect(BUFFERS, size_t len, bool is_fixed);
void transport_shmem_alltoall(BUFFERS, size_t count, size_t size, const ptrdiff_t strides[2]);
enum reduce_op { REDUCE_and, REDUCE_or, REDUCE_xor, REDUCE_max, REDUCE_min, REDUCE_sum, REDUCE_prod };
struct operator {
    void (*combine)(unsigned char *into, const unsigned char *next, size_t count);
    size_t size;
    enum { SIGNED, UNSIGNED, FLOAT, COMPLEX } kind;
    uint8_t op;
};
void transport_shmem_reduce(BUFFERS, size_t count, const struct operator *);
void transport_shmem_scan(BUFFERS, size_t count, const struct operator *sum, bool is_inclusive);

/* mpi.c, if it is built with MPI. */
bool transport_shmem_mpi_start(int32_t *world);
void transport_shmem_mpi_end(bool at_exit);

#pragma GCC visibility pop

#endif
