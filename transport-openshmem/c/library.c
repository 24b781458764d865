/* Set-up, queries and the heap. */
#include "runtime.h"

#include <stdio_ext.h>
#include <stdlib.h>
#include <unistd.h>

#ifndef WITH_MPI
#define transport_shmem_mpi_start(world) false
#define transport_shmem_mpi_end(at_exit) ((void)0)
#endif

/* The process that is the PE, and not a child of it. */
static pid_t owner;
static int thread_level;

/* A program that succeeds without shmem_finalize must not leave while others still use its memory.
 * One that fails is left to the launcher, which ends the job. */
static void finalize_at_exit(int status, void *) {
    if (status != 0 || getpid() != owner || transport_shmem_is_ending()) return;
    transport_shmem_finalize("exit", true);
    transport_shmem_mpi_end(true);
}

/* shmem_init reports a failure. */
__attribute__((constructor(101))) static void watch_forks(void) { transport_shmem_watch_forks(); }

static int init(const char *routine) {
    int32_t mpi_world = 0;
    int level = transport_shmem_init(routine, transport_shmem_mpi_start(&mpi_world) ? &mpi_world : NULL);
    if (level < 0) return 1;
    thread_level = level;
    /* The launcher may end this PE for another's sake, and whole lines should be out by then. A
     * buffer of one byte is none. */
    if (__fbufsize(stdout) != 1 && fflush(stdout) == 0) setlinebuf(stdout);
    /* After the libraries have registered their own handlers, so that it runs before them. */
    if (owner == getpid()) return 0;
    owner = getpid();
    return on_exit(finalize_at_exit, NULL);
}

static struct description world(const char *routine) {
    return transport_shmem_team_describe(routine, SHMEM_TEAM_WORLD);
}

DEFINE(void, shmem_init, void) {
    if (init(ROUTINE)) exit(1);
}

DEFINE(void, start_pes, int) {
    if (!transport_shmem_is_initialized() && init(ROUTINE)) exit(1);
}

DEFINE(int, shmem_init_thread, int, int *provided) {
    int failed = init(ROUTINE);
    if (!failed && provided) *provided = thread_level;
    return failed;
}

DEFINE(void, shmem_finalize, void) {
    transport_shmem_finalize(ROUTINE, false);
    transport_shmem_mpi_end(false);
}

DEFINE(void, shmem_global_exit, int status) { transport_shmem_global_exit(ROUTINE, status); }
DEFINE(void, shmem_query_initialized, int *initialized) { *initialized = transport_shmem_is_initialized(); }
DEFINE(void, shmem_query_thread, int *provided) { *provided = (world(ROUTINE), thread_level); }
DEFINE(int, shmem_my_pe, void) { return world(ROUTINE).my_pe; }
DEFINE(int, shmem_n_pes, void) { return world(ROUTINE).n_pes; }
DEFINE(int, _my_pe, void) { return world(ROUTINE).my_pe; }
DEFINE(int, _num_pes, void) { return world(ROUTINE).n_pes; }
DEFINE(int, shmem_pe_accessible, int pe) { return (unsigned)pe < (unsigned)world(ROUTINE).n_pes; }
DEFINE(void, shmem_info_get_name, char *name) { strcpy(name, SHMEM_VENDOR_STRING); }

DEFINE(void, shmem_info_get_version, int *major, int *minor) {
    *major = SHMEM_MAJOR_VERSION;
    *minor = SHMEM_MINOR_VERSION;
}

DEFINE(int, shmem_addr_accessible, const void *addr, int pe) {
    return transport_shmem_is_accessible(ROUTINE, addr, pe);
}

DEFINE(void *, shmem_ptr, const void *dest, int pe) {
    return transport_shmem_pointer(ROUTINE, SHMEM_TEAM_WORLD, dest, pe);
}

DEFINE(void *, shmem_team_ptr, shmem_team_t team, const void *dest, int pe) {
    return transport_shmem_pointer(ROUTINE, team, dest, pe);
}

#define RESIZE(old, size, align) transport_shmem_reallocate(ROUTINE, old, size, align, false)
#define HEAP(allocate, align, reallocate, release)                                                 \
    DEFINE(void *, allocate, size_t size) { return RESIZE(NULL, size, 1); }                        \
    DEFINE(void *, align, size_t alignment, size_t size) { return RESIZE(NULL, size, alignment); } \
    DEFINE(void *, reallocate, void *ptr, size_t size) { return RESIZE(ptr, size, 1); }            \
    DEFINE(void, release, void *ptr) { RESIZE(ptr, 0, 1); }
HEAP(shmem_malloc, shmem_align, shmem_realloc, shmem_free)
HEAP(shmalloc, shmemalign, shrealloc, shfree)

/* All of the heap suits atomics and signals alike. */
DEFINE(void *, shmem_malloc_with_hints, size_t size, long) { return RESIZE(NULL, size, 1); }

DEFINE(void *, shmem_calloc, size_t count, size_t size) {
    return transport_shmem_reallocate(ROUTINE, NULL, bytes_of(count, size), 1, true);
}

/* The first is for a profiling tool to define. The others are for caches that are not coherent. */
DEFINE(void, shmem_pcontrol, int, ...) {}
DEFINE(void, shmem_clear_cache_inv, void) {}
DEFINE(void, shmem_set_cache_inv, void) {}
DEFINE(void, shmem_udcflush, void) {}
DEFINE(void, shmem_clear_cache_line_inv, void *) {}
DEFINE(void, shmem_set_cache_line_inv, void *) {}
DEFINE(void, shmem_udcflush_line, void *) {}
