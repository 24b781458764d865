/* Puts and gets, for each type and size. */
#include "runtime.h"

/* A negative stride stays one. */
static ptrdiff_t stride_of(ptrdiff_t stride, size_t size) {
    ptrdiff_t bytes;
    return __builtin_mul_overflow(stride, size, &bytes) ? (stride < 0 ? PTRDIFF_MIN : PTRDIFF_MAX) : bytes;
}

static void strided(const char *routine, shmem_ctx_t ctx, bool is_put, void *dest, const void *source,
                    ptrdiff_t dst, ptrdiff_t sst, size_t bsize, size_t nblocks, size_t size, int pe) {
    struct blocks blocks = {nblocks, bytes_of(bsize, size), stride_of(is_put ? sst : dst, size),
                            stride_of(is_put ? dst : sst, size)};
    transport_shmem_strided(routine, ctx, is_put, is_put ? source : dest, is_put ? dest : source, &blocks, pe);
}

#define COPY(T, size, name, function)                                                              \
    DEFINE_WITH_CTX(void, name, (T *dest, const T *source, size_t nelems, int pe),                 \
                    function(ROUTINE, ctx, dest, source, bytes_of(nelems, size), pe))

#define SIGNAL(T, size, name, is_blocking)                                                         \
    DEFINE_WITH_CTX(void, name,                                                                    \
        (T *dest, const T *source, size_t nelems, uint64_t *sig_addr, uint64_t signal, int op, int pe), \
        transport_shmem_put_signal(ROUTINE, ctx, dest, source, bytes_of(nelems, size),             \
                                   &(struct signal){sig_addr, signal, op, is_blocking}, pe))

#define CONTIGUOUS(T, size, put, get)                                                              \
    COPY(T, size, put, transport_shmem_put)                                                        \
    COPY(T, size, get, transport_shmem_get)                                                        \
    COPY(T, size, put##_nbi, transport_shmem_put_nbi)                                              \
    COPY(T, size, get##_nbi, transport_shmem_get_nbi)                                              \
    SIGNAL(T, size, put##_signal, true)                                                            \
    SIGNAL(T, size, put##_signal_nbi, false)

#define STRIDED(T, size, is_put, elements, blocks)                                                 \
    DEFINE_WITH_CTX(void, elements,                                                                \
        (T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems, int pe),           \
        strided(ROUTINE, ctx, is_put, dest, source, dst, sst, 1, nelems, size, pe))                \
    DEFINE_WITH_CTX(void, blocks,                                                                  \
        (T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst, size_t bsize, size_t nblocks, int pe), \
        strided(ROUTINE, ctx, is_put, dest, source, dst, sst, bsize, nblocks, size, pe))

#define TYPED(T, N, ...)                                                                           \
    CONTIGUOUS(T, sizeof(T), N##_put, N##_get)                                                     \
    STRIDED(T, sizeof(T), true, N##_iput, N##_ibput)                                               \
    STRIDED(T, sizeof(T), false, N##_iget, N##_ibget)                                              \
    DEFINE_WITH_CTX(void, N##_p, (T *dest, T value, int pe),                                       \
                    transport_shmem_put(ROUTINE, ctx, dest, &value, sizeof value, pe))             \
    DEFINE_WITH_CTX(T, N##_g, (const T *source, int pe), T value;                                  \
                    transport_shmem_get(ROUTINE, ctx, &value, source, sizeof value, pe); return value)

#define SIZED(bits, ...)                                                                           \
    CONTIGUOUS(void, bits / 8, _put##bits, _get##bits)                                             \
    STRIDED(void, bits / 8, true, _iput##bits, _ibput##bits)                                       \
    STRIDED(void, bits / 8, false, _iget##bits, _ibget##bits)

SHMEM_RMA_(TYPED, )
SHMEM_SIZES_(SIZED, )
CONTIGUOUS(void, 1, _putmem, _getmem)
