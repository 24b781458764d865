//! One-sided communication over shared memory, MPI, libfabric and UCX.
