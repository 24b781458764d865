//! The libfabric backend of transport.
