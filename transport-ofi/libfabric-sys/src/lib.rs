//! Bindings to the system's libfabric.
