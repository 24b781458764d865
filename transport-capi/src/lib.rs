//! The C interface of transport.
