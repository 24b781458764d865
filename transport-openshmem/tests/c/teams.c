#include "check.h"

static void reversed_team_numbers_its_contexts(void) {
    static int cell = -1;
    shmem_team_t team, owner;
    shmem_team_config_t config = {3};
    shmem_ctx_t ctx;
    CHECK(!shmem_team_split_strided(SHMEM_TEAM_WORLD, pes - 1, -1, pes, &config, SHMEM_TEAM_NUM_CONTEXTS, &team));
    CHECK(shmem_team_my_pe(team) == pes - 1 - me && shmem_team_n_pes(team) == pes);
    config.num_contexts = 0;
    CHECK(!shmem_team_get_config(team, SHMEM_TEAM_NUM_CONTEXTS, &config) && config.num_contexts == 3);
    for (int pe = 0; pe < pes; pe++) CHECK(shmem_team_translate_pe(SHMEM_TEAM_WORLD, pe, team) == pes - 1 - pe);
    CHECK(!shmem_team_create_ctx(team, 0, &ctx) && !shmem_ctx_get_team(ctx, &owner) && owner == team);
    shmem_ctx_int_p(ctx, &cell, me, me);
    shmem_ctx_pe_quiet(ctx, &me, 1);
    CHECK(shmem_sync(team) == 0 && cell == pes - 1 - me);
    shmem_team_destroy(team);
}

static void others_get_the_invalid_team(void) {
    shmem_team_t even, none;
    shmem_ctx_t ctx;
    CHECK(!shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 2, (pes + 1) / 2, NULL, 0, &even));
    CHECK(shmem_team_my_pe(even) == (me % 2 ? -1 : me / 2) && (even == SHMEM_TEAM_INVALID) == me % 2);
    CHECK(shmem_team_translate_pe(SHMEM_TEAM_WORLD, 1, even) == -1);
    CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, pes + 1, NULL, 0, &none) && none == SHMEM_TEAM_INVALID);
    CHECK(shmem_team_create_ctx(none, 0, &ctx) && ctx == SHMEM_CTX_INVALID && shmem_ctx_get_team(ctx, &none));
    shmem_ctx_quiet(ctx);
    shmem_ctx_destroy(ctx);
    shmem_team_destroy(even);
}

static void grid_may_have_a_short_row(void) {
    shmem_team_t row, column;
    CHECK(!shmem_team_split_2d(SHMEM_TEAM_WORLD, 2, NULL, 0, &row, NULL, 0, &column));
    CHECK(shmem_team_my_pe(row) == me % 2 && shmem_team_n_pes(row) == ((me | 1) < pes ? 2 : 1));
    CHECK(shmem_team_my_pe(column) == me / 2 && shmem_team_n_pes(column) == (pes + 1 - me % 2) / 2);
    shmem_team_destroy(row);
    shmem_team_destroy(column);
}

void test_teams(void) {
    reversed_team_numbers_its_contexts();
    others_get_the_invalid_team();
    grid_may_have_a_short_row();
}
