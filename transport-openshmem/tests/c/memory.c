#include "check.h"

#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

static long variable = 7;
static int is_child;

static void note_child(void) { is_child = 1; }
__attribute__((constructor)) static void register_early(void) { pthread_atfork(NULL, NULL, note_child); }

static void heap_grows_and_blocks_keep_their_place_on_every_pe(void) {
    size_t sizes[] = {1, 1000, 3 << 20, 100, 9 << 20}, alignments[] = {8, 4096, 64, 2 << 20, 8192};
    char *blocks[5];
    for (int i = 0; i < 5; i++) {
        blocks[i] = i % 2 ? shmem_align(alignments[i], sizes[i]) : shmemalign(alignments[i], sizes[i]);
        CHECK(blocks[i] && (uintptr_t)blocks[i] % alignments[i] == 0);
        shmem_char_p(blocks[i] + sizes[i] - 1, (char)(me + i), right);
    }
    shmem_barrier_all();
    for (int i = 0; i < 5; i++) {
        CHECK(blocks[i][sizes[i] - 1] == left + i);
        blocks[i] = shmem_realloc(blocks[i], 2 * sizes[i] + 100);
        CHECK(shmem_char_g(blocks[i] + sizes[i] - 1, right) == me + i);
        memset(blocks[i], 1, sizes[i] - 1);
    }
    for (int i = 0; i < 5; i++) shmem_free(blocks[i]);
    char *zeroed = shmem_calloc(1000, 1000);
    for (int i = 0; i < 1000000; i++) CHECK(zeroed[i] == 0);
    CHECK(shrealloc(zeroed, 0) == NULL);
}

/* The tests set SHMEM_SYMMETRIC_SIZE to 40M. */
static void full_heap_gives_null_and_goes_on(void) {
    CHECK(!shmem_malloc(0) && !shmem_calloc(SIZE_MAX / 2, 4) && !shmalloc((40 << 20) + 1));
    char *all = shmem_malloc_with_hints(40 << 20, SHMEM_MALLOC_ATOMICS_REMOTE);
    CHECK(all && !shmem_malloc(1));
    all[0] = 3;
    CHECK(!shmem_realloc(all, SIZE_MAX) && shmem_realloc(all, 1) == all && all[0] == 3);
    shfree(all);
    shmem_free(NULL);
}

static void pointers_reach_the_shared_team(void) {
    long *block = shmem_malloc(sizeof *block), local = 0;
    *block = variable = me;
    shmem_barrier_all();
    CHECK(shmem_addr_accessible(block, right) && shmem_addr_accessible(&variable, right));
    CHECK(!shmem_addr_accessible(&local, right) && shmem_ptr(&variable, me) == &variable);
    for (int near = 0; near < shmem_team_n_pes(SHMEM_TEAM_SHARED); near++) {
        int pe = shmem_team_translate_pe(SHMEM_TEAM_SHARED, near, SHMEM_TEAM_WORLD);
        CHECK(*(long *)shmem_ptr(block, pe) == pe);
        CHECK(*(long *)shmem_team_ptr(SHMEM_TEAM_SHARED, &variable, near) == pe);
    }
    const char *backend = getenv("TRANSPORT_BACKEND");
    CHECK(!backend || strcmp(backend, "shm") || shmem_team_n_pes(SHMEM_TEAM_SHARED) == pes);
    shmem_free(block);
}

static void forked_child_has_variables_of_its_own(void) {
    variable = 1;
    pid_t child = fork();
    if (child == 0) {
        usleep(1000);
        _exit(variable++ == 1 && is_child ? 0 : 1);
    }
    variable = 10;
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == 0 && variable == 10 && !is_child);
    shmem_barrier_all();
    CHECK(shmem_long_g(&variable, right) == 10);
}

void test_memory(void) {
    heap_grows_and_blocks_keep_their_place_on_every_pe();
    full_heap_gives_null_and_goes_on();
    pointers_reach_the_shared_team();
    forked_child_has_variables_of_its_own();
}
