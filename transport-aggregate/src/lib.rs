//! Aggregation of small remote updates for transport.
