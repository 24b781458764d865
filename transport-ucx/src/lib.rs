//! The UCX backend of transport.
