//! Bindings to the system's UCX.
