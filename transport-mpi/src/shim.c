/* The constants of mpi.h that the `mpi` crate lacks. They are macros, so only C can read them. */
#include <mpi.h>

#ifdef TRANSPORT_PROBE
/* For build.rs, which reads this after the preprocessor. */
transport_probe
#if defined(OPEN_MPI)
OpenMpi,
#elif defined(MPICH_NUMVERSION)
Mpich,
#else
Other,
#endif
MPI_VERSION, MPI_MAX_LIBRARY_VERSION_STRING
#else
const MPI_Op TRANSPORT_MPI_REPLACE = MPI_REPLACE;
const MPI_Op TRANSPORT_MPI_NO_OP = MPI_NO_OP;
const int TRANSPORT_MPI_MODE_NOCHECK = MPI_MODE_NOCHECK;
const int TRANSPORT_MPI_TAG_UB = MPI_TAG_UB;
const int TRANSPORT_MPI_WIN_BASE = MPI_WIN_BASE;
const int TRANSPORT_MPI_WIN_MODEL = MPI_WIN_MODEL;
const int TRANSPORT_MPI_WIN_UNIFIED = MPI_WIN_UNIFIED;
#endif
