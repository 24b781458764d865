/* Teams, contexts, ordering and locks. */
#include "runtime.h"

#define DESCRIBE(team) transport_shmem_team_describe(ROUTINE, team)

static int contexts_of(const shmem_team_config_t *config, long mask) {
    return config && mask & SHMEM_TEAM_NUM_CONTEXTS ? config->num_contexts : 0;
}

DEFINE(int, shmem_team_my_pe, shmem_team_t team) { return DESCRIBE(team).my_pe; }
DEFINE(int, shmem_team_n_pes, shmem_team_t team) { return DESCRIBE(team).n_pes; }
DEFINE(void, shmem_team_destroy, shmem_team_t team) { transport_shmem_team_destroy(ROUTINE, team); }

DEFINE(int, shmem_team_get_config, shmem_team_t team, long mask, shmem_team_config_t *config) {
    struct description found = DESCRIBE(team);
    if (found.n_pes < 0 || mask & ~SHMEM_TEAM_NUM_CONTEXTS || (mask && !config)) return 1;
    if (mask) config->num_contexts = found.contexts;
    return 0;
}

DEFINE(int, shmem_team_translate_pe, shmem_team_t from, int pe, shmem_team_t to) {
    return transport_shmem_team_translate(ROUTINE, from, pe, to);
}

DEFINE(int, shmem_team_split_strided, shmem_team_t parent, int start, int stride, int size,
       const shmem_team_config_t *config, long mask, shmem_team_t *made) {
    return transport_shmem_team_split(ROUTINE, parent, (int[]){start, stride, size},
                                      contexts_of(config, mask), made);
}

DEFINE(int, shmem_team_split_2d, shmem_team_t parent, int xrange, const shmem_team_config_t *x_config,
       long x_mask, shmem_team_t *row, const shmem_team_config_t *y_config, long y_mask,
       shmem_team_t *column) {
    struct description own = DESCRIBE(parent);
    *row = *column = SHMEM_TEAM_INVALID;
    if (own.n_pes < 0 || xrange < 1) return 1;
    int x = own.my_pe % xrange, first = own.my_pe - x, rest = own.n_pes - first;
    int across[] = {first, 1, rest < xrange ? rest : xrange};
    int down[] = {x, xrange, (own.n_pes - x - 1) / xrange + 1};
    return transport_shmem_team_split(ROUTINE, parent, across, contexts_of(x_config, x_mask), row) ||
           transport_shmem_team_split(ROUTINE, parent, down, contexts_of(y_config, y_mask), column);
}

/* Every context may be shared by threads, and batches what it can. So the options change nothing. */
DEFINE(int, shmem_team_create_ctx, shmem_team_t team, long, shmem_ctx_t *ctx) {
    return (*ctx = transport_shmem_context_create(ROUTINE, team)) == SHMEM_CTX_INVALID;
}

DEFINE(int, shmem_ctx_create, long, shmem_ctx_t *ctx) {
    return (*ctx = transport_shmem_context_create(ROUTINE, SHMEM_TEAM_WORLD)) == SHMEM_CTX_INVALID;
}

DEFINE(void, shmem_ctx_session_start, shmem_ctx_t ctx, long, const shmem_ctx_session_config_t *, long) {
    transport_shmem_context_team(ROUTINE, ctx);
}

DEFINE(void, shmem_ctx_session_stop, shmem_ctx_t ctx) { transport_shmem_context_team(ROUTINE, ctx); }

DEFINE(int, shmem_ctx_get_team, shmem_ctx_t ctx, shmem_team_t *team) {
    return (*team = transport_shmem_context_team(ROUTINE, ctx)) == SHMEM_TEAM_INVALID;
}

DEFINE(void, shmem_ctx_destroy, shmem_ctx_t ctx) { transport_shmem_context_destroy(ROUTINE, ctx); }

DEFINE(void, shmem_fence, void) { transport_shmem_fence(ROUTINE, SHMEM_CTX_DEFAULT); }
DEFINE(void, shmem_quiet, void) { transport_shmem_quiet(ROUTINE, SHMEM_CTX_DEFAULT); }
DEFINE(void, shmem_ctx_fence, shmem_ctx_t ctx) { transport_shmem_fence(ROUTINE, ctx); }
DEFINE(void, shmem_ctx_quiet, shmem_ctx_t ctx) { transport_shmem_quiet(ROUTINE, ctx); }
DEFINE_WITH_CTX(void, _pe_quiet, (const int *pes, size_t npes),
                transport_shmem_pe_quiet(ROUTINE, ctx, pes, npes))

DEFINE(void, shmem_set_lock, long *lock) { transport_shmem_set_lock(ROUTINE, lock); }
DEFINE(int, shmem_test_lock, long *lock) { return !transport_shmem_try_lock(ROUTINE, lock); }
DEFINE(void, shmem_clear_lock, long *lock) { transport_shmem_clear_lock(ROUTINE, lock); }
