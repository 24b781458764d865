/* Sharing a process with MPI, which can start only once and must have the launcher to itself.
 *
 * The PEs of a program that uses MPI meet through it. So shmem_init starts MPI if the program has
 * not yet, and MPI lasts for as long as either needs it. The program's own calls to start and
 * finalize MPI come here for that. MPI's default handler ends the job on any error. */
#include "runtime.h"

#include <dlfcn.h>
#include <link.h>
#include <mpi.h>

/* MPI is left to the mpi backend if the program had no use for it at the first shmem_init. */
static bool started_here, is_left_to_backend, finalize_is_due;

static bool is_running(void) {
    int started, ended;
    PMPI_Initialized(&started);
    PMPI_Finalized(&ended);
    return started && !ended;
}

/* Looks among the symbols of the first object, which is the executable. If this file is linked into
 * it, they say nothing about the program. */
static int mentions_mpi_init(struct dl_phdr_info *object, size_t, void *found) {
    for (const ElfW(Phdr) *header = object->dlpi_phdr; header < object->dlpi_phdr + object->dlpi_phnum; header++) {
        uintptr_t own = (uintptr_t)&started_here - object->dlpi_addr - header->p_vaddr;
        if (header->p_type == PT_LOAD && own < header->p_memsz) return *(bool *)found = false, 1;
        if (header->p_type != PT_DYNAMIC) continue;
        uintptr_t names = 0, len = 0;
        for (const ElfW(Dyn) *entry = (void *)(object->dlpi_addr + header->p_vaddr); entry->d_tag; entry++) {
            if (entry->d_tag == DT_STRTAB) names = entry->d_un.d_ptr;
            if (entry->d_tag == DT_STRSZ) len = entry->d_un.d_val;
        }
        /* Only some loaders relocate it. */
        if (names < object->dlpi_addr) names += object->dlpi_addr;
        *(bool *)found = memmem((void *)names, len, "MPI_Init", strlen("MPI_Init"));
    }
    return 1;
}

/* The next definition may be a profiling tool's. */
#define NEXT(name) (dlsym(RTLD_NEXT, #name) ? (__typeof__(&P##name))dlsym(RTLD_NEXT, #name) : P##name)

bool transport_shmem_mpi_start(int32_t *world) {
    int started, level;
    bool is_wanted = false;
    PMPI_Initialized(&started);
    dl_iterate_phdr(mentions_mpi_init, &is_wanted);
    if (is_left_to_backend |= !is_wanted && !started) return false;
    if (!started) {
        NEXT(MPI_Init_thread)(NULL, NULL, MPI_THREAD_MULTIPLE, &level);
        started_here = true;
    }
    if (is_running()) *world = MPI_Comm_c2f(MPI_COMM_WORLD);
    return is_running();
}

void transport_shmem_mpi_end(bool at_exit) {
    bool is_due = finalize_is_due || (at_exit && started_here);
    if (is_due && !transport_shmem_is_initialized() && is_running()) NEXT(MPI_Finalize)();
}

int MPI_Init(int *argc, char ***argv) {
    return is_running() ? MPI_SUCCESS : NEXT(MPI_Init)(argc, argv);
}

int MPI_Init_thread(int *argc, char ***argv, int required, int *provided) {
    return is_running() ? PMPI_Query_thread(provided) : NEXT(MPI_Init_thread)(argc, argv, required, provided);
}

int MPI_Finalize(void) {
    finalize_is_due = true;
    return transport_shmem_is_initialized() ? MPI_SUCCESS : NEXT(MPI_Finalize)();
}
