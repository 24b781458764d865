//! The MPI backend of transport.
