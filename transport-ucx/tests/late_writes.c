/* A libucp.so.0 for scripts/checks/conform-rdma, linked to a renamed copy of the real one. It models the
 * worst that uct.h allows: a flushed put stays in the target's adapter until a get follows it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static struct held {
    struct held *next;
    ucp_ep_h ep;
    uint64_t address;
    ucp_rkey_h key;
    bool flushed;
    size_t len;
    char data[];
} *oldest;

/* Each worker may have its own thread. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

ucs_status_ptr_t ucp_put_nbx(ucp_ep_h ep, const void *data, size_t len, uint64_t address,
                             ucp_rkey_h key, const ucp_request_param_t *param) {
    pthread_mutex_lock(&lock);
    struct held **end = &oldest;
    while (*end) end = &(*end)->next;
    *end = malloc(sizeof **end + len);
    **end = (struct held){NULL, ep, address, key, false, len};
    memcpy((*end)->data, data, len);
    pthread_mutex_unlock(&lock);
    return NULL;
}

ucs_status_ptr_t ucp_ep_flush_nbx(ucp_ep_h ep, const ucp_request_param_t *param) {
    pthread_mutex_lock(&lock);
    for (struct held *put = oldest; put; put = put->next) put->flushed |= put->ep == ep;
    pthread_mutex_unlock(&lock);
    return REAL(ucp_ep_flush_nbx)(ep, param);
}

/* The puts' memory is leaked, since UCX may read it later. */
ucs_status_ptr_t ucp_get_nbx(ucp_ep_h ep, void *data, size_t len, uint64_t address, ucp_rkey_h key,
                             const ucp_request_param_t *param) {
    pthread_mutex_lock(&lock);
    for (struct held **link = &oldest, *put; (put = *link);) {
        if (put->ep != ep || !put->flushed) {
            link = &put->next;
            continue;
        }
        ucp_request_param_t plain = {0};
        void *request = REAL(ucp_put_nbx)(ep, put->data, put->len, put->address, put->key, &plain);
        if (UCS_PTR_IS_ERR(request)) abort();
        if (request) ucp_request_free(request);
        *link = put->next;
    }
    pthread_mutex_unlock(&lock);
    return REAL(ucp_get_nbx)(ep, data, len, address, key, param);
}
