/* A libfabric.so.1 for scripts/checks/conform-fabrics. It passes calls on to the real one, REAL_LIBRARY,
 * but is as demanding as an adapter: it reports FI_MR_LOCAL, FI_MR_ENDPOINT and FI_CONTEXT2, and
 * aborts if they are not obeyed.
 * It also lies about one atomic: the minimum of FI_INT16 gives the maximum.
 *
 * With STRICT_PROVIDER it goes by that provider's name. As cxi it checks how the queue is sized and
 * messages complete. With STRICT_LATE_WRITES a write completes at once, but stays in the target's
 * adapter until a read follows it; as opx, until a read follows its completion.
 *
 * With STRICT_FENCE it is libfabric 2.1, and has FI_FENCE if asked. Writes then leave late, so that
 * only a fence keeps an atomic behind them; and not even that if the variable is "ignored". */
#include <dlfcn.h>
#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEMANDS (FI_MR_LOCAL | FI_MR_ENDPOINT)
#define REAL(name) ((__typeof__(&name))dlsym(dlopen(REAL_LIBRARY, RTLD_LAZY), #name))
#define REQUIRE(rule) ((rule) || (fprintf(stderr, "strict libfabric: broken: %s\n", #rule), abort(), 0))

/* Points `table` at a copy that can be changed. The original follows it in memory. */
#define PATCH(table) do {                                                                      \
    __typeof__(table) pair_ = malloc(2 * sizeof *table);                                       \
    pair_[0] = pair_[1] = *table;                                                              \
    table = pair_;                                                                             \
} while (0)

/* The context of a domain, its queue and its endpoint. The backend makes one call at a time on them. */
struct state {
    int bound_regions;
    bool fences;
    struct held *oldest;
};
#define STATE(object) ((struct state *)((struct fid *)(object))->context)

struct region {
    struct fid_mr outer, *inner;
    const char *start;
    size_t len;
    uint64_t access;
    bool bound;
};

static const char IN_USE[sizeof(struct fi_context2)] = "the provider owns all of this context until the operation ends.";

static char *real_provider;

/* A write that has not been passed on. It is leaked, since the library may read it later. */
struct held {
    struct held *next;
    struct fi_context2 own_context;
    void *unreported;
    fi_addr_t peer;
    struct fi_rma_iov target;
    bool passed_on;
    /* Under STRICT_FENCE, its endpoint and how many more polls it waits. */
    struct fid_ep *ep;
    int polls;
    char data[];
};

static bool goes_by(const char *name) {
    return getenv("STRICT_PROVIDER") && !strcmp(getenv("STRICT_PROVIDER"), name);
}

static int region_bind(struct fid *fid, struct fid *ep, uint64_t flags) {
    REQUIRE(ep->fclass == FI_CLASS_EP && STATE(ep) == STATE(fid) && !flags);
    ((struct region *)fid)->bound = true;
    STATE(fid)->bound_regions++;
    return 0;
}

static int region_enable(struct fid *fid, int command, void *argument) {
    struct region *region = (struct region *)fid;
    REQUIRE(command == FI_ENABLE && !argument && region->bound);
    region->outer.key = region->inner->key;
    region->outer.mem_desc = region;
    return 0;
}

static int region_close(struct fid *fid) {
    struct region *region = (struct region *)fid;
    STATE(fid)->bound_regions -= region->bound;
    region->len = 0;
    return fi_close(&region->inner->fid);
}

static int region_open(struct fid *fid, const void *start, size_t len, uint64_t access,
                       uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **mr, void *context) {
    static struct fi_ops ops = {.close = region_close, .bind = region_bind, .control = region_enable};
    struct region *region = malloc(sizeof *region);
    *region = (struct region){{{.context = fid->context, .ops = &ops}, NULL, FI_KEY_NOTAVAIL}, NULL, start, len, access, false};
    *mr = &region->outer;
    return ((struct fid_domain *)fid)->mr[1].reg(fid, start, len, access, offset, key, flags,
                                                 &region->inner, context);
}

static void check_buffer(const struct region *desc, const char *start, size_t len, uint64_t access) {
    REQUIRE(desc && desc->access & access);
    REQUIRE(desc->start <= start && start + len <= desc->start + desc->len);
}

/* Takes the context of an operation that the library has accepted. */
static ssize_t take(void *context, ssize_t code) {
    if (code == 0) {
        REQUIRE(context && memcmp(context, IN_USE, sizeof IN_USE) != 0);
        memcpy(context, IN_USE, sizeof IN_USE);
    }
    return code;
}

static ssize_t pass_on(struct fid_ep *ep, struct held *write, uint64_t flags) {
    struct iovec data = {write->data, write->target.len};
    struct fi_msg_rma real = {&data, NULL, 1, write->peer, &write->target, 1, &write->own_context};
    ssize_t code = ep->rma[1].writemsg(ep, &real, FI_COMPLETION | flags);
    write->passed_on = code == 0;
    return code;
}

/* Takes FI_FENCE out of `flags`, and says whether the operation must be tried again. */
static bool is_fenced(struct fid_ep *ep, fi_addr_t peer, uint64_t *flags) {
    if (!(*flags & FI_FENCE)) return false;
    REQUIRE(STATE(ep)->fences);
    *flags &= ~FI_FENCE;
    struct held *write = STATE(ep)->oldest;
    while (write && write->peer != peer) write = write->next;
    return write && strcmp(getenv("STRICT_FENCE"), "ignored");
}

static ssize_t cq_read(struct fid_cq *cq, void *out, size_t room) {
    struct held **oldest = &STATE(cq)->oldest;
    for (struct held *write = *oldest; write; write = write->next) {
        if (write->ep && !write->passed_on && --write->polls < 0) pass_on(write->ep, write, FI_DELIVERY_COMPLETE);
    }
    struct fi_cq_msg_entry *entries = out;
    ssize_t read = cq->ops[1].read(cq, entries, room), count = 0;
    if (read < 0 && read != -FI_EAGAIN) return read;
    for (ssize_t i = 0; i < read; i++) {
        struct held **link = oldest;
        while (*link && entries[i].op_context != &(*link)->own_context) link = &(*link)->next;
        if (!*link) entries[count++] = entries[i];
        else if ((*link)->ep) entries[count++] = (struct fi_cq_msg_entry){(*link)->unreported};
        if (*link && ((*link)->ep || !(*link)->unreported)) *link = (*link)->next;
    }
    for (struct held *write = *oldest; write && count < room; write = write->next) {
        if (write->ep) continue;
        if (write->unreported) entries[count++] = (struct fi_cq_msg_entry){write->unreported};
        write->unreported = NULL;
    }
    for (ssize_t i = 0; i < count; i++) {
        REQUIRE(memcmp(entries[i].op_context, IN_USE, sizeof IN_USE) == 0);
        memset(entries[i].op_context, 0xff, sizeof IN_USE);
    }
    return count ? count : -FI_EAGAIN;
}

static ssize_t receive(struct fid_ep *ep, void *start, size_t len, void *desc, fi_addr_t from, void *context) {
    check_buffer(desc, start, len, FI_RECV);
    return take(context, ep->msg[1].recv(ep, start, len, NULL, from, context));
}

#define TRANSFER(name, type, entry, access)                                                    \
    static ssize_t name(struct fid_ep *ep, const struct type *message, uint64_t flags) {       \
        check_buffer(*message->desc, message->msg_iov->iov_base, message->msg_iov->iov_len, access); \
        struct type plain = *message;                                                          \
        plain.desc = NULL;                                                                     \
        return take(plain.context, entry(ep, &plain, flags));                                  \
    }

static ssize_t matched_send(struct fid_ep *ep, const struct fi_msg *message, uint64_t flags) {
    REQUIRE(goes_by("cxi") == !!(flags & FI_MATCH_COMPLETE));
    return ep->msg[1].sendmsg(ep, message, flags & ~FI_MATCH_COMPLETE);
}

static ssize_t late_write(struct fid_ep *ep, const struct fi_msg_rma *message, uint64_t flags) {
    if (is_fenced(ep, message->addr, &flags)) return -FI_EAGAIN;
    bool slow = getenv("STRICT_FENCE");
    if (!slow && !getenv("STRICT_LATE_WRITES")) return ep->rma[1].writemsg(ep, message, flags);
    struct held **end = &STATE(ep)->oldest;
    while (*end) end = &(*end)->next;
    *end = malloc(sizeof **end + message->rma_iov->len);
    **end = (struct held){.unreported = message->context, .peer = message->addr, .target = *message->rma_iov,
                          .ep = slow ? ep : NULL, .polls = 20};
    memcpy((*end)->data, message->msg_iov->iov_base, message->rma_iov->len);
    return 0;
}

static ssize_t pushing_read(struct fid_ep *ep, const struct fi_msg_rma *message, uint64_t flags) {
    for (struct held *write = STATE(ep)->oldest; write; write = write->next) {
        if (write->ep || write->passed_on || write->peer != message->addr) continue;
        if (write->unreported && goes_by("opx")) continue;
        ssize_t code = pass_on(ep, write, 0);
        if (code) return code;
    }
    return ep->rma[1].readmsg(ep, message, flags);
}

TRANSFER(send_message, fi_msg, matched_send, FI_SEND)
TRANSFER(put, fi_msg_rma, late_write, FI_WRITE)
TRANSFER(get, fi_msg_rma, pushing_read, FI_READ)

static struct fi_msg_atomic check_atomic(const struct fi_msg_atomic *message) {
    check_buffer(*message->desc, message->msg_iov->addr, message->msg_iov->count, FI_WRITE);
    struct fi_msg_atomic plain = *message;
    plain.desc = NULL;
    if (plain.datatype == FI_INT16 && plain.op == FI_MIN) plain.op = FI_MAX;
    return plain;
}

static ssize_t update(struct fid_ep *ep, const struct fi_msg_atomic *message, uint64_t flags) {
    if (is_fenced(ep, message->addr, &flags)) return -FI_EAGAIN;
    struct fi_msg_atomic plain = check_atomic(message);
    return take(plain.context, ep->atomic[1].writemsg(ep, &plain, flags));
}

static ssize_t fetch(struct fid_ep *ep, const struct fi_msg_atomic *message, struct fi_ioc *old,
                     void **old_desc, size_t olds, uint64_t flags) {
    if (is_fenced(ep, message->addr, &flags)) return -FI_EAGAIN;
    struct fi_msg_atomic plain = check_atomic(message);
    check_buffer(*old_desc, old->addr, old->count, FI_READ);
    return take(plain.context, ep->atomic[1].readwritemsg(ep, &plain, old, NULL, olds, flags));
}

static ssize_t compare(struct fid_ep *ep, const struct fi_msg_atomic *message,
                       const struct fi_ioc *expected, void **expected_desc, size_t count,
                       struct fi_ioc *old, void **old_desc, size_t olds, uint64_t flags) {
    if (is_fenced(ep, message->addr, &flags)) return -FI_EAGAIN;
    struct fi_msg_atomic plain = check_atomic(message);
    check_buffer(*expected_desc, expected->addr, expected->count, FI_WRITE);
    check_buffer(*old_desc, old->addr, old->count, FI_READ);
    return take(plain.context,
                ep->atomic[1].compwritemsg(ep, &plain, expected, NULL, count, old, NULL, olds, flags));
}

static int endpoint_close(struct fid *fid) {
    REQUIRE(STATE(fid)->bound_regions == 0);
    return fid->ops[1].close(fid);
}

static int endpoint_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **out, void *context) {
    REQUIRE(domain->ops[1].endpoint(domain, info, out, STATE(domain)) == 0);
    struct fid_ep *ep = *out;
    PATCH(ep->fid.ops);
    PATCH(ep->msg);
    PATCH(ep->rma);
    PATCH(ep->atomic);
    ep->fid.ops->close = endpoint_close;
    ep->msg->recv = receive;
    ep->msg->sendmsg = send_message;
    ep->rma->writemsg = put;
    ep->rma->readmsg = get;
    ep->atomic->writemsg = update;
    ep->atomic->readwritemsg = fetch;
    ep->atomic->compwritemsg = compare;
    return 0;
}

static int cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **cq, void *context) {
    REQUIRE(goes_by("cxi") == (attr->size == 0));
    REQUIRE(attr->format == FI_CQ_FORMAT_MSG && domain->ops[1].cq_open(domain, attr, cq, STATE(domain)) == 0);
    PATCH((*cq)->ops);
    (*cq)->ops->read = cq_read;
    return 0;
}

static int domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **out, void *context) {
    info->mode &= ~FI_CONTEXT2;
    info->domain_attr->mr_mode &= ~DEMANDS;
    struct state *state = calloc(1, sizeof *state);
    state->fences = info->caps & FI_FENCE;
    info->caps &= ~FI_FENCE;
    REQUIRE(fabric->ops[1].domain(fabric, info, out, state) == 0);
    struct fid_domain *domain = *out;
    PATCH(domain->ops);
    PATCH(domain->mr);
    domain->ops->endpoint = endpoint_open;
    domain->ops->cq_open = cq_open;
    domain->mr->reg = region_open;
    return 0;
}

int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context) {
    if (real_provider) attr->prov_name = strdup(real_provider);
    REQUIRE(REAL(fi_fabric)(attr, fabric, context) == 0);
    PATCH((*fabric)->ops);
    (*fabric)->ops->domain = domain_open;
    return 0;
}

int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
               const struct fi_info *hints, struct fi_info **list) {
    REQUIRE(hints->mode & FI_CONTEXT2 && (hints->domain_attr->mr_mode & DEMANDS) == DEMANDS);
    struct fi_info plain = *hints;
    if (getenv("STRICT_FENCE")) {
        plain.caps &= ~FI_FENCE;
        if (version > REAL(fi_version)()) version = REAL(fi_version)();
    }
    int code = REAL(fi_getinfo)(version, node, service, flags, &plain, list);
    for (struct fi_info *info = code ? NULL : *list; info; info = info->next) {
        info->caps |= hints->caps & FI_FENCE;
        info->mode |= FI_CONTEXT2;
        info->domain_attr->mr_mode |= DEMANDS;
        if (getenv("STRICT_PROVIDER")) {
            real_provider = real_provider ? real_provider : info->fabric_attr->prov_name;
            info->fabric_attr->prov_name = strdup(getenv("STRICT_PROVIDER"));
        }
    }
    return code;
}

struct fi_info *fi_dupinfo(const struct fi_info *info) { return REAL(fi_dupinfo)(info); }
void fi_freeinfo(struct fi_info *info) { REAL(fi_freeinfo)(info); }
const char *fi_strerror(int code) { return REAL(fi_strerror)(code); }
uint32_t fi_version(void) { return getenv("STRICT_FENCE") ? FI_VERSION(2, 1) : REAL(fi_version)(); }
