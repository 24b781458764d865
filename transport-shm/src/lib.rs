//! The shared-memory backend of transport.
