/* Raw UCP between two processes, on the transports that UCX_TLS allows. It asks for the least that
 * works: one thread, no error handling, and memory that UCX allocates. */
#include "peer.h"

#include <ucp/api/ucp.h>

#define CHECK(call) peer_require((call) == UCS_OK, #call)

static ucp_context_h context;
static ucp_worker_h worker;
static ucp_ep_h endpoint;
static ucp_rkey_h key;
static uint64_t remote;
static const ucp_request_param_t plain;

static void progress(void) { ucp_worker_progress(worker); }

static inline void await(ucs_status_ptr_t request) {
    ucs_status_t status = UCS_PTR_STATUS(request);
    if (status == UCS_INPROGRESS) {
        do progress(); while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS);
        ucp_request_free(request);
    }
    peer_require(status == UCS_OK, "an operation");
}

/* Leaves an operation for a later flush to complete. */
static inline void detach(ucs_status_ptr_t request) {
    peer_require(!UCS_PTR_IS_ERR(request), "a post");
    if (request) ucp_request_free(request);
}

static inline void flush(void) { await(ucp_ep_flush_nbx(endpoint, &plain)); }

static void start(struct peer_pair pair) {
    ucp_config_t *config;
    CHECK(ucp_config_read(NULL, NULL, &config));
    if (!getenv("UCX_NET_DEVICES")) CHECK(ucp_config_modify(config, "NET_DEVICES", "lo"));
    ucp_params_t wanted = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_RMA | UCP_FEATURE_AMO64};
    CHECK(ucp_init(&wanted, config, &context));
    ucp_config_release(config);
    ucp_worker_params_t single = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                  .thread_mode = UCS_THREAD_MODE_SINGLE};
    CHECK(ucp_worker_create(context, &single, &worker));

    ucp_address_t *mine;
    size_t length;
    char theirs[8192];
    CHECK(ucp_worker_get_address(worker, &mine, &length));
    peer_swap(pair, mine, length, theirs, sizeof theirs, NULL);
    ucp_worker_release_address(worker, mine);
    ucp_ep_params_t to = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                          .address = (ucp_address_t *)theirs};
    CHECK(ucp_ep_create(worker, &to, &endpoint));
}

/* Allocates this rank's memory and learns the way to the other's. */
static void *expose(struct peer_pair pair, size_t bytes, ucp_mem_h *handle) {
    ucp_mem_map_params_t wanted = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS,
        .length = bytes,
        .flags = UCP_MEM_MAP_ALLOCATE};
    CHECK(ucp_mem_map(context, &wanted, handle));
    ucp_mem_attr_t got = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    CHECK(ucp_mem_query(*handle, &got));

    void *packed;
    size_t length;
    char theirs[8192];
    uint64_t base = (uintptr_t)got.address;
    CHECK(ucp_rkey_pack(context, *handle, &packed, &length));
    peer_swap(pair, packed, length, theirs, sizeof theirs, progress);
    ucp_rkey_buffer_release(packed);
    peer_swap(pair, &base, sizeof base, &remote, sizeof remote, progress);
    CHECK(ucp_ep_rkey_unpack(endpoint, theirs, &key));
    return memset(got.address, 0, bytes);
}

int main(int argc, char **argv) {
    struct peer_args args = peer_parse(argc, argv);
    size_t bytes = args.bytes, steps = args.iterations;
    struct peer_pair pair = peer_fork();
    start(pair);
    ucp_mem_h handle;
    char *mine = expose(pair, bytes + 8, &handle), *local = peer_alloc(bytes);
    if (peer_puts(args) && pair.rank == 0) peer_fill(local, bytes);
    if (peer_gets(args) && pair.rank == 1) peer_fill(mine, bytes);
    peer_agree(pair, true, progress);

#define PUT ucp_put_nbx(endpoint, local, bytes, remote, key, &plain)
#define GET ucp_get_nbx(endpoint, local, bytes, remote, key, &plain)
    double value = 0;
    bool right = true;
    if (pair.rank == 1) {
        /* The target serves from the barrier below. */
    } else if (peer_is(args, "put-latency")) {
        value = PEER_TIME(steps, detach(PUT); flush());
    } else if (peer_is(args, "get-latency")) {
        value = PEER_TIME(steps, await(GET));
    } else if (peer_is(args, "put-bandwidth")) {
        value = PEER_BANDWIDTH(args, detach(PUT), flush());
    } else if (peer_is(args, "get-bandwidth")) {
        ucs_status_ptr_t gets[PEER_WINDOW], *next = gets;
        value = PEER_BANDWIDTH(args, *next++ = GET, while (next > gets) await(*--next));
    } else if (peer_is(args, "fetch-add")) {
        uint64_t one = 1, old = 0;
        ucp_request_param_t fetch = {
            .op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER,
            .datatype = ucp_dt_make_contig(sizeof one),
            .reply_buffer = &old};
        value = PEER_TIME(steps, await(ucp_atomic_op_nbx(endpoint, UCP_ATOMIC_OP_ADD, &one, 1,
                                                         remote, key, &fetch)));
        right = old == peer_runs(steps) - 1;
    } else {
        peer_usage();
    }

    peer_agree(pair, true, progress);
    if (peer_puts(args) && pair.rank == 1) right = peer_filled(mine, bytes);
    if (peer_gets(args) && pair.rank == 0) right = peer_filled(local, bytes);
    ucp_rkey_destroy(key);
    await(ucp_ep_close_nbx(endpoint, &plain));
    peer_agree(pair, true, progress);
    CHECK(ucp_mem_unmap(context, handle));
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    return peer_finish(pair, args, value, right);
}
