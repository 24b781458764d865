/* The profiling interface: each routine of shmem.h, with a "p" before its name. A tool defines the
 * routine itself and calls this one. Define SHMEM_NO_GENERICS to do so for a name that is also a
 * type-generic macro. */
#ifndef PSHMEM_H
#define PSHMEM_H

#include "shmem.h"

#pragma GCC system_header

#ifdef __cplusplus
extern "C" {
#endif
#define SHMEM_NAME_(name) p##name
#include "shmem/routines.h"
#undef SHMEM_NAME_
#ifdef __cplusplus
}
#endif

#endif
