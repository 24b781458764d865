/* Calls every family of routines, twice initialized, and once more after the library has ended. */
#include "check.h"

int me, pes, left, right;
static long kept = 5;

static void *block;

/* It is registered before the library's own handler, and so runs after that. */
static void clean_up(void) {
    shmem_free(block);
    shmem_finalize();
}

int main(void) {
    int initialized = 1, provided = -1, major, minor;
    char name[SHMEM_MAX_NAME_LEN];
    atexit(clean_up);
    shmem_query_initialized(&initialized);
    CHECK(!initialized && shmem_init_thread(SHMEM_THREAD_MULTIPLE, &provided) == 0);
    shmem_init();
    shmem_finalize();
    shmem_query_initialized(&initialized);
    CHECK(initialized && provided == SHMEM_THREAD_MULTIPLE);
    shmem_query_thread(&provided);
    shmem_info_get_version(&major, &minor);
    shmem_info_get_name(name);
    shmem_pcontrol(1, "ignored");
    CHECK(provided == SHMEM_THREAD_MULTIPLE && major == 1 && minor == 6 && !strcmp(name, "transport"));

    me = shmem_my_pe(), pes = shmem_n_pes();
    left = (me + pes - 1) % pes, right = (me + 1) % pes;
    CHECK(_my_pe() == me && _num_pes() == pes && shmem_pe_accessible(right) && !shmem_pe_accessible(pes));
    test_memory();
    test_transfers();
    test_atomics();
    test_waits();
    test_teams();
    test_collectives();
    test_progress();
    shmem_long_atomic_add(&kept, me, right);
    shmem_finalize();

    CHECK(kept == 5 + left);
    /* This one ends at exit. */
    start_pes(0);
    block = shmalloc(1);
    CHECK(shmem_long_g(&kept, right) == 5 + me);
    test_progress();
    if (me == 0) printf("ok: every family of routines on %d PE(s)\n", pes);
}
